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
    ///
    /// The trigger shares that task's fate. If the task is cancelled, by its own token too, or its run is
    /// skipped or fails, nothing runs for the trigger. The new options and token are not used.
    Keep,
    /// Take away that task's runs to come, and add the new task: a debounce, or a schedule that is reloaded.
    ///
    /// Nothing that is owed is forgotten, along any chain of replacements:
    ///
    /// - If the old run had come due, the new one's `max_wait` counts from then. It still never starts before
    ///   it is due itself.
    /// - A new series takes over a run that had come due, or that waits for a retry or was deferred. It keeps
    ///   its own slots.
    /// - If the old task was paused, so is the new one. Resuming that also resumes the old task's run.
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
    pub(crate) catch_up: Option<LastRun>,
    #[cfg(feature = "cron")]
    pub(crate) cron: Option<String>,
    #[cfg(feature = "cron")]
    pub(crate) zone: Option<String>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum LastRun {
    Never,
    At(SystemTime),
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
    pub(crate) max_delay: Option<Duration>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) catches_up: bool,
    /// A time that is this much after `until` or `skip_if_late` counts as on it. The real clock moves on
    /// between the user's reading of it and ours.
    pub(crate) tolerance: Duration,
    /// `skip_if_late` allows for a worker that wakes late. On a manual clock only a `jump` makes one late, and
    /// that is a stall which the test has asked for.
    pub(crate) forgives_wake_up: bool,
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

    /// Refuses `after` and `at`, for an option that sets the first run itself.
    fn exclude(self, option: &'static str) -> Result<(), ScheduleError> {
        match self {
            Self { after: Some(_), .. } => Err(ScheduleError::Clash(option, "after")),
            Self { at: Some(_), .. } => Err(ScheduleError::Clash(option, "at")),
            Self { .. } => Ok(()),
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
        let (cadence, usual_first) = self.cadence(start, now)?;
        let Some(last_run) = self.catch_up else {
            return Ok((cadence, start.slot(now)?.unwrap_or(usual_first)));
        };
        start.exclude("catch_up")?;
        let next = match (&cadence, last_run) {
            (Cadence::Once, _) => return Err(ScheduleError::CatchUpWithoutPeriod),
            (_, LastRun::Never) => None,
            (_, LastRun::At(time)) => cadence.after_run_at(Wall::new(time).min(now.wall), now),
        };
        let to_come = next.filter(|&next| now.since(next).is_none());
        Ok((cadence, to_come.unwrap_or(Moment::Mono(now.mono))))
    }

    /// The cadence, and its first slot if no option sets that.
    #[cfg_attr(not(feature = "cron"), expect(unused_variables))]
    fn cadence(&self, start: Start, now: Now) -> Result<(Cadence, Moment), ScheduleError> {
        let cadence = match (self.every, self.fixed_delay) {
            (None, false) => Cadence::Once,
            (None, true) => return Err(ScheduleError::Needs("fixed_delay", "every")),
            (Some(Duration::ZERO), _) => return Err(ScheduleError::ZeroPeriod),
            (Some(period), false) => Cadence::FixedRate(period),
            (Some(period), true) => Cadence::FixedDelay(period),
        };
        #[cfg(feature = "cron")]
        if let Some(pattern) = &self.cron {
            if self.every.is_some() {
                return Err(ScheduleError::Clash("cron", "every"));
            }
            start.exclude("cron")?;
            let cron = Cron::new(pattern, self.zone.as_deref())?;
            let first =
                cron.after(now.wall).ok_or_else(|| ScheduleError::NeverMatches(pattern.clone()))?;
            return Ok((Cadence::Cron(Box::new(cron)), Moment::Wall(first)));
        } else if self.zone.is_some() {
            return Err(ScheduleError::Needs("in_zone", "cron"));
        }
        Ok((cadence, Moment::Mono(now.mono + self.every.unwrap_or_default())))
    }
}

impl TaskOptions {
    /// The last time at which a run may start.
    pub(crate) fn end(&self) -> Wall {
        self.until.map_or(Wall::NEVER, Wall::new)
    }

    /// Whether `moment` is no later than `until`.
    pub(crate) fn allows(&self, moment: Moment, now: Now) -> bool {
        match moment {
            Moment::Wall(wall) => wall <= self.end(),
            Moment::Mono(_) => now.wall_of(moment) <= self.end() + self.tolerance,
        }
    }

    /// Whether a run that is due at `moment` can start before `until` has passed.
    pub(crate) fn may_start_at(&self, moment: Moment, now: Now) -> bool {
        self.allows(moment, now) && self.allows(Moment::Mono(now.mono), now)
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
        if let Some(until) = self.until.filter(|_| !self.may_start_at(first, now)) {
            let early = now.wall_of(first).max(now.wall).since(self.end());
            return Err(ScheduleError::UntilBeforeFirstRun { until, early });
        }
        if let Some(limit) = self.max_delay.filter(|_| self.unique != Some(OnDuplicate::Replace)) {
            return Err(ScheduleError::MaxDelayWithoutReplace(limit));
        }
        if self.timeout == Some(Duration::ZERO) {
            return Err(ScheduleError::ZeroTimeout);
        }
        self.retry.map_or(Ok(()), Retry::check)
    }
}
