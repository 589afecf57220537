//! Manual time, and the roll of the threads that must be asleep before it may move.
//!
//! # Invariants
//!
//! 1. A thread has a seat from before it is spawned until it has nothing left to do.
//! 2. A seat is settled while its thread sleeps on a listener that has not been notified. It is thus the
//!    waker that unsettles a sleeper, and there is no gap before the sleeper gets the CPU.
//! 3. A thread needs the roll's lock to fall asleep. One pass over the roll under that lock
//!    therefore cannot miss a thread that woke another and then slept itself.
//!
//! Lock order: the roll, then an event count.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant, SystemTime};

use slab::Slab;

use crate::types::name::Name;
use crate::util::event_count::{Deadline, Listener};
use crate::util::sync::{AtomicU64, Condvar, Mutex, MutexGuard, thread_local};
use crate::util::time::Time;

/// How long, in real time, a thread may keep the clock waiting.
const PATIENCE: Duration = Duration::from_secs(10);

thread_local! {
    /// The calling thread's seats: none, unless a manual clock is in use.
    #[allow(clippy::missing_const_for_thread_local, reason = "loom's macro has no const form")]
    static SEATS: RefCell<Vec<(Arc<Timeline>, usize)>> = RefCell::new(Vec::new());
}

pub(crate) struct Timeline {
    /// Written under the roll's lock; the `Release` there pairs with `Acquire` in `now`.
    now: AtomicU64,
    roll: Mutex<Roll>,
    /// Signalled when a thread falls asleep or leaves.
    changed: Condvar,
}

struct Roll {
    wall: SystemTime,
    members: Slab<Member>,
}

struct Member {
    role: Role,
    task: Option<Name>,
    status: Status,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// Started by a scheduler.
    Ours,
    /// One of the test's own threads, for the length of one call.
    Visitor,
}

enum Status {
    Awake {
        since: Instant,
    },
    Asleep {
        listener: Listener,
        until: Time,
    },
    /// A task that is itself moving the clock.
    Driving,
}

impl Status {
    fn awake() -> Self {
        Self::Awake { since: Instant::now() }
    }

    fn is_settled(&self) -> bool {
        matches!(self, Self::Asleep { listener, .. } if !listener.is_notified())
    }
}

impl Timeline {
    pub(super) fn new(wall: SystemTime) -> Self {
        Self {
            now: AtomicU64::new(0),
            roll: Mutex::new(Roll { wall, members: Slab::new() }),
            changed: Condvar::default(),
        }
    }

    pub(super) fn now(&self) -> Time {
        Time::from_nanos(self.now.load(Acquire))
    }

    pub(super) fn read(&self) -> (Time, SystemTime) {
        let roll = self.roll.lock();
        (self.now(), roll.wall)
    }

    pub(super) fn seat(self: &Arc<Self>, role: Role) -> Seat {
        let member = Member { role, task: None, status: Status::awake() };
        Seat { timeline: self.clone(), key: self.roll.lock().members.insert(member) }
    }

    pub(super) fn my_seat(&self) -> Option<usize> {
        let seat = my_seats().into_iter().find(|(timeline, _)| std::ptr::eq(&**timeline, self));
        seat.map(|(_, key)| key)
    }

    pub(super) fn now_running(&self, task: &Name) {
        if let Some(key) = self.my_seat() {
            let member = &mut self.roll.lock().members[key];
            member.task = Some(task.clone());
            member.status = Status::awake();
        }
    }

