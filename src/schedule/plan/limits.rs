//! The options that hold a due run, skip it, or end the task: `when_idle`, `lane`, `skip_if_late` and `until`.

use std::time::Duration;

use super::{Plan, Slot};
use crate::load::idle::Traffic;
use crate::schedule::requirements::{
    Eligibility, IdleWait, Lane, Permits, RecheckAt, Requirements,
};
use crate::types::info::StartReason;
use crate::util::time::{Moment, Now, TICK, Time};

/// How long after `until` a run can start whose time had come by then, and that nothing but its worker's
/// wake-up has delayed.
const LATE_WAKE_UP: Duration = Duration::from_millis(100);

impl Plan {
    /// Judges a run that came due at `since` and has not started. `ready_at` is when it could have started if
    /// its worker had woken on time. With `skip_if_late`, the run first comes to stand for the latest slot
    /// that has passed.
    pub(crate) fn eligibility(&mut self, since: Time, ready_at: Moment, now: Now) -> Eligibility {
        if !self.options.allows(ready_at, now) || now.wall > self.options.end() + LATE_WAKE_UP {
            return Eligibility::Expired;
        }
        let Some(late_at) = self.late_at(now) else {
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
    fn late_at(&mut self, now: Now) -> Option<RecheckAt> {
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
        now.since(late_at).is_none().then_some(recheck)
    }
}
