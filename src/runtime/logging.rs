//! What is logged about tasks, and the span that a try runs in. None of it is done under a lock.

use std::time::Duration;

use log::Level;

use crate::tasks::{Claim, Notice, NoticeKind, TryEnd};
use crate::types::info::{OutcomeKind, StartReason};
use crate::util::contain::{log_safely, one_line};

#[inline]
pub(super) fn start(claim: &Claim) {
    let Claim { name, reason, attempt, .. } = claim;
    let level = if *reason == StartReason::MaxWait { Level::Info } else { Level::Debug };
    log_safely!(
        level = level,
        "task {name:?} started {}, after waiting {:.1?} (try {attempt})",
        match reason {
            StartReason::Due => "as due",
            StartReason::Idle => "on an idle server",
            StartReason::MaxWait => "at its max_wait, on a busy server",
        },
        claim.started.since(claim.came_due)
    );
}

/// `took` is called only if its result is logged.
#[inline]
pub(super) fn end(name: &str, end: &TryEnd, took: impl Fn() -> Duration) {
    match end {
        TryEnd::Finished(OutcomeKind::Completed, _) => {
            log_safely!(Debug, "task {name:?} completed in {:.1?}", took());
        }
        TryEnd::Finished(OutcomeKind::Failed, Some(error)) => {
            log_safely!(Error, "task {name:?} failed: {}", one_line(error));
        }
        TryEnd::Finished(OutcomeKind::Panicked, Some(message)) => {
            log_safely!(Error, "task {name:?} panicked: {}", one_line(message));
        }
        TryEnd::Finished(_, error) => log_safely!(
            Debug,
            "task {name:?} was cancelled after {:.1?}: {}",
            took(),
            one_line(error.as_deref().unwrap_or("it had asked to be deferred"))
        ),
        TryEnd::Deferred(delay) => {
            log_safely!(Debug, "task {name:?} deferred its run by {delay:?}")
        }
    }
}

#[cold]
pub(super) fn notice(Notice { name, kind }: &Notice) {
    let what = match kind {
        NoticeKind::TooLate => "skipped a run that was later than its skip_if_late allows",
        NoticeKind::PastUntil => "skipped a run that could not start by its until",
        NoticeKind::Cancelled => "was cancelled or replaced while it waited",
    };
    log_safely!(level = kind.level(), "task {name:?} {what}");
}

/// Keeps the calling thread in a try's span, until it is dropped. A subscriber that panics is survived.
#[cfg(feature = "tracing")]
pub(super) struct TrySpan(Option<tracing::span::EnteredSpan>);

#[cfg(feature = "tracing")]
impl TrySpan {
    #[inline]
    pub(super) fn enter(Claim { id, name, attempt, .. }: &Claim) -> Self {
        let (name, id) = (&**name, id.serial);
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
