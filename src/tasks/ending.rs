//! How runs and tasks end.

use std::time::Duration;

use super::task::Phase;
use super::{Fetch, GroupKey, Runner, TaskStore};
use crate::cancel::CancelToken;
use crate::types::events::Event;
use crate::types::info::{OutcomeKind, TaskId};
use crate::util::table::Key;
use crate::util::time::Now;

/// How a try went.
pub(crate) struct TryResult<J> {
    pub(crate) key: Key,
    pub(crate) attempt: u32,
    pub(crate) end: OutcomeKind,
    pub(crate) error: Option<String>,
    /// The closure, unless calling it used it up.
    pub(crate) job: Option<J>,
}

/// What must be done outside the lock before a task is [closed](Ledger::close).
#[must_use]
pub(crate) struct Teardown<J> {
    pub(crate) id: TaskId,
    /// To be dropped.
    pub(crate) job: Option<J>,
    /// The task's own token, to be cancelled.
    pub(crate) token: Option<CancelToken>,
    /// False for a running task: it is only told, and ends when its run does.
    pub(crate) closes: bool,
}

impl<J: Fetch> TaskStore<J> {
    /// Records a try, and files the task's next one if it has any.
    #[inline]
    pub(crate) fn finish(
        &mut self,
        report: TryResult<J>,
        duration: Duration,
        now: Now,
    ) -> Option<Teardown<J>> {
        self.note_clock(now);
        let key = report.key;
        let end = report.end;
        self.record(report, duration, now);

        let Some(plan) = self.table[key].plan_mut() else {
            return Some(self.end(key, end));
        };
        plan.finish(end.is_failure(), now);
        let (permits, replaced, has_more) =
            (plan.permits(), plan.replaced, plan.due(now).is_some());
        self.blocked.release(&permits);
        for namesake in self.namesakes(key).to_vec() {
            self.reconsider(namesake);
        }
        if has_more && (replaced || self.is_cancelled(key)) {
            return Some(self.end(key, OutcomeKind::Cancelled));
        }
        (!self.requeue(key, now)).then(|| self.end(key, end))
    }

    #[inline]
    fn record(&mut self, report: TryResult<J>, duration: Duration, now: Now) {
        let TryResult { key, attempt, end, error, job } = report;
        self.stats.running -= 1;
        *match end {
            OutcomeKind::Completed => &mut self.stats.completed,
            OutcomeKind::Failed => &mut self.stats.failed,
            OutcomeKind::Panicked => &mut self.stats.panicked,
            OutcomeKind::Cancelled | OutcomeKind::Skipped => &mut self.stats.interrupted,
        } += 1;

        let id = self.id(key);
        let task = &mut self.table[key];
        task.job = job;
        self.readers.publish(|| {
            let (name, outcome) = (task.name.to_string(), end.with(error.as_deref()));
            Event::Finished { id, name, outcome, duration }
        });
        if task.handles == 0 && task.extra.is_none() {
            return; // The task ends here, and nobody could ask.
        }
        let history = &mut task.extra().history;
        *if attempt == 1 { &mut history.runs } else { &mut history.retries } += 1;
        history.failures += u64::from(end.is_failure());
        history.last = Some((end, duration));
        match error {
            Some(error) => history.last_error = Some(error),
            None => history.last_success = Some(now.wall),
        }
    }

    /// Cancels a task, and says whether this call is what did it. A task that has lost its token
    /// and is still to be swept is swept here.
    #[inline]
    pub(crate) fn cancel(&mut self, id: TaskId) -> Option<(bool, Teardown<J>)> {
        let task = self.get(id).filter(|task| !task.has_ended())?;
        let token = task.control().map(|control| control.token.clone());
        let running = task.phase == Phase::Running;
        let first = !self.is_cancelled(id.key);
        if running {
            self.groups.leave(&mut self.table[id.key]);
            return Some((first, Teardown { id, job: None, token, closes: false }));
        }
        Some((first, Teardown { token, ..self.end(id.key, OutcomeKind::Cancelled) }))
    }

    /// Cancels one task of a group that has been cancelled, by its token or by shutdown.
    pub(crate) fn sweep(&mut self, group: GroupKey) -> Option<Teardown<J>> {
        let key = self.groups.next_if(group, |token| self.closed || token.is_cancelled())?;
        Some(self.cancel(self.id(key))?.1)
    }

    pub(crate) fn groups(&self) -> Vec<GroupKey> {
        self.groups.keys().collect()
    }

    /// The tokens that tasks have made for themselves.
    pub(crate) fn own_tokens(&self) -> Vec<CancelToken> {
        let controls = self.table.iter().filter_map(|(_, task)| task.control());
        controls.map(|control| control.token.clone()).collect()
    }

    /// Takes a task out of everything but the table.
    #[inline]
    pub(super) fn end(&mut self, key: Key, end: OutcomeKind) -> Teardown<J> {
        self.dequeue(key);
        let id = self.id(key);
        let task = &mut self.table[key];
        self.groups.leave(task);
        if let Some(plan) = task.plan() {
            self.ends.remove(&(plan.options.end(), key));
            if plan.options.unique.is_some()
                && let Some((name, mut keys)) = self.uniques.remove_entry(&task.name)
            {
                keys.retain(|&other| other != key);
                self.uniques.extend((!keys.is_empty()).then_some((name, keys)));
            }
        }
        task.phase = Phase::Ending(end);
        Teardown { id, job: task.job.take(), token: None, closes: true }
    }

    /// The task's closure has been dropped: publishes its outcome.
    #[inline]
    pub(crate) fn close(&mut self, key: Key) {
        let task = &mut self.table[key];
        let Phase::Ending(end) = task.phase else {
            unreachable!("only a teardown closes a task");
        };
        task.phase = Phase::Ended(end);
        if let Some(extra) = &mut task.extra {
            (extra.plan, extra.hurry) = (None, None);
            // A pacer can outlive its task, and then nobody could resume it.
            extra.control.take().inspect(|control| control.set_paused(false));
            extra.ended.take().inspect(|event| event.notify_all());
        }
        self.own_threads -= usize::from(task.runner == Runner::OwnThread);
        self.stats.live -= 1;
        self.stats.finished += 1;
        self.stats.cancelled += u64::from(end == OutcomeKind::Cancelled);
        self.free_if_unused(key);
    }
}
