//! The clock and the shutdown signal, which every wait of one scheduler depends on.

use crate::cancel::{CancelToken, Watcher};
use crate::clock::Clock;
use crate::util::event_count::Listener;
use crate::util::time::Time;

pub(crate) struct Environment {
    pub(crate) clock: Clock,
    /// Cancelled by shutdown. Users never see it, so it has no callbacks.
    pub(crate) shutdown: CancelToken,
}

impl Environment {
    pub(crate) fn new(clock: Clock) -> Self {
        Self { clock, shutdown: CancelToken::new() }
    }

    /// Whether work under `token` should stop.
    #[inline]
    pub(crate) fn is_cancelled(&self, token: &CancelToken) -> bool {
        token.is_cancelled() || self.shutdown.is_cancelled()
    }

    /// Sleeps until the listener's event is notified, the clock shows `until`, or
    /// [`is_cancelled`](Self::is_cancelled) is true.
    pub(crate) fn sleep(&self, token: &CancelToken, listener: &Listener, until: Time) {
        let watch = |token: &CancelToken| token.watch(Watcher::Notify(listener.event().clone()));
        if let (Ok(_token), Ok(_shutdown)) = (watch(token), watch(&self.shutdown)) {
            self.clock.sleep(listener, until);
        }
    }
}
