//! When a server counts as idle.

use std::time::Duration;

use crate::util::time::Time;

/// What the request counter showed. The clock must be read *before* it, so that "nothing in flight"
/// still held at or after that time.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Traffic {
    pub(crate) busy: bool,
    /// When the count last fell to zero.
    pub(crate) last_end: Time,
}

/// Whether the server is idle and, if not, when it is worth looking again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Idleness {
    Idle,
    /// Traffic can only move this later, so a sleeper needs no wake-up before it.
    NotBefore(Time),
    /// Not until the requests in flight have ended.
    AfterZero,
}

impl Traffic {
    #[inline]
    pub(crate) fn idleness(self, quiet: Duration, now: Time) -> Idleness {
        let deadline = self.last_end + quiet;
        if now < deadline {
            Idleness::NotBefore(deadline)
        } else if self.busy {
            Idleness::AfterZero
        } else {
            Idleness::Idle
        }
    }

    #[inline]
    pub(crate) fn is_idle(self, quiet: Duration, now: Time) -> bool {
        self.idleness(quiet, now) == Idleness::Idle
    }
}
