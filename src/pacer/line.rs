//! What the pacers of one scheduler have in common.
//!
//! Paused pacers stand in one line. Only the first watches the traffic and the
//! [share](crate::rules::pacing); whoever leaves the line wakes the next. So the cost of a pause
//! does not grow with the number of tasks that are paused.
//!
//! Lock order: the line, then a token's family, then an event count.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::activity::Activity;
use crate::cancel::CancelToken;
use crate::clock::Meter;
use crate::event_count::EventCount;
use crate::rules::pacing::{PacerId, Policy, Share};
use crate::rules::quiet::Idleness;
use crate::sync::{AtomicU64, Mutex, MutexGuard};
use crate::time::Time;

pub(crate) struct Pacing {
    pub(super) activity: Arc<Activity>,
    /// Cancelled by shutdown.
    pub(crate) closing: CancelToken,
    pub(super) policy: Policy,
    pub(super) line: Mutex<Line>,
    /// Numbers pacers and places in the line. It orders nothing else.
    pub(super) serial: AtomicU64,
    /// When the core is next offered. It is shared, or beside a busy neighbour every short task would
    /// give away time slices of its own. A hint that guards no other data, so it is `Relaxed`.
    pub(super) next_offer: AtomicU64,
}

pub(super) struct Line {
    pub(super) share: Share,
    /// The paused, in order of arrival, each with the event that it sleeps on.
    pub(super) places: BTreeMap<u64, EventCount>,
    /// Runs from the start of the latest turn until its owner is back, on the system's clock.
    pub(super) meter: Option<(PacerId, Meter)>,
}

impl Pacing {
    pub(crate) fn new(activity: Arc<Activity>, policy: Policy) -> Self {
        Self {
            activity,
            closing: CancelToken::new(),
            policy,
            line: Mutex::new(Line {
                share: Share::new(policy),
                places: BTreeMap::new(),
                meter: None,
            }),
            serial: AtomicU64::new(0),
            next_offer: AtomicU64::new(0),
        }
    }

    pub(crate) fn total_paused(&self) -> Duration {
        self.line().0.share.total_paused()
    }

    /// Locks the line, and brings its account up to the time that is returned.
    pub(super) fn line(&self) -> (MutexGuard<'_, Line>, Time) {
        let mut line = self.line.lock();
        let now = self.accrue(&mut line);
        (line, now)
    }

    pub(super) fn accrue(&self, line: &mut Line) -> Time {
        let now = self.activity.clock.now();
        line.share.accrue(now, line.places.len());
        now
    }

    /// Unlike an idle window, this does not count the scheduler's creation as traffic.
    #[inline]
    pub(super) fn idleness(&self, now: Time) -> Idleness {
        let traffic = self.activity.real_traffic();
        traffic.map_or(Idleness::Idle, |traffic| traffic.idleness(self.policy.resume_after, now))
    }
}

impl Line {
    pub(super) fn wake_first(&self) {
        if let Some((_, event)) = self.places.first_key_value() {
            event.notify_all();
        }
    }
}
