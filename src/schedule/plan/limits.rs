//! The options that hold a due run, skip it, or end the task: `when_idle`, `lane`, `skip_if_late` and `until`.

use std::time::Duration;

use super::{Plan, Slot};
use crate::load::idle::Traffic;
use crate::schedule::requirements::{
    Eligibility, IdleWait, Lane, Permits, RecheckAt, Requirements,
};
use crate::types::info::StartReason;
use crate::util::time::{Moment, Now, TICK, Time};

/// How long past `until` or `skip_if_late` a run can start that nothing but its worker's wake-up has delayed.
const LATE_WAKE_UP: Duration = Duration::from_millis(100);

impl Plan {
    /// Judges a run that came due at `since` and has not started. `ready_at` is when it could have started if
    /// its worker had woken on time. With `skip_if_late`, the run first comes to stand for the latest slot
    /// that has passed.
    pub(crate) fn eligibility(&mut self, since: Time, ready_at: Moment, now: Now) -> Eligibility {
        if !self.options.allows(ready_at, now) || now.wall > self.options.end() + LATE_WAKE_UP {
            return Eligibility::Expired;
        }
        let Some(late_at) = self.late_at(ready_at, now) else {
            return Eligibility::Late;
        };
        let idle_wait = self.idle_wait(since, now.mono);
        let mut recheck = late_at.or_at(self.past_until(self.options.tolerance));
        if let Some(wait) = idle_wait {
            recheck = recheck.or_at(Moment::Mono(wait.ends));
        }
        Eligibility::Good { requirements: self.requirements(idle_wait), recheck }
    }

    /// `None` if a run that came due at `since` need not wait for idle, or need not any more.
    pub(crate) fn idle_wait(&self, since: Time, now: Time) -> Option<IdleWait> {
        let idle = self.options.when_idle.filter(|_| !self.is_run_now())?;
        let ends = self.owed_since.unwrap_or(since) + idle.max_wait;
        (now < ends).then_some(IdleWait { quiet: idle.quiet, ends })
    }

    /// What the due run needs in order to start.
    pub(crate) fn requirements(&self, idle_wait: Option<IdleWait>) -> Requirements {
        let mut permits = self.permits();
        // Past `max_wait` a run goes out of turn, but it never overlaps in a lane that it named.
        if idle_wait.is_none() && permits.lane == Some(Lane::Idle) {
            permits.lane = None;
        }
        Requirements { permits, quiet: idle_wait.map(|wait| wait.quiet) }
    }

    /// When a task that is still waiting in a wheel has missed its `until`.
    pub(crate) fn expiry(&self) -> RecheckAt {
        RecheckAt::NEVER.or_at(self.past_until(LATE_WAKE_UP))
    }

    fn past_until(&self, margin: Duration) -> Moment {
        Moment::Wall(self.options.end() + margin + TICK)
    }

    /// Why the due run would be starting, if it started now.
    pub(crate) fn start_reason(&self, traffic: Traffic, now: Time) -> StartReason {
        match self.options.when_idle.filter(|_| !self.is_run_now()) {
            None => StartReason::Due,
            Some(idle) if traffic.is_idle(idle.quiet, now) => StartReason::Idle,
            Some(_) => StartReason::MaxWait,
        }
    }

    pub(crate) fn permits(&self) -> Permits {
        let uses_idle_quota = self.options.when_idle.is_some();
        let named = self.options.lane.clone().map(Lane::Named);
        Permits { lane: named.or(uses_idle_quota.then_some(Lane::Idle)), uses_idle_quota }
    }

    /// When the due run becomes too late to start, or `None` if it already is.
    fn late_at(&mut self, ready_at: Moment, now: Now) -> Option<RecheckAt> {
        let exempt = self.is_by_run_now() || self.retry_at.is_some();
        let (Some(limit), Some(slot), false) = (self.options.skip_if_late, self.slot, exempt)
        else {
            return Some(RecheckAt::NEVER);
        };
        if let Some(latest) = self.cadence.latest(slot.plain, now) {
            // The run is due already, so the jitter of the slot that it now stands for has passed.
            let jitter = self.draw_slot_jitter(latest, now).min(now.since(latest)?);
            self.slot = Some(Slot { plain: latest, jitter });
        }
        let extra_run = self.extra_run_if_come(now).filter(|_| !self.has_slot_come(now));
        let (slot, allowed) = (self.slot?.due(), limit.saturating_add(self.options.tolerance));
        let late_at = extra_run.unwrap_or(slot) + allowed + TICK;
        // A step of the wall clock can make the slot late before the extra run is.
        let recheck = RecheckAt::NEVER.or_at(late_at).or_at(slot + allowed + TICK);
        now.since(late_at + self.forgiven_delay(ready_at, now)).is_none().then_some(recheck)
    }

    /// How much of a run's lateness is put down to its worker's wake-up.
    fn forgiven_delay(&self, ready_at: Moment, now: Now) -> Duration {
        if !self.options.forgives_wake_up {
            return Duration::ZERO;
        }
        let ready_at = now.mono_of(ready_at).max(self.waiting_since);
        now.mono.since(ready_at).min(LATE_WAKE_UP)
    }
}

#[cfg(all(test, not(offpeak_loom)))]
mod tests {
    use std::time::UNIX_EPOCH;

    use support::{ms, secs};

    use super::*;
    use crate::schedule::options::TaskOptions;
    use crate::schedule::repeat::Cadence;
    use crate::util::time::Wall;

    fn at(time: Duration) -> Now {
        Now { mono: Time::ZERO + time, wall: Wall::new(UNIX_EPOCH + time) }
    }

    /// As on the real clock: due at each second, and late after 10 ms.
    fn strict_series(added: Duration) -> Plan {
        let options = TaskOptions {
            skip_if_late: Some(ms(10)),
            forgives_wake_up: true,
            ..TaskOptions::default()
        };
        let (first, rng) = (Moment::Mono(at(secs(1)).mono), fastrand::Rng::with_seed(0));
        Plan::new(options, Cadence::FixedRate(secs(1)), first, at(added), rng)
    }

    fn is_late(plan: &mut Plan, ready_at: Duration, now: Duration) -> bool {
        let ready_at = at(ready_at).mono;
        plan.eligibility(ready_at, Moment::Mono(ready_at), at(now)) == Eligibility::Late
    }

    #[test]
    fn a_late_wake_up_is_forgiven_for_100_ms_if_the_run_was_ready_in_time() {
        let judge = |ready_at, now| is_late(&mut strict_series(ms(0)), ms(ready_at), ms(now));
        assert!(!judge(1000, 1110));
        assert!(judge(1000, 1111));
        assert!(!judge(1010, 1050));
        assert!(judge(1011, 1050));
    }

    #[test]
    fn a_run_is_not_ready_before_its_task_is_added_or_while_the_run_before_it_lasts() {
        assert!(is_late(&mut strict_series(ms(1050)), secs(1), ms(1050)));

        let mut plan = strict_series(ms(0));
        plan.start(at(secs(1)).mono, at(secs(1)));
        plan.finish(false, at(ms(2050)));
        assert!(is_late(&mut plan, secs(2), ms(2050)));
    }
}
