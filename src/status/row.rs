//! One task's row on the page.

use askama::Template;

use super::words;
use crate::schedule::requirements::IdleWait;
use crate::tasks::{LastTry, Report};
use crate::types::info::{HeldBy, OutcomeKind, TaskInfo, TaskState};
use crate::util::contain::one_line;
use crate::util::time::{Now, Time, Wall, in_words};

#[derive(Template)]
#[template(path = "status/row.html")]
pub(super) struct Row {
    task: TaskInfo,
    last_try: Option<LastTry>,
    idle_wait: Option<IdleWait>,
    now: Now,
}

impl Row {
    pub(super) fn new(Report { info, last_try, idle_wait }: Report, now: Now) -> Self {
        Self { task: info, last_try, idle_wait, now }
    }

    fn name(&self) -> String {
        one_line(&self.task.name)
    }

    fn error(&self) -> Option<String> {
        self.task.last_error.as_deref().map(words::printable_lines)
    }

    fn has_failed(&self) -> bool {
        self.last_try.is_some_and(|last| last.outcome.is_failure())
    }

    /// The word for its state, which is also its CSS class.
    fn state(&self) -> &'static str {
        match self.task.state {
            TaskState::Running => "running",
            TaskState::Held => "held",
            TaskState::Paused => "paused",
            TaskState::Waiting => "waiting",
            TaskState::Finished => "failed", // No other finished task is on the page.
        }
    }

    fn reason(&self) -> Option<String> {
        let quiet = self.idle_wait.map(|wait| wait.quiet).unwrap_or_default();
        let reason = match self.task.held_by {
            None if self.task.giving_way => "giving way",
            None => return None,
            Some(HeldBy::Namesake) => "a task of the same name is running",
            Some(HeldBy::Throttle) => "a throttle has stopped all work",
            Some(HeldBy::Traffic) if quiet.is_zero() => "waiting for the traffic to stop",
            Some(HeldBy::Traffic) => &format!("needs {} without traffic", in_words(quiet)),
            Some(HeldBy::Lane) => "another task is running in its lane",
            Some(HeldBy::Turn) => "another idle task has the turn",
            Some(HeldBy::Workers) => "waiting for a free worker",
            Some(HeldBy::Shutdown) => "the scheduler is shutting down",
        };
        Some(reason.to_owned())
    }

    fn next_run(&self) -> Option<String> {
        let (next, now) = (Wall::new(self.task.next_run?), self.now.wall);
        Some(if next > now {
            format!("in {}", in_words(next.since(now)))
        } else {
            format!("due {} ago", in_words(now.since(next)))
        })
    }

    /// How much is left of its `max_wait`.
    fn longest_wait(&self) -> Option<String> {
        let ends = self.idle_wait?.ends;
        (ends != Time::NEVER).then(|| in_words(ends.since(self.now.mono)))
    }

    fn last_run(&self) -> Option<String> {
        let LastTry { outcome, ended, .. } = self.last_try?;
        let how = match outcome {
            OutcomeKind::Completed => "completed",
            OutcomeKind::Failed => "failed",
            OutcomeKind::Panicked => "panicked",
            OutcomeKind::Cancelled | OutcomeKind::Skipped => "cancelled",
        };
        Some(format!("{how} {} ago", in_words(self.now.mono.since(ended))))
    }

    /// Those of its figures that say something.
    fn figures(&self) -> Vec<String> {
        let TaskInfo { runs, failures, skips, last_duration, longest_step, .. } = self.task;
        let times = [("took", last_duration), ("longest step", longest_step)].into_iter();
        let times = times.filter_map(|(what, time)| Some(format!("{what} {}", in_words(time?))));
        let counts = [(runs, "run"), (failures, "failure"), (skips, "skip")].into_iter();
        let counts =
            counts.filter(|&(count, _)| count > 0).map(|(count, noun)| words::count(count, noun));
        times.chain(counts).collect()
    }
}
