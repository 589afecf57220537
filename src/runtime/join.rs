//! Waiting for one task or for all of them, and shutting down.

use std::collections::HashSet;
use std::sync::Arc;

use super::worker::sleep_for_tasks;
use super::{Engine, scope};
use crate::cancel::Callbacks;
use crate::types::error::ShutdownTimeout;
use crate::types::info::{Outcome, TaskId};
use crate::util::contain::log_safely;
use crate::util::event_count::Deadline;

/// Who is waiting, and for what.
#[derive(Default)]
pub(super) struct Waits {
    /// The calls of `wait` and `shutdown` in progress.
    joins: usize,
    /// The tasks that are inside a wait.
    tasks: Vec<(TaskId, Awaited)>,
    /// A shutdown has timed out.
    gave_up: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Awaited {
    All,
    Task(TaskId),
}

impl Waits {
    #[inline]
    pub(super) fn is_joining(&self) -> bool {
        self.joins > 0
    }

    /// A quick test that is true whenever a `wait` can return, and seldom otherwise.
    #[inline]
    pub(super) fn may_return(&self, live: usize) -> bool {
        self.is_joining() && live <= self.tasks.len()
    }

    fn begin(&mut self, tasks: &[TaskId], awaited: Awaited) {
        self.tasks.extend(tasks.iter().map(|&task| (task, awaited)));
    }

    fn end(&mut self, tasks: &[TaskId], awaited: Awaited) {
        self.tasks.retain(|(task, other)| *other != awaited || !tasks.contains(task));
    }

    /// The tasks that cannot end before a wait for all tasks does. Such a wait, made from inside a
    /// task, must not wait for them.
    fn excused(&self) -> HashSet<TaskId> {
        let mut excused = HashSet::new();
        loop {
            let known = excused.len();
            for &(task, awaited) in &self.tasks {
                match awaited {
                    Awaited::Task(other) if !excused.contains(&other) => {}
                    _ => _ = excused.insert(task),
                }
            }
            if excused.len() == known {
                return excused;
            }
        }
    }
}

impl Engine {
    pub(crate) fn wait_for_task(self: &Arc<Self>, id: TaskId, limit: Deadline) -> Option<Outcome> {
        let mut inside = scope::tasks();
        assert!(!inside.contains(&id), "task {id} waits on its own handle, and would never end");
        // The sweep that would end the task may be further up this thread's stack.
        if !inside.is_empty() && self.lock().store.is_cancelled(id.key) {
            self.cancel(id);
        }
        // A wait with a limit ends by itself, so nobody has to excuse it.
        inside.retain(|task| task.scheduler == self.serial && limit == Deadline::NONE);

        let mut state = self.lock();
        state.waits.begin(&inside, Awaited::Task(id));
        if !inside.is_empty() {
            state.announce();
        }
        let outcome = loop {
            let listener = match state.store.outcome(id.key) {
                Ok(outcome) => break Some(outcome),
                Err(_) if limit.has_passed() => break None,
                Err(listener) => listener,
            };
            drop(state);
            sleep_for_tasks(&listener, limit, Some(id));
            state = self.lock();
        };
        state.waits.end(&inside, Awaited::Task(id));
        outcome
    }

    /// Waits until every task has ended, and then joins the threads in the registry. From inside a
    /// task it waits only for the tasks that can end without it, and joins nothing.
    pub(crate) fn join(self: &Arc<Self>, limit: Deadline) -> Result<(), ShutdownTimeout> {
        // A destructor that waits drops the closures still to be dropped, whose destructors may wait in
        // turn. Deep down, the call leaves them to its callers.
        if scope::is_too_deep() {
            return Ok(());
        }
        let mut inside = scope::tasks();
        if !inside.is_empty() {
            // The sweep that would end some tasks may be further up this thread's stack.
            self.sweep_all();
        }
        inside.retain(|task| task.scheduler == self.serial);
        let outside = inside.is_empty() && !scope::is_owned_by(self.serial);

        let mut state = self.lock();
        state.waits.joins += 1;
        state.waits.begin(&inside, Awaited::All);
        state.announce();
        let result = loop {
            let listener = self.settled.listen();
            let excused = if outside { HashSet::new() } else { state.waits.excused() };
            let tasks_ended = state.store.stats.live <= excused.len();
            if tasks_ended && (!outside || state.threads.all_joined()) {
                break Ok(());
            }
            if tasks_ended
                && state.threads.running() == 0
                && let Some(exited) = state.threads.take_exited()
            {
                drop(state);
                exited.join();
                state = self.lock();
                state.threads.joined();
                self.settled.notify_all();
                continue;
            }
            if !tasks_ended && limit.has_passed() {
                state.waits.gave_up = true;
                let busy = state.store.busy().filter(|(id, _)| !excused.contains(id));
                let running = busy.map(|(_, name)| name.to_owned()).collect();
                break Err(ShutdownTimeout { running });
            }
            drop(state);
            // Threads that have no task left are about to exit, and are worth a moment more.
            sleep_for_tasks(&listener, if tasks_ended { Deadline::NONE } else { limit }, None);
            state = self.lock();
        };
        state.waits.end(&inside, Awaited::All);
        state.waits.joins -= 1;
        drop(state);
        if outside && result.is_ok() {
            self.pacing.spawner.join();
        }
        result
    }

    /// Cancels every task and pacer, and joins.
    pub(crate) fn shutdown(self: &Arc<Self>, limit: Deadline) -> Result<(), ShutdownTimeout> {
        if scope::is_too_deep() && self.lock().store.closed {
            return Ok(());
        }
        let mut state = self.lock();
        state.store.closed = true;
        let tokens = state.store.own_tokens();
        drop(state);
        self.pacing.spawner.close();
        // Every run is told before any closure is dropped, as a destructor may wait for a run.
        let mut callbacks = Callbacks::default();
        for token in tokens.iter().chain([&self.pacing.closing]) {
            token.cancel_without_callbacks(&mut callbacks);
        }
        callbacks.run();
        self.sweep_all();
        self.join(limit)
    }

    /// The last `Scheduler` clone has been dropped.
    pub(crate) fn abandon(self: &Arc<Self>) {
        let state = self.lock();
        let (closed, gave_up) = (state.store.closed, state.waits.gave_up);
        let dropping = scope::tasks().into_iter().filter(|&id| state.store.is_live(id)).count();
        let live = state.store.stats.live - dropping;
        drop(state);
        if !closed && live > 0 {
            log_safely!(Warn, "the last Scheduler was dropped, which cancels {live} live task(s)");
        }
        if !gave_up {
            let _ = self.shutdown(Deadline::NONE);
        }
    }

    fn sweep_all(self: &Arc<Self>) {
        let groups = self.lock().store.groups();
        groups.into_iter().for_each(|group| self.sweep(group));
    }
}
