//! Looking at tasks without changing their course.

use std::time::Duration;

use super::TaskStore;
use super::task::{Phase, Task};
use crate::cancel::CancelToken;
use crate::load::idle::Traffic;
use crate::schedule::requirements::IdleWait;
use crate::types::gauges::Gauges;
use crate::types::info::{HeldBy, Outcome, TaskId, TaskInfo, TaskState};
use crate::util::table::Key;
use crate::util::time::{Now, Wall};

/// What a look at a task must know of the world outside the store.
#[derive(Clone, Copy)]
pub(crate) struct Conditions {
    pub(crate) now: Now,
    pub(crate) traffic: Traffic,
    /// A throttle at zero is in force.
    pub(crate) is_halted: bool,
}

impl TaskStore {
    pub(crate) fn outcome(&self, key: Key) -> Option<Outcome> {
        self.table[key].outcome()
    }

    pub(crate) fn is_live(&self, id: TaskId) -> bool {
        self.get(id).is_some_and(Task::is_live)
    }

    pub(crate) fn info(&self, key: Key, conditions: Conditions) -> TaskInfo {
        let (task, now) = (&self.table[key], conditions.now);
        let (state, past) = (task.state(now), self.info_at_rest(key));
        let plan = task.plan().filter(|_| !task.has_ended());
        let continuing = plan.filter(|plan| !plan.replaced && !self.is_cancelled(key));
        let next = task.pending().or_else(|| continuing?.due(now)).map(|due| now.wall_of(due));
        let attempt = (task.phase == Phase::Running).then(|| plan.map_or(1, |plan| plan.attempt()));
        let gauges = task.control().map(|control| &control.gauges);
        let gauges_of_try = gauges.filter(|_| attempt.is_some());
        TaskInfo {
            state,
            held_by: (state == TaskState::Held).then(|| self.held_by(key, conditions)),
            giving_way: gauges_of_try.is_some_and(Gauges::is_giving_way),
            progress: gauges_of_try.and_then(Gauges::progress),
            next_run: next.and_then(Wall::system_time),
            runs: past.runs + u64::from(attempt == Some(1)),
            retries: past.retries + u64::from(attempt.is_some_and(|attempt| attempt > 1)),
            longest_step: past.longest_step.max(gauges.and_then(Gauges::longest_step)),
            ..past
        }
    }

    /// The task as if it had finished: its history, with no run in progress or to come.
    pub(super) fn info_at_rest(&self, key: Key) -> TaskInfo {
        let task = &self.table[key];
        let history = task.extra.as_ref().map(|extra| extra.history.clone()).unwrap_or_default();
        TaskInfo {
            id: self.id(key),
            name: task.name.to_string(),
            state: TaskState::Finished,
            held_by: None,
            giving_way: false,
            progress: None,
            next_run: None,
            runs: history.runs,
            retries: history.retries,
            failures: history.failures,
            skips: history.skips,
            longest_step: history.longest_step,
            last_duration: history.last.map(|last| last.ended.since(last.started)),
            last_success: history.last_success.and_then(Wall::system_time),
            last_error: history.last_error,
            outcome: task.outcome(),
        }
    }

    /// It is worked out afresh, since no worker may have looked at the run lately.
    fn held_by(&self, key: Key, Conditions { now, traffic, is_halted }: Conditions) -> HeldBy {
        let task = &self.table[key];
        let idle_wait = task.idle_wait(now);
        let lacks_quiet = idle_wait.is_some_and(|wait| !traffic.is_idle(wait.quiet, now.mono));
        let permits =
            task.plan().map(|plan| plan.requirements(idle_wait).permits).unwrap_or_default();
        match self.held.missing_permit(&permits) {
            _ if self.has_running_namesake(key) => HeldBy::Namesake,
            _ if lacks_quiet && is_halted => HeldBy::Throttle,
            _ if lacks_quiet => HeldBy::Traffic,
            Some(held_by) => held_by,
            None if self.is_finishing => HeldBy::Shutdown,
            None => HeldBy::Workers,
        }
    }

    /// The live tasks in one [chunk](crate::util::table::Table::chunk) of the table.
    pub(crate) fn live_in_chunk(&self, number: usize) -> Option<impl Iterator<Item = Key>> {
        Some(self.table.chunk(number)?.into_iter().filter(|&key| self.table[key].is_live()))
    }

    /// The token that the task has made for itself, if it has.
    pub(crate) fn own_token(&self, key: Key) -> Option<CancelToken> {
        self.table[key].extra.as_ref()?.own_token.clone()
    }

    /// The name of a live task, if its closure is being called or dropped.
    pub(crate) fn name_if_busy(&self, key: Key) -> Option<String> {
        let task = &self.table[key];
        task.pending().is_none().then(|| task.name.to_string())
    }

    /// Whether the task is in a wheel, and its first run is due within `span`.
    pub(crate) fn first_run_is_within(&self, id: TaskId, span: Duration, now: Now) -> bool {
        self.get(id).is_some_and(|task| {
            let has_run = task.extra.as_ref().is_some_and(|extra| extra.history.runs > 0);
            let is_soon = task.pending().is_some_and(|due| now.mono_of(due) <= now.mono + span);
            matches!(task.phase, Phase::WaitingMono | Phase::WaitingWall) && is_soon && !has_run
        })
    }
}

impl Task {
    pub(super) fn state(&self, now: Now) -> TaskState {
        match self.pending() {
            _ if !self.is_live() => TaskState::Finished,
            _ if !self.has_ended() && self.plan().is_some_and(|plan| plan.paused) => {
                TaskState::Paused
            }
            Some(due) if now.since(due).is_some() => TaskState::Held,
            Some(_) => TaskState::Waiting,
            None => TaskState::Running,
        }
    }

    /// For a task that is held.
    pub(super) fn idle_wait(&self, now: Now) -> Option<IdleWait> {
        let own_thread = self.extra.as_ref()?.own_thread;
        own_thread.or_else(|| self.plan()?.idle_wait(self.due_since(now), now.mono))
    }

    fn is_live(&self) -> bool {
        !matches!(self.phase, Phase::Ended(_))
    }

    fn outcome(&self) -> Option<Outcome> {
        let Phase::Ended(end) = self.phase else { return None };
        Some(end.with(self.extra.as_ref().and_then(|extra| extra.history.last_error.as_deref())))
    }
}
