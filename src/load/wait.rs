//! Waiting for the server to be idle, or merely to have no request in flight.

use std::collections::BTreeMap;
use std::time::Duration;

use super::idle::Idleness;
use super::{Activity, Waiters};
use crate::cancel::Control;
use crate::clock;
use crate::types::error::Cancelled;
use crate::types::info::StartReason;
use crate::util::event_count::{Deadline, EventCount};
use crate::util::sync::Mutex;
use crate::util::time::Time;

/// Loops on a timed `Condvar` wait against the quiet deadline and `max_deadline`, and says what ended it.
pub(crate) fn wait_for_idle(
    activity: &Activity,
    control: &Control,
    quiet: Duration,
    max_deadline: Time,
) -> Result<StartReason, Cancelled> {
    let env = &activity.env;
    let _registration = env.clock.register_caller();
    let mut place = None;
    loop {
        let listener = control.event.listen();
        if env.is_cancelled(&control.token) {
            return Err(Cancelled);
        }
        if control.is_run_now() {
            return Ok(StartReason::Due);
        }
        let now = env.clock.now();
        let quiet_deadline = match activity.traffic().idleness(quiet, now) {
            Idleness::Idle => return Ok(StartReason::Idle),
            _ if now >= max_deadline => return Ok(StartReason::MaxWait),
            Idleness::NotBefore(deadline) => {
                place = None;
                deadline
            }
            Idleness::AfterZero => {
                place.get_or_insert_with(|| activity.idle_queue.join(&control.event));
                if !activity.notify_when_less_busy(Waiters::Sleepers) {
                    continue;
                }
                Time::NEVER
            }
        };
        env.sleep(&control.token, &listener, quiet_deadline.min(max_deadline));
    }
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

/// The threads in [`wait_for_idle`] that wait only for the requests in flight to end.
///
/// Each sleeps on a `Condvar` of its own, so cancelling one does not wake the rest. The end of the last
/// request wakes the first of them, and whoever leaves the front wakes the next. If the first finds a new
/// request in flight it stays, and those behind it would have found the same.
#[derive(Default)]
pub(super) struct IdleQueue(Mutex<BTreeMap<u64, EventCount>>);

/// A thread's place in an [`IdleQueue`], until it is dropped.
struct Place<'a> {
    queue: &'a IdleQueue,
    number: u64,
}

impl IdleQueue {
    #[cold]
    pub(super) fn notify_first(&self) {
        if let Some((_, first)) = self.0.lock().first_key_value() {
            first.notify_all();
        }
    }

    fn join(&self, event: &EventCount) -> Place<'_> {
        let mut events = self.0.lock();
        let number = events.last_key_value().map_or(0, |(last, _)| last + 1);
        events.insert(number, event.clone());
        Place { queue: self, number }
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut events = self.queue.0.lock();
        events.remove(&self.number);
        if let Some((&number, next)) = events.first_key_value()
            && number > self.number
        {
            next.notify_all();
        }
    }
}

#[cfg(all(test, not(offpeak_loom)))]
mod tests {
    use super::*;

    #[test]
    fn the_first_is_woken_and_only_one_that_leaves_the_front_wakes_the_next() {
        let (queue, events) = (IdleQueue::default(), [(); 4].map(|()| EventCount::default()));
        let [first, second, _third, _fourth] = events.each_ref().map(|event| queue.join(event));
        let listeners = events.each_ref().map(EventCount::listen);
        let notified = || listeners.each_ref().map(|listener| listener.is_notified());
        drop(second);
        assert_eq!(notified(), [false; 4]);
        queue.notify_first();
        assert_eq!(notified(), [true, false, false, false]);
        drop(first);
        assert_eq!(notified(), [true, false, true, false]);
    }
}
