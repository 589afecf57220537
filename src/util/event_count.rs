//! The one way that a sleeping thread is woken: by a request's end, a cancel, a deadline or the
//! manual clock.
//!
//! A sleeper makes a [`Listener`], *then* checks its condition or hands the [`EventCount`] to whoever
//! changes it, and then blocks on the listener. A waker changes the condition and *then* notifies.
//!
//! No wake-up is lost. If the notification comes before the listener is made, the mutex shows the
//! sleeper the changed condition. If it comes after, the count no longer matches the listener's, and
//! the sleep ends or never begins.
//!
//! An event count's mutex is the last in every lock order.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::sync::{Condvar, Mutex};

/// A `Condvar` that counts its notifications. Clones share the count.
#[derive(Clone, Default)]
pub(crate) struct EventCount(Arc<Inner>);

#[derive(Default)]
struct Inner {
    count: Mutex<u64>,
    condvar: Condvar,
}

/// Waits for the next notification of an [`EventCount`].
#[derive(Clone)]
pub(crate) struct Listener {
    event: EventCount,
    count: u64,
}

impl EventCount {
    /// Wakes every listener that has been made so far.
    pub(crate) fn notify_all(&self) {
        *self.0.count.lock() += 1;
        self.0.condvar.notify_all();
    }

    pub(crate) fn listen(&self) -> Listener {
        Listener { event: self.clone(), count: *self.0.count.lock() }
    }
}

impl Listener {
    pub(crate) fn event(&self) -> &EventCount {
        &self.event
    }

    pub(crate) fn is_notified(&self) -> bool {
        *self.event.0.count.lock() != self.count
    }

    /// Waits on the `Condvar` until the event is notified or `deadline` passes.
    pub(crate) fn block(&self, deadline: Deadline) {
        let Inner { count, condvar } = &*self.event.0;
        let mut count = count.lock();
        // parking_lot's own "timed out" can be false after the deadline, so the clock decides.
        while *count == self.count && !deadline.has_passed() {
            match deadline.0 {
                Some(deadline) => _ = condvar.wait_until(&mut count, deadline),
                None => condvar.wait(&mut count),
            }
        }
    }
}

/// The end of a wait, in real time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Deadline(Option<Instant>);

impl Deadline {
    pub(crate) const NONE: Self = Self(None);

    /// No deadline, if `Instant` cannot reach that far.
    pub(crate) fn after(start: Instant, duration: Duration) -> Self {
        Self(start.checked_add(duration))
    }

    pub(crate) fn has_passed(self) -> bool {
        self.0.is_some_and(|deadline| Instant::now() >= deadline)
    }

    pub(crate) fn min(self, other: Self) -> Self {
        Self(self.0.into_iter().chain(other.0).min())
    }
}
