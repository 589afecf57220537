//! The guards that keep a watcher on a token.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use crossbeam_channel::Receiver;

use super::Family;
use super::tree::Callback;
use crate::util::contain::{self, log_safely};
use crate::util::table::Key;

/// Keeps a [`Watcher`](super::Watcher) in its token's family.
pub(crate) struct Watch {
    pub(super) family: Arc<Family>,
    pub(super) key: Key,
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut tree = self.family.tree.lock();
        let watcher = tree.unlink(self.key);
        drop(tree);
        drop(watcher); // A callback can own anything of the user's.
    }
}

/// The callbacks of tokens that have been cancelled.
#[derive(Default)]
pub(crate) struct Callbacks(pub(super) Vec<Callback>);

impl Callbacks {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn run(self) {
        for callback in self.0 {
            if let Err(message) = contain::catch(callback) {
                let message = contain::one_line(&message);
                log_safely!(Error, "an on_cancel callback panicked: {message}");
            }
        }
    }
}

/// Keeps the callback of [`CancelToken::on_cancel`](crate::CancelToken::on_cancel) registered.
///
/// Dropping it drops the callback. It does not wait for one that a cancel on another thread has
/// already taken.
#[must_use = "the callback is dropped with this guard"]
pub struct OnCancel {
    _watch: Option<Watch>,
}

impl OnCancel {
    pub(super) fn new(watch: Option<Watch>) -> Self {
        Self { _watch: watch }
    }
}

impl fmt::Debug for OnCancel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OnCancel").finish_non_exhaustive()
    }
}

/// The crossbeam [`Receiver`] that [`CancelToken::receiver`](crate::CancelToken::receiver) gives, by
/// dereference.
///
/// No message ever arrives: the channel disconnects on cancel. This wrapper keeps it connected
/// until then, even if the token is dropped, so clone the wrapper and not the receiver inside it.
#[derive(Clone)]
pub struct CancelReceiver {
    receiver: Receiver<()>,
    _watch: Option<Arc<Watch>>,
}

impl CancelReceiver {
    pub(super) fn new(receiver: Receiver<()>, watch: Option<Watch>) -> Self {
        Self { receiver, _watch: watch.map(Arc::new) }
    }
}

impl Deref for CancelReceiver {
    type Target = Receiver<()>;

    fn deref(&self) -> &Receiver<()> {
        &self.receiver
    }
}

impl fmt::Debug for CancelReceiver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CancelReceiver").finish_non_exhaustive()
    }
}
