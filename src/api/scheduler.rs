//! The scheduler's public handle.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;

use super::builder::nearest_share;
use super::{Context, SchedulerBuilder, TaskBuilder, TaskHandle};
use crate::cancel::{CancelToken, Control};
use crate::load::{Kind, RequestGuard, wait};
use crate::pacing::{Pacer, Throttle};
use crate::runtime::Engine;
use crate::tasks::CallOnce;
use crate::types::error::{Cancelled, Error, ShutdownTimeout, TaskResult, WaitError};
use crate::types::events::Event;
use crate::types::info::{StartReason, TaskId, TaskInfo};
use crate::types::stats::Stats;
use crate::util::event_count::Deadline;

/// Counts a server's requests, and runs background work around them.
///
/// Clones are the same scheduler. Dropping the last one is a [`shutdown`](Self::shutdown), with a
/// warning in the log if that cancels live tasks. Guards, pacers and task handles are not clones.
///
/// A task, a logger or a destructor may call any method: none of them runs under a lock of the
/// scheduler's.
///
/// ```
/// use std::time::Duration;
/// use offpeak::{CancelToken, Scheduler};
///
/// let scheduler = Scheduler::new();
/// let cancel = CancelToken::new();
///
/// let (quiet, max_wait) = (Duration::from_secs(5), Duration::from_secs(600));
/// scheduler.schedule(&cancel, "warm-cache", quiet, max_wait, |ctx| {
///     for _row in 0..1000 {
///         ctx.checkpoint()?;
///     }
///     Ok(())
/// })?;
///
/// // In the server, around each request:
/// let request = scheduler.request();
/// drop(request);
///
/// // At the end:
/// cancel.cancel();
/// scheduler.wait();
/// # Ok::<(), offpeak::Error>(())
/// ```
pub struct Scheduler {
    pub(crate) engine: Arc<Engine>,
    /// False for the one inside a [`Context`], which must not keep the scheduler running.
    owns: bool,
}

impl Scheduler {
    /// A scheduler with the default settings. It starts no thread until one is needed.
    #[must_use]
    pub fn new() -> Self {
        Self::builder().build()
    }

    /// Starts on a scheduler with other settings.
    pub fn builder() -> SchedulerBuilder {
        SchedulerBuilder::default()
    }

    pub(super) fn owning(engine: Arc<Engine>) -> Self {
        engine.owners.fetch_add(1, Relaxed);
        Self { engine, owns: true }
    }

    pub(crate) fn borrowed(engine: Arc<Engine>) -> Self {
        Self { engine, owns: false }
    }
}

/// # Counting requests
impl Scheduler {
    /// Counts a request as in flight until the guard is dropped. This allocates nothing and takes no
    /// lock, unless a checkpoint has found the request in flight or its end has a sleeper to wake.
    #[inline]
    pub fn request(&self) -> RequestGuard {
        RequestGuard::new(self.engine.activity.clone(), Kind::Full)
    }

    /// Counts a *light* request, such as a poll or a health check, until the guard is dropped.
    ///
    /// Checkpoints give way to it as to any other. But it does not keep the server from being
    /// [idle](Self::wait_for_idle), and [`in_flight`](Self::in_flight), [`drain`](Self::drain) and
    /// [`busy_for`](Stats::busy_for) leave it out.
    #[inline]
    pub fn light_request(&self) -> RequestGuard {
        RequestGuard::new(self.engine.activity.clone(), Kind::Light)
    }

    /// Counts a request as in flight until [`request_ended`](Self::request_ended). Prefer
    /// [`request`](Self::request), which a panic or an early return cannot leak.
    #[inline]
    pub fn request_started(&self) {
        self.engine.activity.request_started();
    }

    /// Ends a request: a [young](SchedulerBuilder::patience) one, if there is one. With none in flight,
    /// it leaves the count at zero and logs a warning.
    #[inline]
    pub fn request_ended(&self) {
        self.engine.activity.request_ended();
    }

    /// The number of requests in flight, but for [light](Self::light_request) ones.
    #[must_use]
    pub fn in_flight(&self) -> usize {
        self.engine.activity.in_flight()
    }
}

