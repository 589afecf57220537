//! One task's row on the page.

use std::time::Duration;

use askama::Template;

use super::words;
use crate::tasks::Report;
use crate::types::info::{HeldBy, OutcomeKind, TaskInfo, TaskState};
use crate::util::contain::one_line;
use crate::util::time::{Now, Wall};

#[derive(Template)]
#[template(path = "status/row.html")]
pub(super) struct Row {
    task: TaskInfo,
    /// How the last try ended, and how long ago.
    last_try: Option<(OutcomeKind, Duration)>,
    now: Wall,
}

impl Row {
    pub(super) fn new(Report { info, last_try }: Report, now: Now) -> Self {
        let last_try = last_try.map(|last| (last.outcome, now.mono.since(last.ended)));
        Self { task: info, last_try, now: now.wall }
    }

    fn name(&self) -> String {
        one_line(&self.task.name)
    }

    fn error(&self) -> Option<String> {
        self.task.last_error.as_deref().map(words::printable_lines)
    }

    fn has_failed(&self) -> bool {
        self.last_try.as_ref().is_some_and(|(outcome, _)| outcome.is_failure())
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

    fn reason(&self) -> Option<&'static str> {
        let Some(held_by) = self.task.held_by else {
            return self.task.giving_way.then_some("giving way");
        };
        Some(match held_by {
            HeldBy::Shutdown => "the server is shutting down",
            HeldBy::Namesake => "a namesake is running",
            HeldBy::Throttle => "a throttle has stopped all work",
            HeldBy::Traffic => "waiting for a lull in the traffic",
            HeldBy::Lane => "another task is in its lane",
            HeldBy::Turn => "another idle task has the turn",
            HeldBy::Workers => "waiting for a free worker",
        })
    }

    fn next_run(&self) -> Option<String> {
        let next = Wall::new(self.task.next_run?);
        Some(if next > self.now {
            format!("in {}", words::span(next.since(self.now)))
        } else {
            format!("due {} ago", words::span(self.now.since(next)))
        })
    }

    fn last_run(&self) -> Option<String> {
        let (outcome, ago) = self.last_try.as_ref()?;
        let ended = match outcome {
            OutcomeKind::Completed => "completed",
            OutcomeKind::Failed => "failed",
            OutcomeKind::Panicked => "panicked",
            OutcomeKind::Cancelled | OutcomeKind::Skipped => "cancelled",
        };
        Some(format!("{ended} {} ago", words::span(ago)))
    }

    /// Those of its figures that say something.
    fn figures(&self) -> Vec<String> {
        let TaskInfo { runs, failures, skips, last_duration, longest_step, .. } = self.task;
        let times = [("took", last_duration), ("longest step", longest_step)].into_iter();
        let times = times.filter_map(|(what, time)| Some(format!("{what} {}", words::span(time?))));
        let counts = [(runs, "run"), (failures, "failure"), (skips, "skip")].into_iter();
        let counts =
            counts.filter(|&(count, _)| count > 0).map(|(count, noun)| words::count(count, noun));
        times.chain(counts).collect()
    }
}
