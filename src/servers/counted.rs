//! How an adapter counts a request.

/// How a request is counted. The predicates of the adapters' `wrap_if` and `track_if` return this, or a
/// `bool`: `true` is `Full`, and `false` is `Light`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Counted {
    /// As by [`request`](crate::Scheduler::request): work gives way to it, and the server is not idle.
    Full,
    /// As by [`light_request`](crate::Scheduler::light_request): work gives way to it, but the server can still be idle. This
    /// is for polls, health checks and long downloads.
    Light,
    /// Not at all. This is for a request that nothing need give way to, such as a video stream.
    No,
}

impl Counted {
    #[cfg(any(feature = "rouille", feature = "tiny_http"))]
    pub(crate) fn guard(self, scheduler: &crate::Scheduler) -> Option<crate::RequestGuard> {
        match self {
            Self::Full => Some(scheduler.request()),
            Self::Light => Some(scheduler.light_request()),
            Self::No => None,
        }
    }
}

impl From<bool> for Counted {
    fn from(is_full: bool) -> Self {
        if is_full { Self::Full } else { Self::Light }
    }
}
