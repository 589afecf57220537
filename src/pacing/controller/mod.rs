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
//! [`turns`] overrides them all, so that work gets its minimum share. [`throttles`] override that in turn.
//!
//! Only two of the paused threads have a time to wake at, however many there are: the one that needs
//! the least quiet, which watches the load, and the one whose turn is next. When one of them leaves,
//! [`take_wakeup`](Controller::take_wakeup) names its successor.

mod account;
mod decision;
mod observed;
mod participant;
mod policy;
mod polling;
mod probe;
mod quiet;
#[cfg(all(test, not(offpeak_loom)))]
mod simulation;
#[cfg(all(test, not(offpeak_loom)))]
mod tests;
mod throttles;
mod turns;
mod usage;
mod yields;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub(crate) use decision::{Caller, Decision, Permit, TaskKey, ThreadKey, Wake};
use observed::{Interval, Observed};
use participant::{Participant, Stop};
pub(crate) use policy::Policy;
use polling::Polling;
use probe::Probe;
pub(crate) use quiet::LONGEST_QUIET;
use quiet::{Delays, QuietBudget};
pub(crate) use throttles::ThrottleKey;
use turns::{TurnKind, Turns};
pub(crate) use usage::{Meter, ProcessUsage, ThreadReading, ThreadUsage};
use yields::Yields;

use crate::load::Snapshot;
use crate::util::time::Time;

/// What the work as a whole has been doing since the last call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Work {
    /// Running freely, or there is none.
    Free,
    Yielding,
    /// Paused for requests, or in a turn that it was owed.
    Held,
    /// Paused for a throttle alone.
    Throttled,
}

#[derive(Debug)]
pub(crate) struct Controller {
    policy: Policy,
    /// False if requests hold nothing back.
    gives_way: bool,
    observed: Observed,
    delays: Delays,
    quiet_budget: QuietBudget,
    probe: Option<Probe>,
    turns: Turns,
    yields: Yields,
    participants: BTreeMap<ThreadKey, Participant>,
    /// The paused threads, by the quiet that they need.
    paused: BTreeSet<(Duration, ThreadKey)>,
    work: Work,
    polling: Polling,
    total_paused: Duration,
}

impl Controller {
    pub(crate) fn new(policy: Policy) -> Self {
        Self {
            policy,
            gives_way: !policy.max_pause.is_zero(),
            observed: Observed::default(),
            delays: Delays::new(),
            quiet_budget: QuietBudget::full(),
            probe: None,
            turns: Turns::new(policy),
            yields: Yields::default(),
            participants: BTreeMap::new(),
            paused: BTreeSet::new(),
            work: Work::Free,
            polling: Polling::default(),
            total_paused: Duration::ZERO,
        }
    }

    /// Brings the controller up to `now`. Every other call acts at the time of the last such call.
    /// `has_backlog` if a task is due and no worker is free.
    pub(crate) fn observe(&mut self, now: Time, load: Snapshot, has_backlog: bool) {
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
        self.polling.observe(
            interval,
            matches!(self.work, Work::Yielding | Work::Held),
            load.has_young,
        );
        self.update_account(interval);
        match self.work {
            _ if !has_backlog || self.policy.resume_after.is_some() => {
                self.quiet_budget = QuietBudget::full()
            }
            Work::Held => self.quiet_budget.spend(interval.length),
            Work::Free | Work::Yielding | Work::Throttled => {
                self.quiet_budget.earn(interval.length)
            }
        }
    }

    /// What the caller of `checkpoint` should do next.
    pub(crate) fn checkpoint(&mut self, caller: Caller, meter: &mut dyn Meter) -> Decision {
        let Caller { thread, task, .. } = caller;
        if let Some(turn) = self.arrive(caller) {
            return turn;
        }
        if self.is_in_throttled_turn(thread) {
            return self.yield_or_go(thread);
        }
        self.end_turn(thread, self.observed.now, meter);
        self.advance_probe(thread, meter);

        let must_wait = self.hold(thread).is_some() || self.turns.is_throttled();
        if must_wait {
            self.turns.enqueue(thread, task);
        }
        if let Some(turn) = self.try_turn(caller, meter) {
            return turn;
        }
        if must_wait { self.pause(thread) } else { self.yield_or_go(thread) }
    }

