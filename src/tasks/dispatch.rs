//! From due to running: what a worker should do now.

use std::cmp::Reverse;
use std::hint::black_box;
use std::time::Duration;

use super::sorted::Timer;
use super::task::Phase;
use super::{Job, Notice, NoticeKind, TaskStore, Teardown};
use crate::load::idle::Traffic;
use crate::schedule::requirements::{Eligibility, RecheckAt, Requirements};
use crate::types::events::Event;
use crate::types::info::{StartReason, TaskId};
use crate::types::name::Name;
use crate::util::table::Key;
use crate::util::time::{Moment, Now, Time, Wall};

/// A step back of the wall clock beyond this is a correction: cron goes on from the new time.
const CORRECTION: Duration = Duration::from_secs(3 * 60 * 60);

/// A poll gives up after this many steps, so that the lock is never held for long.
const STEPS_PER_POLL: usize = 32;

/// Which runs a poll may start.
pub(crate) enum Choice {
    Any,
    /// Those of these tasks, and those ahead of them in their lanes. The first has priority.
    Awaited(Vec<TaskId>),
    /// Those of these tasks alone.
    Exactly(Vec<TaskId>),
    /// None. The poll only cancels the tries that have reached their `timeout`.
    NoRun,
}

pub(crate) enum Poll {
    Work(Work),
    /// There is more to look at.
    Again,
    Nothing,
}

enum Step {
    Consider(Key, Start),
    Again,
    Nothing,
}

/// What [`TaskStore::consider`] has decided for a task.
enum Verdict {
    Start(StartReason),
    Held,
    /// The run is later than `skip_if_late` allows.
    Skip,
    /// The task's `until` has passed.
    Expire,
}

/// Whether [`TaskStore::consider`] may start the run.
#[derive(Clone, Copy)]
enum Start {
    IfClear(Traffic),
    NotYet,
}

/// A run that the store counts as started. Its closure is still to be called.
pub(crate) struct Claim {
    pub(crate) id: TaskId,
    pub(crate) name: Name,
    pub(crate) job: Job,
    pub(crate) reason: StartReason,
    pub(crate) attempt: u32,
    pub(crate) timeout: Option<Duration>,
    pub(crate) came_due: Time,
    pub(crate) started: Time,
}

pub(crate) enum Work {
    Run(Claim),
    TearDown(Teardown),
}

impl Work {
    #[inline]
    pub(crate) fn task(&self) -> TaskId {
        match self {
            Self::Run(claim) => claim.id,
            Self::TearDown(teardown) => teardown.id,
        }
    }
}

impl TaskStore {
    /// The next thing for a worker to do.
    #[inline]
    pub(crate) fn poll(&mut self, choice: &Choice, now: Now, traffic: Traffic) -> Poll {
        if let Some(teardown) = self.time_out_one(now) {
            return Poll::Work(Work::TearDown(teardown));
        }
        if matches!(choice, Choice::NoRun) {
            return Poll::Nothing;
        }
        if self.correct_some(now) {
            return Poll::Again;
        }
        for _ in 0..STEPS_PER_POLL {
            let (key, start) = match self.step(choice, now, traffic) {
                Step::Consider(key, start) => (key, start),
                Step::Again => continue,
                Step::Nothing => return Poll::Nothing,
            };
            match self.consider(key, now, start) {
                Verdict::Start(reason) => {
                    return Poll::Work(Work::Run(self.start(key, reason, now)));
                }
                Verdict::Held => {}
                Verdict::Skip => return Poll::Work(Work::TearDown(self.skip(key, now))),
                Verdict::Expire => return Poll::Work(Work::TearDown(self.expire(key, now))),
            }
        }
        Poll::Again
    }

