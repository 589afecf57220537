//! What can be known about one task.

use std::fmt;
use std::time::{Duration, SystemTime};

use crate::util::table::Key;

/// Identifies a task. It never matches a later task, or a task of another scheduler.
///
/// Within one scheduler, ids sort in the order that their tasks were added, and display as a
/// running number.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskId {
    pub(crate) scheduler: u32,
    pub(crate) serial: u64,
    pub(crate) key: Key,
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serial.fmt(f)
    }
}

impl fmt::Debug for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TaskId({self})")
    }
}

/// How a run or a task ended. A series ends with the outcome of its last run, unless it is cut
/// short.
///
/// Errors and panics are kept as text, so that an outcome holds none of the task's resources.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    /// The closure returned `Ok`, even if it had been cancelled meanwhile.
    Completed,
    /// The closure returned an error: here with its chain of sources, as `outer: inner`.
    Failed(String),
    /// The closure panicked with this message.
    Panicked(String),
    /// It was cancelled or replaced with a run still to come, or it was cancelled and then returned
    /// an error, which [`TaskInfo::last_error`] keeps.
    Cancelled,
    /// It never ran, because of `skip_if_late` or `until`.
    Skipped,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Completed => f.write_str("completed"),
            Self::Failed(error) => write!(f, "failed: {error}"),
            Self::Panicked(message) => write!(f, "panicked: {message}"),
            Self::Cancelled => f.write_str("cancelled"),
            Self::Skipped => f.write_str("skipped"),
        }
    }
}

/// An [`Outcome`] without its text, in one byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OutcomeKind {
    Completed,
    Failed,
    Panicked,
    Cancelled,
    Skipped,
}

impl OutcomeKind {
    pub(crate) fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::Panicked)
    }

    pub(crate) fn with(self, text: Option<&str>) -> Outcome {
        let text = || text.unwrap_or_default().to_owned();
        match self {
            Self::Completed => Outcome::Completed,
            Self::Failed => Outcome::Failed(text()),
            Self::Panicked => Outcome::Panicked(text()),
            Self::Cancelled => Outcome::Cancelled,
            Self::Skipped => Outcome::Skipped,
        }
    }
}

/// Why a run started when it did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum StartReason {
    /// It did not wait for idle: it has no `when_idle`, or
    /// [`run_now`](crate::TaskHandle::run_now) was called.
    Due,
    /// The server was idle.
    Idle,
    /// `max_wait` passed, and the server is not idle.
    MaxWait,
}

/// Where a task is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TaskState {
    /// Its next run is not yet due.
    Waiting,
    /// A run is due, and waits for what [`TaskInfo::held_by`] names.
    Held,
    /// No run starts until it is [resumed](crate::TaskHandle::resume).
    Paused,
    /// Its closure is being called, or dropped.
    Running,
    /// It has ended, and its closure has been dropped.
    Finished,
}

/// What keeps a due run from starting. If several things do, it is the first in this list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum HeldBy {
    /// A [unique](crate::TaskBuilder::unique) task of the same name is running.
    Namesake,
    /// It waits for idle, and a [throttle](crate::Scheduler::throttle) at zero is in force.
    Throttle,
    /// It waits for idle, and a request is in flight or its `quiet` has not passed.
    Traffic,
    /// Another run is in its [lane](crate::TaskBuilder::lane).
    Lane,
    /// Another [`when_idle`](crate::TaskBuilder::when_idle) run has the idle turn, which those with no lane take
    /// one at a time.
    Turn,
    /// Every worker is busy. For a `when_idle` run, it is enough that such runs have half of the workers.
    Workers,
    /// Nothing else holds it, but [`finish`](crate::Scheduler::finish) has been called.
    Shutdown,
}

/// A task as it was at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TaskInfo {
    /// Its id.
    pub id: TaskId,
    /// Its name, as it was given.
    pub name: String,
    /// Where it is in its life.
    pub state: TaskState,
    /// What keeps its run from starting. It is `Some` exactly when the task is [`Held`](TaskState::Held).
    pub held_by: Option<HeldBy>,
    /// Whether a thread of its run is paused in a checkpoint, for requests or a throttle.
    pub giving_way: bool,
    /// The `(done, total)` that the try in progress has last [reported](crate::Context::progress).
    pub progress: Option<(u64, u64)>,
    /// When its next run is due or, if it is held, came due. `None` if it has none to come.
    pub next_run: Option<SystemTime>,
    /// The runs that have started, not counting retries, or tries that were deferred.
    pub runs: u64,
    /// The retries that have started.
    pub retries: u64,
    /// The tries that failed or panicked.
    pub failures: u64,
    /// The due runs that never started, because of `skip_if_late` or `until`.
    pub skips: u64,
    /// The longest that one of its threads has gone from a checkpoint to the next, sleeps included. A request can
    /// be made to wait this long. [`should_yield`](crate::Context::should_yield) counts as a checkpoint.
    pub longest_step: Option<Duration>,
    /// How long the last try took, pauses included.
    pub last_duration: Option<Duration>,
    /// When a try last returned `Ok`.
    pub last_success: Option<SystemTime>,
    /// The text of the latest error or panic, even if later runs succeeded.
    pub last_error: Option<String>,
    /// How it ended, once it has.
    pub outcome: Option<Outcome>,
}
