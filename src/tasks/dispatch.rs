//! From due to running: what a worker should do now, and when it should look again.

use std::cmp::Reverse;
use std::hint::black_box;
use std::time::Duration;

use super::near::Timer;
use super::task::{Phase, Task};
use super::{Fetch, TaskStore, Teardown};
use crate::load::idle::{Idleness, Traffic};
use crate::schedule::plan::{Eligibility, RecheckAt, Requirements};
use crate::types::events::Event;
use crate::types::info::{StartReason, TaskId};
use crate::types::name::Name;
use crate::util::table::Key;
use crate::util::time::{Moment, Now, TICK, Time, Wall};

/// A step back of the wall clock beyond this is a correction: cron goes on from the new time.
const CORRECTION: Duration = Duration::from_secs(3 * 60 * 60);

/// A run that has started, as far as the ledger knows.
pub(crate) struct Claim<J> {
    pub(crate) id: TaskId,
    pub(crate) name: Name,
    pub(crate) job: J,
    pub(crate) reason: StartReason,
    pub(crate) attempt: u32,
    pub(crate) started: Time,
}

pub(crate) enum Work<J> {
    Run(Claim<J>),
    End(Teardown<J>),
}

/// When there can next be work.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Look {
    pub(crate) at: Time,
    /// Also when the count of requests reaches zero.
    pub(crate) at_zero: bool,
}

impl<J: Fetch> TaskStore<J> {
    /// The next thing for a worker to do.
    pub(crate) fn poll(&mut self, now: Now, traffic: Traffic) -> Option<Work<J>> {
        self.note_clock(now);
        while let Some(&(end, key)) = self.ends.first()
            && end < now.wall
        {
            self.ends.pop_first();
            if self.table[key].pending().is_some() && !self.is_cancelled(key) {
                return Some(Work::End(self.expire(key, now)));
            }
        }
        // Reviews only put runs back in line, so that the first due is still the first to start.
        while let Some(key) = self.blocked.due_for_review(now) {
            if let work @ Some(_) = self.consider(key, now, None) {
                return work;
            }
        }
        while let Some(id) = self.favoured.pop() {
            let due = self.get(id).filter(|task| task.may_jump_the_queue(now));
            if let work @ Some(_) =
                due.is_some().then(|| self.consider(id.key, now, Some(traffic))).flatten()
            {
                return work;
            }
        }
        // Whatever is held was seen to be due before whatever is still in a wheel.
        loop {
            let key =
                self.blocked.first_clear(traffic, now.mono).or_else(|| self.first_due(now))?;
            if let work @ Some(_) = self.consider(key, now, Some(traffic)) {
                return work;
            }
        }
    }

    /// `wall_check` is the longest that the wall clock may go unwatched.
    pub(crate) fn next_look(&self, now: Now, traffic: Traffic, wall_check: Duration) -> Look {
        let outlook = self.blocked.outlook(traffic, now.mono);
        let held = match outlook {
            Idleness::Idle => Some(now.mono),
            Idleness::NotBefore(deadline) => Some(deadline),
            Idleness::AfterZero => None,
        };
        let end = self.ends.first().map(|&(end, _)| end + TICK);
        let (recheck, wall_review) = self.blocked.next_review();
        let wall = [self.wall.earliest().map(Wall::from_nanos), end, wall_review]
            .into_iter()
            .flatten()
            .min();
        let times = [
            held,
            recheck,
            self.mono.earliest().map(Time::from_nanos),
            wall.map(|wall| now.mono_of(Moment::Wall(wall)).min(now.mono + wall_check)),
        ];
        let at = times.into_iter().flatten().min().unwrap_or(Time::NEVER);
        Look { at, at_zero: outlook == Idleness::AfterZero }
    }

    /// Starts a task from `schedule` whose thread has finished waiting. `None` if it is paused or
    /// cancelled.
    pub(crate) fn claim_on_own_thread(
        &mut self,
        id: TaskId,
        reason: StartReason,
        now: Now,
    ) -> Option<Claim<J>> {
        let paused = self.get(id)?.plan().is_some_and(|plan| plan.paused);
        (!paused && !self.is_cancelled(id.key)).then(|| self.start(id.key, reason, now))
    }

    /// Sends cron tasks on from the new time, if the wall clock has been corrected backwards.
    #[inline]
    pub(crate) fn note_clock(&mut self, now: Now) {
        let expected = self.seen.replace(now).map(|seen| seen.wall_of(Moment::Mono(now.mono)));
        if expected.is_some_and(|expected| expected.min(Wall::LAST) > now.wall + CORRECTION) {
            self.correct(now);
        }
    }

    #[cold]
    fn correct(&mut self, now: Now) {
        let planned = self.table.iter().filter(|(_, task)| task.plan().is_some());
        for key in planned.map(|(key, _)| key).collect::<Vec<_>>() {
            let task = &mut self.table[key];
            if task.planned().correct(now) && task.pending().is_some() {
                self.requeue(key, now);
            }
        }
    }

