//! How long the server must have been quiet before paused work goes on.
//!
//! Requests come in bursts, and one that arrives during a step may have to wait for its end. So once a
//! request has waited, work stays out of the rest of the burst: the longer its steps, the longer the gap
//! that it takes for the end of the burst.

use std::time::Duration;

use crate::load::Snapshot;
use crate::time::Time;

/// A step shorter than this is not worth avoiding.
const SHORT_STEP: Duration = Duration::from_micros(200);
/// The quiet, in steps.
const STEPS: u32 = 10;
pub(crate) const LONGEST_QUIET: Duration = Duration::from_millis(10);

/// A request that ends this close before a checkpoint was probably let go by the end of the step.
const JUST_BEFORE: Duration = Duration::from_micros(60);
/// A request that takes this much longer than usual has probably waited for a step.
const SLOW: Duration = Duration::from_millis(1);

/// The lengths of a thread's last few steps.
#[derive(Debug, Default)]
pub(super) struct Steps([Option<Duration>; 3]);

impl Steps {
    pub(super) fn record(&mut self, length: Duration) {
        self.0.rotate_right(1);
        self.0[0] = Some(length);
    }

    /// The least, since a step that lost the core looks long.
    pub(super) fn length(&self) -> Duration {
        self.0.iter().flatten().copied().min().unwrap_or_default()
    }

    pub(super) fn quiet(&self) -> Duration {
        match self.length() {
            length if length < SHORT_STEP => Duration::ZERO,
            length => length.saturating_mul(STEPS).min(LONGEST_QUIET),
        }
    }
}

/// Tells the requests that waited for a step from those that came and went.
#[derive(Debug, Default)]
pub(super) struct Delays {
    /// Follows the shortest of the recent requests.
    usual_length: Duration,
    /// When the latest request ended that took much longer than that.
    last_slow_end: Option<Time>,
}

impl Delays {
    /// Call it for each snapshot that shows a new end.
    pub(super) fn observe(&mut self, load: &Snapshot) {
        let length = load.last_length;
        if length > self.usual_length + SLOW {
            self.last_slow_end = load.last_end;
        }
        if !length.is_zero() {
            self.usual_length = length.min((3 * self.usual_length + length) / 4);
        }
    }

    /// For a step from `start` to `end`: the time from which the end of a request calls for quiet.
    pub(super) fn first_delayed_end(&self, start: Time, end: Time) -> Time {
        match self.last_slow_end {
            Some(slow_end) if slow_end > start => slow_end,
            _ => start + end.since(start).saturating_sub(JUST_BEFORE),
        }
    }
}
