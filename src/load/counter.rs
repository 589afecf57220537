//! Counting the requests of one kind: the only code on a request's path.
//!
//! A request starts *undated*, as one more in the [`Word`]. If a checkpoint finds it in flight, it is
//! moved to the [`Cohorts`]. Most requests end before that, and take no lock.
//!
//! # Invariants
//!
//! 1. Whoever ends a request and leaves no undated one has first stamped `last_end`, with a time read
//!    after it saw the word that it replaces. So whoever sees no request in flight sees a stamp from
//!    after the last one's end, and idle is never reported early.
//! 2. The epoch, the flag for dated requests and the cohorts change only together, under the cohorts'
//!    lock.
//! 3. A waiter's flag is cleared only by the exchange that ends its wait, and the thread that clears it
//!    then broadcasts. So a flagged waiter always gets its broadcast, and with no flag set there is none.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::time::Duration;

use super::cohorts::Cohorts;
use super::snapshot::Snapshot;
use super::stopwatch::Stopwatch;
use super::word::{Epoch, Generation, Waiters, Word};
use crate::clock::Clock;
use crate::util::sync::{AtomicU64, Mutex};
use crate::util::time::Time;

/// The word before and after the end of a request.
#[derive(Clone, Copy)]
pub(super) struct Ended {
    before: Word,
    after: Word,
}

impl Ended {
    /// Whether these waiters are owed a broadcast (invariant 3).
    #[inline]
    pub(super) fn wakes(self, waiters: Waiters) -> bool {
        self.before.has(waiters) && !self.after.has(waiters)
    }
}

/// What every request writes comes first: see [`Activity`](super::Activity).
#[repr(C)]
pub(super) struct Counter {
    word: AtomicU64,
    /// See invariant 1. [`Time::NEVER`] at first. Published by `word`.
    last_end: AtomicU64,
    /// Roughly when a request last started with none in flight. Published by `word`.
    busy_since: AtomicU64,
    pub(super) stopwatch: Stopwatch,
    cohorts: Mutex<Cohorts>,
}

impl Counter {
    pub(super) fn new(patience: Duration) -> Self {
        Self {
            word: AtomicU64::new(0),
            last_end: AtomicU64::new(Time::NEVER.nanos()),
            busy_since: AtomicU64::new(0),
            stopwatch: Stopwatch::new(),
            cohorts: Mutex::new(Cohorts::new(patience)),
        }
    }

    #[inline]
    pub(super) fn start(&self, clock: &Clock) -> Epoch {
        // If the count touches zero between this load and the add, that was no break to speak of.
        if !Word(self.word.load(Relaxed)).is_busy() {
            self.busy_since.store(clock.rough_now(), Relaxed);
        }
        // `Release` publishes `busy_since` to the `Acquire` in `word`.
        let before = Word(self.word.fetch_add(1, Release));
        if before.undated() == 0 {
            self.stopwatch.start(clock);
        }
        before.epoch()
    }

    /// Ends the request that started in `epoch`, or with none the youngest. `None` if there is no
    /// request in flight.
    #[inline]
    pub(super) fn end(&self, epoch: Option<Epoch>, clock: &Clock) -> Option<Ended> {
        self.end_undated(epoch, clock).or_else(|| self.end_dated(epoch, clock))
    }

    #[inline]
    fn end_undated(&self, epoch: Option<Epoch>, clock: &Clock) -> Option<Ended> {
        self.exchange(clock, |word| {
            let is_undated = word.undated() > 0 && epoch.is_none_or(|epoch| epoch == word.epoch());
            is_undated.then(|| word.after_undated_end())
        })
    }

    #[cold]
    fn end_dated(&self, epoch: Option<Epoch>, clock: &Clock) -> Option<Ended> {
        let mut cohorts = self.cohorts.lock(); // Invariant 2.
        if cohorts.is_empty() {
            // An end with no epoch has taken this request's place in its cohort, and left its own.
            return self.end_undated(None, clock);
        }
        cohorts.remove(epoch, clock.now());
        self.exchange(clock, |word| Some(word.after_dated_end(cohorts.is_empty())))
    }

