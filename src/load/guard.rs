//! Counting a request for as long as a value lives.

use std::fmt;
use std::sync::Arc;

use super::word::Epoch;
use super::{Activity, Kind};

/// Counts as one request in flight until it is dropped. Made by
/// [`Scheduler::request`](crate::Scheduler::request) and
/// [`light_request`](crate::Scheduler::light_request).
///
/// It can be sent to the thread that writes the response, and does not keep the scheduler running.
#[must_use = "the request ends when the guard is dropped"]
pub struct RequestGuard {
    activity: Arc<Activity>,
    kind: Kind,
    epoch: Epoch,
}

impl RequestGuard {
    #[inline]
    pub(crate) fn new(activity: Arc<Activity>, kind: Kind) -> Self {
        let epoch = activity.counter(kind).start(&activity.env.clock);
        Self { activity, kind, epoch }
    }
}

impl Drop for RequestGuard {
    #[inline]
    fn drop(&mut self) {
        self.activity.end(self.kind, Some(self.epoch));
    }
}

impl fmt::Debug for RequestGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestGuard").field("kind", &self.kind).finish_non_exhaustive()
    }
}
