//! Waiting for one task, or for all of them.
//!
//! A run that waits keeps its thread, but gives up its place among the `max_workers` and its idle turn.
//! [`Admission`] bounds the threads that this can take.

use std::cmp::Reverse;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::pool::Admission;
use super::{Engine, Locked, scope};
use crate::pacing::TurnKeeper;
use crate::tasks::{Choice, Poll, Released};
use crate::types::info::{Outcome, TaskId};
use crate::types::stats::Stats;
use crate::util::event_count::{Deadline, EventCount, Listener};
use crate::{clock, pacing};

/// In a *chain* of waits, A waits for B, which waits for C. If the last task of the latest chain is due within
/// this time, [`Admission::OneChain`] waits for it, and does not go on with another chain.
const SOON: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Awaited {
    Task(TaskId),
    /// The runs in progress.
    Runs,
    /// Those, but for the [excused](Waits::excused) ones. This is what `finish` means inside a task.
    OtherRuns,
    /// All tasks but the excused ones. This is what `wait` means inside a task.
    OtherTasks,
    /// All tasks, and the bodies of all threads.
    Threads,
    /// After `finish`, for a run to wait for this task from `schedule`, or for its cancel.
    NeedFor(TaskId),
}

/// Who is waiting, and for what.
#[derive(Default)]
pub(super) struct Waits {
    waiters: BTreeMap<Awaited, WaitEntry>,
    /// The tasks that cannot end before something else does.
    stuck: Vec<(TaskId, Awaited)>,
    begun: u64,
}

#[derive(Default)]
struct WaitEntry {
    event: EventCount,
    count: usize,
    /// How many of these waits are from inside a task.
    from_tasks: usize,
    /// The highest among these waits.
    priority: Priority,
}

/// Whose awaited task starts first, once too many workers are blocked to start any.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Priority {
    /// The thread is in no task.
    #[default]
    Outside,
    /// A run began to wait while a chain was under way. To follow it too would take more threads.
    AfterChain,
    /// Any other wait from inside a task, of any scheduler, by its number. The latest is the end of a chain.
    Task(u64),
}

impl Waits {
    #[inline]
    pub(super) fn has_wait_for_threads(&self) -> bool {
        self.waiters.contains_key(&Awaited::Threads)
    }

    #[inline]
    pub(super) fn notify(&self, awaited: Awaited) {
        if let Some(waiters) = self.waiters.get(&awaited) {
            waiters.event.notify_all();
        }
    }

    pub(super) fn notify_all(&self) {
        self.waiters.values().for_each(|waiters| waiters.event.notify_all());
    }

    /// The tasks that such a wait must leave out, because they wait for the same or for all other tasks,
    /// directly or through others.
    pub(super) fn excused(&self, wait: Awaited) -> BTreeSet<TaskId> {
        let mut excused = BTreeSet::new();
        loop {
            let known = excused.len();
            for &(task, awaited) in &self.stuck {
                let is_excused = match awaited {
                    Awaited::Task(other) => excused.contains(&other),
                    other => other == wait || other == Awaited::OtherTasks,
                };
                if is_excused {
                    excused.insert(task);
                }
            }
            if excused.len() == known {
                return excused;
            }
        }
    }

    fn begin(&mut self, awaited: Awaited, stuck: &[TaskId], priority: Priority) -> EventCount {
        self.stuck.extend(stuck.iter().map(|&task| (task, awaited)));
        self.begun += 1;
        let waiters = self.waiters.entry(awaited).or_default();
        waiters.count += 1;
        waiters.from_tasks += usize::from(priority != Priority::Outside);
        waiters.priority = waiters.priority.max(priority);
        waiters.event.clone()
    }

    fn end(&mut self, awaited: Awaited, stuck: &[TaskId], priority: Priority) {
        self.stuck.retain(|(task, other)| *other != awaited || !stuck.contains(task));
        if let Entry::Occupied(mut waiters) = self.waiters.entry(awaited) {
            waiters.get_mut().count -= 1;
            waiters.get_mut().from_tasks -= usize::from(priority != Priority::Outside);
            if waiters.get().count == 0 {
                waiters.remove();
            }
        }
    }
}

impl Locked<'_> {
    /// Wakes those whose wait is over. The waiters for one task are left out, and notified as it is
    /// closed.
    #[inline]
    pub(super) fn notify_waits(&self) {
        if self.waits.waiters.is_empty() {
            return;
        }
        for (&awaited, entry) in self.waits.waiters.range(Awaited::Runs..) {
            if self.is_over(awaited) {
                entry.event.notify_all();
            }
        }
    }

    /// The runs that may start after `finish`: those that a run in progress waits for.
    #[cold]
    pub(super) fn runs_to_finish_with(&self) -> Choice {
        if self.waits.waiters.contains_key(&Awaited::OtherTasks) {
            return Choice::Any;
        }
        let awaited = self.waits.waiters.keys().filter_map(|&awaited| match awaited {
            Awaited::Task(id) if self.is_needed(id) => Some(id),
            _ => None,
        });
        Choice::Exactly(awaited.collect())
    }

    /// Whether `finish` lets this task start.
    pub(super) fn is_needed(&self, id: TaskId) -> bool {
        let waiters = &self.waits.waiters;
        waiters.get(&Awaited::Task(id)).is_some_and(|entry| entry.from_tasks > 0)
            || waiters.contains_key(&Awaited::OtherTasks)
    }

    /// The runs that may start once too many workers are blocked to start any.
    #[cold]
    pub(super) fn awaited_runs(&self, admission: Admission) -> Choice {
        if self.waits.waiters.contains_key(&Awaited::OtherTasks) {
            let excused = self.waits.excused(Awaited::OtherTasks);
            if self.pool.blocked_tasks().all(|task| excused.contains(&task)) {
                return Choice::Any; // No blocked worker can go on until every other task has run.
            }
        }
        let mut by_priority = Vec::from_iter(&self.waits.waiters);
        by_priority.sort_unstable_by_key(|(_, waiters)| Reverse(waiters.priority));
        let mut tasks = Vec::new();
        for (&awaited, _) in by_priority {
            let Awaited::Task(id) = awaited else { continue };
            tasks.push(id);
            if admission == Admission::OneChain
                && self.store.first_run_is_within(id, SOON, self.reading)
            {
                break;
            }
        }
        Choice::Awaited(tasks)
    }

    fn is_over(&self, awaited: Awaited) -> bool {
        let Stats { live, running, .. } = self.store.stats;
        // The first comparison only spares the work of the second.
        let are_excused =
            |count| count <= self.waits.stuck.len() && count <= self.waits.excused(awaited).len();
        match awaited {
            Awaited::Task(id) => !self.store.is_live(id),
            Awaited::Runs => running == 0,
            Awaited::OtherRuns => are_excused(running),
            Awaited::OtherTasks => are_excused(live),
            Awaited::Threads => live == 0 && self.threads.running() == 0,
            Awaited::NeedFor(id) => self.is_needed(id) || !self.store.is_uncancelled(id),
        }
    }
}

