//! Looking at tasks without changing their course.

use std::time::Duration;

use super::TaskStore;
use super::task::{Phase, Task};
use crate::cancel::CancelToken;
use crate::types::info::{Outcome, TaskId, TaskInfo, TaskState};
use crate::util::table::Key;
use crate::util::time::{Now, Wall};

impl TaskStore {
    pub(crate) fn outcome(&self, key: Key) -> Option<Outcome> {
        self.table[key].outcome()
    }

    pub(crate) fn is_live(&self, id: TaskId) -> bool {
        self.get(id).is_some_and(Task::is_live)
    }

    pub(crate) fn info(&self, key: Key, now: Now) -> TaskInfo {
        let task = &self.table[key];
        let plan = task.plan().filter(|_| !task.has_ended());
        let state = match task.phase {
            Phase::Ended(_) => TaskState::Finished,
            _ if plan.is_some_and(|plan| plan.paused) => TaskState::Paused,
            _ => match task.pending() {
                Some(due) if now.since(due).is_some() => TaskState::Held,
                Some(_) => TaskState::Waiting,
                None => TaskState::Running,
            },
        };
        let continuing = plan.filter(|plan| !plan.replaced && !self.is_cancelled(key));
        let next = task.pending().or_else(|| continuing?.due(now)).map(|due| now.wall_of(due));
        let attempt = (task.phase == Phase::Running).then(|| plan.map_or(1, |plan| plan.attempt()));
        let history = task.extra.as_ref().map(|extra| extra.history.clone()).unwrap_or_default();
        TaskInfo {
            id: self.id(key),
            name: task.name.to_string(),
            state,
            next_run: next.and_then(Wall::system_time),
            runs: history.runs + u64::from(attempt == Some(1)),
            retries: history.retries + u64::from(attempt.is_some_and(|attempt| attempt > 1)),
            failures: history.failures,
            last_duration: history.last.map(|(_, duration)| duration),
            last_success: history.last_success.and_then(Wall::system_time),
            last_error: history.last_error,
            outcome: task.outcome(),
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
    fn is_live(&self) -> bool {
        !matches!(self.phase, Phase::Ended(_))
    }

    fn outcome(&self) -> Option<Outcome> {
        let Phase::Ended(end) = self.phase else { return None };
        Some(end.with(self.extra.as_ref().and_then(|extra| extra.history.last_error.as_deref())))
    }
}
