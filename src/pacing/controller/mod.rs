//! Decides when work pauses and when it goes on.
//!
//! The controller is pure. The time, snapshots of the load and readings of a [`Meter`] go in, and
//! [`Decision`]s come out; it never locks, sleeps or reads a clock. Work is held back by:
//!
//! | Hold | Lasts | Module |
//! |---|---|---|
//! | a young request | until it ends or is old | [`observed`] |
//! | the rest of a burst | until the server has been quiet for a while | [`quiet`] |
//! | an old request | while it is active, and for a moment now and then to find out | [`probe`] |
//!
//! [`turns`] overrides them all, so that work gets its minimum share.
//!
//! Only two of the paused threads have a time to wake at, however many there are: the one that needs
//! the least quiet, which watches the load, and the one whose turn is next. When one of them leaves,
//! [`take_wakeup`](Controller::take_wakeup) names its successor.

mod account;
mod observed;
mod probe;
mod quiet;
#[cfg(all(test, not(offpeak_loom)))]
mod simulation;
mod turns;
mod usage;
mod yields;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use observed::{Interval, Observed};
use probe::Probe;
pub(crate) use quiet::LONGEST_QUIET;
use quiet::{Delays, Steps};
use turns::Turns;
pub(crate) use usage::{Meter, ProcessUsage, ThreadUsage};
use yields::Yields;

use crate::load::Snapshot;
use crate::time::{Time, scale};

/// While an old request is in flight, a thread that no probe has paused for this long pauses by
/// itself, so that it lets go of its locks.
const LONGEST_RUN: Duration = probe::RUN.saturating_add(Duration::from_millis(1));

/// Once this many looks in a row have found that requests ended and others took their place, the
/// watching thread stops asking to be woken by each end, and polls.
const FUTILE_LOOKS: u32 = 3;
const FIRST_POLL: Duration = Duration::from_micros(100);
const LONGEST_POLL: Duration = Duration::from_millis(2);

/// The settings of [`SchedulerBuilder`](crate::SchedulerBuilder) that bear on pacing.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Policy {
    pub(crate) patience: Duration,
    /// `None` to follow the length of the steps.
    pub(crate) resume_after: Option<Duration>,
    pub(crate) max_pause: Duration,
    /// From 0 to 1.
    pub(crate) min_share: f64,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            patience: Duration::from_millis(50),
            resume_after: None,
            max_pause: Duration::from_secs(1),
            min_share: 0.1,
        }
    }
}

impl Policy {
    /// Whether a sleep of this length counts as part of a step, as a wait for a disk does. A longer one
    /// would use up all that the other tasks are owed.
    pub(crate) fn is_part_of_step(self, sleep: Duration) -> bool {
        sleep <= scale(self.max_pause, self.min_share)
    }
}

/// Tells one thread that checkpoints from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ThreadKey(pub(crate) u64);

/// Tells one pacer, with its clones, from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TaskKey(pub(crate) u64);

/// A thread at a checkpoint.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Caller {
    pub(crate) thread: ThreadKey,
    pub(crate) task: TaskKey,
    /// When the step that has just ended began. `None` if there was none.
    pub(crate) step_start: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Decision {
    Go(Permit),
    /// Offer the core to other threads, and ask again.
    Yield,
    /// Sleep, and ask again.
    Pause(Wake),
}

/// Lets a thread pass checkpoints without asking.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Permit {
    pub(crate) until: Time,
    /// Unless it is a turn, it also ends when a request starts or ends.
    pub(crate) is_turn: bool,
}

/// When a paused thread should ask again, unless [`take_wakeup`](Controller::take_wakeup) names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Wake {
    pub(crate) at: Time,
    /// Also when a request ends and leaves no undated one in flight.
    pub(crate) on_request_end: bool,
}

impl Wake {
    fn at(at: Time) -> Self {
        Self { at, on_request_end: false }
    }

    fn is_sooner_than(self, other: Self) -> bool {
        self.at < other.at || (self.on_request_end && !other.on_request_end)
    }
}

