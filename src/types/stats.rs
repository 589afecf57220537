//! Figures for a metrics page.

use std::time::Duration;

/// A scheduler's gauges and totals at one moment. Totals count from its creation.
///
/// Each try counts as one start, so `starts` is `completed + failed + panicked + interrupted +
/// deferred + running`.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Stats {
    /// The requests in flight, but for light ones.
    pub in_flight: usize,
    /// The [light](crate::Scheduler::light_request) requests in flight.
    pub light_in_flight: usize,
    /// The share that paced work is limited to, if a [throttle](crate::Scheduler::throttle) is in force.
    pub throttle: Option<f64>,
    /// How long there has been a request in flight without a break, to within a few milliseconds.
    /// A leaked [`RequestGuard`](crate::RequestGuard) makes this grow for ever.
    pub busy_for: Duration,
    /// The tasks that have been accepted and have not finished.
    pub live: usize,
    /// The runs in progress.
    pub running: usize,
    /// The scheduler's threads: its workers, one for each task from `schedule`, and once
    /// [`lower_priority`](crate::Pacer::lower_priority) has been called, one that starts the others.
    pub threads: usize,
    /// How often the operating system has refused a thread. Runs may have been late for it.
    pub threads_refused: u64,
    /// The tasks accepted.
    pub added: u64,
    /// The tasks that have finished, in any way.
    pub finished: u64,
    /// The tasks that finished as [`Outcome::Cancelled`](crate::Outcome::Cancelled).
    pub cancelled: u64,
    /// The tries started.
    pub starts: u64,
    /// The tries that started because the server was idle.
    pub starts_at_idle: u64,
    /// The tries that started because `max_wait` had passed.
    pub starts_at_cap: u64,
    /// The tries that returned `Ok`.
    pub completed: u64,
    /// The tries that returned an error without having been cancelled.
    pub failed: u64,
    /// The tries that panicked.
    pub panicked: u64,
    /// The tries that returned an error after being cancelled.
    pub interrupted: u64,
    /// The tries that ended by [`defer`](crate::Context::defer).
    pub deferred: u64,
    /// The due runs that never started, because of `skip_if_late` or `until`.
    pub skipped: u64,
    /// The time spent giving way to traffic in checkpoints, summed over all tasks and pacers.
    pub time_paused: Duration,
    /// The events that slow readers of [`events`](crate::Scheduler::events) have missed.
    pub events_lost: u64,
}

/// A throttle's share is never NaN.
impl Eq for Stats {}