    /// As [`checkpoint`](Self::checkpoint), but the caller will not sleep, and only learns of a pause.
    ///
    /// After that it should let go of its locks and come back through `checkpoint`, so probes and turns
    /// wait for it. If it asks here again instead, it is taken to be pausing in a way of its own.
    pub(crate) fn peek(&mut self, caller: Caller, meter: &mut dyn Meter) -> Decision {
        let (thread, now) = (caller.thread, self.observed.now);
        let own_pause_start = self.own_pause_start(thread);
        if let Some(turn) = self.arrive(caller) {
            return turn;
        }
        if self.is_in_throttled_turn(thread) {
            return self.yield_or_go(thread);
        }
        if let Some(start) = own_pause_start {
            if let Some(participant) = self.participants.get_mut(&thread) {
                participant.excuse_pause(&self.observed);
            }
            self.end_turn(thread, start, meter);
            self.advance_probe(thread, meter);
            if let Some(turn) = self.try_turn(caller, meter) {
                return turn;
            }
        }
        let is_held = self.hold(thread).is_some() || self.is_probe_due();
        if !is_held {
            self.end_turn(thread, now, meter);
            if !self.turns.is_throttled() {
                return self.yield_or_go(thread);
            }
            if let Some(turn) = self.try_turn(caller, meter) {
                return turn;
            }
        }
        self.work = if is_held { Work::Held } else { Work::Throttled };
        self.stop_mut(thread).yielded = None;
        Decision::Pause(Wake::at(now))
    }

    pub(crate) fn stop_pacing(&mut self) {
        self.gives_way = false;
        self.turns.throttles.lift();
    }

    pub(crate) fn throttle(&self) -> Option<f64> {
        self.turns.throttles.share()
    }

    pub(crate) fn add_throttle(&mut self, key: ThrottleKey) {
        self.turns.throttles.add(key);
        self.turns.cut_short(self.observed.now);
    }

    pub(crate) fn remove_throttle(&mut self, key: ThrottleKey) {
        self.turns.throttles.remove(key);
        self.turns.cut_short(self.observed.now);
    }

    /// The thread is about to wait for another task.
    pub(crate) fn await_task(&mut self, thread: ThreadKey) {
        self.turns.await_task(thread);
        self.participants.entry(thread).and_modify(Participant::leave_step);
    }

    /// The thread is neither in a step nor at a checkpoint until its next call.
    pub(crate) fn suspend(&mut self, thread: ThreadKey, meter: &mut dyn Meter) {
        self.end_turn(thread, self.observed.now, meter);
        self.depart(thread);
        self.participants.entry(thread).and_modify(Participant::leave_step);
        self.work = match self.turns.kind_in_progress() {
            Some(TurnKind::Owed) => Work::Held,
            None if self.turns.is_throttled() => self.held_or(Work::Throttled),
            Some(TurnKind::Throttled) | None => self.held_or(Work::Free),
        };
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
        let is_wanted = self.turns.is_wanted();
        self.turns.throttles.count_down(interval.length, is_wanted);
        let account = &mut self.turns.account;
        match self.work {
            Work::Held => account.count_down(interval.length),
            // Requests that take the core at every yield hold work back too.
            Work::Yielding if !interval.request_time.is_zero() => {
                account.count_down(interval.length)
            }
            Work::Yielding | Work::Throttled => {}
            Work::Free => account.ran_freely(interval.length.saturating_sub(interval.request_time)),
        }
    }

    /// Notes that the caller is at a checkpoint, unless it is in a turn that goes on.
    fn arrive(&mut self, caller: Caller) -> Option<Decision> {
        let observed = &self.observed;
        if let Some(until) =
            self.turns.until(caller.thread, TurnKind::Owed).filter(|&until| observed.now < until)
        {
            return Some(Decision::Go(Permit { until, is_turn: true }));
        }
        let participant =
            self.participants.entry(caller.thread).or_insert_with(|| Participant::new(observed));
        participant.arrive(caller.step_start, observed, |steps, step| {
            match self.policy.resume_after {
                Some(quiet) => (quiet, Time::ZERO),
                None => (steps.quiet(), self.delays.quiet_from(step, observed.has_young())),
            }
        });
        None
    }

    /// When [`peek`](Self::peek) told the thread to pause, if that was as long ago as a probe lasts.
    fn own_pause_start(&self, thread: ThreadKey) -> Option<Time> {
        let stop = self.participants.get(&thread)?.stop()?;
        let has_lasted = self.observed.now >= stop.step.end + probe::SHORT_PROBE;
        (stop.yielded.is_none() && has_lasted).then_some(stop.step.end)
    }

    /// Whether the thread has a throttled turn that has not run out, and that no request cuts short.
    fn is_in_throttled_turn(&self, thread: ThreadKey) -> bool {
        self.turns.until(thread, TurnKind::Throttled).is_some_and(|until| self.observed.now < until)
            && self.hold(thread).is_none()
            && !self.is_probe_due()
    }

