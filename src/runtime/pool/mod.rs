//! What each worker is doing, and whether there may be another.
//!
//! | State | The worker | Next |
//! |---|---|---|
//! | searching | is awake, and about to poll the store | any other |
//! | busy | is in a run or a teardown; it is *blocked* while that waits for a task | searching |
//! | watcher | sleeps until there can be work; there is at most one | searching |
//! | spare | sleeps until it is needed, or has been unused for 10 s | searching |
//! | napping | leaves the store to another worker for a moment; there is at most one | searching |
//!
//! The worker that sees a run come due also runs it. As it lets go of the lock, a spare or a new worker
//! is woken to watch in its place, so a run that blocks delays no other.
//!
//! Many short runs are done faster by one worker than by several that fight over the lock. So a worker
//! that finds that another has just taken a [`BATCH`] of runs in a row takes a nap, and naps again for as long
//! as there is a new batch each time. If the other is stuck in a run, there is none, and the worker polls as usual.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::tasks::Outlook;
use crate::types::info::TaskId;
use crate::util::event_count::{EventCount, Listener};
use crate::util::sync::AtomicU64;
use crate::util::time::Time;

/// How long an unused worker stays.
const KEEP_ALIVE: Duration = Duration::from_secs(10);
/// The limits of [`Admission`], as multiples of `max`.
const ANY_LIMIT: usize = 3;
const AWAITED_LIMIT: usize = 4;
const BATCH: u32 = if cfg!(offpeak_loom) { 1 } else { 32 };

/// What a worker knows about itself.
pub(super) struct Worker {
    pub(super) id: WorkerId,
    event: EventCount,
    unused_since: Option<Time>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct WorkerId(u64);

struct Busy {
    worker: WorkerId,
    task: TaskId,
    /// What it sleeps on, while it waits for a task.
    wait: Option<Listener>,
}

impl Busy {
    /// The worker counts as unblocked from the notification, not from when it wakes. Otherwise extra runs
    /// would start in between.
    fn is_blocked(&self) -> bool {
        self.wait.as_ref().is_some_and(|listener| !listener.is_notified())
    }
}

struct Watcher {
    worker: WorkerId,
    /// What it will wake for by itself.
    outlook: Outlook,
    will_retire: bool,
}

/// Which runs may start. At most `max` workers run at once, and blocked ones do not count. But they keep
/// their threads, so the more there are, the narrower the choice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Admission {
    /// Fewer than [`ANY_LIMIT`] times `max` workers are busy.
    Any,
    /// Fewer than [`AWAITED_LIMIT`] times `max` are: only runs that somebody waits for, since those let the waiters finish.
    Awaited,
    /// As `Awaited`, but one at a time, following one chain of waits to its end.
    OneChain,
    None,
}

/// What the scheduler has for its workers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Demand {
    Tasks,
    NoTasks,
    /// No tasks, and somebody waits for the threads to end.
    Exit,
}

/// What a worker does in place of a run.
pub(super) enum Rest {
    /// Sleep until the listener is notified or the outlook comes.
    Sleep(Listener, Outlook),
    Nap(BatchWatch),
    Retire,
}

/// Tells a napping worker whether the batches go on, without the lock. Taking the lock to look would break a batch
/// off. A worker that waits for the lock after a run still counts as busy, so ever more workers would then be woken.
pub(super) struct BatchWatch {
    runs_in_a_row: Arc<AtomicU64>,
    seen: u64,
}

impl BatchWatch {
    /// Whether there has been a batch since the last call.
    pub(super) fn sees_batch(&mut self) -> bool {
        let earlier = std::mem::replace(&mut self.seen, self.runs_in_a_row.load(Relaxed));
        self.seen - earlier >= u64::from(BATCH)
    }
}

