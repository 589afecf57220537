//! The options that hold a due run, skip it, or end the task: `when_idle`, `lane`, `skip_if_late` and `until`.

use super::{Plan, Slot};
use crate::load::idle::Traffic;
use crate::schedule::requirements::{Eligibility, Lane, Permits, RecheckAt, Requirements};
use crate::types::info::StartReason;
use crate::util::time::{Moment, Now, TICK, Time};

impl Plan {
    /// Judges a run that came due at `since` and has not started. With `skip_if_late`, the run first comes to
    /// stand for the latest slot that has passed.
    pub(crate) fn eligibility(&mut self, since: Time, now: Now) -> Eligibility {
        if now.wall > self.options.end() {
            return Eligibility::Expired;
        }
        let Some(late_at) = self.late_at(now) else {
            return Eligibility::Late;
        };
        let since = self.owed_since.unwrap_or(since);
        let mut recheck = self.expiry().or_at(late_at);
        let mut requirements = Requirements { permits: self.permits(), quiet: None };
        match self.options.when_idle {
            Some(idle) if now.mono < since + idle.max_wait && !self.is_run_now() => {
                requirements.quiet = Some(idle.quiet);
                recheck = recheck.or_at(Moment::Mono(since + idle.max_wait));
            }
            // Past `max_wait` a run goes out of turn, but it never overlaps in a lane that it named.
            _ if requirements.permits.lane == Some(Lane::Idle) => requirements.permits.lane = None,
            _ => {}
        }
        Eligibility::Good { requirements, recheck }
    }

    /// When `until` has passed.
    pub(crate) fn expiry(&self) -> RecheckAt {
        RecheckAt::NEVER.or_at(Moment::Wall(self.options.end() + TICK))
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

    pub(super) fn may_start_at(&self, moment: Moment, now: Now) -> bool {
        now.wall_of(moment).max(now.wall) <= self.options.end()
    }

    /// When the due run becomes too late to start, or `None` if it already is.
    fn late_at(&mut self, now: Now) -> Option<Moment> {
        let exempt = self.is_by_run_now() || self.retry_at.is_some();
        let (Some(limit), Some(slot), false) = (self.options.skip_if_late, self.slot, exempt)
        else {
            return Some(Moment::Mono(Time::NEVER));
        };
        if let Some(latest) = self.cadence.latest(slot.plain, now) {
            // The run is due already, so the jitter of the slot that it now stands for has passed.
            let jitter = self.draw_jitter(latest, now).min(now.since(latest)?);
            self.slot = Some(Slot { plain: latest, jitter });
        }
        Some(self.slot?.due() + limit + TICK).filter(|&late_at| now.since(late_at).is_none())
    }
}
