//! The public handle of one task.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::runtime::Engine;
use crate::types::info::{Outcome, TaskId, TaskInfo};
use crate::util::event_count::Deadline;

/// Watches and steers one task.
///
/// Dropping a handle cancels nothing, and holding one does not keep the scheduler running. A handle
/// stays good after its task has ended.
///
/// ```
/// # use std::time::Duration;
/// # use offpeak::{CancelToken, Outcome, Scheduler};
/// # let (scheduler, cancel) = (Scheduler::new(), CancelToken::new());
/// let save = scheduler.task(&cancel, "save").after(Duration::from_secs(3600)).spawn(|_| Ok(()))?;
///
/// save.run_now();
/// assert_eq!(save.wait(), Outcome::Completed);
/// assert!(!save.cancel());
/// # Ok::<(), offpeak::Error>(())
/// ```
pub struct TaskHandle {
    engine: Arc<Engine>,
    id: TaskId,
}

impl TaskHandle {
    /// The store must already count this handle.
    #[inline]
    pub(crate) fn new(engine: &Arc<Engine>, id: TaskId) -> Self {
        Self { engine: engine.clone(), id }
    }

    /// The task's id, for [`Scheduler::cancel`](crate::Scheduler::cancel).
    #[must_use]
    pub fn id(&self) -> TaskId {
        self.id
    }

    /// Cancels the task. Returns false if it had already finished or been cancelled.
    ///
    /// Once this returns, no further run starts. If the task was waiting, this call has dropped its
    /// closure. A run in progress is told, and ends when it next checks.
    pub fn cancel(&self) -> bool {
        self.engine.cancel(self.id)
    }

    /// Blocks until the task has ended and its closure has been dropped.
    ///
    /// A run that calls this gives up its worker's place and its idle turn meanwhile, but keeps its
    /// [lane](crate::TaskBuilder::lane): it must not wait for a task in the same one. It also keeps its
    /// thread: see [`max_workers`](crate::SchedulerBuilder::max_workers) for what bounds those.
    ///
    /// # Panics
    ///
    /// If it is called from inside the task itself.
    pub fn wait(&self) -> Outcome {
        self.engine
            .wait_for_task(self.id, Deadline::NONE)
            .expect("a wait with no limit has an outcome")
    }

    /// As [`wait`](Self::wait), but gives `None` once `timeout` has passed, in real time.
    ///
    /// # Panics
    ///
    /// If it is called from inside the task itself.
    #[must_use]
    pub fn wait_timeout(&self, timeout: Duration) -> Option<Outcome> {
        self.engine.wait_for_task(self.id, Deadline::after(Instant::now(), timeout))
    }

    /// Holds the task until [`resume`](Self::resume): no run starts, even at `max_wait`, and a run in
    /// progress blocks at its next [`checkpoint`](crate::Context::checkpoint). That run gives up its idle
    /// turn meanwhile, but not a lane that it named. `until`, `skip_if_late` and `timeout` still apply. Returns false if the task has finished or been cancelled.
    pub fn pause(&self) -> bool {
        self.engine.lock().store.set_paused(self.id.key, true)
    }

    /// Undoes [`pause`](Self::pause). Slots that were missed meanwhile merge into one run. Returns
    /// false if the task has finished or been cancelled.
    pub fn resume(&self) -> bool {
        self.engine.lock().store.set_paused(self.id.key, false)
    }

    /// Makes the task due now, without waiting for idle. Its lane and a pause still hold it.
    ///
    /// Calls merge, and during a run of a series they queue one more. The run counts toward
    /// [`times`](crate::TaskBuilder::times) and leaves the grid alone. If a retry or a deferred run is waiting, the
    /// call brings that forward instead. Returns false if the task has no run left to give, and after
    /// [`finish`](crate::Scheduler::finish).
    pub fn run_now(&self) -> bool {
        let mut state = self.engine.lock();
        let now = state.now();
        state.store.run_now(self.id.key, now)
    }

    /// The task as it is now.
    #[must_use]
    pub fn info(&self) -> TaskInfo {
        let state = self.engine.lock();
        state.store.info(self.id.key, state.conditions())
    }
}

impl Clone for TaskHandle {
    fn clone(&self) -> Self {
        Self::new(&self.engine, self.engine.lock().store.add_handle(self.id.key))
    }
}

impl Drop for TaskHandle {
    #[inline]
    fn drop(&mut self) {
        self.engine.drop_handle(self.id.key);
    }
}

impl fmt::Debug for TaskHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskHandle").field("id", &self.id).finish_non_exhaustive()
    }
}