    fn try_turn(&mut self, caller: Caller, meter: &mut dyn Meter) -> Option<Decision> {
        let is_held = self.hold(caller.thread).is_some();
        match self.turns.try_start(caller, is_held, self.observed.now, meter)? {
            (TurnKind::Throttled, _) => Some(self.yield_or_go(caller.thread)),
            (TurnKind::Owed, until) => {
                self.depart(caller.thread);
                self.work = Work::Held;
                Some(Decision::Go(Permit { until, is_turn: true }))
            }
        }
    }

    fn end_turn(&mut self, thread: ThreadKey, end: Time, meter: &mut dyn Meter) {
        if let Some(participant) = self.participants.get(&thread) {
            self.turns.end(thread, participant.steps.length(), end, meter);
        }
    }

    fn depart(&mut self, thread: ThreadKey) {
        let participant = self.participants.get_mut(&thread);
        let Some(stop) = participant.and_then(|it| it.depart(&self.observed)) else { return };
        self.paused.remove(&(stop.quiet, thread));
        if !stop.quiet.is_zero() {
            self.delays.depart(&stop.step, &self.observed.load);
        }
        self.turns.dequeue(thread);
    }

    fn pause(&mut self, thread: ThreadKey) -> Decision {
        let quiet = self.stop(thread).quiet;
        self.paused.insert((quiet, thread));
        self.work = self.held_or(Work::Throttled);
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
            None if self.gives_way && self.yields.is_due(now) => {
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
        let all_stopped = || self.participants.values().all(|it| !it.is_in_step());
        let Some(old) = observed.load.old.filter(|_| !observed.has_young()) else { return };
        match &mut self.probe {
            Some(probe) if probe.is_due(observed) => {
                probe.advance(old, observed, thread, all_stopped(), meter)
            }
            Some(_) => {}
            None => self.probe = Some(Probe::new(observed, self.policy.max_pause, meter)),
        }
    }

    fn is_probe_due(&self) -> bool {
        self.gives_way
            && self.observed.load.old.is_some()
            && self.probe.as_ref().is_none_or(|probe| probe.is_due(&self.observed))
    }

    /// If requests hold the thread back, when that can next change.
    fn hold(&self, thread: ThreadKey) -> Option<Wake> {
        if !self.gives_way {
            return None;
        }
        let (Observed { now, load, is_piling_up, .. }, stop) = (&self.observed, self.stop(thread));
        let ages_change_at = load.ages_change_at.unwrap_or(Time::NEVER);

        let awaits_quiet = !is_piling_up && !self.quiet_budget.is_spent();
        let last_end = load.last_end.filter(|&end| awaits_quiet && end >= stop.quiet_from);
        if let Some(quiet_end) = last_end.map(|end| end + stop.quiet).filter(|end| end > now) {
            // Traffic can only move this later, so no end of a request need wake the thread.
            return Some(Wake::at(quiet_end.min(ages_change_at)));
        }
        if self.observed.has_young() {
            return Some(
                match self.polling.interval().filter(|_| self.policy.resume_after.is_none()) {
                    Some(interval) => Wake::at(*now + interval),
                    None => Wake { at: ages_change_at, on_request_end: true },
                },
            );
        }
        if let Some(until) = self.probe.as_ref().and_then(Probe::holds_until) {
            let at = self.observed.when_free_clock_shows(until);
            return Some(Wake { at, on_request_end: true });
        }
        let earliest = stop.paused.unwrap_or(*now) + probe::SHORT_PROBE;
        (stop.must_pause && load.old.is_some() && *now < earliest).then_some(Wake::at(earliest))
    }

    /// When a paused thread should ask again.
    fn wake_of(&mut self, thread: ThreadKey) -> Wake {
        let now = self.observed.now;
        let throttled_for = self.turns.throttles.countdown();
        if self.turns.first() == Some(thread) && !throttled_for.is_zero() {
            return Wake::at(now + throttled_for);
        }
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
    fn watcher(&mut self) -> Option<ThreadKey> {
        if self.turns.is_throttled() {
            return self.turns.first();
        }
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
        self.participants[&thread].stop().expect("the thread is at a checkpoint")
    }

    fn stop_mut(&mut self, thread: ThreadKey) -> &mut Stop {
        let participant = self.participants.get_mut(&thread);
        participant.and_then(Participant::stop_mut).expect("the thread is at a checkpoint")
    }
}
