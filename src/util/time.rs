//! Points in time whose arithmetic saturates, so that no duration or date can cause a panic.

use std::marker::PhantomData;
use std::ops::Add;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// The smallest step that a [`Point`] can take.
pub(crate) const TICK: Duration = Duration::from_nanos(1);

/// From 1900, where [`Wall`] starts, to the Unix epoch.
const BEFORE_EPOCH: Duration = Duration::from_secs(2_208_988_800);

/// Nanoseconds along one of the two time lines. The range is 584 years; beyond it lies "never".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Point<Line>(u64, PhantomData<Line>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Monotonic;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Calendar;

/// Monotonic time, from the creation of the clock.
pub(crate) type Time = Point<Monotonic>;

/// Wall-clock time, from 1900.
pub(crate) type Wall = Point<Calendar>;

impl<Line> Point<Line> {
    pub(crate) const ZERO: Self = Self::from_nanos(0);
    /// The latest that a clock can show.
    pub(crate) const LAST: Self = Self::from_nanos(u64::MAX - 1);
    pub(crate) const NEVER: Self = Self::from_nanos(u64::MAX);

    pub(crate) const fn from_nanos(nanos: u64) -> Self {
        Self(nanos, PhantomData)
    }

    pub(crate) const fn nanos(self) -> u64 {
        self.0
    }

    /// Zero if `earlier` is in fact later.
    #[inline]
    pub(crate) fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }

    /// The point that lies as far from `to` as `self` does from `from`.
    fn shift<Other>(self, from: Self, to: Point<Other>) -> Point<Other> {
        Point::from_nanos(match self.0.checked_sub(from.0) {
            _ if self.0 == u64::MAX => u64::MAX,
            Some(ahead) => to.0.saturating_add(ahead),
            None => to.0.saturating_sub(from.0 - self.0),
        })
    }
}

impl<Line> Add<Duration> for Point<Line> {
    type Output = Self;

    #[inline]
    fn add(self, duration: Duration) -> Self {
        Self::from_nanos(self.0.saturating_add(nanos(duration)))
    }
}

impl Wall {
    pub(crate) fn new(time: SystemTime) -> Self {
        Self::ZERO + time.duration_since(UNIX_EPOCH - BEFORE_EPOCH).unwrap_or_default()
    }

    /// `None` for "never".
    pub(crate) fn system_time(self) -> Option<SystemTime> {
        (UNIX_EPOCH - BEFORE_EPOCH)
            .checked_add(self.since(Self::ZERO))
            .filter(|_| self != Self::NEVER)
    }
}

/// A duration in nanoseconds, saturating.
#[inline]
pub(crate) fn nanos(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

/// Multiplies a duration. It saturates, and takes zero times infinity as infinite.
pub(crate) fn scale(duration: Duration, factor: f64) -> Duration {
    Duration::try_from_secs_f64(duration.as_secs_f64() * factor).unwrap_or(Duration::MAX)
}

/// A duration for people to read, in at most two units.
pub(crate) fn in_words(time: Duration) -> String {
    const MINUTE: u64 = 60;
    const HOUR: u64 = 60 * MINUTE;
    const DAY: u64 = 24 * HOUR;
    let seconds = time.as_secs();
    let ((large, large_unit), (small, small_unit)) = match seconds {
        0 if time.as_millis() < 10 => {
            return format!("{} ms", (time.as_micros() / 100) as f64 / 10.0);
        }
        0 => return format!("{} ms", time.as_millis()),
        1..10 => return format!("{} s", (time.as_millis() / 100) as f64 / 10.0),
        10..MINUTE => return format!("{seconds} s"),
        MINUTE..HOUR => ((seconds / MINUTE, "min"), (seconds % MINUTE, "s")),
        HOUR..DAY => ((seconds / HOUR, "h"), (seconds % HOUR / MINUTE, "min")),
        DAY.. => ((seconds / DAY, "d"), (seconds % DAY / HOUR, "h")),
    };
    match small {
        0 => format!("{large} {large_unit}"),
        _ => format!("{large} {large_unit} {small} {small_unit}"),
    }
}

/// A deadline on either time line. The order is for collections: it puts all of `Mono` first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Moment {
    Mono(Time),
    Wall(Wall),
}

impl Moment {
    /// Along its own time line.
    #[inline]
    pub(crate) const fn nanos(self) -> u64 {
        match self {
            Self::Mono(time) => time.nanos(),
            Self::Wall(wall) => wall.nanos(),
        }
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        match self {
            Self::Mono(time) => Self::Mono(time + duration),
            Self::Wall(wall) => Self::Wall(wall + duration),
        }
    }
}

/// One reading of both time lines, which lets a [`Moment`] be placed on either.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Now {
    pub(crate) mono: Time,
    pub(crate) wall: Wall,
}

impl Now {
    /// How long ago `moment` came, or `None` if it is still to come.
    pub(crate) fn since(self, moment: Moment) -> Option<Duration> {
        match moment {
            Moment::Mono(time) => (time <= self.mono).then(|| self.mono.since(time)),
            Moment::Wall(wall) => (wall <= self.wall).then(|| self.wall.since(wall)),
        }
    }

    /// Turns a wall-clock time that has passed into the monotonic present, so that it stays due whatever
    /// the wall clock does next. Other moments are returned as they are.
    pub(crate) fn pin_if_past(self, moment: Moment) -> Moment {
        match moment {
            Moment::Wall(wall) if wall <= self.wall => Moment::Mono(self.mono),
            moment => moment,
        }
    }

    /// The one that comes first, if the wall clock takes no step.
    pub(crate) fn earlier(self, first: Moment, second: Moment) -> Moment {
        if self.mono_of(second) < self.mono_of(first) { second } else { first }
    }

    /// When `moment` falls in monotonic time, if the wall clock takes no step.
    pub(crate) fn mono_of(self, moment: Moment) -> Time {
        match moment {
            Moment::Mono(time) => time,
            Moment::Wall(wall) => wall.shift(self.wall, self.mono),
        }
    }

    /// What the wall clock shows at `moment`, if it takes no step.
    pub(crate) fn wall_of(self, moment: Moment) -> Wall {
        match moment {
            Moment::Mono(time) => time.shift(self.mono, self.wall),
            Moment::Wall(wall) => wall,
        }
    }
}

#[cfg(all(test, not(offpeak_loom)))]
mod tests {
    use support::{ms, secs, us};

    #[test]
    fn a_duration_is_written_in_its_two_largest_units() {
        let short = [us(0), us(140), ms(10), ms(999), ms(1999), secs(2), ms(10_999)];
        assert_eq!(
            short.map(super::in_words),
            ["0 ms", "0.1 ms", "10 ms", "999 ms", "1.9 s", "2 s", "10 s"]
        );
        let long = [60, 3599, 3660, 90_000].map(secs);
        assert_eq!(long.map(super::in_words), ["1 min", "59 min 59 s", "1 h 1 min", "1 d 1 h"]);
    }
}
