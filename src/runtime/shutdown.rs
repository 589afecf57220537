//! Letting runs finish, joining everything, and shutting down.

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::wait::Awaited;
use super::{Engine, scope};
use crate::cancel::Callbacks;
use crate::types::error::ShutdownTimeout;
use crate::util::contain::log_safely;
use crate::util::event_count::Deadline;
use crate::util::sync::Mutex;

const HELPER_NAME: &str = "offpeak-shutdown";

/// With no run in progress, dropping closures and joining threads may take this long, whatever the limit.
/// Otherwise a limit of zero could never succeed.
const LEAST_CLEAN_UP: Duration = Duration::from_millis(100);

impl Engine {
    /// Waits until every task has ended, and then joins the threads in the registry. From inside a
    /// task it waits only for the tasks that can end without it, and joins nothing.
    pub(crate) fn join(self: &Arc<Self>) {
        // This can drop closures, whose destructors can call this again. At the limit of that recursion,
        // the calls further up the stack do the rest.
        if scope::is_too_deep() {
            return;
        }
        if !scope::tasks().is_empty() {
            // The call that would sweep some cancelled tasks may be further up this thread's stack.
            self.sweep_all();
        }
        let awaited = self.all_that_can_end();
        loop {
            self.wait_for(awaited, Deadline::NONE);
            if awaited == Awaited::OtherTasks {
                return;
            }
            if self.joiner.join_exited(|| self.lock().threads.take_exited()) {
                return self.pacing.spawner.join();
            }
        }
    }

    /// Starts no more tries, stops pacing, and waits for the runs in progress.
    pub(crate) fn finish(self: &Arc<Self>, limit: Deadline) -> bool {
        self.lock().store.is_finishing = true;
        self.pacing.stop();
        let is_inside = !self.own_tasks_in_scope().is_empty();
        self.wait_for(if is_inside { Awaited::OtherRuns } else { Awaited::Runs }, limit)
    }

    /// Cancels every task and pacer, and joins.
    pub(crate) fn shutdown(self: &Arc<Self>) {
        if scope::is_too_deep() && self.lock().store.is_shut_down {
            return;
        }
        self.begin_shutdown().run();
        self.sweep_all();
        self.join();
        if self.all_that_can_end() == Awaited::Threads {
            self.joiner.join_helper();
        }
    }

    /// As [`shutdown`](Self::shutdown), but whatever can run users' code is left to other threads.
    pub(crate) fn shutdown_timeout(
        self: &Arc<Self>,
        limit: Duration,
    ) -> Result<(), ShutdownTimeout> {
        let start = Instant::now();
        let clean_up_limit = Deadline::after(start, limit.max(LEAST_CLEAN_UP));
        self.sweep_on_helper(self.begin_shutdown());

        let (awaited, own_runs) = (self.all_that_can_end(), self.own_tasks_in_scope().len());
        let mut is_done = self.wait_for(awaited, Deadline::after(start, limit));
        if !is_done && self.lock().store.stats.running <= own_runs {
            is_done = self.wait_for(awaited, clean_up_limit);
        }
        if is_done && awaited == Awaited::Threads {
            let engine = self.clone();
            is_done = self.joiner.on_helper(HELPER_NAME, clean_up_limit, move || engine.join());
        }
        if is_done {
            return Ok(());
        }

        let mut state = self.lock();
        state.has_timed_out = true;
        let mut excused = state.waits.excused(Awaited::OtherTasks);
        drop(state);
        excused.extend(scope::tasks());
        let running = self.scan(|store, key, _| {
            store.name_if_busy(key).filter(|_| !excused.contains(&store.id(key)))
        });
        Err(ShutdownTimeout { running })
    }

    /// The last `Scheduler` clone has been dropped.
    pub(crate) fn abandon(self: &Arc<Self>) {
        let state = self.lock();
        let (is_shut_down, has_timed_out) = (state.store.is_shut_down, state.has_timed_out);
        let dropping = scope::tasks().into_iter().filter(|&id| state.store.is_live(id)).count();
        let live = state.store.stats.live - dropping;
        drop(state);
        if !is_shut_down && live > 0 {
            log_safely!(Warn, "the last Scheduler was dropped, which cancels {live} live task(s)");
        }
        if !has_timed_out {
            self.shutdown();
        }
    }

    /// Refuses new tasks, and tells every run and pacer that it is cancelled. That comes before any closure
    /// is dropped, since a destructor may wait for a run.
    fn begin_shutdown(self: &Arc<Self>) -> Callbacks {
        self.lock().store.is_shut_down = true;
        self.pacing.spawner.close();
        let mut callbacks = Callbacks::default();
        for token in self.scan(|store, key, _| store.own_token(key)) {
            token.cancel_without_callbacks(&mut callbacks);
        }
        self.env.shutdown.cancel();
        callbacks
    }

    /// Runs the callbacks and drops the waiting closures on a new thread, or on this one if there is none
    /// to be had.
    fn sweep_on_helper(self: &Arc<Self>, callbacks: Callbacks) {
        if callbacks.is_empty() && self.lock().store.stats.live == 0 {
            return;
        }
        let callbacks = Arc::new(Mutex::new(callbacks));
        let sweep = move |engine: &Arc<Self>| {
            let callbacks = mem::take(&mut *callbacks.lock());
            callbacks.run();
            engine.sweep_all();
        };
        if self.lock().spawn(HELPER_NAME, sweep.clone()).is_err() {
            sweep(self);
        }
    }

    fn sweep_all(self: &Arc<Self>) {
        let groups = (0..).map_while(|number| self.lock().store.groups.chunk(number));
        groups.flatten().for_each(|group| self.sweep(group));
    }

    /// A thread cannot wait for the end of a task that it is inside, or for its own exit.
    fn all_that_can_end(self: &Arc<Self>) -> Awaited {
        let is_inside = !self.own_tasks_in_scope().is_empty();
        if is_inside || scope::is_owned_by(self) { Awaited::OtherTasks } else { Awaited::Threads }
    }
}
