//! The signals that reach work while it runs.

use std::sync::atomic::Ordering::{Acquire, Release};

use crate::cancel::{CancelPair, CancelToken};
use crate::clock::Clock;
use crate::util::event_count::EventCount;
use crate::util::sync::AtomicBool;
use crate::util::time::Time;

/// Cancel and pause, as one task or one pacer sees them.
pub(crate) struct Control {
    pub(crate) token: CancelToken,
    /// The `Release` in `set_paused` pairs with the `Acquire` in `is_paused`.
    paused: AtomicBool,
    resumed: EventCount,
}

impl Control {
    pub(crate) fn new(token: CancelToken, paused: bool) -> Self {
        Self { token, paused: AtomicBool::new(paused), resumed: EventCount::default() }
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
    pub(crate) fn wait_while_paused(&self, clock: &Clock, cancel: CancelPair<'_>) {
        loop {
            let listener = self.resumed.listen();
            if !self.is_paused() || cancel.any() {
                return;
            }
            cancel.sleep(clock, &listener, Time::NEVER);
        }
    }
}
