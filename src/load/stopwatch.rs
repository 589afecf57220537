//! How long requests take, for as long as paced work wants to know.
//!
//! It times each stretch in which an undated request is in flight. That costs a request one more
//! clock read, so it runs only while there is paced work. The figures steer when work pauses and guard
//! no other data, so every access is `Relaxed`, and a race can at worst leave a stretch out. For the
//! same reason the loom models need not see these atomics.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use crate::clock::Clock;
use crate::util::time::{Time, nanos};

/// Timing would be a large part of the cost of a request that is shorter than this. Such a request
/// switches the stopwatch off until the next snapshot.
const TOO_SHORT: Duration = Duration::from_micros(2);

const NOT_RUNNING: u64 = Time::NEVER.nanos();

pub(super) struct Stopwatch {
    enabled: AtomicBool,
    started: AtomicU64,
    last: AtomicU64,
    total: AtomicU64,
}

impl Stopwatch {
    pub(super) fn new() -> Self {
        Self {
            enabled: AtomicBool::new(false),
            started: AtomicU64::new(NOT_RUNNING),
            last: AtomicU64::new(0),
            total: AtomicU64::new(0),
        }
    }

    pub(super) fn set_enabled(&self, enabled: bool) {
        // A store would take the cache line from the threads that serve requests.
        if self.enabled.load(Relaxed) != enabled {
            self.enabled.store(enabled, Relaxed);
        }
    }

    #[inline]
    pub(super) fn start(&self, clock: &Clock) {
        if self.enabled.load(Relaxed) {
            self.started.store(clock.now().nanos(), Relaxed);
        }
    }

    #[inline]
    pub(super) fn stop(&self, now: Time) {
        if self.started.load(Relaxed) != NOT_RUNNING {
            self.record(now);
        }
    }

    fn record(&self, now: Time) {
        let length = now.since(Time::from_nanos(self.started.swap(NOT_RUNNING, Relaxed)));
        self.last.store(nanos(length), Relaxed);
        self.total.fetch_add(nanos(length), Relaxed);
        if length < TOO_SHORT {
            self.enabled.store(false, Relaxed);
        }
    }

    /// Stops a stretch whose requests have not ended, so that its length is not a request's.
    pub(super) fn interrupt(&self, now: Time) {
        let length = now.since(Time::from_nanos(self.started.swap(NOT_RUNNING, Relaxed)));
        self.last.store(0, Relaxed);
        self.total.fetch_add(nanos(length), Relaxed);
    }

    /// Call it when no undated request is in flight. The stopwatch is then running only if a request was
    /// dated just before it started it, and nothing else would stop it.
    pub(super) fn discard_stretch(&self) {
        if self.started.load(Relaxed) != NOT_RUNNING {
            self.started.store(NOT_RUNNING, Relaxed);
        }
    }

    pub(super) fn last(&self) -> Duration {
        Duration::from_nanos(self.last.load(Relaxed))
    }

    /// Includes the stretch in progress.
    pub(super) fn total(&self, now: Time) -> Duration {
        let finished = Duration::from_nanos(self.total.load(Relaxed));
        finished + now.since(Time::from_nanos(self.started.load(Relaxed)))
    }
}
