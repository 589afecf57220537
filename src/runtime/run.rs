//! One run of a task, and the end of a task: the same whichever way it was added.

use std::sync::Arc;
use std::time::Duration;

use super::scope::{self, Inside};
use super::wait::Awaited;
use super::{Engine, Locked, logging};
use crate::api::Context;
use crate::tasks::{Claim, GroupKey, Returned, Teardown, TryEnd, TryResult, Work};
use crate::types::info::{OutcomeKind, TaskId};
use crate::util::contain::{self, log_safely};
use crate::util::sync::Breaks;
use crate::util::time::Now;

const CANNOT_DEFER: &str = "the task called defer, but its closure is FnOnce and cannot be called again; \
                            add it with `task` and `retry(Retry::attempts(1))`, `every` or `cron`";

impl Engine {
    /// Does the work outside the lock. Returns with the lock held, and the time.
    pub(super) fn perform<'a>(self: &'a Arc<Self>, work: Work) -> (Locked<'a>, Now) {
        let teardown = match work {
            Work::TearDown(teardown) => teardown,
            Work::Run(claim) => {
                let result = self.call(claim);
                let mut state = self.lock();
                let now = state.now();
                match state.store.finish(result, now) {
                    None => return (state, now),
                    // The call has used the closure up, so there is nothing to do outside the lock.
                    Some(Teardown { id, job: None, .. }) => {
                        state.close(id);
                        return (state, now);
                    }
                    Some(teardown) => teardown,
                }
            }
        };
        let mut state = self.tear_down(teardown);
        let now = state.now();
        (state, now)
    }

    fn call(self: &Arc<Self>, claim: Claim) -> TryResult {
        let Claim { id, name, job, reason, attempt, timeout, came_due, started } = claim;
        let _inside = Inside::enter(id);
        let outer_run = scope::set_run(Some(id));
        self.env.clock.now_working(Some(&name));
        #[cfg(feature = "tracing")]
        let _span = logging::TrySpan::enter(&name, id, attempt);
        logging::start(&name, reason, attempt, || started.since(came_due));

        let mut context = Context::new(self.clone(), id, name, reason, attempt);
        let (returned, job) = job.call(&context);
        let end = judge(returned, &mut context, timeout, job.is_some());
        logging::end(context.name(), &end, || self.env.clock.now().since(started));
        scope::set_run(outer_run);
        TryResult { key: id.key, attempt, started, end, job }
    }

    /// Does all that a [`Teardown`] holds. Call it without the lock; it returns with it.
    #[inline]
    pub(super) fn tear_down<'a>(self: &'a Arc<Self>, teardown: Teardown) -> Locked<'a> {
        let Teardown { id, job, token, notice, closes } = teardown;
        let inside = closes.then(|| Inside::enter(id));
        if let Some(notice) = notice {
            logging::notice(&notice);
        }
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
        let mut state = self.lock();
        let was_uncancelled = state.store.is_uncancelled(id);
        let teardown = state.store.cancel(id);
        drop(state);
        if let Some(teardown) = teardown {
            drop(self.tear_down(teardown));
        }
        was_uncancelled
    }

    /// Cancels the tasks of a group whose token is cancelled. It takes one at a time, so the lock is
    /// held only briefly, and a destructor that calls `wait` can sweep the rest itself.
    pub(super) fn sweep(self: &Arc<Self>, group: GroupKey) {
        let mut breaks = Breaks::default();
        let mut state = self.lock();
        while let Some(teardown) = state.store.sweep(group) {
            drop(state);
            breaks.take_if_due(&self.state);
            state = self.tear_down(teardown);
        }
    }
}

impl Locked<'_> {
    #[inline]
    fn close(&mut self, id: TaskId) {
        self.store.close(id.key);
        self.waits.notify(Awaited::Task(id));
    }
}

/// What a try comes to, by what its closure returned and what it asked of its context.
#[inline]
fn judge(
    returned: Returned,
    context: &mut Context,
    timeout: Option<Duration>,
    can_be_called_again: bool,
) -> TryEnd {
    let error = match returned {
        Ok(result) => result.err().map(contain::describe),
        Err(message) => return TryEnd::Finished(OutcomeKind::Panicked, Some(message)),
    };
    let exceeded = timeout.filter(|_| context.has_timed_out());
    if let Some((limit, error)) = exceeded.zip(error.as_ref()) {
        let error = format!("timed out after {limit:?}: {error}");
        return TryEnd::Finished(OutcomeKind::Failed, Some(error));
    }
    match (context.deferral(), error) {
        (None, None) => TryEnd::Finished(OutcomeKind::Completed, None),
        // Any error counts, since a wrapper such as anyhow's would hide that it is `Cancelled`.
        (_, error) if exceeded.is_none() && context.is_cancelled() => {
            TryEnd::Finished(OutcomeKind::Cancelled, error)
        }
        (None, error) => TryEnd::Finished(OutcomeKind::Failed, error),
        (Some(delay), _) if can_be_called_again => TryEnd::Deferred(delay),
        (Some(_), _) => TryEnd::Finished(OutcomeKind::Failed, Some(CANNOT_DEFER.to_owned())),
    }
}
