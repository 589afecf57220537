//! The requests in flight: counting them, knowing their ages, and waiting for them to stop.

mod cohorts;
mod counter;
mod guard;
pub(crate) mod idle;
mod snapshot;
mod stopwatch;
pub(crate) mod wait;
mod word;

use std::sync::Arc;
use std::time::Duration;

use counter::Counter;
pub use guard::RequestGuard;
use idle::Traffic;
pub(crate) use snapshot::{OldRequests, Snapshot};
use wait::IdleQueue;
pub(crate) use word::Waiters;
use word::{Epoch, Word};

use crate::environment::Environment;
use crate::util::contain::log_safely;
use crate::util::event_count::EventCount;
use crate::util::time::Time;

/// What is counted.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Kind {
    /// A request that checkpoints give way to, and that keeps the server from being idle.
    Full,
    /// A request that only checkpoints know of.
    Light,
    /// A throttle at zero, which only keeps the server from being idle.
    Halt,
}

/// Changes whenever a request starts or ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Version([Word; 2]);

/// One scheduler's requests, and the events that their ends notify.
///
/// The order of the fields is fixed, so that all that a guard writes is next to the `Arc`'s count, and
/// threads that serve requests have one cache line to pass between them.
#[repr(C)]
pub(crate) struct Activity {
    full: Counter,
    light: Counter,
    pub(crate) env: Arc<Environment>,
    halts: Counter,
    created: Time,
    sleepers: EventCount,
    workers: EventCount,
    pacers: EventCount,
    idle_queue: IdleQueue,
}

impl Activity {
    /// A request is old once it has been in flight for `patience`.
    pub(crate) fn new(env: Arc<Environment>, patience: Duration) -> Self {
        Self {
            full: Counter::new(patience),
            light: Counter::new(patience),
            halts: Counter::new(patience),
            created: env.clock.now(),
            env,
            sleepers: EventCount::default(),
            workers: EventCount::default(),
            pacers: EventCount::default(),
            idle_queue: IdleQueue::default(),
        }
    }

    #[inline]
    pub(crate) fn request_started(&self) {
        self.full.start(&self.env.clock);
    }

    #[inline]
    pub(crate) fn request_ended(&self) {
        self.end(Kind::Full, None);
    }

    /// Bumps the generation, and broadcasts to those whose wait that ends. A thread asleep on a quiet
    /// deadline is not among them: an end only moves it later.
    #[inline]
    fn end(&self, kind: Kind, epoch: Option<Epoch>) {
        let Some(ended) = self.counter(kind).end(epoch, &self.env.clock) else {
            return unmatched_end();
        };
        for waiters in Waiters::ALL {
            if ended.wakes(waiters) {
                self.event(waiters).notify_all();
            }
        }
        if ended.wakes(Waiters::Sleepers) {
            self.idle_queue.notify_first();
        }
    }

    #[inline]
    fn counter(&self, kind: Kind) -> &Counter {
        match kind {
            Kind::Full => &self.full,
            Kind::Light => &self.light,
            Kind::Halt => &self.halts,
        }
    }

    pub(crate) fn event(&self, waiters: Waiters) -> &EventCount {
        match waiters {
            Waiters::Sleepers => &self.sleepers,
            Waiters::Workers => &self.workers,
            Waiters::Pacers => &self.pacers,
        }
    }
}

/// # For idle windows, which know nothing of light requests
impl Activity {
    /// Asks for a broadcast on the waiters' event when no request is in flight. False if none is
    /// already. Make the listener first.
    pub(crate) fn notify_at_zero(&self, waiters: Waiters) -> bool {
        self.full.flag_if(waiters, Word::is_busy)
    }

    /// As [`notify_at_zero`](Self::notify_at_zero), but for whatever makes the [`Traffic`] busy.
    pub(crate) fn notify_when_less_busy(&self, waiters: Waiters) -> bool {
        self.notify_at_zero(waiters) || self.halts.flag_if(waiters, Word::is_busy)
    }

    pub(crate) fn in_flight(&self) -> usize {
        self.full.in_flight()
    }

    pub(crate) fn light_in_flight(&self) -> usize {
        self.light.in_flight()
    }

    /// Whether a throttle at zero is in force.
    pub(crate) fn is_halted(&self) -> bool {
        self.halts.word().is_busy()
    }

    /// The scheduler's creation counts as the end of a request.
    #[inline]
    pub(crate) fn traffic(&self) -> Traffic {
        let busy = self.full.word().is_busy() || self.halts.word().is_busy();
        let last_end = self.full.last_end().max(self.halts.last_end());
        Traffic { busy, last_end: last_end.unwrap_or(self.created) }
    }

    /// As in the [`Traffic`], but leaving out throttles.
    #[cfg(feature = "status")]
    pub(crate) fn last_request_end(&self) -> Time {
        self.full.last_end().unwrap_or(self.created)
    }

    /// How long there has been a request in flight at every moment.
    pub(crate) fn busy_for(&self) -> Duration {
        self.full.busy_for(&self.env.clock)
    }
}

/// # For checkpoints, which give way to full and light requests
impl Activity {
    #[inline]
    pub(crate) fn version(&self) -> Version {
        Version([self.full.word(), self.light.word()])
    }

    /// Taking a snapshot is what dates the requests in flight.
    pub(crate) fn snapshot(&self, now: Time) -> (Snapshot, Version) {
        let mut snapshot = Snapshot::default();
        let full = self.full.describe(now, &self.env.clock, &mut snapshot);
        let light = self.light.describe(now, &self.env.clock, &mut snapshot);
        (snapshot, Version([full, light]))
    }

    /// Starts or stops timing requests for the snapshots.
    pub(crate) fn set_timed(&self, timed: bool) {
        self.full.stopwatch.set_enabled(timed);
        self.light.stopwatch.set_enabled(timed);
    }

    /// Asks for a broadcast on the [`Waiters::Pacers`] event at the next end that leaves no undated
    /// request of its kind. Make the listener first, and take the snapshot afterwards: an end is then
    /// either in the snapshot or notifies the listener.
    pub(crate) fn notify_pacers_at_end(&self) {
        self.full.flag_if(Waiters::Pacers, |_| true);
        self.light.flag_if(Waiters::Pacers, |_| true);
    }
}

#[cold]
fn unmatched_end() {
    log_safely!(Warn, "request_ended was called with no request in flight");
}

#[cfg(all(test, not(offpeak_loom)))]
mod tests;
