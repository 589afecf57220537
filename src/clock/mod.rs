//! Reading the time and sleeping, on the system's clock or a manual one.

mod manual;
mod timeline;

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

pub use manual::ManualClock;
pub(crate) use timeline::{Registration, ThreadRegistration};
use timeline::{Role, Timeline};

use crate::types::name::Name;
use crate::util::event_count::{Deadline, Listener};
use crate::util::time::{Moment, Now, Time, Wall};

/// How often the system's wall clock is compared with the deadlines that follow it. Nothing
/// announces a step or a resume from suspend.
const WALL_CHECK: Duration = Duration::from_secs(4);

/// How long one reading of the wall clock serves for.
const WALL_FRESH: Duration = Duration::from_micros(20);

/// See [`Clock::tolerance`].
const TOLERANCE: Duration = Duration::from_millis(2);

#[derive(Clone)]
pub(crate) enum Clock {
    System { origin: Instant },
    Manual(Arc<Timeline>),
}

impl Clock {
    pub(crate) fn new(manual: Option<ManualClock>) -> Self {
        match manual {
            Some(clock) => Self::Manual(clock.timeline),
            None => Self::System { origin: Instant::now() },
        }
    }

    pub(crate) fn is_manual(&self) -> bool {
        matches!(self, Self::Manual(_))
    }

    #[inline]
    pub(crate) fn now(&self) -> Time {
        match self {
            Self::System { origin } => Time::ZERO + origin.elapsed(),
            Self::Manual(timeline) => timeline.now(),
        }
    }

    /// A reading that costs a seventh of [`now`](Self::now) and is good to a few milliseconds.
    /// It can be compared only with others of its kind.
    #[inline]
    pub(crate) fn rough_now(&self) -> u64 {
        match self {
            Self::System { .. } => coarsetime::Instant::now_without_cache_update().as_ticks(),
            Self::Manual(timeline) => timeline.now().nanos(),
        }
    }

    /// The time since a reading of [`rough_now`](Self::rough_now).
    pub(crate) fn rough_since(&self, earlier: u64) -> Duration {
        let ticks = self.rough_now().saturating_sub(earlier);
        match self {
            Self::System { .. } => coarsetime::Duration::from_ticks(ticks).into(),
            Self::Manual(_) => Duration::from_nanos(ticks),
        }
    }

    pub(crate) fn read(&self) -> Now {
        let (mono, wall) = match self {
            Self::System { .. } => {
                // First, so that a wall time worked out from this reading is never ahead.
                let wall = SystemTime::now();
                (self.now(), wall)
            }
            Self::Manual(timeline) => timeline.read(),
        };
        Now { mono, wall: Wall::new(wall).min(Wall::LAST) }
    }

    /// As [`read`](Self::read), but at half the cost while `recent`, which this keeps up, is fresh.
    #[inline]
    pub(crate) fn reread(&self, recent: &mut Now) -> Now {
        let mono = self.now();
        if self.is_manual() || mono >= recent.mono + WALL_FRESH {
            *recent = self.read();
            return *recent;
        }
        Now { mono, wall: recent.wall_of(Moment::Mono(mono)).min(Wall::LAST) }
    }

    pub(crate) fn wall(&self) -> SystemTime {
        match self {
            Self::System { .. } => SystemTime::now(),
            Self::Manual(timeline) => timeline.read().1,
        }
    }

    /// How far apart two readings can be that a program takes for the same moment.
    pub(crate) fn tolerance(&self) -> Duration {
        match self {
            Self::System { .. } => TOLERANCE,
            Self::Manual(_) => Duration::ZERO,
        }
    }

    /// The longest that a thread may sleep towards a wall-clock deadline.
    pub(crate) fn wall_check(&self) -> Duration {
        match self {
            Self::System { .. } => WALL_CHECK,
            Self::Manual(_) => Duration::MAX,
        }
    }

    /// Sleeps until the listener's event is notified or this clock shows `until`.
    pub(crate) fn sleep(&self, listener: &Listener, until: Time) {
        match self {
            Self::System { .. } if until == Time::NEVER => sleep_real(listener, Deadline::NONE),
            Self::System { origin } => {
                sleep_real(listener, Deadline::after(*origin, until.since(Time::ZERO)));
            }
            Self::Manual(timeline) => {
                let _registration = self.register_caller();
                timeline::sleep(listener, Deadline::NONE, Some((timeline, until)));
            }
        }
    }

    /// Makes a manual clock wait for a thread that is about to be started.
    pub(crate) fn register_new_thread(&self) -> Option<Registration> {
        self.timeline().map(|timeline| timeline.register(Role::Scheduler))
    }

    /// Makes a manual clock wait for the calling thread, until the result is dropped.
    pub(crate) fn register_caller(&self) -> Option<ThreadRegistration> {
        let timeline = self.timeline().filter(|timeline| timeline.own_key().is_none())?;
        Some(timeline.register(Role::External).bind_to_thread())
    }

    /// Tells a manual clock that the calling thread is not stuck but begins its next piece of work, and which task
    /// to blame if that never ends.
    #[inline]
    pub(crate) fn now_working(&self, task: Option<&Name>) {
        if let Some(timeline) = self.timeline() {
            timeline.now_working(task);
        }
    }

    fn timeline(&self) -> Option<&Arc<Timeline>> {
        match self {
            Self::System { .. } => None,
            Self::Manual(timeline) => Some(timeline),
        }
    }
}

/// Sleeps until the listener's event is notified or `limit` passes, whatever clock is in use.
pub(crate) fn sleep_real(listener: &Listener, limit: Deadline) {
    timeline::sleep(listener, limit, None);
}
