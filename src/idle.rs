//! Waiting for the server to be idle, or merely empty.

use std::time::Duration;

use crate::activity::{Activity, Listener};
use crate::bell::{Bell, Limit, Ticket};
use crate::cancel::Stops;
use crate::clock;
use crate::error::WaitError;
use crate::rules::quiet::Idleness;
use crate::time::Time;

/// Loops on a timed `Condvar` wait against the quiet deadline and `max_deadline`.
pub(crate) fn wait_for_idle(
    activity: &Activity,
    stops: Stops<'_>,
    quiet: Duration,
    max_deadline: Time,
) -> Result<(), WaitError> {
    let _visit = activity.clock.visit();
    loop {
        if stops.any() {
            return Err(WaitError::Cancelled);
        }
        let now = activity.clock.now();
        let idleness = activity.traffic().idleness(quiet, now);
        if idleness == Idleness::Idle {
            return Ok(());
        }
        if now >= max_deadline {
            return Err(WaitError::MaxWaitElapsed);
        }
        let (ticket, quiet_deadline) = next_look(activity, idleness);
        stops.sleep(&activity.clock, &ticket, quiet_deadline.min(max_deadline));
    }
}

/// What to sleep on, and until when, before the server can be idle.
pub(crate) fn next_look(activity: &Activity, idleness: Idleness) -> (Ticket, Time) {
    if let Idleness::NotBefore(deadline) = idleness {
        return (Bell::default().ticket(), deadline);
    }
    let ticket = activity.bell(Listener::Sleepers).ticket();
    let still_busy = activity.listen(Listener::Sleepers);
    (ticket, if still_busy { Time::NEVER } else { Time::ZERO })
}

/// Waits until no request is in flight, and says whether that came before `limit`.
pub(crate) fn drain(activity: &Activity, limit: Limit) -> bool {
    loop {
        let ticket = activity.bell(Listener::Sleepers).ticket();
        if !activity.listen(Listener::Sleepers) {
            return true;
        }
        if limit.has_passed() {
            return false;
        }
        clock::sleep_real(&ticket, limit);
    }
}
