//! Counting requests: the only code on a request's path.
//!
//! # Invariants
//!
//! 1. Whoever takes the count to zero has first stamped `last_end`, with a time read after every
//!    other request had ended. So whoever sees a zero count sees a stamp that is late enough, and
//!    idle is never reported early.
//! 2. Only the one request in flight stamps, so stamps never race, and never go backwards.
//! 3. A waiters's flag is set only while the count is above zero, and is cleared by the same
//!    exchange that takes the count to zero. So a flagged waiters always gets its broadcast, and
//!    with no flag set a request takes no lock.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::time::Duration;

use crate::clock::Clock;
use crate::contain::report;
use crate::event_count::EventCount;
use crate::rules::quiet::Traffic;
use crate::sync::AtomicU64;
use crate::time::Time;

/// The count of requests in flight, a generation counter and a flag for each [`Waiters`].
#[derive(Clone, Copy)]
struct Word(u64);

impl Word {
    const COUNT: u64 = u32::MAX as u64;
    const FLAGS: u64 = Waiters::Sleepers as u64 | Waiters::Workers as u64;
    /// The top bits, so that the counter wraps harmlessly.
    const GENERATION: u64 = 1 << 34;

    fn count(self) -> usize {
        (self.0 & Self::COUNT) as usize
    }

    fn has(self, waiters: Waiters) -> bool {
        self.0 & waiters as u64 != 0
    }

    /// One request fewer, and the next generation. The generation is what reveals a request that
    /// came and went since this word was read.
    fn after_end(self) -> Self {
        let word = (self.0 - 1).wrapping_add(Self::GENERATION);
        Self(if self.count() == 1 { word & !Self::FLAGS } else { word })
    }
}

/// Who can ask for a broadcast when the count reaches zero. They have a `Condvar` each, so that
/// waking a worker for a new timer does not wake every sleeper too.
#[derive(Clone, Copy)]
#[repr(u64)]
pub(crate) enum Waiters {
    Sleepers = 1 << 32,
    Workers = 1 << 33,
}

pub(crate) struct Activity {
    word: AtomicU64,
    /// When the count last fell to zero, or [`Time::NEVER`]. Published by `word`.
    last_end: AtomicU64,
    /// Roughly when the count last rose from zero. Published by `word`.
    busy_since: AtomicU64,
    pub(crate) clock: Clock,
    created: Time,
    sleepers: EventCount,
    workers: EventCount,
}

impl Activity {
    pub(crate) fn new(clock: Clock) -> Self {
        Self {
            word: AtomicU64::new(0),
            last_end: AtomicU64::new(Time::NEVER.nanos()),
            busy_since: AtomicU64::new(0),
            created: clock.now(),
            clock,
            sleepers: EventCount::default(),
            workers: EventCount::default(),
        }
    }

    #[inline]
    pub(crate) fn request_started(&self) {
        // If the count touches zero between this load and the add, that was no break to speak of.
        if Word(self.word.load(Relaxed)).count() == 0 {
            self.busy_since.store(self.clock.rough_now(), Relaxed);
        }
        // `Release` publishes `busy_since` to the `Acquire` in `load`.
        self.word.fetch_add(1, Release);
    }

    /// Bumps the generation and, if the count has reached zero, broadcasts to those who wait for
    /// that. A thread asleep on a quiet deadline is not among them: an end only moves it later.
    #[inline]
    pub(crate) fn request_ended(&self) {
        let mut word = self.load();
        loop {
            match word.count() {
                0 => return unmatched_end(),
                1 => self.last_end.store(self.clock.now().nanos(), Relaxed), // Invariants 1 and 2.
                _ => {}
            }
            // `Release` publishes the stamp to the `Acquire` in `load`. `Acquire` orders our next
            // stamp after the ends before it, and our broadcast after the waiters's listener.
            match self.word.compare_exchange(word.0, word.after_end().0, AcqRel, Acquire) {
                Ok(_) => break,
                Err(current) => word = Word(current),
            }
        }
        if word.count() == 1 {
            for waiters in [Waiters::Sleepers, Waiters::Workers] {
                if word.has(waiters) {
                    self.event(waiters).notify_all();
                }
            }
        }
    }