impl Engine {
    pub(crate) fn wait_for_task(self: &Arc<Self>, id: TaskId, limit: Deadline) -> Option<Outcome> {
        let inside = scope::tasks();
        assert!(!inside.contains(&id), "task {id} waits on its own handle, and would never end");
        // If its token is cancelled, the call that would sweep it may be further up this thread's stack.
        if !inside.is_empty() && self.lock().store.is_cancelled(id.key) {
            self.cancel(id);
        }
        self.wait_for(Awaited::Task(id), limit);
        self.lock().store.outcome(id.key)
    }

    /// Returns false if `limit` passed first.
    pub(super) fn wait_for(self: &Arc<Self>, awaited: Awaited, limit: Deadline) -> bool {
        let is_from_task = !scope::tasks().is_empty();
        let ends_by_itself = matches!(awaited, Awaited::Task(_)) && limit != Deadline::NONE;
        let stuck = if ends_by_itself { Vec::new() } else { self.own_tasks_in_scope() };
        let may_run_tasks = scope::is_owned_by(self) && is_from_task && !scope::is_too_deep();

        let mut state = self.lock();
        let priority = match scope::worker().filter(|_| scope::is_owned_by(self)) {
            _ if !is_from_task => Priority::Outside,
            Some(worker) if state.pool.is_beside_chain(worker) => Priority::AfterChain,
            _ => Priority::Task(state.waits.begun),
        };
        let event = state.waits.begin(awaited, &stuck, priority);
        let mut released_turn = None;
        let is_over = loop {
            let (listener, is_over) = (event.listen(), state.is_over(awaited));
            if is_over || limit.has_passed() {
                break is_over;
            }
            let refused_until = state.threads.refused_until();
            drop(state);
            released_turn.get_or_insert_with(|| {
                scope::owner().zip(scope::run()).map(|(engine, run)| ReleasedTurn::new(engine, run))
            });
            let has_worked = refused_until.is_some() && may_run_tasks && self.run_awaited(awaited);
            if !has_worked {
                sleep_as_blocked(&listener, limit.min(refused_until.unwrap_or(Deadline::NONE)));
            }
            state = self.lock();
        };
        state.waits.end(awaited, &stuck, priority);
        drop(state);
        drop(released_turn);
        is_over
    }

    /// This scheduler's tasks that the calling thread is inside.
    pub(super) fn own_tasks_in_scope(&self) -> Vec<TaskId> {
        scope::tasks().into_iter().filter(|task| task.scheduler == self.serial).collect()
    }

    /// Does a piece of the awaited work on this thread, because the system refuses another. False if there
    /// is none to do now.
    fn run_awaited(self: &Arc<Self>, awaited: Awaited) -> bool {
        let choice = match awaited {
            Awaited::Task(id) => Choice::Awaited(vec![id]),
            Awaited::OtherTasks => Choice::Any,
            _ => return false,
        };
        let mut state = self.lock();
        let now = state.now();
        let polled = state.poll(&choice, now);
        drop(state);
        match polled {
            Poll::Work(work) => drop(self.perform(work)),
            Poll::Again => {}
            Poll::Nothing => return false,
        }
        true
    }
}

/// Sleeps. If the thread is a worker, of any scheduler, it counts as blocked meanwhile.
fn sleep_as_blocked(listener: &Listener, limit: Deadline) {
    pacing::await_task();
    let Some((engine, worker)) = scope::owner().zip(scope::worker()) else {
        return clock::sleep_real(listener, limit);
    };
    engine.lock().pool.set_wait(worker, Some(listener.clone()));
    clock::sleep_real(listener, limit);
    engine.lock().pool.set_wait(worker, None);
}

/// The idle turn of a run, if it has one, which others can use until this is dropped.
struct ReleasedTurn(Arc<Engine>, Option<Released>);

impl ReleasedTurn {
    fn new(engine: Arc<Engine>, run: TaskId) -> Self {
        let released = engine.lock().store.release_turn(run);
        Self(engine, released)
    }
}

impl Drop for ReleasedTurn {
    fn drop(&mut self) {
        if let Some(released) = self.1 {
            self.0.lock().store.retake_turn(released);
        }
    }
}

impl TurnKeeper for Engine {
    fn without_turn(self: Arc<Self>, run: TaskId, wait: &dyn Fn()) {
        let _released = ReleasedTurn::new(self, run);
        wait();
    }
}