pub(super) struct WorkerPool {
    max: usize,
    size: usize,
    arrivals: u64,
    searching: usize,
    /// In the order that they started their work.
    busy: Vec<Busy>,
    watcher: Option<Watcher>,
    /// What the watcher sleeps on. It is the request counter's event for `Waiters::Workers`, so that the end
    /// of a request can wake the watcher without the engine's lock.
    watch_event: EventCount,
    /// The last to sleep is the first to be woken, so that the others can retire.
    spares: Vec<(WorkerId, EventCount)>,
    is_napping: bool,
    /// Who took the latest run, and how many it has taken in a row.
    streak: Option<(WorkerId, u32)>,
    /// How many runs have ever been taken by the worker that took the one before.
    runs_in_a_row: Arc<AtomicU64>,
}

/// # For any thread
impl WorkerPool {
    pub(super) fn new(max: usize, watch_event: EventCount) -> Self {
        Self {
            max,
            size: 0,
            arrivals: 0,
            searching: 0,
            busy: Vec::new(),
            watcher: None,
            watch_event,
            spares: Vec::new(),
            is_napping: false,
            streak: None,
            runs_in_a_row: Arc::new(AtomicU64::new(0)),
        }
    }

    #[inline]
    pub(super) fn size(&self) -> usize {
        self.size
    }

    #[inline]
    pub(super) fn admission(&self) -> Admission {
        let (busy, max) = (self.busy.len(), self.max);
        if busy < max {
            Admission::Any
        } else if busy - self.blocked_tasks().count() >= max {
            Admission::None
        } else if busy < ANY_LIMIT * max {
            Admission::Any
        } else if busy < AWAITED_LIMIT * max {
            Admission::Awaited
        } else if self.chain().iter().all(Busy::is_blocked) {
            Admission::OneChain
        } else {
            Admission::None
        }
    }

    /// Whether [`Admission::OneChain`] has let other workers go past the limit, but not this one.
    pub(super) fn is_beside_chain(&self, worker: WorkerId) -> bool {
        !self.chain().is_empty() && self.chain().iter().all(|busy| busy.worker != worker)
    }

    /// The workers that [`Admission::OneChain`] has let go past the limit.
    fn chain(&self) -> &[Busy] {
        self.busy.get(self.max.saturating_mul(AWAITED_LIMIT)..).unwrap_or_default()
    }

    pub(super) fn blocked_tasks(&self) -> impl Iterator<Item = TaskId> {
        self.busy.iter().filter(|busy| busy.is_blocked()).map(|busy| busy.task)
    }

    /// Whether a worker will poll in a moment, whatever is in the store.
    #[inline]
    pub(super) fn is_about_to_poll(&self) -> bool {
        self.searching > 0 || (self.is_napping && self.watcher.is_none())
    }

    /// Has a sleeping worker poll in time for `outlook`. False if that takes a new worker.
    #[inline]
    pub(super) fn wake_worker(&mut self, outlook: Outlook) -> bool {
        let Some(watcher) = &self.watcher else {
            return outlook == Outlook::NEVER || self.wake_spare();
        };
        if outlook.is_sooner_than(watcher.outlook) {
            self.wake_watcher();
        }
        true
    }

    /// Wakes the workers whose sleep no longer fits the demand.
    #[inline]
    pub(super) fn adjust_to(&mut self, demand: Demand) {
        match demand {
            Demand::NoTasks if self.watcher.as_ref().is_some_and(|it| !it.will_retire) => {
                self.wake_watcher();
            }
            Demand::Tasks | Demand::NoTasks => {}
            Demand::Exit => {
                self.wake_watcher();
                while self.wake_spare() {}
            }
        }
    }

    /// A new worker's thread has been started.
    pub(super) fn spawned(&mut self) {
        self.size += 1;
        self.searching += 1;
    }

    fn wake_watcher(&mut self) {
        if self.watcher.take().is_some() {
            self.searching += 1;
            self.watch_event.notify_all();
        }
    }

    fn wake_spare(&mut self) -> bool {
        let Some((_, event)) = self.spares.pop() else { return false };
        self.searching += 1;
        event.notify_all();
        true
    }
}

/// # For a worker, about itself
impl WorkerPool {
    pub(super) fn arrive(&mut self) -> Worker {
        self.arrivals += 1;
        Worker { id: WorkerId(self.arrivals), event: EventCount::default(), unused_since: None }
    }

