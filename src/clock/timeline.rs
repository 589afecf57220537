//! Manual time, and the *participants*: the threads that must be asleep before it may move.
//!
//! # Invariants
//!
//! 1. A thread is registered from before it is spawned until it has nothing left to do.
//! 2. A participant is settled while it sleeps on a listener that has not been notified. It therefore
//!    counts as awake from the moment that it is woken, before it gets the CPU.
//! 3. A thread needs the participants' lock to fall asleep. One pass over them under that lock
//!    therefore cannot miss a thread that woke another and then slept itself.
//!
//! Lock order: the participants, then an event count.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant, SystemTime};

use slab::Slab;

use crate::types::name::Name;
use crate::util::event_count::{Deadline, Listener};
use crate::util::sync::{AtomicU64, Condvar, Mutex, MutexGuard, thread_local};
use crate::util::time::Time;

/// How long, in real time, a thread may keep the clock waiting for one piece of work.
const PATIENCE: Duration = Duration::from_secs(10);

thread_local! {
    /// The calling thread's registrations: none, unless a manual clock is in use.
    #[allow(clippy::missing_const_for_thread_local, reason = "loom's macro has no const form")]
    static REGISTRATIONS: RefCell<Vec<(Arc<Timeline>, usize)>> = RefCell::new(Vec::new());
}

pub(crate) struct Timeline {
    /// Written under the participants' lock; the `Release` there pairs with `Acquire` in `now`.
    now: AtomicU64,
    participants: Mutex<Participants>,
    /// Signalled when a thread falls asleep or leaves.
    changed: Condvar,
}

struct Participants {
    wall: SystemTime,
    threads: Slab<Participant>,
}

struct Participant {
    role: Role,
    task: Option<Name>,
    status: Status,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// Started by a scheduler.
    Scheduler,
    /// One of the test's own threads, for the length of one call.
    External,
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
            participants: Mutex::new(Participants { wall, threads: Slab::new() }),
            changed: Condvar::default(),
        }
    }

    pub(super) fn now(&self) -> Time {
        Time::from_nanos(self.now.load(Acquire))
    }

    pub(super) fn read(&self) -> (Time, SystemTime) {
        let participants = self.participants.lock();
        (self.now(), participants.wall)
    }

    pub(super) fn register(self: &Arc<Self>, role: Role) -> Registration {
        let thread = Participant { role, task: None, status: Status::awake() };
        Registration {
            timeline: self.clone(),
            key: self.participants.lock().threads.insert(thread),
        }
    }

    pub(super) fn own_key(&self) -> Option<usize> {
        let registration =
            own_registrations().into_iter().find(|(timeline, _)| std::ptr::eq(&**timeline, self));
        registration.map(|(_, key)| key)
    }

    pub(super) fn now_working(&self, task: Option<&Name>) {
        if let Some(key) = self.own_key() {
            let thread = &mut self.participants.lock().threads[key];
            thread.task = task.cloned();
            thread.status = Status::awake();
        }
    }

    /// Applies `step` to the settled clock, again and again until it returns false.
    pub(super) fn drive(&self, mut step: impl FnMut(&mut Settled<'_>) -> bool) {
        let registration = self.own_key();
        let mut participants = self.participants.lock();
        if let Some(key) = registration {
            participants.threads[key].status = Status::Driving;
            self.changed.notify_all();
        }
        let stuck = loop {
            if let Err(stuck) = self.settle(&mut participants, registration.is_some()) {
                break Some(stuck);
            }
            if !step(&mut Settled { timeline: self, participants: &mut participants }) {
                break None;
            }
        };
        if let Some(key) = registration {
            participants.threads[key].status = Status::awake();
        }
        drop(participants);
        if let Some(stuck) = stuck {
            panic!(
                "the manual clock cannot move: {stuck} has been busy or blocked for {PATIENCE:?}"
            );
        }
    }

    /// Waits until every participant is settled, or says who keeps it waiting. Tasks that drive the clock
    /// do not wait for each other.
    fn settle(
        &self,
        participants: &mut MutexGuard<'_, Participants>,
        from_task: bool,
    ) -> Result<(), String> {
        let start = Instant::now();
        loop {
            let unsettled = participants.threads.iter().filter_map(|(_, thread)| {
                let since = match thread.status {
                    Status::Awake { since } => since.max(start),
                    Status::Driving if from_task => return None,
                    ref status if status.is_settled() => return None,
                    Status::Driving | Status::Asleep { .. } => Instant::now(),
                };
                Some((since, thread))
            });
            let Some((since, thread)) = unsettled.min_by_key(|&(since, _)| since) else {
                return Ok(());
            };
            if since.elapsed() >= PATIENCE {
                let task = thread.task.as_ref();
                return Err(task.map_or("a thread".into(), |name| format!("task {name:?}")));
            }
            self.changed.wait_until(participants, since + PATIENCE);
        }
    }

    pub(super) fn wait_for_external(&self, count: usize) {
        let deadline = Instant::now() + PATIENCE;
        let mut participants = self.participants.lock();
        loop {
            let external =
                participants.threads.iter().filter(|(_, thread)| thread.role == Role::External);
            let asleep = external.filter(|(_, thread)| thread.status.is_settled()).count();
            if asleep >= count {
                return;
            }
            assert!(
                Instant::now() < deadline,
                "only {asleep} of {count} threads went to sleep on the manual clock in {PATIENCE:?}"
            );
            self.changed.wait_until(&mut participants, deadline);
        }
    }
}

