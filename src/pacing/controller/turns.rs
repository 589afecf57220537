//! Dividing a share of the time among the tasks: the minimum share, or that of a throttle.
//!
//! A turn goes to the paused thread whose task has been charged least, and is charged when the thread
//! is back at a checkpoint. That may be never, or only once another task has moved. So a turn keeps
//! nobody out. It pays a deposit on the [`Account`] instead, and the next turn is due when that has run
//! down.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::account::{Account, Deposit};
use super::throttles::Throttles;
use super::usage::{Meter, ThreadMark, ThreadUsage};
use super::{Caller, Policy, TaskKey, ThreadKey};
use crate::util::time::{Time, scale};

/// The length of a turn: short enough that requests hardly queue behind it, and that the kernel lets a
/// thread that has just woken run all of it.
const TURN: Duration = Duration::from_millis(2);

/// See [`Turns::charge_throttles`].
const LONGEST_BLOCK: Duration = Duration::from_secs(2);

/// For how many turns one in which a task did not block shows that it only computes.
const COMPUTES_FOR: u32 = 16;

/// After this many turns in which a task seemed to wait for another, that is put to the test.
const AUDITS: [u32; 4] = [1, 8, 64, 512];

/// A thread's place in the queue: by its task's charge, and then by arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    charged: Duration,
    arrival: u64,
    thread: ThreadKey,
    task: TaskKey,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TurnKind {
    /// Part of the minimum share. Nothing holds it back.
    Owed,
    /// Part of a throttle's share. It ends early if a request holds work back.
    Throttled,
}

#[derive(Debug)]
struct Turn {
    kind: TurnKind,
    task: TaskKey,
    started: Time,
    until: Time,
    mark: ThreadMark,
    /// The process's CPU time at the start.
    total_cpu: Option<Duration>,
    /// Whether it has called one of this crate's waits for another task.
    awaits_task: bool,
    /// The work that the deposit covers.
    covered: Duration,
    deposit: Deposit,
    /// For how long the deposit keeps the next turn away.
    exclusive_for: Duration,
}

#[derive(Clone, Copy, Debug, Default)]
struct Charges {
    total: Duration,
    /// What its next turn is expected to come to.
    expected: Option<Duration>,
    /// For how many more turns it counts as work that does not block by itself.
    computes_for: u32,
    /// How many of its turns have been taken for waiting for another task.
    waits: u32,
}

impl Turn {
    /// The CPU time of all other threads since the turn began. `usage` is that of its own thread.
    fn cpu_of_others(&self, usage: ThreadUsage, meter: &mut dyn Meter) -> Duration {
        let (end, start) = meter.total_cpu().zip(self.total_cpu).unwrap_or_default();
        end.saturating_sub(start + usage.cpu)
    }
}

impl Charges {
    /// Whether the task's steps do not block by themselves: lately a turn did not block, and the one
    /// with this `usage` used about a step's worth of CPU.
    fn only_computes(&self, usage: ThreadUsage, step: Duration) -> bool {
        self.computes_for > 0 && usage.cpu >= step * 3 / 4
    }

    fn note_blocking(&mut self, usage: ThreadUsage, blocked: Duration) {
        let only_computed = blocked < usage.cpu / 4;
        self.computes_for =
            if only_computed { COMPUTES_FOR } else { self.computes_for.saturating_sub(1) };
    }

    /// A turn seemed to wait for another. But a long step can end during another's turn by chance, and do
    /// so again and again. So now and then the next deposit outlasts such a step, which then ends alone
    /// if it can.
    fn note_apparent_wait(&mut self, blocked: Duration, share: f64) {
        self.waits = self.waits.saturating_add(1);
        if AUDITS.contains(&self.waits) {
            self.expected = Some(scale(blocked, 1.5 * share));
        }
    }
}

/// The latest turn to have started.
#[derive(Clone, Copy, Debug)]
struct Latest {
    thread: ThreadKey,
    started: Time,
    /// When it ended, or was planned to.
    end: Time,
}

#[derive(Debug)]
pub(super) struct Turns {
    pub(super) account: Account,
    pub(super) throttles: Throttles,
    policy: Policy,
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
    /// A thread that the latest turn has just let go of, and that may run beside it. A pipeline would
    /// otherwise get one step out of each turn.
    joiner: Option<ThreadKey>,
    started: u32,
    /// How many turns have started since one last ended.
    unreturned: u32,
}