    /// Finds the next task to look at, or does a little towards that.
    #[inline]
    fn step(&mut self, choice: &Choice, now: Now, traffic: Traffic) -> Step {
        if self.sort_some(now) {
            return Step::Again;
        }
        // A recheck starts nothing, so that the first run to come due is still the first to start.
        if let Some(key) = self.rechecks.first_due(now) {
            return Step::Consider(key, Start::NotYet);
        }
        let next = match choice {
            Choice::Any if self.held.move_one_line(traffic, now.mono) => return Step::Again,
            // Whatever is held came due before whatever is still in a wheel.
            Choice::Any => self.held.first_open().or_else(|| self.first_due(now)),
            Choice::NoRun => None,
            Choice::Awaited(tasks) | Choice::Exactly(tasks) => {
                // Every due run is held first, which gives each its place in its lane.
                if let Some(key) = self.first_due(now) {
                    return Step::Consider(key, Start::NotYet);
                }
                let key =
                    self.keys_of(tasks).find(|&key| self.held.can_start(key, traffic, now.mono));
                match choice {
                    Choice::Awaited(_) => {
                        key.map(|key| self.held.first_in_lane(key, traffic, now.mono))
                    }
                    _ => key,
                }
            }
        };
        next.map_or(Step::Nothing, |key| Step::Consider(key, Start::IfClear(traffic)))
    }

    /// Starts a task from `schedule` whose thread has finished waiting. `None` if it is paused or
    /// cancelled.
    pub(crate) fn claim_on_own_thread(
        &mut self,
        id: TaskId,
        reason: StartReason,
        now: Now,
    ) -> Option<Claim> {
        let paused = self.get(id)?.plan().is_some_and(|plan| plan.paused);
        (!paused && !self.is_cancelled(id.key)).then(|| self.start(id.key, reason, now))
    }

    /// Compares two readings of the clock, to see whether the wall clock has been corrected backwards.
    #[inline]
    pub(crate) fn note_clock(&mut self, earlier: Now, now: Now) {
        let expected = earlier.wall_of(Moment::Mono(now.mono)).min(Wall::LAST);
        if expected > now.wall + CORRECTION {
            self.correcting = Some(0);
        }
    }

    /// Sends some of the cron tasks on from the corrected time. False if none is left to do.
    #[inline]
    fn correct_some(&mut self, now: Now) -> bool {
        let Some(chunk) = self.correcting.take() else { return false };
        let Some(keys) = self.table.chunk(chunk) else { return false };
        for key in keys {
            let task = &mut self.table[key];
            if task.plan_mut().is_some_and(|plan| plan.correct(now)) && task.pending().is_some() {
                self.requeue(key, now);
            }
        }
        self.correcting = Some(chunk + 1);
        true
    }

    /// Sorts some of the timers that have come due. False if none is left to sort.
    #[inline]
    fn sort_some(&mut self, now: Now) -> bool {
        let wheel = if self.mono.sort_some(&mut self.table, now.mono.nanos()) {
            &self.mono
        } else if self.wall.sort_some(&mut self.table, now.wall.nanos()) {
            &self.wall
        } else {
            return false;
        };
        self.prefetch(wheel.upcoming());
        true
    }

    /// Tasks lie in memory as they were added, not as they come due, so each run would begin with cache
    /// misses on its closure and on its entry in its group. Taken for many runs together, the misses overlap.
    fn prefetch(&self, keys: impl Iterator<Item = Key>) {
        let tasks = keys.map(|key| &self.table[key]);
        for (job, member) in Vec::from_iter(tasks.filter_map(|task| task.job.zip(task.membership)))
        {
            black_box(self.jobs.contains(job));
            black_box(
                self.groups.get(member.group).map(|group| group.members.get(member.position)),
            );
        }
    }

    /// The timer that has been due the longest, on either time line.
    #[inline]
    fn first_due(&self, now: Now) -> Option<Key> {
        let urgency = |now: u64, timer: Timer| (now - timer.due, Reverse(timer.serial), timer.key);
        let (mono, wall) = (now.mono.nanos(), now.wall.nanos());
        let mono = self.mono.first_due(mono).map(|timer| urgency(mono, timer));
        let wall = self.wall.first_due(wall).map(|timer| urgency(wall, timer));
        mono.max(wall).map(|(_, _, key)| key)
    }

