//! Finding a time zone, with an error in place of any silent fall-back to UTC.

use std::env;
use std::path::Path;

use jiff::tz::{TimeZone, TimeZoneDatabase};

use crate::types::error::ScheduleError;

const LOCALTIME: &str = "/etc/localtime";

pub(super) fn named(name: &str, database: &TimeZoneDatabase) -> Result<TimeZone, ScheduleError> {
    if is_utc(name) {
        return Ok(TimeZone::UTC);
    }
    database.get(name.trim()).map_err(|_| {
        if database.is_definitively_empty() {
            ScheduleError::NoZoneDatabase(name.into())
        } else {
            ScheduleError::UnknownZone(name.into())
        }
    })
}

/// A Unix system that names no zone at all is on UTC.
pub(super) fn of_system() -> Result<TimeZone, ScheduleError> {
    TimeZone::try_system().or_else(|_| {
        let culprit = match env::var_os("TZ") {
            Some(name)
                if name.to_str().is_some_and(|name| is_utc(name.trim_start_matches(':'))) =>
            {
                None
            }
            Some(name) => Some(format!("TZ={name:?}")),
            None if cfg!(unix) => {
                Path::new(LOCALTIME).symlink_metadata().ok().map(|_| LOCALTIME.into())
            }
            None => Some("from its settings".into()),
        };
        culprit.map_or(Ok(TimeZone::UTC), |culprit| Err(ScheduleError::BadSystemZone(culprit)))
    })
}

fn is_utc(name: &str) -> bool {
    ["UTC", "Etc/UTC"].iter().any(|utc| name.trim().eq_ignore_ascii_case(utc))
}

#[cfg(all(test, not(offpeak_loom)))]
mod tests {
    use super::*;

    #[test]
    fn with_no_database_utc_works_and_other_zones_ask_for_tzdata() {
        let none = TimeZoneDatabase::none();
        assert_eq!(named(" utc\n", &none), Ok(TimeZone::UTC));
        let error = named("Europe/Berlin", &none).unwrap_err().to_string();
        assert!(error.ends_with("install its tzdata package"), "{error}");
    }
}
