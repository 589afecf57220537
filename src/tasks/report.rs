//! What the status page needs of the store: the order of its rows, and the tasks that have lately ended in failure.

use std::collections::VecDeque;
use std::time::Duration;

use super::task::LastTry;
use super::{Conditions, TaskStore};
use crate::schedule::requirements::IdleWait;
use crate::types::info::{TaskId, TaskInfo, TaskState};
use crate::util::table::Key;
use crate::util::time::{Now, Time};

/// How many tasks that have ended in failure are remembered, and for how long they are shown.
const MOST_FAILURES: usize = 100;
const LATELY: Duration = Duration::from_secs(7 * 24 * 3600);

/// A longer name or error is cut short, in characters.
const LONGEST_NAME: usize = 200;
const LONGEST_ERROR: usize = 1000;

/// A task's place on the page. The fields are in the order that they sort by.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    pub(crate) section: Section,
    due: Option<Time>,
    pub(crate) id: TaskId,
}

/// Failures come before held tasks, so that a crowd of those cannot hide one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Section {
    Running,
    /// Its last try failed or panicked.
    Failed,
    Held,
    Paused,
    Waiting,
}

/// All that the page shows of one task. Its texts have a bounded length.
#[derive(Clone)]
pub(crate) struct Report {
    pub(crate) info: TaskInfo,
    pub(crate) last_try: Option<LastTry>,
    pub(crate) idle_wait: Option<IdleWait>,
}

/// The newest comes first.
#[derive(Default)]
pub(super) struct Failures(VecDeque<Report>);

impl TaskStore {
    pub(crate) fn rank(&self, key: Key, now: Now) -> Rank {
        let task = &self.table[key];
        let section = match task.state(now) {
            TaskState::Running | TaskState::Finished => Section::Running,
            _ if task.last_try().is_some_and(|last| last.outcome.is_failure()) => Section::Failed,
            TaskState::Held => Section::Held,
            TaskState::Paused => Section::Paused,
            TaskState::Waiting => Section::Waiting,
        };
        Rank { section, due: task.pending().map(|due| now.mono_of(due)), id: self.id(key) }
    }

    /// `None` if the task has finished.
    pub(crate) fn report(&self, id: TaskId, conditions: Conditions) -> Option<Report> {
        let report = self.is_live(id).then(|| self.make_report(self.info(id.key, conditions)))?;
        let idle_wait =
            report.info.held_by.and_then(|_| self.table[id.key].idle_wait(conditions.now));
        Some(Report { idle_wait, ..report })
    }

    pub(crate) fn recent_failures(&self, now: Time) -> Vec<Report> {
        let is_recent =
            |report: &&Report| report.last_try.is_some_and(|last| now < last.ended + LATELY);
        self.failures.0.iter().filter(is_recent).cloned().collect()
    }

    /// The task has just ended in failure.
    #[cold]
    pub(super) fn remember_failure(&mut self, key: Key) {
        // The outcome would only repeat the error, at its full length.
        let report = self.make_report(TaskInfo { outcome: None, ..self.info_at_rest(key) });
        self.failures.0.push_front(report);
        self.failures.0.truncate(MOST_FAILURES);
    }

    fn make_report(&self, info: TaskInfo) -> Report {
        let name = shorten(&info.name, LONGEST_NAME);
        let last_error = info.last_error.as_deref().map(|error| shorten(error, LONGEST_ERROR));
        let last_try = self.table[info.id.key].last_try();
        Report { info: TaskInfo { name, last_error, ..info }, last_try, idle_wait: None }
    }
}

fn shorten(text: &str, characters: usize) -> String {
    match text.char_indices().nth(characters) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}