/// The clock, while every participant is asleep.
pub(super) struct Settled<'a> {
    timeline: &'a Timeline,
    participants: &'a mut Participants,
}

impl Settled<'_> {
    pub(super) fn next_deadline(&self) -> Time {
        self.sleepers().map(|(_, until)| until).min().unwrap_or(Time::NEVER)
    }

    /// Moves both time lines on to `time`, and wakes those whose deadline has come.
    pub(super) fn move_to(&mut self, time: Time) {
        let passed = time.since(self.timeline.now());
        self.participants.wall =
            self.participants.wall.checked_add(passed).unwrap_or(self.participants.wall);
        self.timeline.now.fetch_max(time.nanos(), Release);
        self.wake(time);
    }

    /// Steps the wall clock, and lets everyone look at it again.
    pub(super) fn set_wall(&mut self, wall: SystemTime) {
        self.participants.wall = wall;
        self.wake(Time::NEVER);
    }

    fn wake(&self, by: Time) {
        for (listener, _) in self.sleepers().filter(|&(_, until)| until <= by) {
            listener.event().notify_all();
        }
    }

    fn sleepers(&self) -> impl Iterator<Item = (&Listener, Time)> {
        self.participants.threads.iter().filter_map(|(_, thread)| match &thread.status {
            Status::Asleep { listener, until } => Some((listener, *until)),
            _ => None,
        })
    }
}

/// Keeps a thread among the participants, until it is dropped (invariant 1).
pub(crate) struct Registration {
    timeline: Arc<Timeline>,
    key: usize,
}

/// A [`Registration`] that belongs to the calling thread.
pub(crate) struct ThreadRegistration(
    #[expect(dead_code, reason = "held for its destructor")] Registration,
);

impl Registration {
    pub(crate) fn bind_to_thread(self) -> ThreadRegistration {
        let _ = REGISTRATIONS.try_with(|registrations| {
            registrations.borrow_mut().push((self.timeline.clone(), self.key))
        });
        ThreadRegistration(self)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.timeline.participants.lock().threads.remove(self.key);
        self.timeline.changed.notify_all();
    }
}

impl Drop for ThreadRegistration {
    fn drop(&mut self) {
        let _ = REGISTRATIONS.try_with(|registrations| registrations.borrow_mut().pop());
    }
}

fn own_registrations() -> Vec<(Arc<Timeline>, usize)> {
    REGISTRATIONS.try_with(|registrations| registrations.borrow().clone()).unwrap_or_default()
}

/// Sleeps on `listener`, marked as asleep for every manual clock that it is registered with. `alarm` asks one of
/// those clocks to wake it at a time.
pub(super) fn sleep(listener: &Listener, limit: Deadline, alarm: Option<(&Arc<Timeline>, Time)>) {
    let registrations = own_registrations();
    let mut overdue = false;
    for (timeline, key) in &registrations {
        let alarm = alarm.filter(|(clock, _)| Arc::ptr_eq(clock, timeline));
        let until = alarm.map_or(Time::NEVER, |(_, until)| until);
        let mut participants = timeline.participants.lock();
        overdue |= until <= timeline.now();
        if !overdue {
            participants.threads[*key].status =
                Status::Asleep { listener: listener.clone(), until };
            timeline.changed.notify_all();
        }
    }
    if !overdue {
        listener.block(limit);
    }
    for (timeline, key) in &registrations {
        timeline.participants.lock().threads[*key].status = Status::awake();
    }
}
