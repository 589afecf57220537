//! How long the server must have been quiet before paused work goes on.
//!
//! Requests come in bursts, and one that arrives during a step may have to wait for its end. So once a
//! request has waited, work stays out of the rest of the burst: the longer its steps, the longer the gap
//! that it takes for the end of the burst.

use std::ops::Range;
use std::time::Duration;

use crate::load::Snapshot;
use crate::util::time::Time;

/// A step shorter than this is not worth avoiding.
const SHORT_STEP: Duration = Duration::from_micros(200);
/// The quiet, in steps.
const STEPS: u32 = 10;
pub(crate) const LONGEST_QUIET: Duration = Duration::from_millis(10);

/// A request that ends this close before a checkpoint was probably let go by the end of the step.
const JUST_BEFORE: Duration = Duration::from_micros(60);
/// A request that takes this much longer than usual has probably waited for a step.
const SLOW: Duration = Duration::from_millis(1);

/// The bound for [`Delays::served_late`], and the weight of the latest step in it.
const OFTEN: f32 = 0.5;
const WEIGHT: f32 = 0.125;

/// The lengths of a thread's last few steps.
#[derive(Debug, Default)]
pub(super) struct Steps([Option<Duration>; 3]);

impl Steps {
    /// Requests may have taken `request_time` of it, or only have waited for so long. So all that it shows
    /// is that the length lies in between.
    pub(super) fn record(&mut self, wall: Duration, request_time: Duration) {
        let length = match self.0[0] {
            Some(_) => self.length().clamp(wall.saturating_sub(request_time), wall),
            None => wall,
        };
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
#[derive(Debug)]
pub(super) struct Delays {
    /// Follows the shortest of the recent requests.
    usual_length: Duration,
    /// When the latest request ended that took much longer than that.
    last_slow_end: Option<Time>,
    /// The part of the recent steps that met a request in which it was served only at the step's end.
    served_late: f32,
}

impl Delays {
    pub(super) fn new() -> Self {
        Self { usual_length: Duration::ZERO, last_slow_end: None, served_late: 1.0 }
    }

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

    /// At the end of `step`: the time from which the end of a request calls for quiet.
    pub(super) fn quiet_from(&self, step: &Range<Time>, has_young: bool) -> Time {
        match self.last_slow_end {
            Some(slow_end) if slow_end > step.start => slow_end,
            // Most requests take the core in mid-step, so quiet would not help. It would do harm, because
            // Linux lets a thread that has slept keep the core for longer when the next request comes.
            _ if self.served_late < OFTEN && !has_young => Time::NEVER,
            _ => just_before_end(step),
        }
    }

    /// The thread goes on from the checkpoint that followed `step`.
    pub(super) fn depart(&mut self, step: &Range<Time>, load: &Snapshot) {
        if let Some(end) = load.last_end.filter(|&end| end > step.start) {
            let was_late = f32::from(end >= just_before_end(step));
            self.served_late += (was_late - self.served_late) * WEIGHT;
        }
    }
}

fn just_before_end(step: &Range<Time>) -> Time {
    step.start + step.end.since(step.start).saturating_sub(JUST_BEFORE)
}

/// Limits the waits for quiet while due tasks have no worker. Paused tasks keep their workers, so under
/// steady traffic those waits would make every timer late.
#[derive(Debug)]
pub(super) struct QuietBudget(Duration);

impl QuietBudget {
    /// Enough for a burst of requests.
    const FULL: Duration = Duration::from_millis(120);
    /// One wait can overspend, and must be paid for too.
    const RESERVE: Duration = LONGEST_QUIET.saturating_mul(2);
    /// Work earns a wait by running for this many times as long.
    const PRICE: u32 = 3;

    pub(super) fn full() -> Self {
        Self(Self::FULL)
    }

    pub(super) fn earn(&mut self, ran: Duration) {
        self.0 = self.0.saturating_add(ran / Self::PRICE).min(Self::FULL);
    }

    pub(super) fn spend(&mut self, held: Duration) {
        self.0 = self.0.saturating_sub(held);
    }

    pub(super) fn is_spent(&self) -> bool {
        self.0 <= Self::RESERVE
    }
}
