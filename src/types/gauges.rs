//! What a run's threads report about themselves, without the engine's lock.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use parking_lot::Mutex;

use crate::util::time;

/// These are only ever shown, and guard no other data. So they are `Relaxed`, and hidden from loom.
#[derive(Default)]
pub(crate) struct Gauges {
    /// Nothing else is done under this lock.
    progress: Mutex<Option<(u64, u64)>>,
    threads_giving_way: AtomicUsize,
    /// In nanoseconds, plus one. Zero means that no step has ended.
    longest_step: AtomicU64,
}

/// Counts a thread as giving way, until it is dropped.
pub(crate) struct GivingWay<'a>(&'a Gauges);

impl Gauges {
    pub(crate) fn progress(&self) -> Option<(u64, u64)> {
        *self.progress.lock()
    }

    #[inline]
    pub(crate) fn set_progress(&self, progress: Option<(u64, u64)>) {
        *self.progress.lock() = progress;
    }

    pub(crate) fn is_giving_way(&self) -> bool {
        self.threads_giving_way.load(Relaxed) > 0
    }

    pub(crate) fn give_way(&self) -> GivingWay<'_> {
        self.threads_giving_way.fetch_add(1, Relaxed);
        GivingWay(self)
    }

    pub(crate) fn longest_step(&self) -> Option<Duration> {
        self.longest_step.load(Relaxed).checked_sub(1).map(Duration::from_nanos)
    }

    #[inline]
    pub(crate) fn note_step(&self, length: Duration) {
        let length = time::nanos(length).saturating_add(1);
        // The load spares most steps a write to memory that other threads share.
        if length > self.longest_step.load(Relaxed) {
            self.longest_step.fetch_max(length, Relaxed);
        }
    }
}

impl Drop for GivingWay<'_> {
    fn drop(&mut self) {
        self.0.threads_giving_way.fetch_sub(1, Relaxed);
    }
}
