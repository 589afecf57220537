//! A task's options as they were given, and whether they make a schedule.

use std::time::{Duration, SystemTime};

#[cfg(feature = "cron")]
use super::cron::Cron;
use super::repeat::Cadence;
use super::retry::Retry;
use crate::types::error::ScheduleError;
use crate::types::name::Name;
use crate::util::time::{Moment, Now, Wall};

/// What [`unique`](crate::TaskBuilder::unique) does when a unique task of the same name still has
/// a run to come. Neither choice disturbs a run in progress.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OnDuplicate {
    /// Keep that task, drop the new closure and return the old task's handle: triggers merge.
    Keep,
    /// Take away that task's runs to come, and add the new task: a debounce.
    Replace,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct WhenIdle {
    pub(crate) quiet: Duration,
    pub(crate) max_wait: Duration,
}

/// When the first run is asked for.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Start {
    pub(crate) after: Option<Duration>,
    pub(crate) at: Option<SystemTime>,
}

/// How later runs are asked for.
#[derive(Debug, Default)]
pub(crate) struct Repeat {
    pub(crate) every: Option<Duration>,
    pub(crate) fixed_delay: bool,
    #[cfg(feature = "cron")]
    pub(crate) cron: Option<String>,
    #[cfg(feature = "cron")]
    pub(crate) zone: Option<String>,
}

/// The options that stay with a task for its whole life.
#[derive(Debug, Default)]
pub(crate) struct TaskOptions {
    pub(crate) times: Option<u32>,
    pub(crate) until: Option<SystemTime>,
    pub(crate) jitter: Option<Duration>,
    pub(crate) when_idle: Option<WhenIdle>,
    pub(crate) skip_if_late: Option<Duration>,
    pub(crate) lane: Option<Name>,
    pub(crate) retry: Option<Retry>,
    pub(crate) unique: Option<OnDuplicate>,
}

impl Start {
    /// The first slot, if one was asked for.
    pub(crate) fn slot(self, now: Now) -> Result<Option<Moment>, ScheduleError> {
        match (self.after, self.at) {
            (Some(_), Some(_)) => Err(ScheduleError::Clash("after", "at")),
            (Some(delay), None) => Ok(Some(Moment::Mono(now.mono + delay))),
            (None, at) => Ok(at.map(|at| Moment::Wall(Wall::new(at)))),
        }
    }
}

impl Repeat {
    /// The cadence and its first slot.
    pub(crate) fn resolve(
        self,
        start: Start,
        now: Now,
    ) -> Result<(Cadence, Moment), ScheduleError> {
        let cadence = match (self.every, self.fixed_delay) {
            (None, false) => Cadence::Once,
            (None, true) => return Err(ScheduleError::Needs("fixed_delay", "every")),
            (Some(Duration::ZERO), _) => return Err(ScheduleError::ZeroPeriod),
            (Some(period), false) => Cadence::FixedRate(period),
            (Some(period), true) => Cadence::FixedDelay(period),
        };
        #[cfg(feature = "cron")]
        if let Some(pattern) = self.cron {
            let rivals = [
                ("every", self.every.is_some()),
                ("after", start.after.is_some()),
                ("at", start.at.is_some()),
            ];
            if let Some((rival, _)) = rivals.into_iter().find(|&(_, given)| given) {
                return Err(ScheduleError::Clash("cron", rival));
            }
            let cron = Cron::new(&pattern, self.zone.as_deref())?;
            let first = cron.after(now.wall).ok_or(ScheduleError::NeverMatches(pattern))?;
            return Ok((Cadence::Cron(Box::new(cron)), Moment::Wall(first)));
        } else if self.zone.is_some() {
            return Err(ScheduleError::Needs("in_zone", "cron"));
        }
        let after_one_period = Moment::Mono(now.mono + self.every.unwrap_or_default());
        Ok((cadence, start.slot(now)?.unwrap_or(after_one_period)))
    }
}

impl TaskOptions {
    /// The last time at which a run may start.
    pub(crate) fn end(&self) -> Wall {
        self.until.map_or(Wall::NEVER, Wall::new)
    }

    pub(crate) fn check(
        &self,
        cadence: &Cadence,
        first: Moment,
        now: Now,
    ) -> Result<(), ScheduleError> {
        match (self.times, cadence) {
            (Some(0), _) => return Err(ScheduleError::ZeroTimes),
            (Some(times @ 2..), Cadence::Once) => {
                return Err(ScheduleError::TimesWithoutPeriod(times));
            }
            _ => {}
        }
        let first = now.wall_of(first).max(now.wall);
        if let Some(until) = self.until.filter(|_| self.end() < first) {
            let early = first.since(self.end());
            return Err(ScheduleError::UntilBeforeFirstRun { until, early });
        }
        self.retry.map_or(Ok(()), Retry::check)
    }
}