impl Turns {
    pub(super) fn new(policy: Policy) -> Self {
        Self {
            account: Account::new(policy),
            throttles: Throttles::default(),
            policy,
            length: TURN.min(scale(policy.max_pause, policy.min_share)),
            queue: BTreeSet::new(),
            places: BTreeMap::new(),
            arrivals: 0,
            tasks: BTreeMap::new(),
            least_charge: Duration::ZERO,
            expected: Duration::ZERO,
            in_progress: BTreeMap::new(),
            latest: None,
            joiner: None,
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

    /// Starts a turn if one is due and no other thread is first. Returns its kind, and until when it lasts.
    /// `is_held` if requests hold the thread back.
    pub(super) fn try_start(
        &mut self,
        Caller { thread, task, .. }: Caller,
        is_held: bool,
        now: Time,
        meter: &mut dyn Meter,
    ) -> Option<(TurnKind, Time)> {
        let is_owed = is_held || !self.is_throttled() || self.account.countdown().is_zero();
        let kind = if is_owed { TurnKind::Owed } else { TurnKind::Throttled };
        if self.joiner.take_if(|joiner| *joiner == thread).is_none()
            && !self.is_due_to(thread, kind, now, meter)
        {
            return None;
        }
        let charged = self.places.get(&thread).map_or(self.charged(task), |place| place.charged);
        self.least_charge = self.least_charge.max(charged);
        self.tasks.entry(task).or_default().total = charged;

        let total_cpu = meter.total_cpu();
        let mark = ThreadMark::new(thread, meter);
        let now = mark.time().unwrap_or(now);
        let (covered, mut deposit) = (self.work_to_cover(task, meter), Deposit::default());
        self.throttles.charge(covered, Duration::ZERO);
        let until = match kind {
            TurnKind::Owed => {
                self.account.prepay(covered, &mut deposit);
                now + self.length
            }
            TurnKind::Throttled => now + TURN,
        };
        let exclusive_for = deposit.lasts().max(self.throttles.countdown());
        self.in_progress.insert(
            thread,
            Turn {
                kind,
                exclusive_for,
                task,
                started: now,
                until,
                mark,
                total_cpu,
                awaits_task: false,
                covered,
                deposit,
            },
        );
        self.latest = Some(Latest { thread, started: now, end: until });
        self.started = self.started.wrapping_add(1);
        self.unreturned = self.unreturned.saturating_add(1);
        Some((kind, until))
    }

    fn is_due_to(
        &mut self,
        thread: ThreadKey,
        kind: TurnKind,
        now: Time,
        meter: &mut dyn Meter,
    ) -> bool {
        if !self.is_due(kind) || self.first().is_some_and(|first| first != thread) {
            return false;
        }
        self.cover_overrun(now, meter);
        self.is_due(kind)
    }

    fn is_due(&self, kind: TurnKind) -> bool {
        let is_allowed = self.throttles.countdown().is_zero();
        is_allowed && (kind == TurnKind::Throttled || self.account.countdown().is_zero())
    }

    pub(super) fn is_throttled(&self) -> bool {
        self.throttles.share().is_some()
    }

    /// Whether a thread has a turn, or waits for one.
    pub(super) fn is_wanted(&self) -> bool {
        !self.queue.is_empty() || !self.in_progress.is_empty()
    }

    /// Has every turn end at its thread's next checkpoint.
    pub(super) fn cut_short(&mut self, now: Time) {
        self.in_progress.values_mut().for_each(|turn| turn.until = turn.until.min(now));
        self.joiner = None;
    }

    /// Until when the thread's turn lasts, if it has one of this kind.
    pub(super) fn until(&self, thread: ThreadKey, kind: TurnKind) -> Option<Time> {
        self.in_progress.get(&thread).filter(|turn| turn.kind == kind).map(|turn| turn.until)
    }

    /// Ends the thread's turn, if it has one, and charges for it. `step` is the length of its steps.
    pub(super) fn end(
        &mut self,
        thread: ThreadKey,
        step: Duration,
        now: Time,
        meter: &mut dyn Meter,
    ) {
        let Some(turn) = self.in_progress.remove(&thread) else { return };
        let usage = turn.mark.usage(meter);
        let mut charges = self.tasks.get(&turn.task).copied().unwrap_or_default();
        let blocked = now.since(turn.started).saturating_sub(usage.cpu + usage.queued);
        let awaited = self.awaited_turn(&turn, usage, now, meter);

        // Time in which requests had the core is not charged. Time spent blocked is, as the work may have
        // been reading a disk or using other threads, unless it was probably waiting for someone else.
        let own_blocking = match awaited {
            Some(_) if turn.awaits_task => Duration::ZERO,
            Some(awaited) => now.since(awaited.started).saturating_sub(usage.cpu + usage.queued),
            // For as long as other threads ran, it was waiting for their lock.
            None if charges.only_computes(usage, step) => {
                blocked.saturating_sub(turn.cpu_of_others(usage, meter))
            }
            None => blocked,
        };
        let work = usage.cpu + own_blocking;
        if turn.kind == TurnKind::Owed {
            self.account.settle(work, turn.deposit);
        }
        let work = self.charge_throttles(&turn, usage, own_blocking, meter).unwrap_or(work);

        // Without a cap, a task that slept for an hour would wait until the others had had an hour each.
        let charge = work.min(self.policy.max_pause);
        if charges.expected.is_none() {
            // Without this, a stream of new tasks would stay ahead of an old one for ever.
            self.least_charge += charge.div_f64(self.queue.len() as f64 + 1.0);
        }
        self.expected = work;
        charges.total += charge;
        charges.expected = Some(work);
        charges.note_blocking(usage, blocked);
        if awaited.is_some() && !turn.awaits_task {
            let share = self.throttles.share().filter(|_| turn.kind == TurnKind::Throttled);
            charges.note_apparent_wait(blocked, share.unwrap_or(self.policy.min_share));
        }
        self.tasks.entry(turn.task).and_modify(|stored| *stored = charges);

        if let Some(latest) = self.latest.as_mut().filter(|latest| latest.thread == thread) {
            latest.end = now;
        }
        self.unreturned = 0;
        let is_running = |awaited: Latest| self.in_progress.contains_key(&awaited.thread);
        let is_halted = self.throttles.share() == Some(0.0);
        self.joiner = (awaited.is_some_and(is_running) && !is_halted).then_some(thread);
    }

    /// Returns the work that it charged, if there is a throttle.
    fn charge_throttles(
        &mut self,
        turn: &Turn,
        usage: ThreadUsage,
        mut blocked: Duration,
        meter: &mut dyn Meter,
    ) -> Option<Duration> {
        self.throttles.share()?;
        // No `max_pause` bounds this debt. A thread that waited an hour for its next job must not pay for
        // that hour, so a long block counts only as far as other threads were at work.
        if turn.total_cpu.is_some() {
            blocked = blocked.min(turn.cpu_of_others(usage, meter).max(LONGEST_BLOCK));
        }
        self.throttles.charge(usage.cpu + blocked, turn.covered);
        Some(usage.cpu + blocked)
    }

    /// The thread is about to wait for another task. If that one takes turns, the wait is not charged.
    pub(super) fn await_task(&mut self, thread: ThreadKey) {
        if let Some(turn) = self.in_progress.get_mut(&thread) {
            turn.awaits_task = true;
            self.unreturned = 0;
        }
    }

    /// The kind of the latest turn, if that has yet to end.
    pub(super) fn kind_in_progress(&self) -> Option<TurnKind> {
        Some(self.in_progress.get(&self.latest?.thread)?.kind)
    }

    pub(super) fn forget(&mut self, task: TaskKey) {
        self.tasks.remove(&task);
    }

    /// The latest turn, if `turn` was waiting for it: it stayed away for much of the time that its deposit
    /// lasted, and stopped blocking while the latest one was running.
    fn awaited_turn(
        &self,
        turn: &Turn,
        usage: ThreadUsage,
        now: Time,
        meter: &mut dyn Meter,
    ) -> Option<Latest> {
        let latest =
            self.latest.filter(|latest| latest.started > turn.started + turn.exclusive_for / 4)?;
        if turn.awaits_task {
            return Some(latest);
        }
        let running_until = match self.in_progress.get(&latest.thread) {
            Some(latest) => {
                let usage = latest.mark.usage(meter);
                latest.until.max(latest.started + usage.cpu) + usage.queued
            }
            None => latest.end,
        };
        (now <= running_until + usage.cpu + usage.queued + TURN).then_some(latest)
    }

    /// How much work the deposit for the task's next turn must cover.
    fn work_to_cover(&self, task: TaskKey, meter: &mut dyn Meter) -> Duration {
        // A thread of a pool computes its part and goes idle. It is back only once the rest of the pool has
        // had turns too, so its absence says nothing of the length of the steps.
        let sibling = self.latest.and_then(|latest| self.in_progress.get(&latest.thread));
        if let Some(sibling) = sibling.filter(|turn| turn.task == task) {
            let cpu = sibling.mark.usage(meter).cpu;
            if cpu > self.length() / 8 {
                return cpu;
            }
        }
        let expected =
            self.tasks.get(&task).and_then(|task| task.expected).unwrap_or(self.expected);
        // Steps of an unknown length must not pile up, so it grows while no turn ends.
        let least = (2 * self.length()).saturating_mul(4u32.saturating_pow(self.unreturned));
        // It varies, or steps of just that length would always end as the next turn starts, and be
        // taken for having waited for it.
        let least = least.saturating_add(least / 8 * (self.started.wrapping_mul(3) % 8));
        // At a share near 1, a deposit of just the expected work would run out as the step ends.
        let margin = if self.is_throttled() { expected / 4 } else { Duration::ZERO };
        expected.saturating_add(margin).max(least)
    }

    fn length(&self) -> Duration {
        if self.is_throttled() { TURN } else { self.length }
    }

    /// Raises the deposit of the latest turn, if that has computed for longer than it covers. A step
    /// that outlasts `max_pause` may never end, so others then get their turns beside it.
    fn cover_overrun(&mut self, now: Time, meter: &mut dyn Meter) {
        let Some(turn) = self.latest.and_then(|latest| self.in_progress.get_mut(&latest.thread))
        else {
            return;
        };
        if now < turn.started + self.policy.max_pause {
            let overrun = turn.mark.usage(meter).cpu.saturating_sub(turn.covered);
            if !overrun.is_zero() {
                turn.covered += overrun;
                self.throttles.charge(overrun, Duration::ZERO);
                if turn.kind == TurnKind::Owed {
                    self.account.prepay(overrun, &mut turn.deposit);
                }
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