    /// Replaces the word by what `after_end` makes of it, unless that is `None`.
    #[inline]
    fn exchange(&self, clock: &Clock, after_end: impl Fn(Word) -> Option<Word>) -> Option<Ended> {
        let mut before = self.word();
        loop {
            let after = after_end(before)?;
            if after.undated() == 0 {
                let now = clock.now();
                self.last_end.store(now.nanos(), Relaxed); // Invariant 1.
                self.stopwatch.stop(now);
            }
            // `Release` publishes the stamp to the `Acquire` in `word`. `Acquire` orders our next
            // stamp after the ends before it, and our broadcast after the waiter's listener.
            match self.word.compare_exchange(before.0, after.0, AcqRel, Acquire) {
                Ok(_) => return Some(Ended { before, after }),
                Err(current) => before = Word(current),
            }
        }
    }

    /// Sets the waiters' flag if `condition` holds, and says whether it did.
    pub(super) fn flag_if(&self, waiters: Waiters, condition: impl Fn(Word) -> bool) -> bool {
        let flag = |word| condition(Word(word)).then_some(Word(word).with(waiters).0);
        // Pairs with the exchange in `exchange` (invariant 3).
        self.word.fetch_update(AcqRel, Acquire, flag).is_ok()
    }

    #[inline]
    pub(super) fn word(&self) -> Word {
        Word(self.word.load(Acquire))
    }

    pub(super) fn in_flight(&self) -> usize {
        let word = self.word();
        if !word.has_dated() {
            return word.undated();
        }
        let cohorts = self.cohorts.lock(); // Invariant 2.
        cohorts.requests() + self.word().undated()
    }

    /// Read it after the word (invariant 1).
    #[inline]
    pub(super) fn last_end(&self) -> Option<Time> {
        Some(Time::from_nanos(self.last_end.load(Relaxed))).filter(|&end| end != Time::NEVER)
    }

    /// How long there has been a request in flight at every moment.
    pub(super) fn busy_for(&self, clock: &Clock) -> Duration {
        if self.word().is_busy() {
            clock.rough_since(self.busy_since.load(Relaxed))
        } else {
            Duration::ZERO
        }
    }

    /// Dates the undated requests if that is due, and adds all requests to `snapshot`. Returns the
    /// word that this describes.
    pub(super) fn describe(&self, now: Time, clock: &Clock, snapshot: &mut Snapshot) -> Word {
        let mut word = self.word();
        if word.is_busy() {
            let mut cohorts = self.cohorts.lock(); // Invariant 2.
            if now >= cohorts.next_dating() {
                self.date(&mut cohorts, clock);
            }
            word = self.word();
            cohorts.describe(now, snapshot);
            if word.undated() > 0 {
                snapshot.add_young(cohorts.next_dating());
            }
        }
        if word.undated() == 0 {
            self.stopwatch.discard_stretch();
        }
        let last_end = self.last_end();
        if last_end > snapshot.last_end {
            (snapshot.last_end, snapshot.last_length) = (last_end, self.stopwatch.last());
        }
        snapshot.undated_time += self.stopwatch.total(now);
        let ends = word.generation().since(Generation::default());
        snapshot.generation = snapshot.generation.after(ends);
        word
    }

    fn date(&self, cohorts: &mut Cohorts, clock: &Clock) {
        let date = |word| (Word(word).undated() > 0).then(|| Word(word).after_dating().0);
        // The lock orders the cohorts. This only has to be one of the word's changes.
        if let Ok(before) = self.word.fetch_update(Relaxed, Relaxed, date) {
            // After the exchange, so that every request in the cohort had started by then.
            let now = clock.now();
            cohorts.add(Word(before).epoch(), Word(before).undated(), now);
            self.stopwatch.interrupt(now);
        }
    }
}