/// A thread that checkpoints.
#[derive(Debug)]
struct Participant {
    steps: Steps,
    /// When it last went on from a pause, on the free clock.
    resumed: Time,
    /// `None` during a step.
    stop: Option<Stop>,
}

/// One stay at a checkpoint.
#[derive(Debug)]
struct Stop {
    /// It waits for this much quiet after each request that ends at `quiet_from` or later.
    quiet: Duration,
    quiet_from: Time,
    /// See [`LONGEST_RUN`].
    must_pause: bool,
    paused: Option<Time>,
    /// When it last yielded, if it has not paused since.
    yielded: Option<Time>,
    /// What it was last told, while it sleeps.
    asleep: Option<Wake>,
}

/// What the work as a whole has been doing since the last call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Work {
    /// Running freely, or there is none.
    Free,
    Yielding,
    /// Paused, or in a turn.
    Held,
}

#[derive(Debug)]
pub(crate) struct Controller {
    policy: Policy,
    observed: Observed,
    delays: Delays,
    probe: Option<Probe>,
    turns: Turns,
    yields: Yields,
    participants: BTreeMap<ThreadKey, Participant>,
    /// The paused threads, by the quiet that they need.
    paused: BTreeSet<(Duration, ThreadKey)>,
    work: Work,
    futile_looks: u32,
    total_paused: Duration,
}

impl Controller {
    pub(crate) fn new(policy: Policy) -> Self {
        Self {
            policy,
            observed: Observed::default(),
            delays: Delays::default(),
            probe: None,
            turns: Turns::new(policy),
            yields: Yields::default(),
            participants: BTreeMap::new(),
            paused: BTreeSet::new(),
            work: Work::Free,
            futile_looks: 0,
            total_paused: Duration::ZERO,
        }
    }

    /// Brings the controller up to `now`. Every other call acts at the time of the last such call.
    pub(crate) fn observe(&mut self, now: Time, load: Snapshot) {
        self.total_paused = self.total_paused(now);
        let interval = self.observed.update(now, load, self.policy.patience);
        if interval.ended > 0 {
            self.delays.observe(&load);
        }
        if load.old.is_none() {
            self.probe = None;
        }
        if self.work == Work::Yielding {
            self.yields.observe(interval, now);
        }
        let is_futile = self.work != Work::Free && interval.ended > 0 && load.has_young;
        self.futile_looks = if is_futile { self.futile_looks.saturating_add(1) } else { 0 };
        self.update_account(interval);
    }

    /// What the caller of `checkpoint` should do next.
    pub(crate) fn checkpoint(&mut self, caller: Caller, meter: &mut dyn Meter) -> Decision {
        let Caller { thread, task, .. } = caller;
        let now = self.observed.now;
        if let Some(turn) = self.arrive(caller) {
            return turn;
        }
        self.turns.end(thread, now, meter);
        self.advance_probe(thread, meter);

        let is_held = self.hold(thread).is_some();
        if is_held {
            self.turns.enqueue(thread, task);
        }
        if let Some(until) = self.turns.try_start(thread, task, now, meter) {
            self.depart(thread);
            self.work = Work::Held;
            return Decision::Go(Permit { until, is_turn: true });
        }
        if is_held { self.pause(thread) } else { self.yield_or_go(thread) }
    }

    /// As [`checkpoint`](Self::checkpoint), but `None` in place of a pause, for which the caller should
    /// come back through `checkpoint`.
    pub(crate) fn peek(&mut self, caller: Caller, meter: &mut dyn Meter) -> Option<Decision> {
        if let Some(turn) = self.arrive(caller) {
            return Some(turn);
        }
        if self.hold(caller.thread).is_some() || self.is_probe_due() {
            return None;
        }
        self.turns.end(caller.thread, self.observed.now, meter);
        Some(self.yield_or_go(caller.thread))
    }

    /// The thread is neither in a step nor at a checkpoint until its next call.
    pub(crate) fn suspend(&mut self, thread: ThreadKey, meter: &mut dyn Meter) {
        self.turns.end(thread, self.observed.now, meter);
        self.depart(thread);
        self.work = if self.turns.is_in_progress() { Work::Held } else { self.held_or(Work::Free) };
    }

