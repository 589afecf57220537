//! Accepting a task, or refusing it with nothing changed.
//!
//! A refused closure is an argument of these functions, so it is dropped after their lock guard.

use std::sync::Arc;
use std::time::Duration;

use super::scope::Inside;
use super::worker::DedicatedThread;
use super::{BoxedJob, Engine, Locked};
use crate::cancel::CancelToken;
use crate::pacing::control::Control;
use crate::schedule::options::OnDuplicate;
use crate::tasks::{GroupKey, NewTask, Runner, Teardown};
use crate::types::error::Error;
use crate::types::info::TaskId;
use crate::types::name::Name;
use crate::util::time::Moment;

impl Engine {
    /// Adds a task that waits for idle on a named thread of its own.
    pub(crate) fn schedule(
        self: &Arc<Self>,
        cancel: &CancelToken,
        name: Name,
        quiet: Duration,
        max_wait: Duration,
        job: BoxedJob,
    ) -> Result<TaskId, Error> {
        let now = self.clock().now();
        let control = Arc::new(Control::new(cancel.child(), false));
        let hurry = CancelToken::new();

        let mut state = self.lock();
        let group = state.join_group(&control.token, |state| {
            state.check_room(0)?;
            if state.store.live(Runner::OwnThread) >= self.max_threads {
                return Err(Error::TooManyThreads { limit: self.max_threads });
            }
            let (id, control, hurry) = (state.store.next_id(), control.clone(), hurry.clone());
            let thread =
                DedicatedThread { id, control, hurry, quiet, max_deadline: now + max_wait };
            state.spawn(&name, |engine| thread.attend(engine)).map_err(Error::ThreadRefused)
        })?;
        let new = NewTask { name, job, due: Moment::Mono(now), plan: None };
        let id = state.store.add(new, Runner::OwnThread, group);
        state.store.attend(id.key, control, hurry);
        Ok(id)
    }

    /// Adds a task for the workers.
    pub(crate) fn add(
        self: &Arc<Self>,
        cancel: &CancelToken,
        new: NewTask<BoxedJob>,
    ) -> Result<TaskId, Error> {
        let mut state = self.lock();
        if let (Moment::Mono(due), None) = (new.due, &new.plan) {
            // Nothing but its deadline matters, which spares reading the clock again.
            let group = state.join_group(cancel, |state| state.find_worker(0))?;
            let id = state.store.add(new, Runner::Worker, group);
            state.wake_worker(due);
            return Ok(id);
        }

        let now = state.now();
        state.store.note_clock(now);
        let unique = new.plan.as_ref().and_then(|plan| plan.options.unique);
        if unique == Some(OnDuplicate::Keep)
            && !cancel.is_cancelled()
            && let Some(duplicate) = state.store.merge(&new.name, now)
        {
            return Ok(state.store.add_handle(duplicate));
        }
        let replaces = unique == Some(OnDuplicate::Replace);
        let leaving = usize::from(replaces && state.store.has_waiting(&new.name));
        let group = state.join_group(cancel, |state| state.find_worker(leaving))?;
        let id = state.store.add(new, Runner::Worker, group);
        let replaced = if replaces { state.store.replace(id.key) } else { Vec::new() };
        state.ensure_worker(now);
        drop(state);
        self.tear_down_all(replaced);
        Ok(id)
    }

    /// The thread is inside all of the tasks from the start, as only it can end any of them.
    fn tear_down_all(self: &Arc<Self>, mut teardowns: Vec<Teardown<BoxedJob>>) {
        let mut inside: Vec<_> = teardowns.iter().map(|next| Inside::enter(next.id)).collect();
        while let Some(teardown) = teardowns.pop() {
            drop(inside.pop());
            drop(self.tear_down(teardown));
        }
    }
}

impl Locked<'_> {
    /// The group for a new task, if the scheduler and the token are live and `prepare` succeeds.
    #[inline]
    fn join_group(
        &mut self,
        token: &CancelToken,
        prepare: impl FnOnce(&mut Self) -> Result<(), Error>,
    ) -> Result<GroupKey, Error> {
        if self.store.closed {
            return Err(Error::ShutDown);
        }
        let Some(group) = self.store.join_group(token) else {
            return Err(Error::Cancelled);
        };
        prepare(self).inspect_err(|_| self.store.abandon(group))?;
        Ok(group)
    }

    /// `leaving` live tasks make way for the new one.
    #[inline]
    fn check_room(&self, leaving: usize) -> Result<(), Error> {
        let limit = self.engine.max_tasks;
        if self.store.stats.live - leaving >= limit {
            return Err(Error::TooManyTasks { limit });
        }
        Ok(())
    }

    /// Makes sure that there is room for a timer task, and a thread to run it (invariant 2).
    #[inline]
    fn find_worker(&mut self, leaving: usize) -> Result<(), Error> {
        self.check_room(leaving)?;
        if self.pool.is_empty() {
            self.spawn_worker().map_err(Error::ThreadRefused)?;
        }
        Ok(())
    }
}
