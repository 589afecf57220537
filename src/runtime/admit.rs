//! Accepting a task, or refusing it with nothing changed.
//!
//! A refused closure is an argument of these functions, so it is dropped after their lock guard.

use std::sync::Arc;
use std::time::Duration;

use super::scope::Inside;
use super::worker::Attendant;
use super::{BoxedJob, Engine, Locked};
use crate::cancel::CancelToken;
use crate::pacing::control::Control;
use crate::schedule::options::OnDuplicate;
use crate::tasks::{Entry, GroupKey, Runner, Teardown};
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
        let group = state.enrol(&control.token, |state| {
            state.check_room(0)?;
            if state.ledger.live(Runner::OwnThread) >= self.max_threads {
                return Err(Error::TooManyThreads { limit: self.max_threads });
            }
            let (id, control, hurry) = (state.ledger.next_id(), control.clone(), hurry.clone());
            let attendant = Attendant { id, control, hurry, quiet, max_deadline: now + max_wait };
            state.spawn(&name, |engine| attendant.attend(engine)).map_err(Error::ThreadRefused)
        })?;
        let entry = Entry { name, job, due: Moment::Mono(now), plan: None };
        let id = state.ledger.add(entry, Runner::OwnThread, group);
        state.ledger.attend(id.key, control, hurry);
        Ok(id)
    }

    /// Adds a task for the workers.
    pub(crate) fn add(
        self: &Arc<Self>,
        cancel: &CancelToken,
        entry: Entry<BoxedJob>,
    ) -> Result<TaskId, Error> {
        let mut state = self.lock();
        if let (Moment::Mono(due), None) = (entry.due, &entry.plan) {
            // Nothing but its deadline matters, which spares reading the clock again.
            let group = state.enrol(cancel, |state| state.find_worker(0))?;
            let id = state.ledger.add(entry, Runner::Worker, group);
            state.summon(due);
            return Ok(id);
        }

        let now = state.now();
        state.ledger.note_clock(now);
        let unique = entry.plan.as_ref().and_then(|plan| plan.terms.unique);
        if unique == Some(OnDuplicate::Keep)
            && !cancel.is_cancelled()
            && let Some(duplicate) = state.ledger.merge(&entry.name, now)
        {
            return Ok(state.ledger.add_handle(duplicate));
        }
        let replaces = unique == Some(OnDuplicate::Replace);
        let leaving = usize::from(replaces && state.ledger.has_waiting(&entry.name));
        let group = state.enrol(cancel, |state| state.find_worker(leaving))?;
        let id = state.ledger.add(entry, Runner::Worker, group);
        let replaced = if replaces { state.ledger.replace(id.key) } else { Vec::new() };
        state.cover(now);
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
    fn enrol(
        &mut self,
        token: &CancelToken,
        prepare: impl FnOnce(&mut Self) -> Result<(), Error>,
    ) -> Result<GroupKey, Error> {
        if self.ledger.closed {
            return Err(Error::ShutDown);
        }
        let Some(group) = self.ledger.enrol(token) else {
            return Err(Error::Cancelled);
        };
        prepare(self).inspect_err(|_| self.ledger.abandon(group))?;
        Ok(group)
    }

    /// `leaving` live tasks make way for the new one.
    #[inline]
    fn check_room(&self, leaving: usize) -> Result<(), Error> {
        let limit = self.engine.max_tasks;
        if self.ledger.stats.live - leaving >= limit {
            return Err(Error::TooManyTasks { limit });
        }
        Ok(())
    }

    /// Makes sure that there is room for a timer task, and a thread to run it (invariant 2).
    #[inline]
    fn find_worker(&mut self, leaving: usize) -> Result<(), Error> {
        self.check_room(leaving)?;
        if self.crew.is_empty() {
            self.hire().map_err(Error::ThreadRefused)?;
        }
        Ok(())
    }
}
