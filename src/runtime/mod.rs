//! The threads and the lock around a [`TaskStore`].
//!
//! # Invariants
//!
//! 1. No code of users' runs under the lock: no closure, destructor, `Display` or logger.
//! 2. While a timer task is live, a worker exists.
//! 3. Whoever makes work due sooner, or stops watching for it, calls [`Locked::ensure_worker`] before letting
//!    go of the lock. So unless all workers are busy, one will look at the queue in time.
//! 4. A thread that calls or drops a task's closure has that task in its [`scope`].
//!
//! Lock order: the engine, then a token's family or the manual clock's roll, then an event count. The pacing
//! state's lock is never held together with the engine's lock.

mod admit;
pub(crate) mod config;
mod join;
mod pool;
mod run;
mod scope;
mod worker;

use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use config::Config;
use crossbeam_channel::Receiver;
use join::Waits;
use pool::{Demand, WorkerPool};
pub(crate) use run::{Job, Once, Repeating};

use crate::clock::Clock;
use crate::load::{Activity, Waiters};
use crate::pacing::Pacing;
use crate::tasks::{GroupKey, Runner, TaskStore};
use crate::threads::Threads;
use crate::types::events::Event;
use crate::util::event_count::EventCount;
use crate::util::sync::{AtomicUsize, Mutex, MutexGuard};
use crate::util::time::{Now, Time};

pub(crate) type BoxedJob = Box<dyn Job>;

pub(crate) struct Engine {
    /// Tells this scheduler's tasks and threads from those of others.
    serial: u32,
    pub(crate) activity: Arc<Activity>,
    pub(crate) pacing: Arc<Pacing>,
    /// The `Scheduler` clones that keep it running.
    pub(crate) owners: AtomicUsize,
    max_tasks: usize,
    max_threads: usize,
    state: Mutex<State>,
    /// Notified when `wait` may be able to return.
    settled: EventCount,
}

pub(crate) struct State {
    pub(crate) store: TaskStore<BoxedJob>,
    pub(crate) threads: Threads,
    pool: WorkerPool,
    waits: Waits,
    recent: Now,
}

impl Engine {
    pub(crate) fn new(config: Config) -> Arc<Self> {
        static SERIAL: AtomicU32 = AtomicU32::new(0);
        let serial = SERIAL.fetch_add(1, Relaxed);
        let policy = config.pacing_policy();
        let Config { max_workers, max_threads, max_tasks, clock, .. } = config;
        let activity = Arc::new(Activity::new(Clock::new(clock), policy.patience));
        let pacing = Arc::new(Pacing::new(activity.clone(), policy));
        let watch_event = activity.event(Waiters::Workers).clone();
        Arc::new_cyclic(|engine: &Weak<Self>| {
            let engine = engine.clone();
            let on_cancel = Arc::new(move |group| {
                if let Some(engine) = engine.upgrade() {
                    engine.sweep(GroupKey::new(group));
                }
            });
            let state = State {
                store: TaskStore::new(serial, (max_workers / 2).max(1), on_cancel),
                threads: Threads::new(pacing.spawner.clone()),
                pool: WorkerPool::new(max_workers, watch_event, !activity.clock.is_manual()),
                waits: Waits::default(),
                recent: activity.clock.read(),
            };
            Self {
                serial,
                pacing,
                activity,
                owners: AtomicUsize::new(0),
                max_tasks,
                max_threads,
                state: Mutex::new(state),
                settled: EventCount::default(),
            }
        })
    }

    #[inline]
    pub(crate) fn clock(&self) -> &Clock {
        &self.activity.clock
    }

    #[inline]
    pub(crate) fn lock<'a>(self: &'a Arc<Self>) -> Locked<'a> {
        Locked { state: self.state.lock(), engine: self }
    }

    /// Changes the course of a task, and has a worker look at the result.
    pub(crate) fn steer<T>(
        self: &Arc<Self>,
        change: impl FnOnce(&mut TaskStore<BoxedJob>, Now) -> T,
    ) -> T {
        let mut state = self.lock();
        let now = state.now();
        let result = change(&mut state.store, now);
        state.ensure_worker(now);
        result
    }

    pub(crate) fn events(self: &Arc<Self>) -> Receiver<Event> {
        let mut state = self.lock();
        let events = state.store.readers.add();
        state.announce(); // Ends the stream at once if shutdown is over.
        events
    }
}

/// The engine's state, locked.
pub(crate) struct Locked<'a> {
    state: MutexGuard<'a, State>,
    engine: &'a Arc<Engine>,
}

impl Locked<'_> {
    #[inline]
    fn now(&mut self) -> Now {
        self.engine.clock().reread(&mut self.state.recent)
    }

    /// Sees to it that a worker looks at the queue when there can next be work (invariant 3).
    #[inline]
    fn ensure_worker(&mut self, now: Now) {
        if !self.pool.is_alert()
            && let Some(at) = self.next_look(now)
        {
            self.wake_worker(at);
        }
    }

    /// When there can next be work, or `None` if only a new call can bring any. If it takes the end
    /// of the requests in flight, the watcher's event is notified then.
    fn next_look(&self, now: Now) -> Option<Time> {
        let activity = &self.engine.activity;
        let look = self.store.next_look(now, activity.traffic(), activity.clock.wall_check());
        if look.at_zero && !activity.notify_at_zero(Waiters::Workers) {
            return Some(now.mono);
        }
        (look.at_zero || look.at != Time::NEVER).then_some(look.at)
    }

    #[inline]
    fn wake_worker(&mut self, at: Time) {
        if self.pool.wake_worker(at) {
            // If the system refuses, the run waits for a worker that there is (invariant 2).
            let _ = self.spawn_worker();
        } else if self.pool.is_all_busy() {
            self.engine.pacing.note_backlog(at);
        }
    }

    #[inline]
    fn demand(&self) -> Demand {
        match self.store.live(Runner::Worker) {
            0 if self.store.closed || self.waits.is_joining() => Demand::Dismissed,
            0 => Demand::None,
            _ => Demand::Tasks,
        }
    }

    /// Tells those who wait for the tasks to end that they may have.
    #[inline]
    fn announce(&mut self) {
        let demand = self.demand();
        self.pool.meet(demand);
        if self.store.closed && self.store.stats.live == 0 {
            self.store.readers.close();
        }
        if self.waits.may_return(self.store.stats.live) {
            self.engine.settled.notify_all();
        }
    }
}

impl Deref for Locked<'_> {
    type Target = State;

    #[inline]
    fn deref(&self) -> &State {
        &self.state
    }
}

impl DerefMut for Locked<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut State {
        &mut self.state
    }
}