    /// Applies `step` to the settled clock, again and again until it returns false.
    pub(super) fn drive(&self, mut step: impl FnMut(&mut Settled<'_>) -> bool) {
        let seat = self.my_seat();
        let mut roll = self.roll.lock();
        if let Some(key) = seat {
            roll.members[key].status = Status::Driving;
            self.changed.notify_all();
        }
        let stuck = loop {
            if let Err(stuck) = self.settle(&mut roll, seat.is_some()) {
                break Some(stuck);
            }
            if !step(&mut Settled { timeline: self, roll: &mut roll }) {
                break None;
            }
        };
        if let Some(key) = seat {
            roll.members[key].status = Status::awake();
        }
        drop(roll);
        if let Some(stuck) = stuck {
            panic!(
                "the manual clock cannot move: {stuck} has been busy or blocked for {PATIENCE:?}"
            );
        }
    }

    /// Waits until every seat is settled, or says who keeps it waiting. Tasks that drive the clock
    /// do not wait for each other.
    fn settle(&self, roll: &mut MutexGuard<'_, Roll>, from_task: bool) -> Result<(), String> {
        let start = Instant::now();
        loop {
            let mut members = roll.members.iter().map(|(_, member)| member);
            let Some(member) = members.find(|member| match member.status {
                Status::Driving => !from_task,
                ref status => !status.is_settled(),
            }) else {
                return Ok(());
            };
            let since = match member.status {
                Status::Awake { since } => since.max(start),
                _ => Instant::now(),
            };
            if since.elapsed() >= PATIENCE {
                let task = member.task.as_ref();
                return Err(task.map_or("a thread".into(), |name| format!("task {name:?}")));
            }
            self.changed.wait_until(roll, since + PATIENCE);
        }
    }

    pub(super) fn wait_for_visitors(&self, count: usize) {
        let deadline = Instant::now() + PATIENCE;
        let mut roll = self.roll.lock();
        loop {
            let visitors = roll.members.iter().filter(|(_, member)| member.role == Role::Visitor);
            let asleep = visitors.filter(|(_, member)| member.status.is_settled()).count();
            if asleep >= count {
                return;
            }
            assert!(
                Instant::now() < deadline,
                "only {asleep} of {count} threads went to sleep on the manual clock in {PATIENCE:?}"
            );
            self.changed.wait_until(&mut roll, deadline);
        }
    }
}

/// The clock, while every thread on the roll is asleep.
pub(super) struct Settled<'a> {
    timeline: &'a Timeline,
    roll: &'a mut Roll,
}

impl Settled<'_> {
    pub(super) fn next_deadline(&self) -> Time {
        self.sleepers().map(|(_, until)| until).min().unwrap_or(Time::NEVER)
    }

    /// Moves both time lines on to `time`, and wakes those whose deadline has come.
    pub(super) fn move_to(&mut self, time: Time) {
        let passed = time.since(self.timeline.now());
        self.roll.wall = self.roll.wall.checked_add(passed).unwrap_or(self.roll.wall);
        self.timeline.now.fetch_max(time.nanos(), Release);
        self.wake(time);
    }

    /// Steps the wall clock, and lets everyone look at it again.
    pub(super) fn set_wall(&mut self, wall: SystemTime) {
        self.roll.wall = wall;
        self.wake(Time::NEVER);
    }

    fn wake(&self, by: Time) {
        for (listener, _) in self.sleepers().filter(|&(_, until)| until <= by) {
            listener.event().notify_all();
        }
    }

    fn sleepers(&self) -> impl Iterator<Item = (&Listener, Time)> {
        self.roll.members.iter().filter_map(|(_, member)| match &member.status {
            Status::Asleep { listener, until } => Some((listener, *until)),
            _ => None,
        })
    }
}

/// A place on the roll (invariant 1).
pub(crate) struct Seat {
    timeline: Arc<Timeline>,
    key: usize,
}

/// A [`Seat`] that belongs to the calling thread.
pub(crate) struct Seated(#[expect(dead_code, reason = "held for its destructor")] Seat);

impl Seat {
    pub(crate) fn sit(self) -> Seated {
        let _ = SEATS.try_with(|seats| seats.borrow_mut().push((self.timeline.clone(), self.key)));
        Seated(self)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.timeline.roll.lock().members.remove(self.key);
        self.timeline.changed.notify_all();
    }
}

impl Drop for Seated {
    fn drop(&mut self) {
        let _ = SEATS.try_with(|seats| seats.borrow_mut().pop());
    }
}

fn my_seats() -> Vec<(Arc<Timeline>, usize)> {
    SEATS.try_with(|seats| seats.borrow().clone()).unwrap_or_default()
}

/// Sleeps on `listener`, marked as asleep on every roll that the thread is on. `alarm` asks one of
/// those clocks to wake it at a time.
pub(super) fn sleep(listener: &Listener, limit: Deadline, alarm: Option<(&Arc<Timeline>, Time)>) {
    let seats = my_seats();
    let mut overdue = false;
    for (timeline, key) in &seats {
        let alarm = alarm.filter(|(clock, _)| Arc::ptr_eq(clock, timeline));
        let until = alarm.map_or(Time::NEVER, |(_, until)| until);
        let mut roll = timeline.roll.lock();
        overdue |= until <= timeline.now();
        if !overdue {
            roll.members[*key].status = Status::Asleep { listener: listener.clone(), until };
            timeline.changed.notify_all();
        }
    }
    if !overdue {
        listener.block(limit);
    }
    for (timeline, key) in &seats {
        timeline.roll.lock().members[*key].status = Status::awake();
    }
}
