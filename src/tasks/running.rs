//! What belongs to a try in progress: its signals, its timeout and its idle turn.

use std::mem;
use std::sync::Arc;

use super::task::Phase;
use super::{TaskStore, Teardown};
use crate::cancel::{CancelToken, Control, Watcher};
use crate::schedule::plan::Plan;
use crate::schedule::requirements::{Lane, Permits};
use crate::types::info::TaskId;
use crate::util::table::Key;
use crate::util::time::{Now, Time};

/// Names a try that has released its idle turn. A thread with its pacer can outlive the try.
#[derive(Clone, Copy)]
pub(crate) struct Released {
    task: TaskId,
    try_number: u64,
}

impl TaskStore {
    /// The signals for a running task, which the first call makes. With a `timeout`, each try has its own.
    pub(crate) fn control(&mut self, key: Key) -> Arc<Control> {
        if let Some(control) = self.table[key].control() {
            return control.clone();
        }
        let task_token = self.make_own_token(key);
        let task = &mut self.table[key];
        let control = if task.plan().is_some_and(|plan| plan.options.timeout.is_some()) {
            let control = Arc::new(Control::new(task_token.child()));
            let seen = control.clone();
            let cancel_task = Box::new(move || {
                if !seen.is_timed_out() {
                    task_token.cancel();
                }
            });
            task.extra().try_watch = control.token.watch(Watcher::Call(cancel_task)).ok();
            control
        } else {
            Arc::new(Control::new(task_token))
        };
        if task.plan().is_some_and(|plan| plan.paused) {
            control.set_paused(true);
        }
        task.extra().control.insert(control).clone()
    }

    /// Lets others have the idle turn and the idle quota of a running task, but not a lane that it named.
    /// Give the result to [`retake_turn`](Self::retake_turn). Several threads of one try can do this at once.
    pub(crate) fn release_turn(&mut self, id: TaskId) -> Option<Released> {
        let task = self.get(id).filter(|task| task.phase == Phase::Running)?;
        let turn = idle_turn(task.plan()?)?;
        let extra = self.table[id.key].extra();
        extra.releases += 1;
        if extra.releases == 1 {
            self.held.release(&turn);
        }
        Some(Released { task: id, try_number: extra.try_number })
    }

    /// The run goes on at once, even if another has the turn.
    pub(crate) fn retake_turn(&mut self, Released { task, try_number }: Released) {
        if self.get(task).is_none_or(|task| task.phase != Phase::Running) {
            return;
        }
        let extra = self.table[task.key].extra();
        if extra.try_number == try_number {
            extra.releases -= 1;
            if let (0, Some(turn)) = (extra.releases, extra.plan.as_deref().and_then(idle_turn)) {
                self.held.occupy(turn);
            }
        }
    }

    /// The task has a plan, and a try of it has started.
    pub(super) fn begin_try(&mut self, key: Key, now: Now) {
        let plan = self.table[key].planned();
        let (permits, timeout) = (plan.permits(), plan.options.timeout);
        self.held.occupy(permits);
        let extra = self.table[key].extra();
        extra.try_number = self.stats.starts;
        extra.times_out_at = timeout.map(|limit| now.mono + limit);
        if let Some(deadline) = extra.times_out_at {
            self.timeouts.insert((deadline, key));
        }
    }

    /// The task has a plan, and its try has ended.
    pub(super) fn end_try(&mut self, key: Key) {
        let mut permits = self.table[key].planned().permits();
        let extra = self.table[key].extra();
        if mem::take(&mut extra.releases) > 0 {
            let lane = permits.lane.filter(|lane| *lane != Lane::Idle);
            permits = Permits { lane, uses_idle_quota: false };
        }
        self.held.release(&permits);
        if let Some(control) = &extra.control {
            control.gauges.set_progress(None);
        }
        if let Some(deadline) = extra.times_out_at.take() {
            self.timeouts.remove(&(deadline, key));
            extra.retire_control();
        }
    }

    /// When a try next reaches its `timeout`.
    #[inline]
    pub(super) fn next_timeout(&self) -> Time {
        self.timeouts.first().map_or(Time::NEVER, |&(deadline, _)| deadline)
    }

    /// Marks a try that has reached its `timeout`. The teardown cancels the try's token.
    #[inline]
    pub(super) fn time_out_one(&mut self, now: Now) -> Option<Teardown> {
        if self.next_timeout() > now.mono {
            return None;
        }
        let (_, key) = self.timeouts.pop_first()?;
        let control = self.control(key);
        if !control.token.is_cancelled() {
            control.set_timed_out();
        }
        Some(Teardown { token: Some(control.token.clone()), ..Teardown::empty(self.id(key)) })
    }

    /// A token for this task alone: a child of the one that it was added with.
    fn make_own_token(&mut self, key: Key) -> CancelToken {
        if let Some(token) = self.own_token(key) {
            return token;
        }
        let token = match self.groups.token_of(&self.table[key]) {
            Some(parent) if !self.is_shut_down => parent.child(),
            _ => CancelToken::already_cancelled(),
        };
        // Moving to the new token's group lets the task be cancelled through it.
        if let Some(group) = self.groups.open(&token) {
            self.groups.leave(&mut self.table, key);
            self.table[key].membership = Some(self.groups.join(key, group));
        }
        self.table[key].extra().own_token.insert(token).clone()
    }
}

/// Those of a run's permits that it can do without while it waits, if it has any.
fn idle_turn(plan: &Plan) -> Option<Permits> {
    let Permits { lane, uses_idle_quota } = plan.permits();
    uses_idle_quota
        .then(|| Permits { lane: lane.filter(|lane| *lane == Lane::Idle), uses_idle_quota })
}
