//! The signals that reach work while it runs.

use std::sync::atomic::Ordering::{Acquire, Release};

use crate::bell::Bell;
use crate::cancel::{CancelToken, Stops};
use crate::clock::Clock;
use crate::sync::AtomicBool;
use crate::time::Time;

/// Cancel and pause, as one task or one pacer sees them.
pub(crate) struct Control {
    pub(crate) token: CancelToken,
    /// The `Release` in `set_paused` pairs with the `Acquire` in `is_paused`.
    paused: AtomicBool,
    resumed: Bell,
}

impl Control {
    pub(crate) fn new(token: CancelToken, paused: bool) -> Self {
        Self { token, paused: AtomicBool::new(paused), resumed: Bell::default() }
    }

    #[inline]
    pub(crate) fn is_paused(&self) -> bool {
        self.paused.load(Acquire)
    }

    pub(crate) fn set_paused(&self, paused: bool) {
        self.paused.store(paused, Release);
        self.resumed.notify_all();
    }

    /// Blocks until the task is resumed or a token is cancelled.
    pub(crate) fn wait_while_paused(&self, clock: &Clock, stops: Stops<'_>) {
        loop {
            let ticket = self.resumed.ticket();
            if !self.is_paused() || stops.any() {
                return;
            }
            stops.sleep(clock, &ticket, Time::NEVER);
        }
    }
}
