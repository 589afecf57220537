//! What handles and runs can ask of a live task.

use super::TaskStore;
use super::task::Phase;
use crate::schedule::plan::Plan;
use crate::util::table::Key;
use crate::util::time::Now;

impl TaskStore {
    /// False if the task has been cancelled or has ended.
    pub(crate) fn set_paused(&mut self, key: Key, paused: bool) -> bool {
        if self.is_cancelled(key) {
            return false;
        }
        // A replacement waits for the run that it replaced, so it could not go on without that.
        let also_resumed = if paused { Vec::new() } else { self.replaced_runs(key) };
        for key in also_resumed.into_iter().chain([key]) {
            let task = &mut self.table[key];
            task.planned().paused = paused;
            if let Some(control) = task.control() {
                control.set_paused(paused);
            }
            self.reconsider(key);
        }
        true
    }

    /// False if the task has no run to give.
    pub(crate) fn run_now(&mut self, key: Key, now: Now) -> bool {
        let phase = self.table[key].phase;
        if self.is_cancelled(key)
            || self.is_finishing
            || !self.table[key].planned().run_now(phase == Phase::Running, now)
        {
            return false;
        }
        match phase {
            Phase::OnOwnThread => self.control(key).set_run_now(),
            _ => self.reschedule(key, now),
        }
        true
    }

    /// Lets a run change its plan. A task with none has no later run to change.
    pub(crate) fn change_plan(&mut self, key: Key, change: impl FnOnce(&mut Plan)) {
        if let Some(plan) = self.table[key].plan_mut() {
            change(plan);
        }
    }

    /// The plan's next run may have come forward. One that is due already keeps its place.
    pub(super) fn reschedule(&mut self, key: Key, now: Now) {
        if self.table[key].pending().is_some_and(|due| now.since(due).is_none()) {
            self.requeue(key, now);
        } else {
            self.reconsider(key);
        }
    }
}
