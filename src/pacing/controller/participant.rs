//! What the controller knows of one thread that checkpoints.

use std::mem;
use std::ops::Range;
use std::time::Duration;

use super::Wake;
use super::observed::Observed;
use super::probe;
use super::quiet::Steps;
use crate::util::time::Time;

/// While an old request is in flight, a thread that no probe has paused for this long pauses by
/// itself, so that it lets go of its locks.
const LONGEST_RUN: Duration = probe::RUN.saturating_add(Duration::from_millis(1));

#[derive(Debug)]
pub(super) struct Participant {
    pub(super) steps: Steps,
    /// When it last went on from a pause, on the free clock.
    resumed: Time,
    /// [`Observed::request_time`] when it last went on.
    request_time: Duration,
    position: Position,
}

#[derive(Debug)]
enum Position {
    InStep,
    AtCheckpoint(Stop),
    /// It sleeps, waits for another task, or has not begun a step yet.
    Away,
}

/// One stay at a checkpoint.
#[derive(Debug)]
pub(super) struct Stop {
    /// The step before it.
    pub(super) step: Range<Time>,
    /// It waits for this much quiet after each request that ends at `quiet_from` or later.
    pub(super) quiet: Duration,
    pub(super) quiet_from: Time,
    /// See [`LONGEST_RUN`].
    pub(super) must_pause: bool,
    pub(super) paused: Option<Time>,
    /// When it last yielded, if it has not paused since.
    pub(super) yielded: Option<Time>,
    /// What it was last told, while it sleeps.
    pub(super) asleep: Option<Wake>,
}

impl Participant {
    pub(super) fn new(observed: &Observed) -> Self {
        Self {
            steps: Steps::default(),
            resumed: observed.free_clock,
            request_time: observed.request_time,
            position: Position::Away,
        }
    }

    pub(super) fn is_in_step(&self) -> bool {
        matches!(self.position, Position::InStep)
    }

    pub(super) fn stop(&self) -> Option<&Stop> {
        match &self.position {
            Position::AtCheckpoint(stop) => Some(stop),
            Position::InStep | Position::Away => None,
        }
    }

    pub(super) fn stop_mut(&mut self) -> Option<&mut Stop> {
        match &mut self.position {
            Position::AtCheckpoint(stop) => Some(stop),
            Position::InStep | Position::Away => None,
        }
    }

    /// The thread has come to a checkpoint, or has woken at one. `quiet_after` gives the
    /// [`quiet`](Stop::quiet) and [`quiet_from`](Stop::quiet_from) that follow a step.
    pub(super) fn arrive(
        &mut self,
        step_start: Option<Time>,
        observed: &Observed,
        quiet_after: impl FnOnce(&Steps, &Range<Time>) -> (Duration, Time),
    ) {
        let &Observed { now, free_clock, request_time, .. } = observed;
        if observed.load.old.is_none() {
            self.resumed = free_clock;
        }
        if let Some(stop) = self.stop_mut() {
            stop.asleep = None;
            return;
        }
        if let Some(start) = step_start {
            self.steps.record(now.since(start), request_time - self.request_time);
        }
        let step = step_start.unwrap_or(now)..now;
        let (quiet, quiet_from) = quiet_after(&self.steps, &step);
        self.position = Position::AtCheckpoint(Stop {
            step,
            quiet,
            quiet_from,
            must_pause: free_clock >= self.resumed + LONGEST_RUN,
            paused: None,
            yielded: None,
            asleep: None,
        });
    }

    /// The thread has paused in a way of its own, which counts as the pause that it owed.
    pub(super) fn excuse_pause(&mut self, observed: &Observed) {
        self.resumed = observed.free_clock;
        if let Some(stop) = self.stop_mut() {
            stop.must_pause = false;
        }
    }

    /// The thread begins a step. Returns the stay that this ends, if it was at a checkpoint.
    pub(super) fn depart(&mut self, observed: &Observed) -> Option<Stop> {
        let Position::AtCheckpoint(stop) = mem::replace(&mut self.position, Position::InStep)
        else {
            return None;
        };
        self.request_time = observed.request_time;
        if stop.paused.is_some() {
            self.resumed = observed.free_clock;
        }
        Some(stop)
    }

    /// The thread's step, if it is in one, ends short of a checkpoint.
    pub(super) fn leave_step(&mut self) {
        if self.is_in_step() {
            self.position = Position::Away;
        }
    }
}
