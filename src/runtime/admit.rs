//! Accepting a task, or refusing it with nothing changed.

use std::sync::Arc;
use std::time::Duration;

use super::own_thread::OwnThread;
use super::scope::Inside;
use super::{Engine, Locked};
use crate::cancel::{CancelToken, Control};
use crate::schedule::options::OnDuplicate;
use crate::schedule::requirements::IdleWait;
use crate::tasks::{GroupKey, NewJob, NewTask, Teardown};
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
        job: &mut dyn NewJob,
    ) -> Result<TaskId, Error> {
        let now = self.env.clock.now();
        let control = Arc::new(Control::new(cancel.child()));
        let wait = IdleWait { quiet, ends: now + max_wait };

        let mut state = self.lock();
        let group = state.join_group(&control.token, |state| {
            state.check_room(0)?;
            if state.store.own_threads >= self.max_threads {
                return Err(Error::TooManyThreads { limit: self.max_threads });
            }
            let (id, control) = (state.store.next_id(), control.clone());
            let thread = OwnThread { id, control, wait };
            state.spawn(&name, |engine| thread.run(engine)).map_err(Error::ThreadRefused)
        })?;
        let new = NewTask { name, job, due: Moment::Mono(now), plan: None };
        Ok(state.store.add_with_own_thread(new, group, control, wait))
    }

    /// Adds a task for the workers.
    pub(crate) fn add(
        self: &Arc<Self>,
        cancel: &CancelToken,
        new: NewTask<'_>,
    ) -> Result<TaskId, Error> {
        let mut state = self.lock();
        // A plan is made by the present wall clock, so the store must learn of any step up to now.
        let now = new.plan.is_some().then(|| state.now());
        let unique = new.plan.as_ref().and_then(|plan| plan.options.unique).zip(now);
        if let Some((OnDuplicate::Keep, now)) = unique
            && !cancel.is_cancelled()
            && let Some(duplicate) = state.store.merge(&new.name, now)
        {
            return Ok(state.store.add_handle(duplicate));
        }
        let replaces = matches!(unique, Some((OnDuplicate::Replace, _)));
        let leaving = usize::from(replaces && state.store.has_waiting(&new.name));
        let group = state.join_group(cancel, |state| state.prepare_timer(leaving))?;
        let id = state.store.add(new, group);
        if let Some((_, now)) = unique {
            let replaced = state.store.meet_namesakes(id.key, now);
            drop(state);
            self.tear_down_all(replaced);
        }
        Ok(id)
    }

    /// Marks the thread as inside all of the tasks before it drops any closure. A destructor that calls
    /// `wait` then leaves them out, as it must: only this thread can end them.
    fn tear_down_all(self: &Arc<Self>, mut teardowns: Vec<Teardown>) {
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
        if self.store.is_shut_down {
            return Err(Error::ShutDown);
        }
        let Some(group) = self.store.groups.open(token) else {
            return Err(Error::Cancelled);
        };
        if let Err(error) = prepare(self) {
            self.store.groups.close_if_empty(group);
            return Err(error);
        }
        Ok(group)
    }

    /// `leaving` is the number of live tasks that the new one replaces.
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
    fn prepare_timer(&mut self, leaving: usize) -> Result<(), Error> {
        self.check_room(leaving)?;
        if self.pool.size() == 0 {
            self.spawn_worker().map_err(Error::ThreadRefused)?;
        }
        Ok(())
    }
}
