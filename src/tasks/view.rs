//! Looking at tasks without changing their course.

use super::task::{Phase, Task};
use super::{Fetch, TaskStore};
use crate::types::info::{Outcome, TaskId, TaskInfo, TaskState};
use crate::util::event_count::Listener;
use crate::util::table::Key;
use crate::util::time::{Now, Wall};

impl<J: Fetch> TaskStore<J> {
    /// The task's outcome, or else a listener that is notified when it has one.
    pub(crate) fn outcome(&mut self, key: Key) -> Result<Outcome, Listener> {
        let task = &mut self.table[key];
        task.outcome().ok_or_else(|| task.extra().ended.get_or_insert_default().listen())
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
            retries: history.retries + u64::from(attempt > Some(1)),
            failures: history.failures,
            last_duration: history.last.map(|(_, duration)| duration),
            last_success: history.last_success.and_then(Wall::system_time),
            last_error: history.last_error,
            outcome: task.outcome(),
        }
    }

    /// The live tasks in one page of the table, or `None` past the last page.
    pub(crate) fn page(&self, page: usize, now: Now) -> Option<Vec<TaskInfo>> {
        let live = self.table.page(page).filter(|(_, task)| task.is_live());
        (page < self.table.pages()).then(|| live.map(|(key, _)| self.info(key, now)).collect())
    }

    /// The tasks whose closure is being called or dropped.
    pub(crate) fn busy(&self) -> impl Iterator<Item = (TaskId, &str)> {
        let busy = self.table.iter().filter(|(_, task)| task.is_live() && task.pending().is_none());
        busy.map(|(key, task)| (self.id(key), &*task.name))
    }
}

impl<J> Task<J> {
    fn is_live(&self) -> bool {
        !matches!(self.phase, Phase::Ended(_))
    }

    fn outcome(&self) -> Option<Outcome> {
        let Phase::Ended(end) = self.phase else { return None };
        Some(end.with(self.extra.as_ref().and_then(|extra| extra.history.last_error.as_deref())))
    }
}
