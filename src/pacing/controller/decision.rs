//! Who asks the controller, and what it answers.

use crate::util::time::Time;

/// Tells one thread that checkpoints from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ThreadKey(pub(crate) u64);

/// Tells one pacer, with its clones, from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TaskKey(pub(crate) u64);

/// A thread at a checkpoint.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Caller {
    pub(crate) thread: ThreadKey,
    pub(crate) task: TaskKey,
    /// When the step that has just ended began. `None` if there was none.
    pub(crate) step_start: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Decision {
    Go(Permit),
    /// Offer the core to other threads, and ask again.
    Yield,
    /// Sleep, and ask again.
    Pause(Wake),
}

/// Lets a thread pass checkpoints without asking.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Permit {
    pub(crate) until: Time,
    /// Unless it is a turn, it also ends when a request starts or ends.
    pub(crate) is_turn: bool,
}

impl Permit {
    /// `is_load_unchanged` says whether no request has started or ended since the permit was given.
    #[inline]
    pub(crate) fn holds(self, now: Time, is_load_unchanged: impl FnOnce() -> bool) -> bool {
        now < self.until && (self.is_turn || is_load_unchanged())
    }
}

/// When a paused thread should ask again, unless [`take_wakeup`](super::Controller::take_wakeup) names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Wake {
    pub(crate) at: Time,
    /// Also when a request ends and leaves no undated one in flight.
    pub(crate) on_request_end: bool,
}

impl Wake {
    pub(super) fn at(at: Time) -> Self {
        Self { at, on_request_end: false }
    }

    pub(super) fn is_sooner_than(self, other: Self) -> bool {
        self.at < other.at || (self.on_request_end && !other.on_request_end)
    }
}
