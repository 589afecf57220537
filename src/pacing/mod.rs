//! Giving way to requests in the middle of a run.
//!
//! The [`controller`] makes every decision. This module drives it: it reads the clock and the load,
//! and sleeps, yields and wakes threads as it is told to.
//!
//! Lock order: the pacing state, then a counter's cohorts, then an event count.

mod batch_size;
mod child;
mod controller;
mod helpers;
mod local;
mod meter;
mod paced;
mod pacer;
mod state;
mod throttle;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use controller::{Caller, Controller, Decision, TaskKey, ThreadKey};
pub(crate) use controller::{LONGEST_QUIET, Policy};
use local::{Local, Step};
pub use paced::Paced;
pub use pacer::Pacer;
pub(crate) use pacer::TurnKeeper;
use state::{Locked, State};
pub use throttle::Throttle;

use crate::cancel::Control;
use crate::environment::Environment;
use crate::load::{Activity, Version, Waiters};
use crate::threads::spawner::Spawner;
use crate::types::gauges::Gauges;
use crate::util::event_count::EventCount;
use crate::util::sync::{Mutex, thread};
use crate::util::time::Time;

/// A request passes through up to three threads before it is counted, and the kernel may come back to
/// us between any two of them.
const YIELDS: usize = 3;

/// What the pacers of one scheduler have in common.
pub(crate) struct Pacing {
    env: Arc<Environment>,
    activity: Arc<Activity>,
    pub(crate) spawner: Arc<Spawner>,
    policy: Policy,
    state: Mutex<State>,
    /// Numbers threads and tasks. It orders nothing, so it is `Relaxed`, and hidden from loom.
    keys: AtomicU64,
    /// When a task is due that no worker is free for, or [`Time::NEVER`]. A hint, and likewise `Relaxed`.
    backlog_from: AtomicU64,
    /// Counts the changes that end every permit. It is written under the lock, and guards no other data.
    rules: AtomicU64,
}

/// What a thread does if the controller would have it pause.
#[derive(Clone, Copy)]
enum OnHold<'a> {
    /// Pause, but not beyond a cancel.
    Pause(&'a Control),
    Return,
    /// As `Return`, for a thread that has just slept, and so need not offer the core to others.
    ReturnWithoutYield,
}

impl Pacing {
    pub(crate) fn new(activity: Arc<Activity>, policy: Policy) -> Self {
        let env = activity.env.clone();
        let state = State::new(policy, env.clock.clone());
        Self {
            env,
            activity,
            spawner: Arc::default(),
            policy,
            state: Mutex::new(state),
            keys: AtomicU64::new(0),
            backlog_from: AtomicU64::new(Time::NEVER.nanos()),
            rules: AtomicU64::new(0),
        }
    }

    /// The time spent giving way so far, and the smallest share of the throttles in force.
    pub(crate) fn paused_and_throttle(&self) -> (Duration, Option<f64>) {
        let controller = &self.state.lock().controller;
        (controller.total_paused(self.env.clock.now()), controller.throttle())
    }

    /// Notes from when a task is due that no worker is free for.
    #[inline]
    pub(crate) fn set_backlog(&self, from: Time) {
        // A store would take the cache line from the threads that checkpoint.
        if self.backlog_from.load(Relaxed) != from.nanos() {
            self.backlog_from.store(from.nanos(), Relaxed);
        }
    }

    /// From now on neither requests nor throttles hold work back.
    pub(crate) fn stop(&self) {
        self.change_rules(Controller::stop_pacing);
    }

    fn change_rules(&self, change: impl FnOnce(&mut Controller)) {
        let mut state = self.lock(None);
        change(&mut state.controller);
        self.rules.fetch_add(1, Relaxed);
    }

    fn next_key(&self) -> u64 {
        self.keys.fetch_add(1, Relaxed)
    }

