//! The public handle of a throttle.

use std::fmt;
use std::sync::Arc;

use super::Pacing;
use super::controller::ThrottleKey;
use crate::load::{Kind, RequestGuard};

/// Limits all paced work to a share of the time, until it is dropped. Made by
/// [`Scheduler::throttle`](crate::Scheduler::throttle); it does not keep the scheduler running.
#[must_use = "the throttle ends when this is dropped"]
pub struct Throttle {
    pacing: Arc<Pacing>,
    key: ThrottleKey,
    /// At a share of zero, this keeps the server from being idle.
    _busy: Option<RequestGuard>,
}

impl Throttle {
    /// `share` is from 0 to 1.
    pub(crate) fn new(pacing: Arc<Pacing>, share: f64) -> Self {
        let key = ThrottleKey::new(share, pacing.next_key());
        pacing.change_rules(|controller| controller.add_throttle(key));
        let busy = (share == 0.0).then(|| RequestGuard::new(pacing.activity.clone(), Kind::Halt));
        Self { pacing, key, _busy: busy }
    }

    /// The share that it allows, from 0 to 1.
    #[must_use]
    pub fn share(&self) -> f64 {
        self.key.share()
    }
}

impl Drop for Throttle {
    fn drop(&mut self) {
        self.pacing.change_rules(|controller| controller.remove_throttle(self.key));
    }
}

impl fmt::Debug for Throttle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Throttle").field("share", &self.share()).finish_non_exhaustive()
    }
}