    /// The thread no longer checkpoints.
    pub(crate) fn remove_thread(&mut self, thread: ThreadKey, meter: &mut dyn Meter) {
        self.suspend(thread, meter);
        self.participants.remove(&thread);
    }

    /// No thread will call for this task again.
    pub(crate) fn remove_task(&mut self, task: TaskKey) {
        self.turns.forget(task);
    }

    /// A paused thread that must ask again sooner than it was told. After any other call, call this
    /// until it gives `None`.
    pub(crate) fn take_wakeup(&mut self) -> Option<ThreadKey> {
        for thread in [self.watcher(), self.turns.first()].into_iter().flatten() {
            let needed = self.wake_of(thread);
            if self.stop_mut(thread).asleep.take_if(|told| needed.is_sooner_than(*told)).is_some() {
                return Some(thread);
            }
        }
        None
    }

    /// The time that threads have spent paused, summed.
    pub(crate) fn total_paused(&self, now: Time) -> Duration {
        let threads = u32::try_from(self.paused.len()).unwrap_or(u32::MAX);
        self.total_paused.saturating_add(now.since(self.observed.now).saturating_mul(threads))
    }

    fn update_account(&mut self, interval: Interval) {
        let account = &mut self.turns.account;
        match self.work {
            Work::Held => account.count_down(interval.length),
            // Requests that take the core at every yield hold work back too.
            Work::Yielding if !interval.request_time.is_zero() => {
                account.count_down(interval.length)
            }
            Work::Yielding => {}
            Work::Free => account.ran_freely(interval.length.saturating_sub(interval.request_time)),
        }
    }

    /// Notes that the caller is at a checkpoint, unless it is in a turn that goes on.
    fn arrive(&mut self, caller: Caller) -> Option<Decision> {
        let Observed { now, free_clock, .. } = self.observed;
        if let Some(until) = self.turns.until(caller.thread).filter(|&until| now < until) {
            return Some(Decision::Go(Permit { until, is_turn: true }));
        }
        let new = || Participant { steps: Steps::default(), resumed: free_clock, stop: None };
        let participant = self.participants.entry(caller.thread).or_insert_with(new);
        if self.observed.load.old.is_none() {
            participant.resumed = free_clock;
        }
        if let Some(stop) = participant.stop.as_mut() {
            stop.asleep = None;
            return None;
        }

        if let Some(start) = caller.step_start {
            participant.steps.record(now.since(start));
        }
        let (quiet, quiet_from) = match self.policy.resume_after {
            Some(quiet) => (quiet, Time::ZERO),
            None => {
                let start = caller.step_start.unwrap_or(now);
                (participant.steps.quiet(), self.delays.first_delayed_end(start, now))
            }
        };
        let must_pause = free_clock >= participant.resumed + LONGEST_RUN;
        participant.stop =
            Some(Stop { quiet, quiet_from, must_pause, paused: None, yielded: None, asleep: None });
        None
    }

    fn depart(&mut self, thread: ThreadKey) {
        let Some(participant) = self.participants.get_mut(&thread) else { return };
        if let Some(stop) = participant.stop.take().filter(|stop| stop.paused.is_some()) {
            participant.resumed = self.observed.free_clock;
            self.paused.remove(&(stop.quiet, thread));
        }
        self.turns.dequeue(thread);
    }

    fn pause(&mut self, thread: ThreadKey) -> Decision {
        let quiet = self.stop(thread).quiet;
        self.paused.insert((quiet, thread));
        self.work = Work::Held;
        let wake = self.wake_of(thread);
        let now = self.observed.now;
        let stop = self.stop_mut(thread);
        stop.paused.get_or_insert(now);
        (stop.yielded, stop.asleep) = (None, Some(wake));
        Decision::Pause(wake)
    }

