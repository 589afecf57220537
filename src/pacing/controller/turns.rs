//! Dividing the minimum share among the tasks.
//!
//! A turn goes to the paused thread whose task has been charged least, and is charged when the thread
//! is back at a checkpoint. That may be never, or only once another task has moved. So a turn keeps
//! nobody out. It pays a deposit on the [`Account`] instead, and the next turn is due when that has run
//! down.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::account::{Account, Deposit};
use super::usage::{Meter, ThreadMark};
use super::{Policy, TaskKey, ThreadKey};
use crate::time::{Time, scale};

/// The length of a turn: short enough that requests hardly queue behind it, and that the kernel lets a
/// thread that has just woken run all of it.
const TURN: Duration = Duration::from_millis(2);

/// A thread's place in the queue: by its task's charge, and then by arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    charged: Duration,
    arrival: u64,
    thread: ThreadKey,
    task: TaskKey,
}

#[derive(Debug)]
struct Turn {
    task: TaskKey,
    started: Time,
    until: Time,
    mark: ThreadMark,
    /// The work that the deposit covers.
    covered: Duration,
    deposit: Deposit,
}

#[derive(Clone, Copy, Debug, Default)]
struct Charges {
    total: Duration,
    /// What its next turn is expected to come to.
    expected: Option<Duration>,
}

/// The latest turn to have started.
#[derive(Clone, Copy, Debug)]
struct Latest {
    thread: ThreadKey,
    /// When it ended, or was planned to.
    end: Time,
}

#[derive(Debug)]
pub(super) struct Turns {
    pub(super) account: Account,
    max_pause: Duration,
    length: Duration,
    queue: BTreeSet<Place>,
    places: BTreeMap<ThreadKey, Place>,
    arrivals: u64,
    tasks: BTreeMap<TaskKey, Charges>,
    /// What a task that has had no turns lately counts as having been charged.
    least_charge: Duration,
    /// What the first turn of a task is expected to come to.
    expected: Duration,
    in_progress: BTreeMap<ThreadKey, Turn>,
    latest: Option<Latest>,
    started: u32,
    /// How many turns have started since one last ended.
    unreturned: u32,
}

impl Turns {
    pub(super) fn new(policy: Policy) -> Self {
        Self {
            account: Account::new(policy),
            max_pause: policy.max_pause,
            length: TURN.min(scale(policy.max_pause, policy.min_share)),
            queue: BTreeSet::new(),
            places: BTreeMap::new(),
            arrivals: 0,
            tasks: BTreeMap::new(),
            least_charge: Duration::ZERO,
            expected: Duration::ZERO,
            in_progress: BTreeMap::new(),
            latest: None,
            started: 0,
            unreturned: 0,
        }
    }

    /// Does nothing if the thread is in the queue already.
    pub(super) fn enqueue(&mut self, thread: ThreadKey, task: TaskKey) {
        if !self.places.contains_key(&thread) {
            self.arrivals += 1;
            self.insert(Place {
                charged: self.charged(task),
                arrival: self.arrivals,
                thread,
                task,
            });
        }
    }

    pub(super) fn dequeue(&mut self, thread: ThreadKey) {
        if let Some(place) = self.places.remove(&thread) {
            self.queue.remove(&place);
        }
    }

    /// Who gets the next turn.
    pub(super) fn first(&mut self) -> Option<ThreadKey> {
        loop {
            let place = *self.queue.first()?;
            // Another thread of the same task may have had a turn since this one arrived.
            let charged = self.tasks.get(&place.task).map_or(Duration::ZERO, |task| task.total);
            if charged <= place.charged {
                return Some(place.thread);
            }
            self.queue.pop_first();
            self.insert(Place { charged, ..place });
        }
    }

    /// Starts a turn if one is due and no other thread is first. Returns until when it lasts.
    pub(super) fn try_start(
        &mut self,
        thread: ThreadKey,
        task: TaskKey,
        now: Time,
        meter: &mut dyn Meter,
    ) -> Option<Time> {
        if !self.account.countdown().is_zero() || self.first().is_some_and(|first| first != thread)
        {
            return None;
        }
        self.cover_overrun(now, meter);
        if !self.account.countdown().is_zero() {
            return None;
        }
        let charged = self.places.get(&thread).map_or(self.charged(task), |place| place.charged);
        self.least_charge = self.least_charge.max(charged);
        self.tasks.entry(task).or_default().total = charged;

        let (until, covered) = (now + self.length, self.work_to_cover(task));
        let mut deposit = Deposit::default();
        self.account.prepay(covered, &mut deposit);
        let mark = ThreadMark::new(thread, meter);
        self.in_progress.insert(thread, Turn { task, started: now, until, mark, covered, deposit });
        self.latest = Some(Latest { thread, end: until });
        self.started = self.started.wrapping_add(1);
        self.unreturned = self.unreturned.saturating_add(1);
        Some(until)
    }

