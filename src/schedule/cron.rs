//! Cron patterns with crontab's meaning, in a time zone.

use std::time::{Duration, SystemTime};

use croner::parser::{CronParser, FixedTimeRule, Year};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

use crate::types::error::ScheduleError;
use crate::util::time::Wall;

#[derive(Debug)]
pub(crate) struct Cron {
    pattern: croner::Cron,
    zone: TimeZone,
}

impl Cron {
    /// Reads a pattern for the zone of that name, or else for the system's.
    pub(crate) fn new(pattern: &str, zone: Option<&str>) -> Result<Self, ScheduleError> {
        let zone = match zone {
            Some(name) => {
                TimeZone::get(name.trim()).map_err(|_| ScheduleError::UnknownZone(name.into()))?
            }
            None => TimeZone::system(),
        };
        match parse(pattern) {
            Ok(pattern) => Ok(Self { pattern, zone }),
            Err(reason) => Err(ScheduleError::BadPattern { pattern: pattern.into(), reason }),
        }
    }

    pub(crate) fn after(&self, wall: Wall) -> Option<Wall> {
        self.pattern.find_next_occurrence(&self.zoned(wall)?, false).ok().and_then(to_wall)
    }

    pub(crate) fn at_or_before(&self, wall: Wall) -> Option<Wall> {
        self.pattern.find_previous_occurrence(&self.zoned(wall)?, true).ok().and_then(to_wall)
    }

    /// Slots are whole seconds, and croner compares instants as if its start were one too.
    fn zoned(&self, wall: Wall) -> Option<ZonedDateTime> {
        let second = Wall::ZERO + Duration::from_secs(wall.since(Wall::ZERO).as_secs());
        let timestamp = Timestamp::try_from(second.system_time()?).ok()?;
        Some(ZonedDateTime::new(timestamp, self.zone.clone()))
    }
}

fn to_wall(time: ZonedDateTime) -> Option<Wall> {
    SystemTime::try_from(time.timestamp()).ok().map(Wall::new)
}

fn parse(pattern: &str) -> Result<croner::Cron, String> {
    let parser = CronParser::builder().year(Year::Disallowed).sloppy_ranges(true);
    let fields: Vec<_> = pattern.split_whitespace().collect();
    let parser = match fields[..] {
        [nickname] if nickname.starts_with('@') => {
            parser.fixed_time_rule(FixedTimeRule::NoWildcard)
        }
        [ref time @ .., day, _month, weekday] if matches!(time.len(), 2 | 3) => parser
            // Left alone, croner would not take `0 1-5/2` as a fixed time...
            .fixed_time_rule(if time.iter().any(|field| field.contains('*')) {
                FixedTimeRule::NoWildcard
            } else {
                FixedTimeRule::All
            })
            // ...and would let either day field match when one is `*/2`. crontab wants both.
            .dom_and_dow(day.starts_with('*') || weekday.starts_with('*')),
        _ => {
            let found = fields.len();
            return Err(format!("expected 5 fields, or 6 with seconds first, but found {found}"));
        }
    };
    let parser = parser.build();
    parser.parse(pattern).map_err(|error| blame(&parser, &fields).unwrap_or(error.to_string()))
}

/// Names the field that is wrong, which croner does not, by trying each alone.
fn blame(parser: &CronParser, fields: &[&str]) -> Option<String> {
    const FIELDS: [(&str, &str); 6] = [
        ("second", "0-59"),
        ("minute", "0-59"),
        ("hour", "0-23"),
        ("day", "1-31"),
        ("month", "1-12 or jan-dec"),
        ("weekday", "0-7 or sun-sat"),
    ];
    let first = FIELDS.len() - fields.len();
    fields.iter().zip(first..).filter(|(field, _)| !field.starts_with('@')).find_map(
        |(field, index)| {
            let mut alone = ["*"; 6];
            alone[index] = field;
            let (error, (name, range)) = (parser.parse(&alone.join(" ")).err()?, FIELDS[index]);
            Some(format!("the {name} is {field:?}, and takes {range} ({error})"))
        },
    )
}
