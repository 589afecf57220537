//! Which worker watches the clock, which sleep, and when there should be more or fewer.
//!
//! Workers take turns at watching, so the one that sees a run come due also runs it. Before it does,
//! it summons a spare or a new worker to watch in its place; a run that blocks thus delays nobody.
//!
//! Many short runs are better done by one worker than fought over by several. After a streak of them
//! a worker *sprints*: the others leave the queue to it, and the watcher only checks that it has not
//! stalled.

use std::collections::HashMap;
use std::time::Duration;

use crate::types::info::TaskId;
use crate::util::event_count::{EventCount, Listener};
use crate::util::time::Time;

/// How long an unused worker stays.
const KEEP_ALIVE: Duration = Duration::from_secs(10);
/// A run shorter than this costs less than waking another worker.
const SHORT_RUN: Duration = Duration::from_micros(10);
/// The short runs in a row that make a sprint.
const STREAK: u32 = 16;
/// How long a sprinter may be gone before the watcher steps in.
const STALL: Duration = Duration::from_micros(500);

/// What a worker knows about itself.
pub(super) struct WorkerState {
    id: u64,
    event: EventCount,
    streak: u32,
    idle_since: Option<Time>,
}

/// What the watching worker will do unless it is woken.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Watch {
    /// Look at this time.
    Until(Time),
    /// There are no tasks: retire at this time.
    Lingering(Time),
    /// Check on the sprinter, within [`STALL`].
    Standby,
    /// It has been woken already.
    Notified,
}

/// The part that a worker sleeps in.
#[derive(Clone, Copy)]
pub(super) enum Role {
    Watcher,
    Spare,
}

/// What the scheduler has for its workers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Demand {
    Tasks,
    None,
    /// None, and somebody waits for the threads to end.
    Dismissed,
}

pub(super) struct WorkerPool {
    max: usize,
    /// The workers, less those that have lent out their place.
    size: usize,
    /// How many have, by what they wait for.
    lent: HashMap<Option<TaskId>, usize>,
    /// Woken or started, and on their way to look at the queue.
    summoned: usize,
    hired: u64,
    watch: Option<Watch>,
    watch_event: EventCount,
    /// The last to sleep is the first to be woken, so that the others can retire.
    spares: Vec<EventCount>,
    /// Who sprints, and when it last came back. Manual time cannot tell a short run from a stall.
    sprint: Option<(u64, Time)>,
    may_sprint: bool,
}

impl WorkerPool {
    pub(super) fn new(max: usize, watch_event: EventCount, may_sprint: bool) -> Self {
        Self {
            max,
            size: 0,
            lent: HashMap::new(),
            summoned: 0,
            hired: 0,
            watch: None,
            watch_event,
            spares: Vec::new(),
            sprint: None,
            may_sprint,
        }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.size == 0
    }

    pub(super) fn size(&self) -> usize {
        self.size
    }

    #[inline]
    pub(super) fn is_all_busy(&self) -> bool {
        self.watch.is_none() && self.summoned == 0 && self.spares.is_empty()
    }

    /// Whether somebody is about to look at the queue, whatever is in it.
    #[inline]
    pub(super) fn is_alert(&self) -> bool {
        match self.watch {
            Some(watch) => matches!(watch, Watch::Standby | Watch::Notified),
            None => self.summoned > 0,
        }
    }

    /// Has a worker look at the queue by `at`, if one is free. True if that takes a new worker.
    #[inline]
    #[must_use]
    pub(super) fn wake_worker(&mut self, at: Time) -> bool {
        match self.watch {
            Some(Watch::Until(until) | Watch::Lingering(until)) if at < until => {
                self.wake_watcher()
            }
            Some(_) => {}
            None if self.summoned > 0 => {}
            None => return !self.wake_spare() && self.size < self.max,
        }
        false
    }

    /// A new worker's thread has been started.
    pub(super) fn hired(&mut self) {
        self.size += 1;
        self.summoned += 1;
    }

    /// That thread's first step.
    pub(super) fn arrive(&mut self) -> WorkerState {
        self.summoned -= 1;
        self.hired += 1;
        WorkerState { id: self.hired, event: EventCount::default(), streak: 0, idle_since: None }
    }

    pub(super) fn retire(&mut self) {
        self.size -= 1;
    }

    /// A worker gives up its place while its run waits for a task, or for all of them.
    pub(super) fn lend(&mut self, awaited: Option<TaskId>) {
        self.size -= 1;
        *self.lent.entry(awaited).or_default() += 1;
    }

