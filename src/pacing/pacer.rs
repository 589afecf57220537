//! The public handle for giving way.

use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::controller::TaskKey;
use super::{OnHold, Pacing};
use crate::cancel::{CancelToken, Control};
use crate::types::error::Cancelled;
use crate::types::info::TaskId;
use crate::util::event_count::EventCount;

/// Makes work give way to requests, on any thread.
///
/// Inside a task, [`Context::checkpoint`](crate::Context::checkpoint) does the same. A `Pacer` is
/// for threads that the scheduler did not start, and for callbacks that must be `'static`, such as
/// SQLite's progress handler. It does not keep the scheduler running.
///
/// Keep it for as long as the work lasts. A thread counts as background work from its first checkpoint
/// until the pacer and its clones are dropped.
///
/// ```
/// use offpeak::{CancelToken, Cancelled, Scheduler};
///
/// let scheduler = Scheduler::new();
/// let pacer = scheduler.pacer(&CancelToken::new());
///
/// let import = std::thread::spawn(move || {
///     for _row in 0..1000 {
///         pacer.checkpoint()?;
///         // One short step of work.
///     }
///     Ok::<(), Cancelled>(())
/// });
/// assert_eq!(import.join().unwrap(), Ok(()));
/// ```
#[derive(Clone)]
pub struct Pacer(Arc<Inner>);

struct Inner {
    pacing: Arc<Pacing>,
    control: Arc<Control>,
    task: TaskKey,
    /// For the pacer of a run.
    run: Option<(Weak<dyn TurnKeeper>, TaskId)>,
    /// Whether the controller has heard of the task. The `Arc` orders this before the drop that reads it.
    is_known: AtomicBool,
}

/// Lets other runs have the idle turn of one that is paused.
pub(crate) trait TurnKeeper: Send + Sync {
    fn without_turn(self: Arc<Self>, run: TaskId, wait: &dyn Fn());
}

impl Pacer {
    pub(crate) fn new(
        pacing: Arc<Pacing>,
        control: Arc<Control>,
        run: Option<(Weak<dyn TurnKeeper>, TaskId)>,
    ) -> Self {
        let task = TaskKey(pacing.next_key());
        Self(Arc::new(Inner { pacing, control, task, run, is_known: AtomicBool::new(false) }))
    }

    /// Offers the core to other threads, then pauses for as long as that helps a request.
    ///
    /// - A *young* request, in flight for less than [`patience`](crate::SchedulerBuilder::patience),
    ///   holds work back whatever it does.
    /// - An older one does so only while it computes or reads a disk. If it waits, for its client or for
    ///   something that the work holds, the work goes on.
    /// - After a request has waited for a step, work also waits for a moment of quiet: see
    ///   [`resume_after`](crate::SchedulerBuilder::resume_after).
    ///
    /// Requests never starve the work: see [`max_pause`](crate::SchedulerBuilder::max_pause) and
    /// [`min_share`](crate::SchedulerBuilder::min_share). It also blocks, for any length of time,
    /// while its task is [paused](crate::TaskHandle::pause), and as a [throttle](crate::Scheduler::throttle)
    /// demands.
    ///
    /// On a quiet server it costs about one clock read. A request can be delayed by the step in
    /// progress when it arrives, so keep the steps between checkpoints short.
    ///
    /// # Errors
    ///
    /// [`Cancelled`], once the work has been cancelled or the scheduler shut down.
    pub fn checkpoint(&self) -> Result<(), Cancelled> {
        let Inner { pacing, control, task, .. } = &*self.0;
        let has_permit = pacing.use_permit(*task, &control.gauges);
        self.check()?;
        if has_permit && !control.is_paused() {
            return Ok(());
        }
        let _registration = pacing.env.clock.register_caller();
        loop {
            if control.is_paused() {
                pacing.begin_pause();
                self.wait_while_paused();
                self.check()?;
            }
            self.consult(OnHold::Pause(control));
            self.check()?;
            if !control.is_paused() {
                return Ok(());
            }
        }
    }

