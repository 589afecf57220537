//! What a run can see and ask for.

use std::error::Error;
use std::process::{Command, Output};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};
use std::{fmt, io};

use parking_lot::Mutex;

use super::Scheduler;
use crate::cancel::CancelToken;
use crate::pacing::{Paced, Pacer};
use crate::runtime::Engine;
use crate::schedule::plan::{NextRunOverride, Plan};
use crate::types::error::Cancelled;
use crate::types::info::{StartReason, TaskId};
use crate::types::name::Name;

/// Passed to a task's closure for each run.
///
/// ```
/// # use std::time::Duration;
/// # use offpeak::{CancelToken, Outcome, Scheduler, StartReason};
/// # let (scheduler, cancel) = (Scheduler::new(), CancelToken::new());
/// # let (quiet, max_wait) = (Duration::ZERO, Duration::from_secs(60));
/// let handle = scheduler.schedule(&cancel, "thumbnails", quiet, max_wait, |ctx| {
///     // On a server that never went quiet, do only the most urgent part.
///     let batch = if ctx.start_reason() == StartReason::MaxWait { 10 } else { 1000 };
///     for _image in 0..batch {
///         ctx.checkpoint()?;
///     }
///     Ok(())
/// })?;
/// assert_eq!(handle.wait(), Outcome::Completed);
/// # Ok::<(), offpeak::Error>(())
/// ```
pub struct Context {
    scheduler: Scheduler,
    id: TaskId,
    name: Name,
    reason: StartReason,
    attempt: u32,
    /// Made on first use, so that a run that asks for nothing costs no allocation.
    pacer: OnceLock<Pacer>,
    /// Nothing else is done under this lock, so the loom models need not see it.
    deferral: Mutex<Deferral>,
}

#[derive(Clone, Copy)]
enum Deferral {
    None,
    By(Duration),
    /// `stop` has been called, which wins.
    Overruled,
}

impl Context {
    #[inline]
    pub(crate) fn new(
        engine: Arc<Engine>,
        id: TaskId,
        name: Name,
        reason: StartReason,
        attempt: u32,
    ) -> Self {
        let scheduler = Scheduler::borrowed(engine);
        Self {
            scheduler,
            id,
            name,
            reason,
            attempt,
            pacer: OnceLock::new(),
            deferral: Mutex::new(Deferral::None),
        }
    }

    /// Gives way to requests, and to [`pause`](crate::TaskHandle::pause). Call it between short
    /// steps of work. [`Pacer::checkpoint`] has the details.
    ///
    /// # Errors
    ///
    /// [`Cancelled`], once the task has been cancelled.
    #[inline]
    pub fn checkpoint(&self) -> Result<(), Cancelled> {
        self.own_pacer().checkpoint()
    }

    /// Says, without pausing, whether a pause may help a request. See
    /// [`Pacer::should_yield`].
    #[must_use]
    pub fn should_yield(&self) -> bool {
        self.own_pacer().should_yield()
    }

    /// Calls `batch` with a limit on its items until it returns `Ok(0)`, with a checkpoint before each call,
    /// and returns the sum. See [`Pacer::in_batches`].
    ///
    /// # Errors
    ///
    /// The first error from `batch`, or [`Cancelled`].
    pub fn in_batches<E: Into<Box<dyn Error + Send + Sync>>>(
        &self,
        batch: impl FnMut(usize) -> Result<usize, E>,
    ) -> Result<u64, Box<dyn Error + Send + Sync>> {
        self.own_pacer().in_batches(batch)
    }

    /// Wraps a reader or a writer, so that it checkpoints before each call. See [`Paced`].
    #[must_use]
    pub fn paced<T>(&self, inner: T) -> Paced<T> {
        self.own_pacer().paced(inner)
    }

    /// Runs a child process that is stopped while a checkpoint would pause. See [`Pacer::run_command`].
    ///
    /// # Errors
    ///
    /// If the program cannot be started, or the task is cancelled.
    pub fn run_command(&self, command: &mut Command) -> io::Result<Output> {
        self.own_pacer().run_command(command)
    }

    /// Reports that this try has done `done` of `total`, in any unit, for [`TaskInfo::progress`](crate::TaskInfo::progress)
    /// and the status page. Use a `total` of zero while it is unknown. It is cheap enough to call at each step.
    #[inline]
    pub fn progress(&self, done: u64, total: u64) {
        self.own_pacer().control().gauges.set_progress(Some((done, total)));
    }

    /// Has the kernel prefer other threads to the calling one. See [`Pacer::lower_priority`].
    pub fn lower_priority(&self) {
        self.own_pacer().lower_priority();
    }

    /// This run's checkpoint, for another thread or a `'static` callback.
    #[must_use]
    pub fn pacer(&self) -> Pacer {
        self.own_pacer().clone()
    }

    /// Whether the task has been cancelled: by its handle, its id, its token or shutdown. It is also
    /// true once this try has reached its [`timeout`](crate::TaskBuilder::timeout).
    #[must_use]
    pub fn is_cancelled(&self) -> bool {
        self.own_pacer().is_cancelled()
    }

