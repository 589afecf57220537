//! The bodies of the scheduler's threads.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{BoxedJob, Engine, Locked, scope};
use crate::cancel::{CancelPair, CancelToken};
use crate::load::wait;
use crate::pacing::control::Control;
use crate::tasks::{Runner, Work};
use crate::threads::spawner;
use crate::types::error::WaitError;
use crate::types::info::{StartReason, TaskId};
use crate::util::event_count::{Deadline, Listener};
use crate::util::time::{Now, Time};
use crate::{clock, pacing};

const WORKER_NAME: &str = "offpeak-worker";

/// Beyond this many, the tasks that runs wait for go ahead of other due tasks.
const MANY_WORKERS: usize = 128;

/// How often a waiting run looks at the queue itself, while the system refuses it a stand-in.
const WITHOUT_STAND_IN: Duration = Duration::from_millis(10);

impl Locked<'_> {
    /// Starts a named thread, and enters it in the registry.
    pub(super) fn spawn(
        &mut self,
        name: &str,
        body: impl FnOnce(&Arc<Engine>) + Send + 'static,
    ) -> io::Result<()> {
        let engine = self.engine.clone();
        let registration = engine.clock().register_new_thread();
        let started = self.threads.spawn(name, move |key| {
            let _registration = registration.map(clock::Registration::bind_to_thread);
            scope::set_owner(engine.serial);
            body(&engine);
            let mut state = engine.lock();
            let earlier = state.threads.exit(key);
            if state.threads.running() == 0 {
                engine.settled.notify_all();
            }
            drop(state);
            earlier.join();
        });
        started.inspect_err(|_| self.store.stats.threads_refused += 1)
    }

    #[cold]
    pub(super) fn spawn_worker(&mut self) -> io::Result<()> {
        self.spawn(WORKER_NAME, work).map(|()| self.pool.hired())
    }

    /// Whether the calling worker can retire and still leave one for the live tasks (invariant 2).
    #[cold]
    fn find_successor(&mut self) -> bool {
        self.pool.size() > 1 || self.store.live(Runner::Worker) == 0 || self.spawn_worker().is_ok()
    }

    #[inline]
    fn poll(&mut self, now: Now) -> Option<Work<BoxedJob>> {
        let traffic = self.engine.activity.traffic();
        self.store.poll(now, traffic)
    }
}

fn work(engine: &Arc<Engine>) {
    scope::set_employer(Some(engine.clone()));
    let clock = engine.clock();
    let mut state = engine.lock();
    let mut worker = state.pool.arrive();
    let mut now = state.now();
    loop {
        if state.pool.may_claim(&worker, now.mono)
            && let Some(work) = state.poll(now)
        {
            state.ensure_worker(now);
            drop(state);
            let started = now.mono;
            (state, now) = engine.perform(work);
            state.pool.worked(&mut worker, started, now.mono);
            if spawner::is_lowered() && state.find_successor() {
                break;
            }
            continue;
        }
        engine.pacing.clear_backlog();
        let (next, demand) = (state.next_look(now).unwrap_or(Time::NEVER), state.demand());
        let Some((role, listener, until)) = state.pool.rest(&mut worker, now.mono, next, demand)
        else {
            break;
        };
        // Now that it has its listener, this also catches the end of a request since the look.
        state.ensure_worker(now);
        drop(state);
        clock.sleep(&listener, until);
        state = engine.lock();
        state.pool.woke(&worker, role);
        now = state.now();
    }
    state.pool.retire();
    state.ensure_worker(now);
    drop(state);
    scope::set_employer(None);
}

/// What the thread of a task from `schedule` needs to know.
pub(super) struct DedicatedThread {
    pub(super) id: TaskId,
    pub(super) control: Arc<Control>,
    /// Cancelled by `run_now`.
    pub(super) hurry: CancelToken,
    pub(super) quiet: Duration,
    pub(super) max_deadline: Time,
}

impl DedicatedThread {
    pub(super) fn attend(self, engine: &Arc<Engine>) {
        let Self { id, control, hurry, quiet, max_deadline } = self;
        let cancelled = CancelPair([&control.token, &engine.pacing.closing]);
        while !cancelled.any() {
            let cancel = CancelPair([&control.token, &hurry]);
            let reason = match wait::wait_for_idle(&engine.activity, cancel, quiet, max_deadline) {
                Ok(()) => StartReason::Idle,
                Err(WaitError::MaxWaitElapsed) => StartReason::MaxWait,
                Err(WaitError::Cancelled) => StartReason::Due,
            };
            let mut state = engine.lock();
            let now = state.now();
            let claim = state.store.claim_on_own_thread(id, reason, now);
            let paused = control.is_paused();
            drop(state);
            match claim {
                Some(claim) => return drop(engine.perform(Work::Run(claim))),
                None if paused => control.wait_while_paused(engine.clock(), cancelled),
                None => return,
            }
        }
    }
}

/// Sleeps in a wait for other tasks. On a worker, it gives up the worker's place and the run's idle
/// turn meanwhile, so that those tasks can run.
pub(super) fn sleep_for_tasks(listener: &Listener, limit: Deadline, awaited: Option<TaskId>) {
    pacing::await_task();
    let Some(engine) = scope::employer() else {
        return clock::sleep_real(listener, limit);
    };
    let run = scope::set_run(None);
    let mut state = engine.lock();
    let now = state.now();
    let permits = run.map(|key| state.store.lend(key)).unwrap_or_default();
    state.pool.lend(awaited);
    if state.pool.is_empty() {
        state.wake_worker(now.mono); // Invariant 2.
    }
    // Taken in order, a backlog of runs that each wait for a child would get a thread each before any
    // child ran.
    let workers = state.threads.running().saturating_sub(state.store.live(Runner::OwnThread));
    if let Some(awaited) = awaited.filter(|_| workers > MANY_WORKERS || state.pool.is_empty()) {
        state.store.favour(awaited);
    }
    state.ensure_worker(now);
    if state.pool.is_empty() {
        // No other thread is to be had, so this one does the work that it waits for.
        state.pool.rejoin(awaited);
        let work = if scope::is_too_deep() { None } else { state.poll(now) };
        drop(state);
        match work {
            Some(work) => drop(engine.perform(work)),
            None => {
                let soon = Deadline::after(Instant::now(), WITHOUT_STAND_IN);
                clock::sleep_real(listener, limit.min(soon));
            }
        }
        state = engine.lock();
    } else {
        drop(state);
        clock::sleep_real(listener, limit);
        state = engine.lock();
        state.pool.rejoin(awaited);
    }
    state.store.retake(permits);
    scope::set_run(run);
}