    /// Says, without pausing, whether a pause may help a request. Use it to commit and unlock before
    /// [`checkpoint`](Self::checkpoint).
    ///
    /// While an old request is in flight, it is true every few milliseconds, since that request may be
    /// waiting for a lock that the work holds. It is also true while the task is paused, and when a
    /// throttle calls for a pause.
    ///
    /// It is false once the work is cancelled, because `checkpoint` then fails at once. A loop that
    /// calls `checkpoint` only when this is true should ask [`is_cancelled`](Self::is_cancelled) too.
    #[must_use]
    pub fn should_yield(&self) -> bool {
        !self.is_cancelled() && self.peek(OnHold::Return)
    }

    /// Has the kernel prefer other threads to the calling one, so that steps of any length give up the
    /// core at once. On Linux that is nice 10, unless the thread's is higher already. On other systems
    /// it does nothing.
    ///
    /// Use it for work that shares no lock with requests: a lowered thread that is kept from the core
    /// keeps its locks for longer. Threads and processes that the thread then starts inherit the
    /// priority, and without privilege it cannot be raised again. So a worker that is lowered retires
    /// after its try, and the scheduler's later threads start at the normal priority.
    pub fn lower_priority(&self) {
        self.0.pacing.spawner.lower_priority();
    }

    /// Whether the work has been cancelled, or the scheduler shut down.
    #[inline]
    #[must_use]
    pub fn is_cancelled(&self) -> bool {
        self.0.pacing.env.is_cancelled(self.token())
    }

    #[inline]
    pub(crate) fn token(&self) -> &CancelToken {
        &self.0.control.token
    }

    pub(crate) fn sleep(&self, duration: Duration) -> Result<(), Cancelled> {
        let pacing = &self.0.pacing;
        let clock = &pacing.env.clock;
        let until = clock.now() + duration;
        if !pacing.policy.is_part_of_step(duration) {
            pacing.end_step();
        }
        while !self.is_cancelled() && clock.now() < until {
            pacing.env.sleep(self.token(), &EventCount::default().listen(), until);
        }
        self.check()
    }

    /// Drops the pacer, and stops counting the calling thread as its work even if a clone lives on.
    pub(crate) fn finish(self) {
        let (pacing, task) = (self.0.pacing.clone(), self.0.task);
        if Arc::into_inner(self.0).is_none() {
            pacing.leave(task);
        }
    }

    /// As [`should_yield`](Self::should_yield), for a thread that only watches the work.
    pub(super) fn would_pause(&self) -> bool {
        self.peek(OnHold::ReturnWithoutYield)
    }

    fn peek(&self, on_hold: OnHold<'_>) -> bool {
        let Inner { pacing, control, task, .. } = &*self.0;
        let has_permit = pacing.use_permit(*task, &control.gauges);
        control.is_paused() || !(has_permit || self.consult(on_hold))
    }

    #[inline]
    pub(crate) fn control(&self) -> &Control {
        &self.0.control
    }

    fn wait_while_paused(&self) {
        let Inner { pacing, control, run, .. } = &*self.0;
        let wait = || control.wait_while_paused(&pacing.env);
        match run.as_ref().and_then(|(keeper, id)| Some((keeper.upgrade()?, *id))) {
            Some((keeper, id)) => keeper.without_turn(id, &wait),
            None => wait(),
        }
    }

    /// Returns whether the thread may go on.
    fn consult(&self, on_hold: OnHold<'_>) -> bool {
        let Inner { pacing, task, is_known, .. } = &*self.0;
        is_known.store(true, Relaxed);
        pacing.consult(*task, on_hold)
    }

    #[inline]
    pub(super) fn check(&self) -> Result<(), Cancelled> {
        if self.is_cancelled() { Err(Cancelled) } else { Ok(()) }
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        if *self.is_known.get_mut() {
            self.pacing.remove_task(self.task);
        }
    }
}

impl fmt::Debug for Pacer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pacer").field("cancelled", &self.is_cancelled()).finish_non_exhaustive()
    }
}