    /// Whether another worker has just taken a batch of runs. The count then starts again.
    #[inline]
    pub(super) fn finds_batch(&mut self, worker: &Worker) -> bool {
        self.streak.take_if(|&mut (other, runs)| other != worker.id && runs >= BATCH).is_some()
    }

    pub(super) fn is_only_searcher(&self) -> bool {
        self.searching == 1
    }

    #[inline]
    pub(super) fn begin_work(&mut self, worker: &mut Worker, task: TaskId) {
        worker.unused_since = None;
        self.searching -= 1;
        self.busy.push(Busy { worker: worker.id, task, wait: None });
        self.streak = match self.streak {
            Some((latest, runs)) if latest == worker.id => {
                // Only the lock's holder writes it, so this needs no atomic addition.
                self.runs_in_a_row.store(self.runs_in_a_row.load(Relaxed) + 1, Relaxed);
                Some((latest, runs.saturating_add(1)))
            }
            _ => Some((worker.id, 1)),
        };
    }

    #[inline]
    pub(super) fn end_work(&mut self, worker: &Worker) {
        self.busy.retain(|busy| busy.worker != worker.id);
        self.searching += 1;
    }

    /// The worker's run is about to sleep on `listener`, or with `None` has woken.
    pub(super) fn set_wait(&mut self, worker: WorkerId, listener: Option<Listener>) {
        if let Some(busy) = self.busy.iter_mut().find(|busy| busy.worker == worker) {
            busy.wait = listener;
        }
    }

    /// The worker has found nothing to do before `outlook`.
    pub(super) fn rest(
        &mut self,
        worker: &mut Worker,
        now: Time,
        mut outlook: Outlook,
        demand: Demand,
    ) -> Rest {
        self.streak.take_if(|(latest, _)| *latest == worker.id);
        let retire_at = *worker.unused_since.get_or_insert(now) + KEEP_ALIVE;
        let will_retire = demand != Demand::Tasks || self.watcher.is_some();
        if demand == Demand::Exit || (will_retire && now >= retire_at) {
            return Rest::Retire;
        }
        if self.watcher.is_some() {
            return self.become_spare(worker, retire_at);
        }
        if will_retire {
            outlook.mono = outlook.mono.min(retire_at);
        }
        self.searching -= 1;
        self.watcher = Some(Watcher { worker: worker.id, outlook, will_retire });
        Rest::Sleep(self.watch_event.listen(), outlook)
    }

    /// The worker leaves the store to another that is at work on it.
    pub(super) fn step_back(&mut self, worker: &Worker, now: Time) -> Rest {
        if self.is_napping {
            return self.become_spare(worker, now + KEEP_ALIVE);
        }
        self.searching -= 1;
        self.is_napping = true;
        let seen = self.runs_in_a_row.load(Relaxed);
        Rest::Nap(BatchWatch { runs_in_a_row: self.runs_in_a_row.clone(), seen })
    }

    /// The last nap saw no batch, so an earlier one no longer counts.
    pub(super) fn woke_from_nap(&mut self) {
        self.streak = None;
        self.is_napping = false;
        self.searching += 1;
    }

    /// If another thread woke the worker, that one has counted it as searching already.
    pub(super) fn woke_from_sleep(&mut self, worker: &Worker) {
        if self.watcher.take_if(|watcher| watcher.worker == worker.id).is_some() {
            self.searching += 1;
        } else if let Some(index) = self.spares.iter().position(|(id, _)| *id == worker.id) {
            self.spares.remove(index);
            self.searching += 1;
        }
    }

    pub(super) fn retire(&mut self) {
        self.size -= 1;
        self.searching -= 1;
    }

    fn become_spare(&mut self, worker: &Worker, until: Time) -> Rest {
        self.searching -= 1;
        self.spares.push((worker.id, worker.event.clone()));
        Rest::Sleep(worker.event.listen(), Outlook { mono: until, ..Outlook::NEVER })
    }
}

#[cfg(all(test, not(offpeak_loom)))]
mod tests;
