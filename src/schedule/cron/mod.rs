//! Cron patterns with crontab's meaning, in a time zone.
//!
//! croner parses a pattern and searches the calendar. The changes of a zone's offset are followed here, since
//! croner loses a run whose gap ends on the next day, and crosses a gap a second at a time.

mod diagnosis;
mod pattern;
mod zone;

use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use jiff::tz::{AmbiguousOffset, TimeZone};
use pattern::Pattern;

use crate::types::error::ScheduleError;
use crate::util::time::Wall;

/// Two changes a year, for longer than a 29 February takes to fall on a given weekday again.
const MOST_CHANGES: usize = 200;

const SECOND: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct Cron {
    calendar: croner::Cron,
    /// Whether it runs once on a day when its time is skipped or repeated.
    is_fixed_time: bool,
    zone: TimeZone,
}

impl Cron {
    /// Reads a pattern for the zone of that name, or the one that it names itself, or else the system's.
    pub(crate) fn new(text: &str, zone: Option<&str>) -> Result<Self, ScheduleError> {
        let bad_pattern = |reason| ScheduleError::BadPattern { pattern: text.into(), reason };
        let Pattern { calendar, is_fixed_time, zone: own_zone } =
            Pattern::parse(text).map_err(bad_pattern)?;
        let zone = match (zone, own_zone) {
            (Some(given), Some(own)) if !given.trim().eq_ignore_ascii_case(own) => {
                return Err(bad_pattern(format!(
                    "it names the zone {own:?}, but in_zone has {given:?}"
                )));
            }
            (Some(name), _) | (None, Some(name)) => zone::named(name, jiff::tz::db())?,
            (None, None) => zone::of_system()?,
        };
        Ok(Self { calendar, is_fixed_time, zone })
    }

    /// The first slot after `wall`.
    pub(crate) fn after(&self, wall: Wall) -> Option<Wall> {
        // Slots are whole seconds.
        let second = Wall::ZERO + Duration::from_secs(wall.since(Wall::ZERO).as_secs());
        let next = self.search(Timestamp::try_from(second.system_time()?).ok()?)?;
        SystemTime::try_from(next).ok().map(Wall::new)
    }

    /// The last slot after `start` and no later than `end`. It bisects, since the slots can be many.
    pub(crate) fn latest(&self, start: Wall, mut end: Wall) -> Option<Wall> {
        let mut latest = self.after(start).filter(|&slot| slot <= end)?;
        while end.since(latest) >= SECOND {
            let middle = latest + end.since(latest) / 2;
            match self.after(middle).filter(|&slot| slot <= end) {
                Some(slot) => latest = slot,
                None => end = middle,
            }
        }
        Some(latest)
    }

    /// Searches each stretch in which the zone keeps one offset, in turn.
    fn search(&self, after: Timestamp) -> Option<Timestamp> {
        let (mut from, mut is_inclusive) = (after, false);
        let mut changes = self.zone.following(after).take(MOST_CHANGES + 1).enumerate().peekable();
        loop {
            let offset = self.zone.to_offset(from);
            let civil =
                self.calendar.find_next_occurrence(&offset.to_datetime(from), is_inclusive).ok()?;
            let slot = offset.to_timestamp(civil).ok()?;
            match changes.next_if(|(_, change)| change.timestamp() <= slot) {
                Some((MOST_CHANGES, _)) => return None,
                Some((_, change)) => {
                    let is_skipped = civil < change.offset().to_datetime(change.timestamp());
                    if is_skipped && self.is_fixed_time {
                        return Some(change.timestamp());
                    }
                    (from, is_inclusive) = (change.timestamp(), true);
                }
                None => match self.zone.to_ambiguous_timestamp(civil).offset() {
                    // This is the second pass of a repeated hour.
                    AmbiguousOffset::Fold { after, .. }
                        if after == offset && self.is_fixed_time =>
                    {
                        (from, is_inclusive) = (slot, false);
                    }
                    _ => return Some(slot),
                },
            }
        }
    }
}
