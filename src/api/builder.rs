//! Setting a scheduler up.

use std::time::Duration;

use super::Scheduler;
use crate::clock::ManualClock;
use crate::runtime::Engine;
use crate::runtime::config::Config;
use crate::util::contain::log_safely;

/// The settings of a [`Scheduler`]. Made by [`Scheduler::builder`].
///
/// ```
/// use std::time::Duration;
/// use offpeak::Scheduler;
///
/// let scheduler = Scheduler::builder()
///     .max_workers(4)
///     .max_pause(Duration::from_millis(250))
///     .build();
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "no scheduler exists until `build` is called"]
pub struct SchedulerBuilder(Config);

impl SchedulerBuilder {
    /// How long a request is *young*. A young request holds work back whatever it does, since it may be
    /// using a database that the scheduler cannot see. An old one does so only while it computes or
    /// reads a disk. Default: 50 ms.
    ///
    /// A request's age counts from when a checkpoint first finds it in flight. With `Duration::MAX`, and
    /// on a [`ManualClock`], every request stays young.
    pub fn patience(mut self, duration: Duration) -> Self {
        self.0.pacing.patience = duration;
        self
    }

    /// How long after the end of any request a checkpoint goes on. To keep work out of a burst of
    /// requests, make it longer than the gaps within one.
    ///
    /// By default work waits only after a request has had to wait for a step, and for ten steps' time:
    /// at most 10 ms, and not at all if they are under 0.2 ms. On a [`ManualClock`] the default is 10 ms.
    pub fn resume_after(mut self, duration: Duration) -> Self {
        self.0.pacing.resume_after = Some(duration);
        self
    }

    /// The longest that requests hold all work back. Once they have for this long in all, work gets
    /// [`min_share`](Self::min_share), or half of the time if only an old request is holding it. One
    /// task can pause for longer, while others have their turns. Default: 1 s.
    pub fn max_pause(mut self, duration: Duration) -> Self {
        self.0.pacing.max_pause = duration;
        self
    }

    /// The fraction of the time, from 0 to 1, that work gets under traffic that does not let up. The
    /// tasks get equal parts of it, and time that requests take from a turn is made up. Default: 0.1.
    ///
    /// A value outside that range is logged as a warning, and the nearest bound is used (0 for NaN).
    pub fn min_share(mut self, share: f64) -> Self {
        self.0.pacing.min_share = nearest_share("min_share", share);
        self
    }

    /// The most workers that run timed tasks at once. They start on demand and retire after 10 s
    /// unused, so this is set by how many runs may block, not by the number of cores. Default: 64.
    ///
    /// A run that [waits for a task](crate::TaskHandle::wait) does not count, but keeps its thread. Once three
    /// times this many threads are in runs, only tasks that somebody waits for are started, and those ahead
    /// of them in their lanes. That bounds the threads at four times this many, plus the depth of the waits.
    ///
    /// Zero is logged as a warning, and taken as one.
    pub fn max_workers(mut self, workers: usize) -> Self {
        if workers == 0 {
            log_safely!(Warn, "max_workers(0) could run no task; using 1");
        }
        self.0.max_workers = workers.max(1);
        self
    }

    /// The most tasks from [`schedule`](Scheduler::schedule), each with its thread, that can be live
    /// at once. Default: 1,024.
    pub fn max_threads(mut self, threads: usize) -> Self {
        self.0.max_threads = threads;
        self
    }

    /// The most tasks of any kind that can be live at once. Default: 10 million.
    pub fn max_tasks(mut self, tasks: usize) -> Self {
        self.0.max_tasks = tasks;
        self
    }

    /// Takes the time from `clock`, and not from the system.
    pub fn clock(mut self, clock: ManualClock) -> Self {
        self.0.clock = Some(clock);
        self
    }

    /// Makes the scheduler. It starts no thread until one is needed.
    #[must_use]
    pub fn build(self) -> Scheduler {
        Scheduler::owning(Engine::new(self.0))
    }
}

/// Brings the argument of `method` into the range from 0 to 1, with a warning if it was not.
pub(super) fn nearest_share(method: &str, share: f64) -> f64 {
    if !(0.0..=1.0).contains(&share) {
        log_safely!(Warn, "{method}({share}) is not a fraction from 0 to 1; using the nearest");
    }
    if share > 0.0 { share.min(1.0) } else { 0.0 }
}
