//! What the store has to say in the log. A logger is users' code, so it is said once the lock is let go.

use log::Level;

use crate::types::name::Name;

pub(crate) struct Notice {
    pub(crate) name: Name,
    pub(crate) kind: NoticeKind,
}

#[derive(Clone, Copy)]
pub(crate) enum NoticeKind {
    /// A run was skipped because of `skip_if_late`.
    TooLate,
    /// A run was skipped because of `until`.
    PastUntil,
    /// The task was cancelled or replaced while it waited.
    Cancelled { was_held: bool },
}

impl Notice {
    /// `None` if its level is not logged. It is boxed, since most teardowns have none.
    #[inline]
    pub(super) fn new(name: &Name, kind: NoticeKind) -> Option<Box<Self>> {
        (kind.level() <= log::max_level()).then(|| Box::new(Self { name: name.clone(), kind }))
    }
}

impl NoticeKind {
    #[inline]
    pub(crate) fn level(self) -> Level {
        match self {
            Self::TooLate | Self::PastUntil => Level::Info,
            Self::Cancelled { .. } => Level::Debug,
        }
    }
}
