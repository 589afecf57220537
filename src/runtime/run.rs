//! One run of a task, and the end of a task: the same whichever way it was added.

use std::hint::black_box;
use std::sync::Arc;

use super::scope::{self, Inside};
use super::{BoxedJob, Engine, Locked};
use crate::api::Context;
use crate::tasks::{Claim, Fetch, GroupKey, Teardown, TryResult, Work};
use crate::types::error::TaskResult;
use crate::types::info::{OutcomeKind, TaskId};
use crate::util::contain::{self, log_safely};
use crate::util::time::Now;

/// What a closure returned, or the message that it panicked with.
type Returned = Result<TaskResult, String>;

/// A task's closure.
pub(crate) trait Job: Send + 'static {
    /// Calls the closure, and gives it back if it can be called again.
    fn call(self: Box<Self>, context: &Context) -> (Returned, Option<BoxedJob>);

    /// See [`Fetch`].
    fn fetch(self: Box<Self>) -> BoxedJob;
}

pub(crate) struct Once<F>(pub(crate) F);

pub(crate) struct Repeating<F>(pub(crate) F);

impl<F: FnOnce(&Context) -> TaskResult + Send + 'static> Job for Once<F> {
    fn call(self: Box<Self>, context: &Context) -> (Returned, Option<BoxedJob>) {
        (contain::catch(|| self.0(context)), None)
    }

    fn fetch(self: Box<Self>) -> BoxedJob {
        read_through::<Self>(self)
    }
}

impl<F: FnMut(&Context) -> TaskResult + Send + 'static> Job for Repeating<F> {
    fn call(mut self: Box<Self>, context: &Context) -> (Returned, Option<BoxedJob>) {
        (contain::catch(|| self.0(context)), Some(self))
    }

    fn fetch(self: Box<Self>) -> BoxedJob {
        read_through::<Self>(self)
    }
}

impl Fetch for BoxedJob {
    #[inline]
    fn fetch(self) -> Self {
        Job::fetch(self)
    }
}

/// Moving a value out and back is the one way that safe code can read bytes of any type. It runs none
/// of the value's code, and is not worth it for a large one.
fn read_through<T>(mut boxed: Box<T>) -> Box<T> {
    if size_of::<T>() <= 64 {
        *boxed = black_box(*boxed);
    }
    boxed
}

impl Engine {
    /// Does the work outside the lock. Returns with the lock held, and the time.
    pub(super) fn perform<'a>(self: &'a Arc<Self>, work: Work<BoxedJob>) -> (Locked<'a>, Now) {
        let teardown = match work {
            Work::End(teardown) => teardown,
            Work::Run(claim) => {
                let started = claim.started;
                let report = self.call(claim);
                let mut state = self.lock();
                let now = state.now();
                match state.store.finish(report, now.mono.since(started), now) {
                    None => return (state, now),
                    Some(Teardown { id, job: None, .. }) => {
                        state.close(id);
                        return (state, now);
                    }
                    Some(teardown) => {
                        state.ensure_worker(now); // A destructor can block, and a lane may have come free.
                        teardown
                    }
                }
            }
        };
        let mut state = self.tear_down(teardown);
        let now = state.now();
        (state, now)
    }

    fn call(self: &Arc<Self>, claim: Claim<BoxedJob>) -> TryResult<BoxedJob> {
        let Claim { id, name, job, reason, attempt, .. } = claim;
        let _inside = Inside::enter(id);
        let outer_run = scope::set_run(Some(id.key));
        self.clock().now_running(&name);

        let context = Context::new(self.clone(), id, name, reason, attempt);
        let (returned, job) = job.call(&context);
        let (end, error) = match returned {
            Ok(Ok(())) => (OutcomeKind::Completed, None),
            // Any error counts: anyhow and its like hide the type of ours.
            Ok(Err(error)) if context.is_cancelled() => {
                (OutcomeKind::Cancelled, Some(contain::describe(error)))
            }
            Ok(Err(error)) => (OutcomeKind::Failed, Some(contain::describe(error))),
            Err(message) => (OutcomeKind::Panicked, Some(message)),
        };
        if let Some(error) = &error {
            let (name, error) = (context.name(), contain::one_line(error));
            match end {
                OutcomeKind::Failed => log_safely!(Error, "task {name:?} failed: {error}"),
                OutcomeKind::Panicked => log_safely!(Error, "task {name:?} panicked: {error}"),
                _ => log_safely!(Debug, "task {name:?} was cancelled: {error}"),
            }
        }
        scope::set_run(outer_run);
        TryResult { key: id.key, attempt, end, error, job }
    }

    /// Tells a task that it is cancelled and, unless it is running, drops its closure and closes it.
    /// Call it without the lock; it returns with it.
    #[inline]
    pub(super) fn tear_down<'a>(self: &'a Arc<Self>, teardown: Teardown<BoxedJob>) -> Locked<'a> {
        let Teardown { id, job, token, closes } = teardown;
        let inside = closes.then(|| Inside::enter(id));
        if let Some(token) = token {
            token.cancel();
        }
        if let Err(message) = contain::catch(|| drop(job)) {
            let message = contain::one_line(&message);
            log_safely!(Error, "dropping the closure of task {id} panicked: {message}");
        }
        drop(inside);
        let mut state = self.lock();
        if closes {
            state.close(id);
        }
        state
    }

    /// False if the task had already finished or been cancelled.
    #[inline]
    pub(crate) fn cancel(self: &Arc<Self>, id: TaskId) -> bool {
        let Some((first, teardown)) = self.lock().store.cancel(id) else {
            return false;
        };
        drop(self.tear_down(teardown));
        first
    }

    /// Cancels the tasks of a group whose token is cancelled. One at a time, so that the lock is
    /// held only briefly and a destructor that waits can take over the rest.
    pub(super) fn sweep(self: &Arc<Self>, group: GroupKey) {
        let mut state = self.lock();
        while let Some(teardown) = state.store.sweep(group) {
            drop(state);
            state = self.tear_down(teardown);
        }
    }
}

impl Locked<'_> {
    #[inline]
    fn close(&mut self, id: TaskId) {
        self.store.close(id.key);
        self.pool.recall(id);
        self.announce();
    }
}
