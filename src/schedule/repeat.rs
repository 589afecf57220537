//! Where the slots of a series fall. Each answer takes constant time, however many were missed.

use std::time::Duration;

#[cfg(feature = "cron")]
use super::cron::Cron;
use crate::util::time::{Moment, Now, TICK, Wall};

#[derive(Debug)]
pub(crate) enum Cadence {
    Once,
    /// Slots a fixed period apart.
    FixedRate(Duration),
    /// Each slot a fixed time after the end of the last run.
    FixedDelay(Duration),
    #[cfg(feature = "cron")]
    Cron(Box<Cron>),
}

impl Cadence {
    /// The first slot after `now`, in a series that has reached `slot`.
    pub(crate) fn next(&self, slot: Moment, now: Now) -> Option<Moment> {
        match self {
            Self::Once => None,
            Self::FixedRate(period) => {
                let wait = match now.since(slot) {
                    Some(late) => *period - remainder(late, *period),
                    // The wall clock has stepped back behind a first slot that had come.
                    None => remainder(now.wall_of(slot).since(now.wall + TICK), *period) + TICK,
                };
                Some(Moment::Mono(now.mono + wait))
            }
            Self::FixedDelay(delay) => Some(Moment::Mono(now.mono + *delay)),
            #[cfg(feature = "cron")]
            Self::Cron(cron) => cron.after(now.wall_of(slot).max(now.wall)).map(Moment::Wall),
        }
    }

    /// The slot that follows a run at `time`, which is not in the future. It may have passed.
    pub(crate) fn after_run_at(&self, time: Wall, now: Now) -> Option<Moment> {
        match self {
            Self::Once => None,
            Self::FixedRate(period) | Self::FixedDelay(period) => {
                Some(Moment::Mono(now.mono + period.saturating_sub(now.wall.since(time))))
            }
            #[cfg(feature = "cron")]
            Self::Cron(cron) => cron.after(time).map(Moment::Wall),
        }
    }

    /// The latest slot that has come, if it is a later one than `slot`.
    pub(crate) fn latest(&self, slot: Moment, now: Now) -> Option<Moment> {
        let late = now.since(slot)?;
        match self {
            Self::Once | Self::FixedDelay(_) => None,
            Self::FixedRate(period) => {
                (late >= *period).then(|| slot + (late - remainder(late, *period)))
            }
            #[cfg(feature = "cron")]
            Self::Cron(cron) => cron.latest(now.wall_of(slot), now.wall).map(Moment::Wall),
        }
    }

    /// The time from `slot` to the one that follows it.
    #[cfg_attr(not(feature = "cron"), expect(unused_variables))]
    pub(crate) fn gap_after(&self, slot: Moment, now: Now) -> Duration {
        match self {
            Self::Once => Duration::MAX,
            Self::FixedRate(gap) | Self::FixedDelay(gap) => *gap,
            #[cfg(feature = "cron")]
            Self::Cron(cron) => {
                let slot = now.wall_of(slot);
                cron.after(slot).map_or(Duration::MAX, |next| next.since(slot))
            }
        }
    }

    /// Whether the slots are wall-clock times.
    pub(crate) fn follows_wall(&self) -> bool {
        !matches!(self, Self::Once | Self::FixedRate(_) | Self::FixedDelay(_))
    }
}

fn remainder(duration: Duration, period: Duration) -> Duration {
    // It is no longer than `duration`, which lies between two points in time, so it fits.
    Duration::from_nanos((duration.as_nanos() % period.as_nanos()) as u64)
}