    /// A token that is cancelled when this task is: a child of the one that it was added with.
    /// Cancelling it cancels the task, and nothing else but its own descendants.
    ///
    /// With a [`timeout`](crate::TaskBuilder::timeout), each try has a token and a [`pacer`](Self::pacer) of its own.
    #[must_use]
    pub fn cancel_token(&self) -> &CancelToken {
        self.own_pacer().token()
    }

    /// Sleeps on the scheduler's clock. The run keeps its worker and its lane.
    ///
    /// # Errors
    ///
    /// [`Cancelled`], as soon as the task is cancelled.
    pub fn sleep(&self, duration: Duration) -> Result<(), Cancelled> {
        self.own_pacer().sleep(duration)
    }

    /// Puts the series' next run `delay` after this one ends, with no jitter. An `every` grid
    /// restarts there; `cron` goes back to its pattern afterwards. A task with neither has no next
    /// run. It does not move a retry: the delay counts from the end of the run's last try.
    pub fn run_again_in(&self, delay: Duration) {
        self.change_plan(|plan| plan.override_next_run(NextRunOverride::AgainIn(delay)));
    }

    /// Ends the task when this try returns: there is no next run, not even one that
    /// [`run_now`](crate::TaskHandle::run_now) has queued, and no retry.
    ///
    /// If [`OnDuplicate::Keep`](crate::OnDuplicate::Keep) has already merged a trigger into the next
    /// run, that run still comes, and chooses for itself.
    pub fn stop(&self) {
        *self.deferral.lock() = Deferral::Overruled;
        self.change_plan(|plan| plan.override_next_run(NextRunOverride::Stop));
    }

    /// Makes this try the last of its run, for an error that trying again cannot cure. A series goes on.
    pub fn no_retry(&self) {
        self.change_plan(Plan::forgo_retry);
    }

    /// Says "not now": the same run comes due again `delay` after this try returns.
    ///
    /// Whatever the try returns, it is no success and no failure, and uses up nothing of
    /// [`times`](crate::TaskBuilder::times) or of the [`Retry`](crate::Retry) attempts. The run waits for idle
    /// again, but `max_wait` and `skip_if_late` still count from when it first came due. Meanwhile later slots
    /// and [`Keep`](crate::OnDuplicate::Keep) triggers merge into it, and
    /// [`run_now`](crate::TaskHandle::run_now) ends the delay. A run that keeps asking for under 1 ms gets
    /// longer delays, up to 100 ms.
    ///
    /// A panic, a cancel or [`stop`](Self::stop) wins over it. The closure must be one that can be called
    /// again, so the task needs `every`, `cron` or `retry`, if only `retry(Retry::attempts(1))`. Otherwise it
    /// fails.
    pub fn defer(&self, delay: Duration) {
        let mut deferral = self.deferral.lock();
        if !matches!(*deferral, Deferral::Overruled) {
            *deferral = Deferral::By(delay);
        }
    }

    /// The time on the scheduler's wall clock, which in a test can be a [`ManualClock`](crate::ManualClock).
    /// Store it for [`catch_up`](crate::TaskBuilder::catch_up).
    #[must_use]
    pub fn wall_time(&self) -> SystemTime {
        self.scheduler.engine.env.clock.wall()
    }

    /// Why this run started when it did.
    #[must_use]
    pub fn start_reason(&self) -> StartReason {
        self.reason
    }

    /// The number of this try within its run, from 1. See [`Retry`](crate::Retry).
    #[must_use]
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// The task's name.
    #[must_use]
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The task's id.
    #[must_use]
    pub fn id(&self) -> TaskId {
        self.id
    }

    /// The scheduler that runs the task. Use this, not a captured clone, which would keep the
    /// scheduler from shutting down on drop for as long as the task lives.
    #[must_use]
    pub fn scheduler(&self) -> &Scheduler {
        &self.scheduler
    }

    pub(crate) fn has_timed_out(&self) -> bool {
        self.own_pacer().control().is_timed_out()
    }

    /// The delay that the try has asked for, if that stands.
    #[inline]
    pub(crate) fn deferral(&mut self) -> Option<Duration> {
        match *self.deferral.get_mut() {
            Deferral::By(delay) => Some(delay),
            Deferral::None | Deferral::Overruled => None,
        }
    }

    #[inline]
    fn own_pacer(&self) -> &Pacer {
        self.pacer.get_or_init(|| {
            let engine = &self.scheduler.engine;
            let control = engine.lock().store.control(self.id.key);
            let keeper = Arc::downgrade(engine);
            Pacer::new(engine.pacing.clone(), control, Some((keeper, self.id)))
        })
    }

    fn change_plan(&self, change: impl FnOnce(&mut Plan)) {
        self.scheduler.engine.lock().store.change_plan(self.id.key, change);
    }
}

impl Drop for Context {
    #[inline]
    fn drop(&mut self) {
        if let Some(pacer) = self.pacer.take() {
            pacer.finish();
        }
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("id", &self.id)
            .field("name", &self.name)
            .field("start_reason", &self.reason)
            .field("attempt", &self.attempt)
            .finish_non_exhaustive()
    }
}