    /// Asks for a broadcast on the waiters's event when the count reaches zero. False if it is zero
    /// already. Take the listener first.
    pub(crate) fn notify_at_zero(&self, waiters: Waiters) -> bool {
        let flag = |word| (Word(word).count() > 0).then_some(word | waiters as u64);
        // Pairs with the exchange in `request_ended` (invariant 3).
        self.word.fetch_update(AcqRel, Acquire, flag).is_ok()
    }

    pub(crate) fn event(&self, waiters: Waiters) -> &EventCount {
        match waiters {
            Waiters::Sleepers => &self.sleepers,
            Waiters::Workers => &self.workers,
        }
    }

    pub(crate) fn in_flight(&self) -> usize {
        self.load().count()
    }

    /// For idle windows, where the scheduler's creation counts as the end of a request.
    #[inline]
    pub(crate) fn traffic(&self) -> Traffic {
        let traffic = self.real_traffic();
        traffic.unwrap_or(Traffic { busy: false, last_end: self.created })
    }

    /// `None` until the first request starts.
    #[inline]
    pub(crate) fn real_traffic(&self) -> Option<Traffic> {
        let busy = self.in_flight() > 0;
        // After the count (invariant 1).
        match Time::from_nanos(self.last_end.load(Relaxed)) {
            Time::NEVER => busy.then_some(Traffic { busy, last_end: self.created }),
            last_end => Some(Traffic { busy, last_end }),
        }
    }

    /// How long there has been a request in flight at every moment.
    pub(crate) fn busy_for(&self) -> Duration {
        match self.in_flight() {
            0 => Duration::ZERO,
            _ => self.clock.rough_since(self.busy_since.load(Relaxed)),
        }
    }

    #[inline]
    fn load(&self) -> Word {
        Word(self.word.load(Acquire))
    }
}

#[cold]
fn unmatched_end() {
    report!(Warn, "request_ended was called with no request in flight");
}

/// Counts as one request in flight until it is dropped. Made by
/// [`Scheduler::request`](crate::Scheduler::request).
///
/// It can be sent to the thread that writes the response, and does not keep the scheduler running.
#[must_use = "the request ends when the guard is dropped"]
pub struct RequestGuard(Arc<Activity>);

impl RequestGuard {
    #[inline]
    pub(crate) fn new(activity: Arc<Activity>) -> Self {
        activity.request_started();
        Self(activity)
    }
}

impl Drop for RequestGuard {
    #[inline]
    fn drop(&mut self) {
        self.0.request_ended();
    }
}

impl fmt::Debug for RequestGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestGuard").finish_non_exhaustive()
    }
}

#[cfg(all(test, not(offpeak_loom)))]
mod tests {
    use super::*;

    #[test]
    fn each_end_makes_a_new_word_and_the_last_clears_the_flags() {
        let one_left = Word(2 + Waiters::Sleepers as u64 + Waiters::Workers as u64).after_end();
        assert!(
            one_left.count() == 1
                && one_left.has(Waiters::Sleepers)
                && one_left.has(Waiters::Workers)
        );
        let none_left = one_left.after_end();
        assert!(
            none_left.count() == 0
                && !none_left.has(Waiters::Sleepers)
                && !none_left.has(Waiters::Workers)
        );
        assert_ne!(Word(one_left.0 + 1).after_end().0, one_left.0, "a request came and went");
    }

    #[test]
    fn only_the_last_end_broadcasts_and_only_to_those_who_asked() {
        let activity = Activity::new(Clock::new(None));
        let [sleepers, workers] =
            [Waiters::Sleepers, Waiters::Workers].map(|to| activity.event(to).listen());
        assert!(!activity.notify_at_zero(Waiters::Workers));
        activity.request_started();
        activity.request_started();
        assert!(
            activity.notify_at_zero(Waiters::Sleepers)
                && activity.notify_at_zero(Waiters::Sleepers)
        );
        activity.request_ended();
        assert!(!sleepers.is_notified());
        activity.request_ended();
        assert!(sleepers.is_notified() && !workers.is_notified());
    }
}
