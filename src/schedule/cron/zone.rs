//! Finding a time zone, with an error in place of any silent fall-back to UTC.

use std::env;
use std::ffi::OsString;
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

pub(super) fn of_system() -> Result<TimeZone, ScheduleError> {
    TimeZone::try_system().or_else(|_| when_unreadable(env::var_os("TZ"), Path::new(LOCALTIME)))
}

/// UTC if the system names that or, on Unix, no zone at all. Otherwise the error says where it names one.
fn when_unreadable(tz: Option<OsString>, localtime: &Path) -> Result<TimeZone, ScheduleError> {
    let culprit = match tz {
        Some(name) if is_utc(name.to_string_lossy().trim_start_matches(':')) => None,
        Some(name) => Some(format!("TZ={name:?}")),
        None if cfg!(unix) => {
            localtime.symlink_metadata().ok().map(|_| localtime.display().to_string())
        }
        None => Some("from its settings".into()),
    };
    culprit.map_or(Ok(TimeZone::UTC), |culprit| Err(ScheduleError::BadSystemZone(culprit)))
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

    #[cfg(unix)]
    #[test]
    fn a_system_with_no_readable_zone_is_on_utc_only_if_it_names_no_other() {
        let (missing, unreadable) = (Path::new("/no/such/file"), Path::new("/dev/null"));
        let refused = |culprit: &str| Err(ScheduleError::BadSystemZone(culprit.into()));
        assert_eq!(when_unreadable(None, missing), Ok(TimeZone::UTC));
        assert_eq!(when_unreadable(Some(":Etc/UTC".into()), unreadable), Ok(TimeZone::UTC));
        assert_eq!(when_unreadable(None, unreadable), refused("/dev/null"));
        assert_eq!(when_unreadable(Some("Mars".into()), missing), refused(r#"TZ="Mars""#));
    }
}
