//! The one way that a sleeping thread is woken: by a request's end, a cancel, a deadline or the
//! manual clock.
//!
//! A sleeper takes a [`Ticket`], *then* checks its condition or hands the bell to whoever changes
//! it, and then sleeps on the ticket. A waker changes the condition and *then* rings.
//!
//! No wake-up is lost. Either the ring comes before the ticket, and the mutex shows the sleeper the
//! changed condition; or it comes after, the ticket is stale, and the sleep ends or never begins.
//!
//! A bell's mutex is the last in every lock order.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::sync::{Condvar, Mutex};

/// A `Condvar` that counts its broadcasts. Clones are the same bell.
#[derive(Clone, Default)]
pub(crate) struct Bell(Arc<Inner>);

#[derive(Default)]
struct Inner {
    rings: Mutex<u64>,
    condvar: Condvar,
}

/// The right to sleep until a bell next rings.
#[derive(Clone)]
pub(crate) struct Ticket {
    bell: Bell,
    rings: u64,
}

impl Bell {
    /// Wakes everyone who holds a ticket.
    pub(crate) fn notify_all(&self) {
        *self.0.rings.lock() += 1;
        self.0.condvar.notify_all();
    }

    pub(crate) fn ticket(&self) -> Ticket {
        Ticket { bell: self.clone(), rings: *self.0.rings.lock() }
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Ticket {
    pub(crate) fn bell(&self) -> &Bell {
        &self.bell
    }

    pub(crate) fn has_rung(&self) -> bool {
        *self.bell.0.rings.lock() != self.rings
    }

    /// Waits on the `Condvar` until the bell rings or `limit` passes.
    pub(crate) fn block(&self, limit: Limit) {
        let Inner { rings, condvar } = &*self.bell.0;
        let mut rings = rings.lock();
        // parking_lot's own "timed out" can be false after the deadline, so the clock decides.
        while *rings == self.rings && !limit.has_passed() {
            match limit.0 {
                Some(deadline) => _ = condvar.wait_until(&mut rings, deadline),
                None => condvar.wait(&mut rings),
            }
        }
    }
}

/// The end of a wait, in real time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Limit(Option<Instant>);

impl Limit {
    pub(crate) const NONE: Self = Self(None);

    /// No limit, if `Instant` cannot reach that far.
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
