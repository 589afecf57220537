//! What can go wrong, and how it is told.

use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{fmt, io};

/// What a task's closure returns.
///
/// Any error that is `Send + Sync + 'static` converts with `?`, as do `anyhow::Error` and strings. A
/// plain `Box<dyn Error>` or a `PoisonError` does not: use `.map_err(|error| error.to_string())?`.
pub type TaskResult = Result<(), Box<dyn std::error::Error + Send + Sync>>;

/// Why a task was not accepted. Its closure has been dropped, and no other task was touched.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The options describe a schedule that cannot be kept.
    #[error(transparent)]
    Schedule(#[from] ScheduleError),
    /// The token given for the task had already been cancelled.
    #[error("the task's token is already cancelled")]
    Cancelled,
    /// The scheduler has been shut down.
    #[error("the scheduler is shut down")]
    ShutDown,
    /// [`max_threads`](crate::SchedulerBuilder::max_threads) tasks from
    /// [`schedule`](crate::Scheduler::schedule) are live.
    #[error("the limit of {limit} live `schedule` threads (max_threads) is reached")]
    TooManyThreads {
        /// The limit in force.
        limit: usize,
    },
    /// [`max_tasks`](crate::SchedulerBuilder::max_tasks) tasks are live.
    #[error("the limit of {limit} live tasks (max_tasks) is reached")]
    TooManyTasks {
        /// The limit in force.
        limit: usize,
    },
    /// No thread could run the task, and the operating system would not start one.
    #[error("the operating system refused to start a thread")]
    ThreadRefused(#[source] io::Error),
}

/// What is wrong with a schedule.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ScheduleError {
    /// [`every`](crate::TaskBuilder::every) was given no time at all.
    #[error("every(0s): the period must be greater than zero")]
    ZeroPeriod,
    /// [`times`](crate::TaskBuilder::times) was given zero.
    #[error("times(0): the task would never run")]
    ZeroTimes,
    /// [`Retry::attempts`](crate::Retry::attempts) was given zero.
    #[error("attempts(0): the first try counts, so the task would never run")]
    ZeroAttempts,
    /// [`times`](crate::TaskBuilder::times) asks for several runs of a task that does not repeat.
    #[error("times({0}) needs `every` or `cron`: without one, the task runs once")]
    TimesWithoutPeriod(u32),
    /// [`Retry::backoff`](crate::Retry::backoff) starts above its own ceiling.
    #[error("backoff({first:?}, {longest:?}): the first delay is longer than the longest")]
    BackoffReversed {
        /// The first delay.
        first: Duration,
        /// The longest delay.
        longest: Duration,
    },
    /// [`Retry::forever`](crate::Retry::forever) has a back-off that never rises above zero.
    #[error("forever().backoff(0s, 0s): a run that keeps failing would spin; allow a longer delay")]
    EndlessRetryWithoutDelay,
    /// [`timeout`](crate::TaskBuilder::timeout) was given no time at all.
    #[error("timeout(0s): every try would be cancelled as it starts")]
    ZeroTimeout,
    /// [`catch_up`](crate::TaskBuilder::catch_up) was given to a task that does not repeat.
    #[error("`catch_up` needs `every` or `cron`: without one, there is no slot to miss")]
    CatchUpWithoutPeriod,
    /// [`max_delay`](crate::TaskBuilder::max_delay) was given to a task that is no debounce.
    #[error("max_delay({0:?}) needs `unique(OnDuplicate::Replace)`")]
    MaxDelayWithoutReplace(Duration),
    /// [`until`](crate::TaskBuilder::until) leaves no time for a run.
    #[error("until({}) is {early:?} before the first run", UnixTime(*.until))]
    UntilBeforeFirstRun {
        /// The end time.
        until: SystemTime,
        /// How long before the first run it lies.
        early: Duration,
    },
    /// Two options were given that exclude each other.
    #[error("`{0}` cannot be combined with `{1}`")]
    Clash(&'static str, &'static str),
    /// The first option has no meaning without the second.
    #[error("`{0}` needs `{1}`")]
    Needs(&'static str, &'static str),
    /// A cron pattern could not be read.
    #[error("cron({pattern:?}) is not a valid pattern: {reason}")]
    BadPattern {
        /// The pattern, as given.
        pattern: String,
        /// What is wrong with it.
        reason: String,
    },
    /// A cron pattern names no date that will come, such as 30 February.
    #[error("cron({0:?}) never matches")]
    NeverMatches(String),
    /// The time zone database has no zone of this name.
    #[error("in_zone({0:?}): unknown time zone; expected an IANA name such as \"Europe/Berlin\"")]
    UnknownZone(String),
    /// A zone other than UTC was named, on a system with no time zone database.
    #[error("in_zone({0:?}): this system has no time zone database; install its tzdata package")]
    NoZoneDatabase(String),
    /// A cron task has no [`in_zone`](crate::TaskBuilder::in_zone), and the system names a zone that cannot be
    /// read.
    #[error(
        "the system's time zone, {0}, cannot be read; correct it, install tzdata, or use `in_zone`"
    )]
    BadSystemZone(String),
}

struct UnixTime(SystemTime);

impl fmt::Display for UnixTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.duration_since(UNIX_EPOCH) {
            Ok(after) => write!(f, "Unix time {after:?}"),
            Err(before) => write!(f, "Unix time -{:?}", before.duration()),
        }
    }
}

/// Why [`wait_for_idle`](crate::Scheduler::wait_for_idle) returned without the server being idle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum WaitError {
    /// `max_wait` passed first.
    #[error("the server did not become idle within max_wait")]
    MaxWaitElapsed,
    /// The token was cancelled, or the scheduler shut down.
    #[error("the wait for idle was cancelled")]
    Cancelled,
}

/// The work has been cancelled and should return. Pass it on with `?`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, thiserror::Error)]
#[error("cancelled")]
pub struct Cancelled;

/// The kind is `Other`. `Interrupted` would make `io::copy` and its kin try again.
impl From<Cancelled> for io::Error {
    fn from(cancelled: Cancelled) -> Self {
        Self::other(cancelled)
    }
}

/// [`shutdown_timeout`](crate::Scheduler::shutdown_timeout) gave up before every task had returned.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("shutdown timed out; {}", what_is_left(.running))]
#[non_exhaustive]
pub struct ShutdownTimeout {
    /// The names of the tasks that had not returned, or whose closures were being dropped. It is empty if
    /// only a thread was left, in the destructor of a thread-local for example.
    pub running: Vec<String>,
}

fn what_is_left(running: &[String]) -> String {
    if running.is_empty() {
        return "no task is running, but a destructor or a callback has not returned".to_owned();
    }
    format!("tasks still running: {running:?}")
}