    /// Gives their places back to those who wait for this task. Left to them, their stand-ins would go
    /// on claiming runs until they got the CPU. If the crew is then too large, the next to be free retires.
    #[inline]
    pub(super) fn recall(&mut self, ended: TaskId) {
        if !self.lent.is_empty() {
            self.size += self.lent.remove(&Some(ended)).unwrap_or(0);
        }
    }

    /// A worker takes back its place, unless it has been recalled.
    pub(super) fn rejoin(&mut self, awaited: Option<TaskId>) {
        if let Some(lent) = self.lent.remove(&awaited) {
            self.size += 1;
            self.lent.extend((lent > 1).then_some((awaited, lent - 1)));
        }
    }

    #[inline]
    pub(super) fn may_claim(&self, worker: &WorkerState, now: Time) -> bool {
        self.size <= self.max && self.other_sprint(worker, now).is_none()
    }

    #[inline]
    pub(super) fn worked(&mut self, worker: &mut WorkerState, from: Time, to: Time) {
        worker.idle_since = None;
        if to >= from + SHORT_RUN || !self.may_sprint {
            return self.break_streak(worker);
        }
        worker.streak = STREAK.min(worker.streak + 1);
        if worker.streak == STREAK && self.other_sprint(worker, to).is_none() {
            self.sprint = Some((worker.id, to));
        }
    }

    /// Where and until when a worker with nothing to do sleeps, or `None` if it retires. `next` is
    /// when there can be work.
    pub(super) fn rest(
        &mut self,
        worker: &mut WorkerState,
        now: Time,
        next: Time,
        demand: Demand,
    ) -> Option<(Role, Listener, Time)> {
        self.break_streak(worker);
        let retire_at = *worker.idle_since.get_or_insert(now) + KEEP_ALIVE;
        // The last worker stays for as long as there is a task.
        let needed = self.watch.is_none() && demand == Demand::Tasks;
        if self.size > self.max || demand == Demand::Dismissed || (now >= retire_at && !needed) {
            return None;
        }
        if self.watch.is_some() {
            self.spares.push(worker.event.clone());
            return Some((Role::Spare, worker.event.listen(), retire_at));
        }
        let (watch, until) = match self.other_sprint(worker, now) {
            Some(stall) => (Watch::Standby, stall),
            None if needed => (Watch::Until(next), next),
            None => (Watch::Lingering(retire_at), retire_at),
        };
        self.watch = Some(watch);
        Some((Role::Watcher, self.watch_event.listen(), until))
    }

    pub(super) fn woke(&mut self, worker: &WorkerState, role: Role) {
        match role {
            Role::Watcher => self.watch = None,
            Role::Spare => match self.spares.iter().position(|event| event.is(&worker.event)) {
                Some(timed_out) => _ = self.spares.remove(timed_out),
                None => self.summoned -= 1,
            },
        }
    }

    /// Wakes those whose sleep no longer fits the demand.
    #[inline]
    pub(super) fn meet(&mut self, demand: Demand) {
        match (demand, self.watch) {
            (Demand::None, Some(Watch::Until(_))) => self.wake_watcher(),
            (Demand::Dismissed, _) => {
                self.wake_watcher();
                while self.wake_spare() {}
            }
            _ => {}
        }
    }

    /// When another worker's sprint will count as stalled, if there is one and it does not yet.
    #[inline]
    fn other_sprint(&self, worker: &WorkerState, now: Time) -> Option<Time> {
        let (_, back) = self.sprint.filter(|&(sprinter, _)| sprinter != worker.id)?;
        Some(back + STALL).filter(|&stall| now < stall)
    }

    fn break_streak(&mut self, worker: &mut WorkerState) {
        worker.streak = 0;
        let ended = self.sprint.take_if(|(sprinter, _)| *sprinter == worker.id).is_some();
        if ended && self.watch == Some(Watch::Standby) {
            self.wake_watcher();
        }
    }

    fn wake_watcher(&mut self) {
        if let Some(watch) = self.watch.as_mut().filter(|watch| **watch != Watch::Notified) {
            *watch = Watch::Notified;
            self.watch_event.notify_all();
        }
    }

    fn wake_spare(&mut self) -> bool {
        let Some(spare) = self.spares.pop() else { return false };
        self.summoned += 1;
        spare.notify_all();
        true
    }
}

#[cfg(all(test, not(offpeak_loom)))]
mod tests;
