//! Waiting for the server to be idle, or merely empty.

use std::time::Duration;

use super::idle::Idleness;
use super::{Activity, Waiters};
use crate::cancel::CancelPair;
use crate::clock;
use crate::types::error::WaitError;
use crate::util::event_count::{Deadline, EventCount, Listener};
use crate::util::time::Time;

/// Loops on a timed `Condvar` wait against the quiet deadline and `max_deadline`.
pub(crate) fn wait_for_idle(
    activity: &Activity,
    cancel: CancelPair<'_>,
    quiet: Duration,
    max_deadline: Time,
) -> Result<(), WaitError> {
    let _registration = activity.clock.register_caller();
    loop {
        if cancel.any() {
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
        let (listener, quiet_deadline) = next_look(activity, idleness);
        cancel.sleep(&activity.clock, &listener, quiet_deadline.min(max_deadline));
    }
}

/// What to sleep on, and until when, before the server can be idle.
fn next_look(activity: &Activity, idleness: Idleness) -> (Listener, Time) {
    if let Idleness::NotBefore(deadline) = idleness {
        return (EventCount::default().listen(), deadline);
    }
    let listener = activity.event(Waiters::Sleepers).listen();
    let still_busy = activity.notify_at_zero(Waiters::Sleepers);
    (listener, if still_busy { Time::NEVER } else { Time::ZERO })
}

/// Waits until no request is in flight, and says whether that came before `limit`.
pub(crate) fn drain(activity: &Activity, limit: Deadline) -> bool {
    loop {
        let listener = activity.event(Waiters::Sleepers).listen();
        if !activity.notify_at_zero(Waiters::Sleepers) {
            return true;
        }
        if limit.has_passed() {
            return false;
        }
        clock::sleep_real(&listener, limit);
    }
}
