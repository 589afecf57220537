//! When the thread that watches the load stops asking to be woken by the end of each request.
//!
//! A saturated server has the next request in flight before that thread has woken, so each such wake-up
//! would take its time for nothing.

use std::time::Duration;

use super::observed::Interval;

/// It polls once this many looks have found that requests ended and others took their place.
const FUTILE_LOOKS: u32 = 3;
/// The time between polls doubles from the first to the longest.
const FIRST: Duration = Duration::from_micros(100);
const LONGEST: Duration = Duration::from_millis(2);

#[derive(Debug, Default)]
pub(super) struct Polling {
    futile_looks: u32,
}

impl Polling {
    /// `was_held` if work did not run freely in the interval.
    pub(super) fn observe(&mut self, interval: Interval, was_held: bool, has_young: bool) {
        let is_polling = self.futile_looks >= FUTILE_LOOKS;
        if !was_held || (interval.ended == 0 && interval.length >= LONGEST) {
            self.futile_looks = 0;
        } else if has_young && (interval.ended > 0 || is_polling) {
            self.futile_looks = self.futile_looks.saturating_add(1);
        }
    }

    /// How long to sleep, or `None` to be woken by the end of a request.
    pub(super) fn interval(&self) -> Option<Duration> {
        let doublings = self.futile_looks.checked_sub(FUTILE_LOOKS)?;
        Some(FIRST.saturating_mul(2u32.saturating_pow(doublings)).min(LONGEST))
    }
}