    /// The timer that has been due the longest, on either time line.
    fn first_due(&mut self, now: Now) -> Option<Key> {
        let (mono, wall) = (now.mono.nanos(), now.wall.nanos());
        let mono = self.mono.first_due(&mut self.table, mono).map(|timer| (mono, timer));
        let wall = self.wall.first_due(&mut self.table, wall).map(|timer| (wall, timer));
        let urgency = |(now, timer): (u64, Timer)| (now - timer.due, Reverse(timer.serial));
        let (wheel, (_, first)) = if mono.map(urgency) > wall.map(urgency) {
            (&self.mono, mono?)
        } else {
            (&self.wall, wall?)
        };

        // Timers lie in memory as they were added, not as they come due, so each run would begin with
        // three cache misses in a row. Taken for a batch of runs together, the misses overlap.
        let batch = wheel.batch_ahead();
        for key in batch.clone() {
            let Task { serial, position, phase, membership, job, extra, .. } = &self.table[key];
            black_box((*serial, *position, *phase, *membership, job.is_some(), extra.is_some()));
        }
        for key in batch {
            let task = &mut self.table[key];
            self.groups.fetch(task);
            task.job = task.job.take().map(J::fetch);
        }
        Some(first.key)
    }

    /// Starts, skips or holds a due run. It can start only if `traffic` is given.
    pub(super) fn consider(
        &mut self,
        key: Key,
        now: Now,
        traffic: Option<Traffic>,
    ) -> Option<Work<J>> {
        if self.is_cancelled(key) {
            // Left for the sweep, so that it is the cancelling call that drops the closure.
            self.hold(key, None, RecheckAt::NEVER, now);
            return None;
        }
        let since = self.table[key].due_since(now);
        let Some(plan) = self.table[key].plan_mut() else {
            return Some(Work::Run(self.start(key, StartReason::Due, now)));
        };
        let (requirements, recheck) = match plan.eligibility(since, now) {
            Eligibility::Expired => return Some(Work::End(self.expire(key, now))),
            Eligibility::Late => return self.skip(key, now).map(Work::End),
            Eligibility::Good { requirements, recheck } => (requirements, recheck),
        };
        let (paused, permits) = (plan.paused, plan.permits());
        let reason = traffic.map(|traffic| plan.start_reason(traffic, now.mono));
        let blocked = paused || self.has_running_namesake(key);
        let clear =
            traffic.is_some_and(|traffic| self.blocked.is_clear(&requirements, traffic, now.mono));
        let Some(reason) = reason.filter(|_| clear && !blocked) else {
            self.hold(key, (!blocked).then_some(requirements), recheck, now);
            return None;
        };
        self.blocked.occupy(permits);
        Some(Work::Run(self.start(key, reason, now)))
    }

    /// Has the next poll take this task before its turn, if it is due.
    pub(crate) fn favour(&mut self, id: TaskId) {
        self.favoured.push(id);
    }

    /// Has the next poll look again at a run that is held.
    pub(super) fn reconsider(&mut self, key: Key) {
        if self.table[key].phase == Phase::Held {
            self.blocked.put(key, None, RecheckAt::AT_ONCE);
        }
    }

    fn has_running_namesake(&self, key: Key) -> bool {
        self.namesakes(key).iter().any(|&other| self.table[other].phase == Phase::Running)
    }

    fn hold(&mut self, key: Key, requirements: Option<Requirements>, recheck: RecheckAt, now: Now) {
        if self.table[key].phase != Phase::Held {
            self.dequeue(key);
            let task = &mut self.table[key];
            (task.due, task.phase) = (task.due_since(now).nanos(), Phase::Held);
        }
        self.blocked.put(key, requirements, recheck);
    }

    #[inline]
    fn start(&mut self, key: Key, reason: StartReason, now: Now) -> Claim<J> {
        self.dequeue(key);
        let id = self.id(key);
        let task = &mut self.table[key];
        task.phase = Phase::Running;
        let attempt = task.plan_mut().map_or(1, |plan| plan.start(now));
        let job = task.job.take().expect("a task that waits has its closure");
        let name = task.name.clone();

        self.stats.running += 1;
        self.stats.starts += 1;
        self.stats.starts_at_idle += u64::from(reason == StartReason::Idle);
        self.stats.starts_at_cap += u64::from(reason == StartReason::MaxWait);
        self.readers.publish(|| Event::Started { id, name: name.to_string(), reason, attempt });
        Claim { id, name, job, reason, attempt, started: now.mono }
    }

    fn skip(&mut self, key: Key, now: Now) -> Option<Teardown<J>> {
        self.note_skip(key);
        self.table[key].planned().pass_slot(now);
        (!self.requeue(key, now)).then(|| self.end(key, self.table[key].natural_end()))
    }

    /// Ends a task whose `until` has passed.
    fn expire(&mut self, key: Key, now: Now) -> Teardown<J> {
        if self.table[key].pending().is_some_and(|due| now.since(due).is_some()) {
            self.note_skip(key);
        }
        self.end(key, self.table[key].natural_end())
    }

    fn note_skip(&mut self, key: Key) {
        let (id, name) = (self.id(key), &self.table[key].name);
        self.stats.skipped += 1;
        self.readers.publish(|| Event::Skipped { id, name: name.to_string() });
    }
}