    fn yield_or_go(&mut self, thread: ThreadKey) -> Decision {
        let now = self.observed.now;
        match self.stop(thread).yielded {
            None if self.yields.is_due(now) => {
                self.yields.begin(self.participants[&thread].steps.length());
                self.stop_mut(thread).yielded = Some(now);
                self.work = self.held_or(Work::Yielding);
                return Decision::Yield;
            }
            None => {}
            Some(yielded) => self.yields.end(now.since(yielded), now),
        }
        self.depart(thread);
        self.work = self.held_or(Work::Free);
        Decision::Go(Permit { until: now + yields::SPACING, is_turn: false })
    }

    fn advance_probe(&mut self, thread: ThreadKey, meter: &mut dyn Meter) {
        let observed = &self.observed;
        let Some(old) = observed.load.old.filter(|_| !observed.has_young()) else { return };
        match &mut self.probe {
            Some(probe) => probe.advance(old, observed, self.policy.max_pause, thread, meter),
            None => self.probe = Some(Probe::new(old, observed, meter)),
        }
    }

    fn is_probe_due(&self) -> bool {
        let Some(old) = self.observed.load.old else { return false };
        self.probe.as_ref().is_none_or(|probe| probe.is_due(old, &self.observed))
    }

    /// If something holds the thread back, when that can next change.
    fn hold(&self, thread: ThreadKey) -> Option<Wake> {
        let (Observed { now, load, is_piling_up, .. }, stop) = (&self.observed, self.stop(thread));
        let ages_change_at = load.ages_change_at.unwrap_or(Time::NEVER);

        let last_end = load.last_end.filter(|&end| end >= stop.quiet_from && !is_piling_up);
        if let Some(quiet_end) = last_end.map(|end| end + stop.quiet).filter(|end| end > now) {
            // Traffic can only move this later, so no end of a request need wake the thread.
            return Some(Wake::at(quiet_end.min(ages_change_at)));
        }
        if self.observed.has_young() {
            return Some(match self.poll_interval() {
                Some(interval) => Wake::at(*now + interval),
                None => Wake { at: ages_change_at, on_request_end: true },
            });
        }
        if let Some(until) = self.probe.as_ref().and_then(Probe::holds_until) {
            let at = self.observed.when_free_clock_shows(until);
            return Some(Wake { at, on_request_end: true });
        }
        let earliest = stop.paused.unwrap_or(*now) + probe::SHORT_PROBE;
        (stop.must_pause && *now < earliest).then_some(Wake::at(earliest))
    }

    /// A wake-up at the end of each request would take a saturated server's time for nothing.
    fn poll_interval(&self) -> Option<Duration> {
        let doublings = self.futile_looks.checked_sub(FUTILE_LOOKS)?;
        let interval = FIRST_POLL.saturating_mul(2u32.saturating_pow(doublings));
        self.policy.resume_after.is_none().then_some(interval.min(LONGEST_POLL))
    }

    /// When a paused thread should ask again.
    fn wake_of(&mut self, thread: ThreadKey) -> Wake {
        let now = self.observed.now;
        let mut wake = Wake::at(Time::NEVER);
        if self.watcher() == Some(thread) {
            wake = self.hold(thread).unwrap_or(Wake::at(now));
        }
        if self.turns.first() == Some(thread) {
            wake.at = wake.at.min(now + self.turns.account.countdown());
        }
        wake
    }

    /// The paused thread that can be the first to go on.
    fn watcher(&self) -> Option<ThreadKey> {
        self.paused.first().map(|&(_, thread)| thread)
    }

    fn held_or(&self, otherwise: Work) -> Work {
        let last = self.paused.last();
        if last.is_some_and(|&(_, thread)| self.hold(thread).is_some()) {
            Work::Held
        } else {
            otherwise
        }
    }

    fn stop(&self, thread: ThreadKey) -> &Stop {
        self.participants[&thread].stop.as_ref().expect("the thread is at a checkpoint")
    }

    fn stop_mut(&mut self, thread: ThreadKey) -> &mut Stop {
        let participant = self.participants.get_mut(&thread);
        participant.and_then(|it| it.stop.as_mut()).expect("the thread is at a checkpoint")
    }
}