/// # Running work
impl Scheduler {
    /// Blocks until the server is idle: nothing is in flight, and `quiet` has passed since the last
    /// request ended.
    ///
    /// Quiet time before the call counts. So does the scheduler's creation, as the end of a request,
    /// so start-up work waits out one window. A call from inside a request lasts until `max_wait`.
    ///
    /// # Errors
    ///
    /// [`WaitError::Cancelled`] on cancel or shutdown, even if the server is idle.
    /// [`WaitError::MaxWaitElapsed`] if it is not idle and `max_wait` has passed; `Duration::MAX`
    /// means never.
    pub fn wait_for_idle(
        &self,
        cancel: &CancelToken,
        quiet: Duration,
        max_wait: Duration,
    ) -> Result<(), WaitError> {
        let Engine { env, activity, .. } = &*self.engine;
        let control = Control::new(cancel.clone());
        match wait::wait_for_idle(activity, &control, quiet, env.clock.now() + max_wait) {
            Ok(StartReason::Idle | StartReason::Due) => Ok(()),
            Ok(StartReason::MaxWait) => Err(WaitError::MaxWaitElapsed),
            Err(Cancelled) => Err(WaitError::Cancelled),
        }
    }

    /// Runs `task` once, when the server is [idle](Self::wait_for_idle) or `max_wait` has passed, and
    /// never if it is cancelled first. Returns at once.
    ///
    /// The task gets a thread of its own that carries its name, and waits for no other task. For
    /// many tasks, or for repeating ones, use [`task`](Self::task) with
    /// [`when_idle`](TaskBuilder::when_idle).
    ///
    /// `name` is a string literal or an owned `String`, with any text; clone a borrowed one.
    ///
    /// # Errors
    ///
    /// If the token is cancelled, the scheduler is shut down or a limit is reached. See [`Error`].
    pub fn schedule<F>(
        &self,
        cancel: &CancelToken,
        name: impl Into<Cow<'static, str>>,
        quiet: Duration,
        max_wait: Duration,
        task: F,
    ) -> Result<TaskHandle, Error>
    where
        F: FnOnce(&Context) -> TaskResult + Send + 'static,
    {
        let (name, job) = (name.into().into(), &mut Some(CallOnce(task)));
        let id = self.engine.schedule(cancel, name, quiet, max_wait, job)?;
        Ok(TaskHandle::new(&self.engine, id))
    }

    /// Starts on a timed or repeating task, which shared workers run. It holds no thread until then.
    ///
    /// `name` is a string literal or an owned `String`, with any text; clone a borrowed one.
    #[inline]
    pub fn task<'a>(
        &'a self,
        cancel: &'a CancelToken,
        name: impl Into<Cow<'static, str>>,
    ) -> TaskBuilder<'a> {
        TaskBuilder::new(&self.engine, cancel, name.into().into())
    }

    /// A checkpoint for work on a thread of your own. It is cancelled by `cancel` and by shutdown.
    #[must_use]
    pub fn pacer(&self, cancel: &CancelToken) -> Pacer {
        Pacer::new(self.engine.pacing.clone(), Arc::new(Control::new(cancel.clone())), None)
    }

    /// Limits all paced work together to `share` of the time, from 0 to 1, until the result is dropped. It is
    /// for load that is not requests: a game is running, or the board is hot.
    ///
    /// The steps between checkpoints are summed over all tasks and pacers, and the smallest share of the live
    /// throttles counts. Work still gives way to requests within that share. A throttle outranks
    /// [`min_share`](SchedulerBuilder::min_share) and [`max_pause`](SchedulerBuilder::max_pause), so a request
    /// that waits for the work waits longer. When it is dropped, work goes on at once.
    ///
    /// At 0, checkpoints block until it is dropped or their work is cancelled, and the server does not count
    /// as idle, though `max_wait` still starts runs. A share outside the range is logged as a warning, and the
    /// nearest bound is used (0 for NaN).
    pub fn throttle(&self, share: f64) -> Throttle {
        Throttle::new(self.engine.pacing.clone(), nearest_share("throttle", share))
    }

    /// Cancels a task, as [`TaskHandle::cancel`] does. Returns false if it had already finished or
    /// been cancelled.
    pub fn cancel(&self, id: TaskId) -> bool {
        self.engine.cancel(id)
    }
}

/// # Seeing what goes on
impl Scheduler {
    /// The newest live [unique](TaskBuilder::unique) task of this name, in logarithmic time.
    #[must_use]
    pub fn find(&self, name: impl AsRef<str>) -> Option<TaskHandle> {
        let name = name.as_ref();
        let mut state = self.engine.lock();
        let key = state.store.find(name)?;
        Some(TaskHandle::new(&self.engine, state.store.add_handle(key)))
    }

    /// A handle for the task with this id, unless it has finished.
    #[must_use]
    pub fn handle(&self, id: TaskId) -> Option<TaskHandle> {
        let mut state = self.engine.lock();
        let is_live = state.store.is_live(id);
        is_live.then(|| TaskHandle::new(&self.engine, state.store.add_handle(id.key)))
    }

