//! A worker's loop, and how workers are woken and started.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::pool::{Admission, Demand, Rest};
use super::{Engine, Locked, scope};
use crate::load::Waiters;
use crate::load::idle::Idleness;
use crate::tasks::{Choice, Outlook, Poll};
use crate::threads::spawner;
use crate::util::sync::{self, Breaks};
use crate::util::time::{Moment, Now, Time, Wall};

const WORKER_NAME: &str = "offpeak-worker";

/// In real time. A manual clock waits for a napping worker, as it does for any that is awake.
const NAP: Duration = Duration::from_micros(500);

fn work(engine: &Arc<Engine>) {
    let mut state = engine.lock();
    let mut worker = state.pool.arrive();
    scope::set_worker(worker.id);
    let mut now = state.now();
    let mut breaks = Breaks::default();
    loop {
        engine.env.clock.now_working(None);
        let rest = if state.pool.finds_batch(&worker) {
            state.pool.step_back(&worker, now.mono)
        } else {
            let choice = state.choice(state.pool.admission());
            match state.poll(&choice, now) {
                Poll::Work(work) => {
                    state.pool.begin_work(&mut worker, work.task());
                    drop(state);
                    breaks.take_if_due(&engine.state);
                    (state, now) = engine.perform(work);
                    if state.pool.admission() != Admission::Any {
                        state.store.no_worker_until = now.mono;
                    }
                    state.pool.end_work(&worker);
                    // A lowered priority cannot be raised again, and the next run must not inherit it.
                    if spawner::is_lowered() && state.find_successor() {
                        break;
                    }
                    continue;
                }
                Poll::Again if state.pool.is_only_searcher() => {
                    drop(state);
                    breaks.take_if_due(&engine.state);
                    state = engine.lock();
                    now = state.now();
                    continue;
                }
                Poll::Again => state.pool.step_back(&worker, now.mono),
                Poll::Nothing => {
                    let (outlook, demand) = (state.store.outlook(&choice), state.demand());
                    state.pool.rest(&mut worker, now.mono, outlook, demand)
                }
            }
        };
        match rest {
            Rest::Sleep(listener, outlook) => {
                drop(state);
                engine.env.clock.sleep(&listener, engine.prepare_sleep(outlook, now));
                state = engine.lock();
                state.pool.woke_from_sleep(&worker);
            }
            Rest::Nap(mut watch) => {
                drop(state);
                sync::nap(NAP);
                while watch.sees_batch() {
                    engine.env.clock.now_working(None);
                    sync::nap(NAP);
                }
                state = engine.lock();
                state.pool.woke_from_nap();
            }
            Rest::Retire => break,
        }
        now = state.now();
    }
    state.pool.retire();
}

impl Engine {
    /// Returns when to wake for `outlook`. If only the requests in flight hold a run back, it also asks the
    /// last of them to notify the watcher's event, so make the listener first.
    fn prepare_sleep(&self, outlook: Outlook, now: Now) -> Time {
        let mut deadline = outlook.mono;
        if outlook.wall != Wall::NEVER {
            let next_check = now.mono + self.env.clock.wall_check();
            deadline = deadline.min(now.mono_of(Moment::Wall(outlook.wall))).min(next_check);
        }
        match self.activity.traffic().idleness(outlook.quiet, now.mono) {
            Idleness::NotBefore(quiet_deadline) => deadline.min(quiet_deadline),
            Idleness::AfterZero if self.activity.notify_when_less_busy(Waiters::Workers) => {
                deadline
            }
            Idleness::AfterZero | Idleness::Idle => now.mono,
        }
    }
}

impl Locked<'_> {
    /// Wakes or starts a worker, if one is needed for invariant 3.
    #[inline]
    pub(super) fn ensure_worker(&mut self) {
        let demand = self.demand();
        self.pool.adjust_to(demand);

        let admission = self.pool.admission();
        // Paused runs keep their workers, so checkpoints pause less while a due task has none.
        let backlog = match admission {
            Admission::Any => Time::NEVER,
            _ => self.store.outlook(&Choice::Any).mono,
        };
        self.engine.pacing.set_backlog(backlog);

        if !self.pool.is_about_to_poll() {
            let outlook = self.store.outlook(&self.choice(admission));
            if !self.pool.wake_worker(outlook) && self.threads.refused_until().is_none() {
                self.spawn_worker_or_alert_waits();
            }
        }
    }

    /// If the system refuses a thread, the runs that wait for tasks may have to run them.
    #[cold]
    fn spawn_worker_or_alert_waits(&mut self) {
        if self.spawn_worker().is_err() {
            self.waits.notify_all();
        }
    }

    #[cold]
    pub(super) fn spawn_worker(&mut self) -> io::Result<()> {
        self.spawn(WORKER_NAME, work)?;
        self.pool.spawned();
        Ok(())
    }

    #[inline]
    pub(super) fn poll(&mut self, choice: &Choice, now: Now) -> Poll {
        let traffic = self.engine.activity.traffic();
        self.store.poll(choice, now, traffic)
    }

    /// Which runs a worker may start now.
    #[inline]
    fn choice(&self, admission: Admission) -> Choice {
        match admission {
            Admission::None => Choice::NoRun,
            _ if self.store.is_shut_down => Choice::NoRun,
            _ if self.store.is_finishing => self.runs_to_finish_with(),
            Admission::Any => Choice::Any,
            Admission::Awaited | Admission::OneChain => self.awaited_runs(admission),
        }
    }

    #[inline]
    fn demand(&self) -> Demand {
        match self.store.timers() {
            0 if self.store.is_shut_down || self.waits.has_wait_for_threads() => Demand::Exit,
            0 => Demand::NoTasks,
            _ => Demand::Tasks,
        }
    }

    /// Whether the calling worker can retire and still leave one for the live tasks (invariant 2).
    #[cold]
    fn find_successor(&mut self) -> bool {
        self.pool.size() > 1 || self.store.timers() == 0 || self.spawn_worker().is_ok()
    }
}