    /// `caller` is the calling thread, if it checkpoints.
    fn lock(&self, caller: Option<ThreadKey>) -> Locked<'_> {
        let backlog_from = Time::from_nanos(self.backlog_from.load(Relaxed));
        Locked::new(self.state.lock(), &self.activity, backlog_from, caller)
    }

    /// Begins the calling thread's next step, if its permit still holds. In any case, it notes the time since the
    /// thread's last checkpoint in `gauges`.
    #[inline]
    fn use_permit(&self, task: TaskKey, gauges: &Gauges) -> bool {
        let now = self.env.clock.now();
        let use_permit = |local: &mut Local| {
            if let Some((last_task, time)) = local.last_checkpoint.replace((task, now))
                && last_task == task
            {
                gauges.note_step(now.since(time));
            }
            match &mut local.step {
                Some(Step { start, task: permitted, permit, version, rules })
                    if *permitted == task
                        && *rules == self.rules.load(Relaxed)
                        && permit.holds(now, || *version == self.activity.version()) =>
                {
                    *start = now;
                    true
                }
                _ => false,
            }
        };
        Local::with(self, use_permit).unwrap_or(false)
    }

    /// Does as the controller says until that is to go on, and returns true. Returns false on a cancel,
    /// or in place of a pause.
    fn consult(self: &Arc<Self>, task: TaskKey, on_hold: OnHold<'_>) -> bool {
        let mut local = Local::take(self);
        local.step = self.next_step(&local, task, on_hold);
        let now = local.step.map_or_else(|| self.env.clock.now(), |step| step.start);
        local.last_checkpoint = Some((task, now));
        let goes_on = local.step.is_some();
        local.store();
        goes_on
    }

    fn next_step(&self, local: &Local, task: TaskKey, on_hold: OnHold<'_>) -> Option<Step> {
        let thread = local.thread;
        let mut step_start = local.step.map(|step| step.start);
        // It is made before the snapshot that it belongs to, so that no end of a request is missed.
        let mut request_end = None;
        let mut giving_way = None;
        loop {
            let mut state = self.lock(Some(thread));
            if state.add_thread(thread, local.os_thread, task) {
                step_start = None;
            }
            let (start, version) = (state.now, state.version);
            let caller = Caller { thread, task, step_start: step_start.take() };
            let decision = match on_hold {
                OnHold::Pause(_) => state.checkpoint(caller),
                OnHold::Return | OnHold::ReturnWithoutYield => state.peek(caller),
            };
            match (decision, on_hold) {
                (Decision::Go(permit), _) => {
                    let rules = self.rules.load(Relaxed);
                    return Some(Step { start, task, permit, version, rules });
                }
                (Decision::Yield, OnHold::ReturnWithoutYield) => {}
                (Decision::Yield, _) => {
                    drop(state);
                    request_end = None;
                    self.yield_core(version);
                }
                (Decision::Pause(_), OnHold::Return | OnHold::ReturnWithoutYield) => return None,
                (Decision::Pause(wake), OnHold::Pause(Control { token, gauges, .. })) => {
                    giving_way.get_or_insert_with(|| gauges.give_way());
                    let listener = match request_end.take() {
                        Some(listener) if wake.on_request_end => listener,
                        None if wake.on_request_end => {
                            request_end = Some(self.activity.event(Waiters::Pacers).listen());
                            self.activity.notify_pacers_at_end();
                            continue;
                        }
                        _ => EventCount::default().listen(),
                    };
                    state.sleep_on(thread, listener.event());
                    drop(state);
                    self.env.sleep(token, &listener, wake.at);
                    if self.env.is_cancelled(token) {
                        self.lock(Some(thread)).suspend(thread);
                        return None;
                    }
                }
            }
        }
    }

    /// Offers the core to other threads, until that brings a request to light.
    fn yield_core(&self, version: Version) {
        for _ in 0..YIELDS {
            thread::yield_now();
            if self.activity.version() != version {
                return;
            }
        }
    }

    /// Ends the calling thread's step, and its turn if it has one, because it is about to wait.
    fn end_step(&self) {
        let end = |local: &mut Local| {
            local.step = None;
            local.thread
        };
        if let Some(thread) = Local::with(self, end) {
            self.lock(Some(thread)).suspend(thread);
        }
    }

    /// The calling thread is about to wait for as long as its task is paused, which is no part of any step.
    fn begin_pause(&self) {
        self.end_step();
        Local::with(self, |local| local.last_checkpoint = None);
    }

    /// The calling thread no longer works for `task`.
    fn leave(&self, task: TaskKey) {
        if let Some(thread) = Local::with(self, |local| local.thread) {
            self.lock(Some(thread))
                .remove_threads(|key, its_task| key == thread && its_task == task);
        }
    }

    /// The task's last pacer has been dropped.
    fn remove_task(&self, task: TaskKey) {
        let mut state = self.lock(Local::with(self, |local| local.thread));
        state.remove_threads(|_, its_task| its_task == task);
        state.controller.remove_task(task);
    }
}

/// Tells each scheduler that paces the calling thread that it is about to wait for another task.
pub(crate) fn await_task() {
    for (pacing, thread) in Local::schedulers() {
        pacing.lock(Some(thread)).controller.await_task(thread);
    }
}