    /// Until when the thread's turn lasts, if it has one.
    pub(super) fn until(&self, thread: ThreadKey) -> Option<Time> {
        self.in_progress.get(&thread).map(|turn| turn.until)
    }

    /// Ends the thread's turn, if it has one, and charges for it.
    pub(super) fn end(&mut self, thread: ThreadKey, now: Time, meter: &mut dyn Meter) {
        let Some(turn) = self.in_progress.remove(&thread) else { return };
        let usage = turn.mark.usage(meter);
        // A thread that stopped blocking during a later turn was waiting for that one's task.
        let was_waiting = self.latest.is_some_and(|latest| {
            let blocked_until = latest.end + usage.cpu + usage.queued;
            latest.thread != thread && now > turn.until && now <= blocked_until + TURN
        });
        // Time in which requests had the core is not charged. Time spent blocked is, as the work may
        // have been reading a disk or using other threads.
        let wall = now.since(turn.started).saturating_sub(usage.queued);
        let work = if was_waiting { usage.cpu } else { wall.max(usage.cpu) };
        self.account.settle(work, turn.deposit);

        // The account cannot hold more, and a task that slept for an hour should not wait for ten.
        let charge = work.min(self.max_pause);
        let expected = if was_waiting { work.max(turn.covered / 4) } else { work };
        if let Some(task) = self.tasks.get_mut(&turn.task) {
            if task.expected.is_none() {
                // Without this, a stream of new tasks would stay ahead of an old one for ever.
                self.least_charge += charge.div_f64(self.queue.len() as f64 + 1.0);
            }
            *task = Charges { total: task.total + charge, expected: Some(expected) };
        }
        self.expected = expected;
        if let Some(latest) = self.latest.as_mut().filter(|latest| latest.thread == thread) {
            latest.end = now;
        }
        self.unreturned = 0;
    }

    /// Whether the latest turn has yet to end.
    pub(super) fn is_in_progress(&self) -> bool {
        self.latest.is_some_and(|latest| self.in_progress.contains_key(&latest.thread))
    }

    pub(super) fn forget(&mut self, task: TaskKey) {
        self.tasks.remove(&task);
    }

    /// How much work the deposit for the task's next turn must cover.
    fn work_to_cover(&self, task: TaskKey) -> Duration {
        let expected =
            self.tasks.get(&task).and_then(|task| task.expected).unwrap_or(self.expected);
        // Steps of an unknown length must not pile up, so it grows while no turn ends.
        let least = (2 * self.length).saturating_mul(4u32.saturating_pow(self.unreturned));
        // It varies, or steps of just that length would always end as the next turn starts, and be
        // taken for having waited for it.
        let least = least.saturating_add(least / 8 * (self.started.wrapping_mul(3) % 8));
        expected.max(least)
    }

    /// Raises the deposit of the latest turn, if that has computed for longer than it covers. A step
    /// that outlasts `max_pause` may never end, so others then get their turns beside it.
    fn cover_overrun(&mut self, now: Time, meter: &mut dyn Meter) {
        let Some(turn) = self.latest.and_then(|latest| self.in_progress.get_mut(&latest.thread))
        else {
            return;
        };
        if now < turn.started + self.max_pause {
            let overrun = turn.mark.usage(meter).cpu.saturating_sub(turn.covered);
            if !overrun.is_zero() {
                turn.covered += overrun;
                self.account.prepay(overrun, &mut turn.deposit);
            }
        }
    }

    fn charged(&self, task: TaskKey) -> Duration {
        self.tasks.get(&task).map_or(self.least_charge, |task| task.total.max(self.least_charge))
    }

    fn insert(&mut self, place: Place) {
        self.queue.insert(place);
        self.places.insert(place.thread, place);
    }
}
