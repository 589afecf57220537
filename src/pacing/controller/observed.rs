//! The latest snapshot of the load, and what the snapshots so far add up to.

use std::time::Duration;

use crate::load::{OldRequests, Snapshot};
use crate::util::time::Time;

/// The CPU time that a request is taken to cost the server before and after it is counted.
const UNCOUNTED: Duration = Duration::from_micros(100);

/// A pile-up is over when no request has joined it for this many times `patience`.
const PILE_UP_LASTS: u32 = 5;

#[derive(Debug, Default)]
pub(super) struct Observed {
    pub(super) now: Time,
    pub(super) load: Snapshot,
    /// Whether young requests are judged as old ones are, because they are probably joining them.
    pub(super) is_piling_up: bool,
    /// When a request last became old that had held work back until then.
    pub(super) last_aged: Time,
    /// A clock that stands still while a young request is in flight.
    pub(super) free_clock: Time,
    /// The sum of [`Interval::request_time`].
    pub(super) request_time: Duration,
}

/// What happened between two snapshots.
#[derive(Clone, Copy, Debug)]
pub(super) struct Interval {
    pub(super) length: Duration,
    pub(super) ended: u32,
    /// The most CPU time that young requests are likely to have used.
    pub(super) request_time: Duration,
}

impl Observed {
    pub(super) fn update(&mut self, now: Time, load: Snapshot, patience: Duration) -> Interval {
        let length = now.since(self.now);
        let ended = load.generation.since(self.load.generation);
        let young_time = if self.is_piling_up {
            Duration::ZERO
        } else if self.load.has_young {
            length
        } else {
            load.undated_time.saturating_sub(self.load.undated_time).min(length)
        };
        let request_time = young_time + UNCOUNTED * ended;

        self.free_clock = self.free_clock + (length - young_time);
        self.request_time += request_time;
        if let Some(old) = load.old.filter(|_| !self.is_piling_up) {
            self.last_aged = self.last_aged.max(old.latest);
        }
        self.is_piling_up = is_piling_up(&load, now, patience);
        (self.now, self.load) = (now, load);
        Interval { length, ended, request_time }
    }

    /// Whether a request holds work back because it is young.
    pub(super) fn has_young(&self) -> bool {
        self.load.has_young && !self.is_piling_up
    }

    /// When the free clock will show `time`, if no young request comes.
    pub(super) fn when_free_clock_shows(&self, time: Time) -> Time {
        self.now + time.since(self.free_clock)
    }
}

/// Whether requests keep becoming old, and no old one ends.
fn is_piling_up(load: &Snapshot, now: Time, patience: Duration) -> bool {
    let Some(OldRequests { latest, before_latest: Some(before_latest), .. }) = load.old else {
        return false;
    };
    let lasts = patience.saturating_mul(PILE_UP_LASTS);
    let is_growing = now < latest + lasts && latest < before_latest + lasts;
    let none_ends =
        load.last_old_end.is_none_or(|end| end < before_latest && end + patience <= now);
    is_growing && none_ends
}
