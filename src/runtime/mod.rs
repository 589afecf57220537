//! The threads and the lock around a [`TaskStore`].
//!
//! # Invariants
//!
//! 1. None of the user's code runs under the lock: no closure, destructor, `Display` or logger.
//! 2. While a timer task is live, a worker exists.
//! 3. Whenever the lock is free, and a run could be started, a worker is looking for it or will wake in
//!    time. Dropping a [`Locked`] sees to that, so no caller has to.
//! 4. A thread that calls or drops a task's closure has that task in its [`scope`].
//!
//! Lock order: the engine, then a token's family, the manual clock or the spawner, then an event count.
//! The pacing state's lock is never held together with the engine's.

mod admit;
pub(crate) mod config;
mod logging;
mod own_thread;
mod pool;
mod run;
mod scope;
mod shutdown;
mod wait;
mod worker;

use std::io;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use config::Config;
use pool::WorkerPool;
use wait::Waits;

use crate::clock::{self, Clock};
use crate::environment::Environment;
use crate::load::{Activity, Waiters};
use crate::pacing::Pacing;
use crate::tasks::{Conditions, TaskStore};
use crate::threads::{Joiner, Threads};
use crate::util::sync::{AtomicUsize, Breaks, SleepingGuard, SleepingMutex};
use crate::util::table::Key;
use crate::util::time::Now;

pub(crate) struct Engine {
    /// Tells this scheduler's tasks from those of others.
    serial: u32,
    pub(crate) env: Arc<Environment>,
    pub(crate) activity: Arc<Activity>,
    pub(crate) pacing: Arc<Pacing>,
    /// The `Scheduler` clones that keep it running.
    pub(crate) owners: AtomicUsize,
    max_tasks: usize,
    max_threads: usize,
    state: SleepingMutex<State>,
    joiner: Joiner,
}

pub(crate) struct State {
    pub(crate) store: TaskStore,
    pub(crate) threads: Threads,
    pool: WorkerPool,
    waits: Waits,
    /// The latest full reading of the clock: see [`Clock::reread`].
    reading: Now,
    /// A shutdown has timed out, so dropping the scheduler does not wait again.
    has_timed_out: bool,
}

impl Engine {
    pub(crate) fn new(config: Config) -> Arc<Self> {
        static SERIAL: AtomicU32 = AtomicU32::new(0);
        let serial = SERIAL.fetch_add(1, Relaxed);
        let policy = config.pacing_policy();
        let Config { max_workers, max_threads, max_tasks, clock, .. } = config;
        let env = Arc::new(Environment::new(Clock::new(clock)));
        let activity = Arc::new(Activity::new(env.clone(), policy.patience));
        let pacing = Arc::new(Pacing::new(activity.clone(), policy));
        Arc::new_cyclic(|engine: &Weak<Self>| {
            let engine = engine.clone();
            let sweep = Arc::new(move |group| {
                if let Some(engine) = engine.upgrade() {
                    engine.sweep(group);
                }
            });
            let state = SleepingMutex::new(State {
                store: TaskStore::new(serial, (max_workers / 2).max(1), sweep),
                threads: Threads::new(pacing.spawner.clone()),
                pool: WorkerPool::new(max_workers, activity.event(Waiters::Workers).clone()),
                waits: Waits::default(),
                reading: env.clock.read(),
                has_timed_out: false,
            });
            let (owners, joiner) = (AtomicUsize::new(0), Joiner::default());
            Self { serial, env, activity, pacing, owners, max_tasks, max_threads, state, joiner }
        })
    }

    #[inline]
    pub(crate) fn lock<'a>(self: &'a Arc<Self>) -> Locked<'a> {
        Locked { state: self.state.lock(), engine: self }
    }

    /// Skips the [`Locked`] guard, since dropping a handle never calls for a wake-up.
    #[inline]
    pub(crate) fn drop_handle(&self, key: Key) {
        self.state.lock().store.drop_handle(key);
    }

    /// Looks at every live task, a few at a time so as not to keep the lock. One that is added or ends
    /// meanwhile may be left out.
    pub(crate) fn scan<T>(
        self: &Arc<Self>,
        look: impl Fn(&TaskStore, Key, Conditions) -> Option<T>,
    ) -> Vec<T> {
        let mut breaks = Breaks::default();
        let scan_chunk = |number| {
            breaks.take_if_due(&self.state);
            let state = self.lock();
            let conditions = state.conditions();
            let keys = state.store.live_in_chunk(number)?;
            Some(Vec::from_iter(keys.filter_map(|key| look(&state.store, key, conditions))))
        };
        (0..).map_while(scan_chunk).flatten().collect()
    }
}

/// The engine's state, locked. Dropping it wakes the threads that the changes concern.
pub(crate) struct Locked<'a> {
    state: SleepingGuard<'a, State>,
    engine: &'a Arc<Engine>,
}

impl Locked<'_> {
    /// Reads the clock.
    #[inline]
    pub(crate) fn now(&mut self) -> Now {
        let earlier = self.reading;
        let now = self.engine.env.clock.reread(&mut self.state.reading);
        self.store.note_clock(earlier, now);
        now
    }

    pub(crate) fn conditions(&self) -> Conditions {
        let Engine { env, activity, .. } = &**self.engine;
        let now = env.clock.read();
        Conditions { now, traffic: activity.traffic(), is_halted: activity.is_halted() }
    }

    /// Starts a named thread, and enters it in the registry.
    fn spawn(
        &mut self,
        name: &str,
        body: impl FnOnce(&Arc<Engine>) + Send + 'static,
    ) -> io::Result<()> {
        let engine = self.engine.clone();
        let registration = engine.env.clock.register_new_thread();
        let started = self.threads.spawn(name, move |key| {
            let _registration = registration.map(clock::Registration::bind_to_thread);
            scope::set_owner(&engine);
            body(&engine);
            let earlier = engine.lock().threads.exit(key);
            earlier.join();
        });
        self.store.stats.threads_refused += u64::from(started.is_err());
        started
    }
}

impl Drop for Locked<'_> {
    #[inline]
    fn drop(&mut self) {
        self.ensure_worker();
        self.notify_waits();
        if self.store.is_shut_down && self.store.stats.live == 0 {
            self.store.readers.close();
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
