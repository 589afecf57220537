//! What is logged about tasks, and the span that a try runs in. None of it is done under a lock.

use std::time::Duration;

use log::Level;

use crate::tasks::{Notice, NoticeKind, TryEnd};
use crate::types::info::{OutcomeKind, StartReason};
use crate::util::contain::{log_safely, one_line};
use crate::util::time::in_words;

#[inline]
pub(super) fn start(name: &str, reason: StartReason, attempt: u32, waited: impl Fn() -> Duration) {
    let level = if reason == StartReason::MaxWait { Level::Info } else { Level::Debug };
    log_safely!(
        level = level,
        "task {name:?} started {}, after waiting {} (try {attempt})",
        match reason {
            StartReason::Due => "as due",
            StartReason::Idle => "on an idle server",
            StartReason::MaxWait => "at its max_wait, on a busy server",
        },
        in_words(waited())
    );
}

/// `took` is called only if its result is logged.
#[inline]
pub(super) fn end(name: &str, end: &TryEnd, took: impl Fn() -> Duration) {
    match end {
        TryEnd::Finished(OutcomeKind::Completed, _) => {
            log_safely!(Debug, "task {name:?} completed in {}", in_words(took()));
        }
        TryEnd::Finished(OutcomeKind::Failed, Some(error)) => {
            log_safely!(Error, "task {name:?} failed: {}", one_line(error));
        }
        TryEnd::Finished(OutcomeKind::Panicked, Some(message)) => {
            log_safely!(Error, "task {name:?} panicked: {}", one_line(message));
        }
        TryEnd::Finished(_, error) => log_safely!(
            Debug,
            "task {name:?} was cancelled after {}, and returned: {}",
            in_words(took()),
            one_line(error.as_deref().unwrap_or("Ok, after a call of defer"))
        ),
        TryEnd::Deferred(delay) => {
            log_safely!(Debug, "task {name:?} deferred its run by {}", in_words(*delay))
        }
    }
}

#[cold]
pub(super) fn notice(Notice { name, kind }: &Notice) {
    let what = match kind {
        NoticeKind::TooLate => "skipped a run that was later than its skip_if_late allows",
        NoticeKind::PastUntil => "skipped a run that could not start by its until",
        NoticeKind::Cancelled { was_held: true } => {
            "was cancelled or replaced while a due run was held"
        }
        NoticeKind::Cancelled { was_held: false } => {
            "was cancelled or replaced before its next run"
        }
    };
    log_safely!(level = kind.level(), "task {name:?} {what}");
}

/// Keeps the calling thread in a try's span, until it is dropped. A subscriber that panics is survived.
#[cfg(feature = "tracing")]
pub(super) struct TrySpan(Option<tracing::span::EnteredSpan>);

#[cfg(feature = "tracing")]
impl TrySpan {
    #[inline]
    pub(super) fn enter(name: &str, id: crate::TaskId, attempt: u32) -> Self {
        let id = id.serial;
        // It has no parent, even if it is run by a thread that waits inside another try.
        let span =
            || tracing::info_span!(target: "offpeak", parent: None, "task", name, id, attempt);
        Self(crate::util::contain::catch(|| span().entered()).ok())
    }
}

#[cfg(feature = "tracing")]
impl Drop for TrySpan {
    #[inline]
    fn drop(&mut self) {
        let _ = crate::util::contain::catch(|| drop(self.0.take()));
    }
}
