//! How runs and tasks end.

use std::time::Duration;

use super::task::{LastTry, Phase};
use super::{GroupKey, Job, Notice, NoticeKind, TaskStore};
use crate::cancel::CancelToken;
use crate::types::events::Event;
use crate::types::info::{OutcomeKind, TaskId};
use crate::util::table::Key;
use crate::util::time::{Now, Time};

/// How a try went.
pub(crate) struct TryResult {
    pub(crate) key: Key,
    pub(crate) attempt: u32,
    pub(crate) started: Time,
    pub(crate) end: TryEnd,
    /// The closure, unless calling it used it up.
    pub(crate) job: Option<Job>,
}

pub(crate) enum TryEnd {
    /// With the text of the error or the panic, if there was one.
    Finished(OutcomeKind, Option<String>),
    Deferred(Duration),
}

/// What must be done for a task outside the lock, mostly before it is [closed](TaskStore::close).
#[must_use]
pub(crate) struct Teardown {
    pub(crate) id: TaskId,
    /// To be dropped.
    pub(crate) job: Option<Job>,
    /// The token of the task, or of its try, to be cancelled.
    pub(crate) token: Option<CancelToken>,
    /// To be logged.
    pub(crate) notice: Option<Box<Notice>>,
    /// False if the task lives on. A running one is only told of a cancel, and ends when its run does.
    pub(crate) closes: bool,
}

impl Teardown {
    /// One with nothing in it, for a task that lives on.
    #[inline]
    pub(super) fn empty(id: TaskId) -> Self {
        Self { id, job: None, token: None, notice: None, closes: false }
    }
}

impl TaskStore {
    /// Records a try, and queues the task's next one. If it has none, the task ends.
    #[inline]
    pub(crate) fn finish(&mut self, result: TryResult, now: Now) -> Option<Teardown> {
        let TryResult { key, attempt, started, end, job } = result;
        self.stats.running -= 1;
        self.table[key].job = job.map(|job| job.put_back(&mut self.jobs));
        let mut notice = None;
        let outcome = match end {
            TryEnd::Finished(outcome, error) => {
                self.record(key, attempt, outcome, error, started, now);
                let Some(plan) = self.table[key].plan_mut() else {
                    return Some(self.end(key, outcome));
                };
                plan.finish(outcome.is_failure(), now);
                outcome
            }
            TryEnd::Deferred(delay) => {
                notice = self.defer(key, delay, now);
                self.table[key].natural_end()
            }
        };

        self.end_try(key);
        let plan = self.table[key].planned();
        let (replaced, has_more) = (plan.replaced, plan.due(now).is_some());
        if replaced && !self.is_cancelled(key) {
            self.hand_over_next_try(key, now);
        }
        for namesake in self.other_namesakes(key) {
            self.reconsider(namesake);
        }
        if has_more && (replaced || self.is_cancelled(key)) {
            return Some(self.end(key, OutcomeKind::Cancelled));
        }
        if self.requeue(key, now) {
            None
        } else {
            Some(Teardown { notice, ..self.end(key, outcome) })
        }
    }

    /// If the delay ends after `until`, the run is skipped.
    fn defer(&mut self, key: Key, delay: Duration, now: Now) -> Option<Box<Notice>> {
        let (id, name) = (self.id(key), &self.table[key].name);
        self.stats.deferred += 1;
        self.readers.publish(|| Event::Deferred { id, name: name.to_string(), delay });
        let plan = self.table[key].planned();
        plan.defer(delay, now);
        if plan.due(now).is_some() { None } else { self.note_skip(key, NoticeKind::PastUntil) }
    }

    #[inline]
    fn record(
        &mut self,
        key: Key,
        attempt: u32,
        outcome: OutcomeKind,
        error: Option<String>,
        started: Time,
        now: Now,
    ) {
        let total = match outcome {
            OutcomeKind::Completed => &mut self.stats.completed,
            OutcomeKind::Failed => &mut self.stats.failed,
            OutcomeKind::Panicked => &mut self.stats.panicked,
            OutcomeKind::Cancelled | OutcomeKind::Skipped => &mut self.stats.interrupted,
        };
        *total += 1;

        let id = self.id(key);
        let task = &mut self.table[key];
        self.readers.publish(|| {
            let (name, outcome) = (task.name.to_string(), outcome.with(error.as_deref()));
            Event::Finished { id, name, outcome, duration: now.mono.since(started) }
        });
        if task.handles == 0 && task.extra.is_none() && error.is_none() {
            return; // The task ends here, and nobody could ask.
        }
        let history = &mut task.extra().history;
        if attempt == 1 {
            history.runs += 1;
        } else {
            history.retries += 1;
        }
        history.failures += u64::from(outcome.is_failure());
        history.last = Some(LastTry { outcome, started, ended: now.mono });
        match error {
            Some(error) => history.last_error = Some(error),
            None if outcome == OutcomeKind::Completed => history.last_success = Some(now.wall),
            None => {}
        }
    }

    /// Cancels a task, unless it has ended. One whose token is cancelled may still need this.
    #[inline]
    pub(crate) fn cancel(&mut self, id: TaskId) -> Option<Teardown> {
        let task = self.get(id).filter(|task| !task.has_ended())?;
        let running = task.phase == Phase::Running;
        let was_held = matches!(task.phase, Phase::Held | Phase::OnOwnThread);
        let token = self.own_token(id.key);
        if running {
            self.groups.leave(&mut self.table, id.key);
            return Some(Teardown { token, ..Teardown::empty(id) });
        }
        let notice = Notice::new(&self.table[id.key].name, NoticeKind::Cancelled { was_held });
        Some(Teardown { token, notice, ..self.end(id.key, OutcomeKind::Cancelled) })
    }

    /// Cancels one task of a group that has been cancelled, by its token or by shutdown.
    pub(crate) fn sweep(&mut self, group: GroupKey) -> Option<Teardown> {
        // The key may have gone to another group since the cancel.
        if !self.is_shut_down && !self.groups.get(group)?.token.is_cancelled() {
            return None;
        }
        let key = self.groups.pop(&mut self.table, group)?;
        self.cancel(self.id(key))
    }

    /// Takes a task out of everything but the table.
    #[inline(always)]
    pub(super) fn end(&mut self, key: Key, outcome: OutcomeKind) -> Teardown {
        self.dequeue(key);
        self.groups.leave(&mut self.table, key);
        let id = self.id(key);
        let task = &mut self.table[key];
        if task.is_unique() {
            self.uniques.remove(&task.name, id);
        }
        task.phase = Phase::Ending(outcome);
        let job = task.job.take().map(|job| self.jobs.take(job));
        Teardown { job, closes: true, ..Teardown::empty(id) }
    }

    /// The task's closure has been dropped: publishes its outcome.
    #[inline]
    pub(crate) fn close(&mut self, key: Key) {
        let task = &mut self.table[key];
        let Phase::Ending(outcome) = task.phase else {
            unreachable!("only a teardown closes a task");
        };
        task.phase = Phase::Ended(outcome);
        if let Some(extra) = &mut task.extra {
            (extra.plan, extra.own_token, extra.try_watch) = (None, None, None);
            extra.consolidation_trigger = None;
            extra.retire_control();
            self.own_threads -= usize::from(extra.own_thread.is_some());
        }
        self.stats.live -= 1;
        self.stats.finished += 1;
        self.stats.cancelled += u64::from(outcome == OutcomeKind::Cancelled);
        #[cfg(feature = "status")]
        if outcome.is_failure() {
            self.remember_failure(key);
        }
        self.free_if_unused(key);
    }
}
