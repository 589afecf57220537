//! What a checkpoint knows of the requests.

use std::time::Duration;

use super::word::Generation;
use crate::util::time::Time;

/// The requests at one moment, full and light ones together. The clock must be read *before* it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Snapshot {
    /// Whether a request is in flight that is not known to have reached `patience`.
    pub(crate) has_young: bool,
    /// When to look again, to learn the ages of the young requests.
    pub(crate) ages_change_at: Option<Time>,
    pub(crate) old: Option<OldRequests>,
    pub(crate) last_old_end: Option<Time>,
    /// When a request last ended and left no undated one in flight.
    pub(crate) last_end: Option<Time>,
    /// For how long undated requests had been in flight at that end, or zero if that was not timed.
    pub(crate) last_length: Duration,
    /// For how long undated requests have been in flight, in all, as far as that was timed.
    pub(crate) undated_time: Duration,
    pub(crate) generation: Generation,
}

/// When the old requests in flight became old.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OldRequests {
    pub(crate) first: Time,
    pub(crate) latest: Time,
    /// `None` if they all became old together.
    pub(crate) before_latest: Option<Time>,
}

impl Snapshot {
    /// Adds requests in flight that become old at `old_at`.
    pub(crate) fn add_cohort(&mut self, old_at: Time, now: Time) {
        if now < old_at {
            return self.add_young(old_at);
        }
        self.old = Some(match self.old {
            None => OldRequests { first: old_at, latest: old_at, before_latest: None },
            Some(old) => OldRequests {
                first: old.first.min(old_at),
                latest: old.latest.max(old_at),
                before_latest: old.before_latest.max(Some(old.latest.min(old_at))),
            },
        });
    }

    /// Adds young requests in flight, of whose age there is nothing new to learn before `until`.
    pub(super) fn add_young(&mut self, until: Time) {
        self.has_young = true;
        self.ages_change_at = Some(self.ages_change_at.map_or(until, |at| at.min(until)));
    }
}
