//! What handles, runs and namesakes can ask of a live task.

use std::sync::Arc;

use super::task::Phase;
use super::{TaskStore, Teardown};
use crate::cancel::{CancelToken, Control};
use crate::schedule::plan::NextRunOverride;
use crate::schedule::requirements::{Lane, Permits};
use crate::util::table::Key;
use crate::util::time::Now;

impl TaskStore {
    /// False if the task has been cancelled or has ended.
    pub(crate) fn set_paused(&mut self, key: Key, paused: bool) -> bool {
        if self.is_cancelled(key) {
            return false;
        }
        let task = &mut self.table[key];
        task.planned().paused = paused;
        if let Some(control) = task.control() {
            control.set_paused(paused);
        }
        self.reconsider(key);
        true
    }

    /// False if the task has no run to give.
    pub(crate) fn run_now(&mut self, key: Key, now: Now) -> bool {
        if self.is_cancelled(key) {
            return false;
        }
        let task = &mut self.table[key];
        let (phase, pending) = (task.phase, task.pending());
        let plan = task.planned();
        let granted = plan.run_now(phase == Phase::Running, now);
        match phase {
            Phase::OnOwnThread => self.control(key).set_run_now(),
            Phase::Held => self.reconsider(key),
            // A run that is due already keeps its place.
            _ if pending.is_some_and(|due| now.since(due).is_none()) => _ = self.requeue(key, now),
            _ => {}
        }
        granted
    }

    pub(crate) fn override_next_run(&mut self, key: Key, next_run: NextRunOverride) {
        if let Some(plan) = self.table[key].plan_mut() {
            plan.override_next_run(next_run);
        }
    }

    /// The signals for a running task. The first call makes them, with a child of the task's token.
    pub(crate) fn control(&mut self, key: Key) -> Arc<Control> {
        let task = &self.table[key];
        if let Some(control) = task.control() {
            return control.clone();
        }
        let token = match self.groups.token_of(task) {
            Some(parent) if !self.is_shut_down => parent.child(),
            _ => CancelToken::already_cancelled(),
        };
        // Moving to the new token's group lets a task be cancelled through its own token.
        if let Some(group) = self.groups.open(&token) {
            self.groups.leave(&mut self.table, key);
            self.table[key].membership = Some(self.groups.join(key, group));
        }
        let control = Arc::new(Control::new(token));
        if self.table[key].plan().is_some_and(|plan| plan.paused) {
            control.set_paused(true);
        }
        self.set_control(key, control.clone());
        control
    }

    pub(crate) fn set_control(&mut self, key: Key, control: Arc<Control>) {
        self.table[key].extra().control = Some(control);
    }

    /// Frees the idle turn and the idle quota of a running task, but not a lane that it named. Give the
    /// result to [`retake_turn`](Self::retake_turn).
    pub(crate) fn release_turn(&mut self, key: Key) -> Permits {
        let mut permits = self.table[key].plan().map(|plan| plan.permits()).unwrap_or_default();
        permits.lane = permits.lane.filter(|lane| *lane == Lane::Idle);
        self.held.release(&permits);
        permits
    }

    pub(crate) fn retake_turn(&mut self, permits: Permits) {
        self.held.occupy(permits);
    }

    /// The newest live unique task of this name.
    pub(crate) fn find(&self, name: &str) -> Option<Key> {
        self.uniques.get(name)?.last().copied()
    }

    /// Merges a trigger into the newest unique task of this name that will start another run.
    pub(crate) fn merge(&mut self, name: &str, now: Now) -> Option<Key> {
        let key = self.uniques.get(name)?.iter().copied().rfind(|&key| {
            let plan = self.table[key].plan().filter(|_| !self.is_cancelled(key));
            plan.is_some_and(|plan| !plan.replaced && plan.due(now).is_some())
        })?;
        self.table[key].planned().triggered = true;
        Some(key)
    }

    /// Whether [`replace`](Self::replace) would end a task of this name.
    pub(crate) fn has_waiting(&self, name: &str) -> bool {
        let mut keys = self.uniques.get(name).into_iter().flatten();
        keys.any(|&key| self.table[key].pending().is_some())
    }

    /// Takes away the runs to come of this task's namesakes.
    pub(crate) fn replace(&mut self, key: Key) -> Vec<Teardown> {
        let mut teardowns = Vec::new();
        for older in self.namesakes(key).to_vec().into_iter().filter(|&other| other != key) {
            if self.table[older].phase == Phase::Running {
                self.table[older].planned().replaced = true;
            } else if let Some(teardown) = self.cancel(self.id(older)) {
                teardowns.push(teardown);
            }
        }
        teardowns
    }
}
