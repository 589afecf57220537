//! When a checkpoint offers the core to other threads.
//!
//! On one core, a request that has arrived is not counted until its thread has run. So a checkpoint
//! yields before it concludes that the server is quiet. But a yield is a system call, too dear for each
//! step of a tight loop, and a busy neighbour answers it by taking a whole time slice.

use std::time::Duration;

use super::observed::Interval;
use crate::util::time::Time;

/// The least time between yields.
pub(super) const SPACING: Duration = Duration::from_micros(50);

/// A yield that takes this long for nothing, or this much more for each request, went to a neighbour.
const NEIGHBOUR: Duration = Duration::from_micros(500);
/// After that there is no yield for this many times as long as the neighbour took.
const BACK_OFF: u32 = 6;
const LONGEST_BACK_OFF: Duration = Duration::from_millis(50);

/// One for all threads, or each short task would give away time slices of its own.
#[derive(Debug, Default)]
pub(super) struct Yields {
    next: Time,
    /// The length of the steps of the thread that yielded last.
    last_step: Duration,
}

impl Yields {
    pub(super) fn is_due(&self, now: Time) -> bool {
        now >= self.next
    }

    pub(super) fn begin(&mut self, step: Duration) {
        self.last_step = step;
    }

    /// `interval` began with a yield, and no checkpoint was reached in it.
    pub(super) fn observe(&mut self, interval: Interval, now: Time) {
        let explained = interval.request_time + NEIGHBOUR * interval.ended;
        let lost = interval.length.saturating_sub(explained);
        if lost > NEIGHBOUR {
            self.next = now + lost.saturating_mul(BACK_OFF).min(LONGEST_BACK_OFF);
        }
    }

    /// A thread goes on after a yield that took `took`.
    pub(super) fn end(&mut self, took: Duration, now: Time) {
        // If the core went to a task with longer steps, one short step in return would be unfair.
        let others_step = self.last_step.min(took).min(LONGEST_BACK_OFF);
        self.next = self.next.max(now + SPACING.max(others_step / 2));
    }
}
