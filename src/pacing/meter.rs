//! Telling the CPU time and disk reads of the threads that checkpoint from those of all others.
//!
//! The system gives totals for the process and for each thread. A thread reads its own clock as it
//! pauses, so only those in the middle of a step have to be looked up in `/proc`.

use std::collections::BTreeMap;
use std::ops::{AddAssign, Sub};
use std::time::Duration;

use super::controller::{Meter, ProcessUsage, ThreadKey, ThreadReading, ThreadUsage};
use crate::clock::Clock;
use crate::util::system::{self, OsThread};

/// About how long it takes to look a thread up.
const LOOKUP: Duration = Duration::from_micros(8);

struct PacedThread {
    os_thread: OsThread,
    /// Its totals as they were last read.
    cpu: Option<Duration>,
    reads: Option<u64>,
    is_paused: bool,
}

/// On a manual clock, in whose time no CPU is spent, it has no readings.
pub(super) struct SystemMeter {
    clock: Clock,
    /// The thread that is using the meter.
    pub(super) caller: Option<ThreadKey>,
    threads: BTreeMap<ThreadKey, PacedThread>,
    /// What threads have used while they were paced.
    paced_cpu: Duration,
    paced_reads: u64,
    process_reads: u64,
}

impl SystemMeter {
    pub(super) fn new(clock: Clock) -> Self {
        Self {
            clock,
            caller: None,
            threads: BTreeMap::new(),
            paced_cpu: Duration::ZERO,
            paced_reads: 0,
            process_reads: 0,
        }
    }

    pub(super) fn add(&mut self, thread: ThreadKey, os_thread: OsThread) {
        if !self.clock.is_manual() {
            self.threads.insert(
                thread,
                PacedThread { os_thread, cpu: None, reads: None, is_paused: false },
            );
        }
    }

    pub(super) fn remove(&mut self, thread: ThreadKey) {
        if let Some(mut paced) = self.threads.remove(&thread)
            && self.caller == Some(thread)
            && paced.cpu.is_some()
        {
            add_growth(&mut self.paced_cpu, &mut paced.cpu, system::thread_cpu());
        }
    }

    /// The calling thread is about to sleep, or has woken.
    pub(super) fn set_paused(&mut self, thread: ThreadKey, is_paused: bool) {
        let Some(paced) = self.threads.get_mut(&thread) else { return };
        paced.is_paused = is_paused;
        if is_paused {
            add_growth(&mut self.paced_cpu, &mut paced.cpu, system::thread_cpu());
        }
    }

    /// Returns how many threads it looked up.
    fn update_reads(&mut self) -> u32 {
        let process_reads = system::process_reads().unwrap_or(self.process_reads);
        if process_reads == self.process_reads {
            return 0;
        }
        self.process_reads = process_reads;
        for paced in self.threads.values_mut() {
            add_growth(&mut self.paced_reads, &mut paced.reads, paced.os_thread.reads());
        }
        self.threads.len() as u32
    }
}

impl Meter for SystemMeter {
    fn process(&mut self) -> Option<ProcessUsage> {
        let caller = self.caller.filter(|caller| self.threads.contains_key(caller))?;
        let mut lookups = self.update_reads();
        for (_, paced) in
            self.threads.iter_mut().filter(|(key, it)| **key != caller && !it.is_paused)
        {
            lookups += 1;
            let cpu = paced.os_thread.sched_stat()?.cpu;
            add_growth(&mut self.paced_cpu, &mut paced.cpu, Some(cpu));
        }
        // Last, because the kernel often takes the core from a thread that reads a CPU clock. Its own
        // clock is the only one that stands still meanwhile.
        let process_cpu = system::process_cpu()?;
        add_growth(
            &mut self.paced_cpu,
            &mut self.threads.get_mut(&caller)?.cpu,
            system::thread_cpu(),
        );
        Some(ProcessUsage {
            paced_cpu: self.paced_cpu,
            other_cpu: process_cpu.saturating_sub(self.paced_cpu),
            other_reads: self.process_reads.saturating_sub(self.paced_reads),
            cost: LOOKUP.saturating_mul(lookups),
        })
    }

    fn total_cpu(&mut self) -> Option<Duration> {
        if self.clock.is_manual() { None } else { system::process_cpu() }
    }

    fn thread(&mut self, thread: ThreadKey) -> Option<ThreadReading> {
        let stat = self.threads.get(&thread)?.os_thread.sched_stat();
        let queued = stat.as_ref().map_or(Duration::ZERO, |stat| stat.queued);
        // The figure in `/proc` can be a tick behind.
        let cpu = if self.caller == Some(thread) { system::thread_cpu()? } else { stat?.cpu };
        Some(ThreadReading { usage: ThreadUsage { cpu, queued }, at: self.clock.now() })
    }
}

/// Adds to `sum` how much `reading` has grown since `last`, and remembers it there.
fn add_growth<T>(sum: &mut T, last: &mut Option<T>, reading: Option<T>)
where
    T: Copy + Ord + AddAssign + Sub<Output = T>,
{
    if let Some(reading) = reading {
        let before = last.unwrap_or(reading);
        let after = reading.max(before);
        *sum += after - before;
        *last = Some(after);
    }
}