    /// The live tasks, oldest first.
    ///
    /// A long list is gathered in pieces, so as not to hold up the tasks. One that is added or ends
    /// during the call may or may not be in it.
    #[must_use]
    pub fn tasks(&self) -> Vec<TaskInfo> {
        let mut tasks =
            self.engine.scan(|store, key, conditions| Some(store.info(key, conditions)));
        tasks.sort_unstable_by_key(|task| task.id);
        tasks
    }

    /// Gauges and totals for a metrics page, in constant time.
    #[must_use]
    pub fn stats(&self) -> Stats {
        let Engine { activity, pacing, .. } = &*self.engine;
        let (time_paused, throttle) = pacing.paused_and_throttle();
        let spawner_threads = pacing.spawner.threads();
        let state = self.engine.lock();
        Stats {
            in_flight: activity.in_flight(),
            light_in_flight: activity.light_in_flight(),
            throttle,
            busy_for: activity.busy_for(),
            threads: state.threads.running() + spawner_threads,
            time_paused,
            events_lost: state.store.readers.lost(),
            ..state.store.stats
        }
    }

    /// A new stream of starts, finishes and skips. It disconnects when shutdown is complete.
    ///
    /// A reader that falls 1,024 events behind loses the newer ones and delays nothing. Before the
    /// next event that it gets, or the end of the stream, [`Event::Lost`] has told it how many.
    #[must_use]
    pub fn events(&self) -> Receiver<Event> {
        self.engine.lock().store.readers.add()
    }
}

/// # Shutting down
///
/// From inside a task, which includes the dropping of its closure, these never wait for that task,
/// nor for another that is in such a call.
impl Scheduler {
    /// Blocks until no request is in flight, or `limit` has passed in real time. Returns whether none
    /// is. It works after any cancel or shutdown.
    pub fn drain(&self, limit: Duration) -> bool {
        wait::drain(&self.engine.activity, Deadline::after(Instant::now(), limit))
    }

    /// Lets the runs in progress finish: it is [`drain`](Self::drain) for tasks. Returns whether they have all
    /// ended within `limit`, in real time. Call [`shutdown`](Self::shutdown) next.
    ///
    /// Those runs are not cancelled, and their checkpoints no longer pause for requests or throttles. A run that is
    /// [paused](TaskHandle::pause) stays paused.
    ///
    /// From now on no try starts, and [`run_now`](TaskHandle::run_now) returns false, so flush a debounce first. The
    /// exception is a task that a run in progress waits for: it starts when it otherwise would have.
    pub fn finish(&self, limit: Duration) -> bool {
        self.engine.finish(Deadline::after(Instant::now(), limit))
    }

    /// Blocks until every task has finished, tasks added by tasks included, and joins the threads.
    /// Every closure has then been dropped, so you may close what the tasks used.
    ///
    /// It cancels nothing, so an endless task blocks it. The scheduler is still usable afterwards.
    pub fn wait(&self) {
        self.engine.join();
    }

    /// Cancels every task and pacer, then [waits](Self::wait). New tasks are refused from now on, and
    /// [`wait_for_idle`](Self::wait_for_idle) is cancelled. The caller's tokens are not.
    pub fn shutdown(&self) {
        self.engine.shutdown();
    }

    /// As [`shutdown`](Self::shutdown), but waits at most `limit`, in real time. That includes the
    /// destructors of closures and of the threads' thread-locals, which run on other threads. If no run is
    /// in progress, those get at least 100 ms.
    ///
    /// # Errors
    ///
    /// [`ShutdownTimeout`], with the names of the tasks still running. A later `shutdown` still joins
    /// them, but dropping the scheduler does not wait again.
    pub fn shutdown_timeout(&self, limit: Duration) -> Result<(), ShutdownTimeout> {
        self.engine.shutdown_timeout(limit)
    }
}

impl Default for Scheduler {
    fn default() -> Self {
        Self::new()
    }
}

impl Clone for Scheduler {
    fn clone(&self) -> Self {
        Self::owning(self.engine.clone())
    }
}

impl Drop for Scheduler {
    #[inline]
    fn drop(&mut self) {
        // As in `Arc`: the last owner must see all that the others did.
        if self.owns && self.engine.owners.fetch_sub(1, AcqRel) == 1 {
            self.engine.abandon();
        }
    }
}

impl fmt::Debug for Scheduler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Stats { in_flight, live, .. } = self.stats();
        f.debug_struct("Scheduler")
            .field("in_flight", &in_flight)
            .field("live_tasks", &live)
            .finish_non_exhaustive()
    }
}