    /// Judges a run that is due, or a task whose `until` may have passed.
    #[inline]
    fn consider(&mut self, key: Key, now: Now, start: Start) -> Verdict {
        if self.is_cancelled(key) {
            // Left for the sweep, so that it is the cancelling call that drops the closure.
            return self.hold(key, None, RecheckAt::NEVER, now);
        }
        if self.table[key].plan().is_none() {
            return match start {
                Start::IfClear(_) => Verdict::Start(StartReason::Due),
                Start::NotYet => {
                    self.hold(key, Some(Requirements::default()), RecheckAt::NEVER, now)
                }
            };
        }
        let (since, ready_at) = (self.table[key].due_since(now), self.ready_at(key, now));
        let plan = self.table[key].planned();
        let (requirements, recheck) = match plan.eligibility(since, ready_at, now) {
            Eligibility::Expired => return Verdict::Expire,
            Eligibility::Late => return Verdict::Skip,
            Eligibility::Good { requirements, recheck } => (requirements, recheck),
        };
        if plan.paused || self.has_running_namesake(key) {
            return self.hold(key, None, recheck, now);
        }
        match start {
            Start::IfClear(traffic) if self.held.is_clear(&requirements, traffic, now.mono) => {
                Verdict::Start(self.table[key].planned().start_reason(traffic, now.mono))
            }
            _ => self.hold(key, Some(requirements), recheck, now),
        }
    }

    /// Has the next poll look again at a run that is held.
    pub(super) fn reconsider(&mut self, key: Key) {
        if self.table[key].phase == Phase::Held {
            self.set_recheck(key, RecheckAt::AT_ONCE);
        }
    }

    /// When a due run could have started, if its worker had woken on time.
    #[inline]
    fn ready_at(&self, key: Key, now: Now) -> Moment {
        let task = &self.table[key];
        match task.pending().filter(|_| task.phase != Phase::Held) {
            Some(due) if now.mono_of(due) >= self.no_worker_until => due,
            Some(_) => Moment::Mono(self.no_worker_until),
            None => Moment::Mono(now.mono),
        }
    }

    fn hold(
        &mut self,
        key: Key,
        requirements: Option<Requirements>,
        recheck: RecheckAt,
        now: Now,
    ) -> Verdict {
        if self.table[key].phase != Phase::Held {
            self.dequeue(key);
            let task = &mut self.table[key];
            (task.due, task.phase) = (task.due_since(now).nanos(), Phase::Held);
        }
        self.held.put(key, requirements);
        self.set_recheck(key, recheck);
        Verdict::Held
    }

    #[inline(always)]
    fn start(&mut self, key: Key, reason: StartReason, now: Now) -> Claim {
        self.dequeue(key);
        let id = self.id(key);
        let task = &mut self.table[key];
        let since = task.due_since(now);
        let mut came_due = task.pending().map_or(since, |due| now.mono_of(due));
        task.phase = Phase::Running;
        let attempt = task.plan_mut().map_or(1, |plan| plan.start(since, now));
        let job = self.jobs.take(task.job.take().expect("a task that waits has its closure"));
        let name = task.name.clone();
        let timeout = task.plan().and_then(|plan| plan.options.timeout);

        self.stats.running += 1;
        self.stats.starts += 1;
        self.stats.starts_at_idle += u64::from(reason == StartReason::Idle);
        self.stats.starts_at_cap += u64::from(reason == StartReason::MaxWait);
        if let Some(plan) = self.table[key].plan() {
            came_due = came_due.min(plan.due_since());
            self.begin_try(key, now);
        }
        self.readers.publish(|| Event::Started { id, name: name.to_string(), reason, attempt });
        Claim { id, name, job, reason, attempt, timeout, came_due, started: now.mono }
    }

    fn skip(&mut self, key: Key, now: Now) -> Teardown {
        let notice = self.note_skip(key, NoticeKind::TooLate);
        self.table[key].planned().skip(now);
        if self.requeue(key, now) {
            return Teardown { notice, ..Teardown::empty(self.id(key)) };
        }
        Teardown { notice, ..self.end(key, self.table[key].natural_end()) }
    }

    fn expire(&mut self, key: Key, now: Now) -> Teardown {
        let is_due = self.table[key].pending().is_some_and(|due| now.since(due).is_some());
        let notice = if is_due { self.note_skip(key, NoticeKind::PastUntil) } else { None };
        Teardown { notice, ..self.end(key, self.table[key].natural_end()) }
    }

    pub(super) fn note_skip(&mut self, key: Key, reason: NoticeKind) -> Option<Box<Notice>> {
        self.table[key].extra().history.skips += 1;
        let (id, name) = (self.id(key), &self.table[key].name);
        self.stats.skipped += 1;
        self.readers.publish(|| Event::Skipped { id, name: name.to_string() });
        Notice::new(name, reason)
    }
}
