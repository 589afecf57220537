//! What a due run can be waiting for.

use std::time::Duration;

use crate::types::name::Name;
use crate::util::time::{Moment, Time, Wall};

/// What runs take turns in.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lane {
    Named(Name),
    /// Shared by the `when_idle` tasks that name no lane.
    Idle,
}

/// What a run takes up while it lasts.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Permits {
    pub(crate) lane: Option<Lane>,
    /// `when_idle` runs together may have half of the workers: the *idle quota*.
    pub(crate) uses_idle_quota: bool,
}

/// What a due run waits for.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Requirements {
    /// These must be free.
    pub(crate) permits: Permits,
    pub(crate) quiet: Option<Duration>,
}

/// A due run's wait for the server to be idle.
#[derive(Clone, Copy, Debug)]
pub(crate) struct IdleWait {
    pub(crate) quiet: Duration,
    /// When its `max_wait` has passed.
    pub(crate) ends: Time,
}

/// What time has done to a due run.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Eligibility {
    /// `until` has passed.
    Expired,
    /// `skip_if_late` applies.
    Late,
    /// It may start once it has what it needs. That can change at `recheck`.
    Good { requirements: Requirements, recheck: RecheckAt },
}

/// When a run that has not started must be judged again: at whichever of these comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RecheckAt {
    pub(crate) mono: Time,
    pub(crate) wall: Wall,
}

impl RecheckAt {
    pub(crate) const NEVER: Self = Self { mono: Time::NEVER, wall: Wall::NEVER };
    pub(crate) const AT_ONCE: Self = Self { mono: Time::ZERO, ..Self::NEVER };

    pub(crate) fn or_at(self, moment: Moment) -> Self {
        match moment {
            Moment::Mono(time) => Self { mono: self.mono.min(time), ..self },
            Moment::Wall(time) => Self { wall: self.wall.min(time), ..self },
        }
    }

    /// Those of the two times that will come.
    pub(crate) fn moments(self) -> impl Iterator<Item = Moment> {
        let moments = [Moment::Mono(self.mono), Moment::Wall(self.wall)];
        moments.into_iter().filter(|moment| moment.nanos() != u64::MAX)
    }
}

impl Default for RecheckAt {
    fn default() -> Self {
        Self::NEVER
    }
}
