//! What the controller can ask about the use of the CPU and the disks.

use std::time::Duration;

use super::ThreadKey;
use crate::util::time::Time;

/// Totals for the whole process. Only the difference between two readings has a meaning.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ProcessUsage {
    /// The CPU time of the threads that checkpoint.
    pub(crate) paced_cpu: Duration,
    /// The CPU time of all other threads.
    pub(crate) other_cpu: Duration,
    /// The bytes that those other threads have read from disks.
    pub(crate) other_reads: u64,
    /// About how long this reading took, which grows with the threads that are in mid-step.
    pub(crate) cost: Duration,
}

/// Totals for one thread that checkpoints.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ThreadUsage {
    pub(crate) cpu: Duration,
    /// The time for which it was ready to run while another thread had the core.
    pub(crate) queued: Duration,
}

/// A thread's usage, and the time just after it was read. Reading can cost the reader its core, so that
/// can be well after the time that the controller was given.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ThreadReading {
    pub(crate) usage: ThreadUsage,
    pub(crate) at: Time,
}

/// Readings take system calls, so the controller asks only when it needs one. `None` means that the
/// system cannot tell.
pub(crate) trait Meter {
    fn process(&mut self) -> Option<ProcessUsage>;
    /// The CPU time of all threads, which is cheap to read.
    fn total_cpu(&mut self) -> Option<Duration>;
    fn thread(&mut self, thread: ThreadKey) -> Option<ThreadReading>;
}

/// Measures one thread's usage from a point in time.
#[derive(Clone, Copy, Debug)]
pub(super) struct ThreadMark {
    thread: ThreadKey,
    start: Option<ThreadReading>,
}

impl ThreadMark {
    pub(super) fn new(thread: ThreadKey, meter: &mut dyn Meter) -> Self {
        Self { thread, start: meter.thread(thread) }
    }

    pub(super) fn time(self) -> Option<Time> {
        self.start.map(|start| start.at)
    }

    /// The usage since the mark. Zero if the system cannot tell.
    pub(super) fn usage(self, meter: &mut dyn Meter) -> ThreadUsage {
        let (Some(start), Some(end)) = (self.start, meter.thread(self.thread)) else {
            return ThreadUsage::default();
        };
        let (start, end) = (start.usage, end.usage);
        ThreadUsage {
            cpu: end.cpu.saturating_sub(start.cpu),
            queued: end.queued.saturating_sub(start.queued),
        }
    }
}
