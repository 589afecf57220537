//! Cancellation that spreads from a token to its descendants.
//!
//! # Invariants
//!
//! 1. A cancel takes effect for all of its tokens at one instant. It first marks each with its number,
//!    which changes nothing, and then publishes that number in [`Family::published`]. A child inherits
//!    its parent's mark, so none is missed.
//! 2. The cancels of one family mark and publish one after another. A second `cancel` therefore cannot
//!    return before the first has taken effect.
//! 3. A watcher is added only under the tree's lock, and only to a token that is not yet cancelled. It
//!    fires exactly once, or is removed first.
//! 4. Callbacks run after every sleeper has been woken. They are called and dropped outside the locks.
//!
//! Lock order: [`Family::marking`], the tree, an event count.

mod control;
mod tree;
mod watch;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

pub(crate) use control::Control;
pub(crate) use tree::Watcher;
use tree::{Brackets, Tree, UNMARKED};
pub(crate) use watch::{Callbacks, Watch};
pub use watch::{CancelReceiver, OnCancel};

use crate::clock;
use crate::util::event_count::{Deadline, EventCount};
use crate::util::sync::{AtomicU64, Mutex};

/// A signal to stop, shared by all the work that should stop together.
///
/// Clones are the same token. A [`child`](Self::child) is cancelled with its parent, but can also
/// be cancelled alone. Dropping a token cancels nothing.
///
/// ```
/// use offpeak::CancelToken;
///
/// let app = CancelToken::new();
/// let import = app.child();
/// let export = app.child();
///
/// import.cancel();
/// assert!(!app.is_cancelled());
/// assert!(!export.is_cancelled());
/// app.cancel();
/// assert!(export.is_cancelled());
/// ```
#[derive(Clone)]
pub struct CancelToken(Arc<Node>);

struct Node {
    /// The number of the cancel that has reached this token, or [`UNMARKED`].
    mark: Arc<AtomicU64>,
    family: Arc<Family>,
    brackets: Brackets,
}

#[derive(Default)]
struct Family {
    tree: Mutex<Tree>,
    /// Invariant 2.
    marking: Mutex<()>,
    /// The number of the latest cancel that has taken effect, from 1.
    published: AtomicU64,
}

impl CancelToken {
    /// A token that is not cancelled and has no parent.
    #[must_use]
    pub fn new() -> Self {
        Self::in_family(Arc::default(), None)
    }

    /// A token that is cancelled when this one is, or already is if this one is. Cancelling the
    /// child leaves this one alone.
    #[must_use]
    pub fn child(&self) -> Self {
        Self::in_family(self.0.family.clone(), Some(&self.0))
    }

    /// Cancels this token and its descendants, and wakes all who wait on them.
    ///
    /// Tasks that were waiting on these tokens end here: their closures are dropped by this call.
    /// Tasks that are running are only told; [`Scheduler::wait`](crate::Scheduler::wait) waits for
    /// them.
    pub fn cancel(&self) {
        let mut callbacks = Callbacks::default();
        self.cancel_without_callbacks(&mut callbacks);
        callbacks.run();
    }

    /// Whether this token, or one of its ancestors, has been cancelled.
    #[inline]
    #[must_use]
    pub fn is_cancelled(&self) -> bool {
        // Pairs with the `Release` in `cancel_without_callbacks`: whoever has seen one token cancelled
        // also sees the marks on its relatives.
        let published = self.0.family.published.load(Acquire);
        self.0.mark.load(Relaxed) <= published
    }

    /// Blocks until the token is cancelled.
    pub fn wait(&self) {
        self.wait_timeout(Duration::MAX);
    }

    /// Blocks until the token is cancelled or `timeout` has passed, in real time. Returns whether
    /// it is cancelled.
    pub fn wait_timeout(&self, timeout: Duration) -> bool {
        self.wait_until(Deadline::after(Instant::now(), timeout))
    }

    pub(crate) fn wait_until(&self, limit: Deadline) -> bool {
        let event = EventCount::default();
        let _watch = self.watch(Watcher::Notify(event.clone()));
        loop {
            let listener = event.listen();
            let cancelled = self.is_cancelled();
            if cancelled || limit.has_passed() {
                return cancelled;
            }
            clock::sleep_real(&listener, limit);
        }
    }

    /// A receiver for crossbeam's `select!` that becomes ready on cancel, and stays ready.
    ///
    /// ```
    /// use offpeak::CancelToken;
    /// use offpeak::crossbeam_channel::{select, unbounded};
    ///
    /// let cancel = CancelToken::new();
    /// let (_sender, jobs) = unbounded::<String>();
    /// cancel.cancel();
    ///
    /// select! {
    ///     recv(jobs) -> job => panic!("nobody sent {job:?}"),
    ///     recv(cancel.receiver()) -> _ => println!("stopping"),
    /// }
    /// ```
    #[must_use]
    pub fn receiver(&self) -> CancelReceiver {
        let (sender, receiver) = crossbeam_channel::bounded(0);
        CancelReceiver::new(receiver, self.watch(Watcher::Disconnect(sender)).ok())
    }

    /// Calls `callback` when the token is cancelled, unless the returned guard is dropped first. Use it
    /// to interrupt a call that knows nothing of tokens, by closing its socket for example.
    ///
    /// The callback runs once, on the thread that cancels, or at once on this one if the token is
    /// cancelled already. It runs under no lock and may call anything, but should be quick, since
    /// [`cancel`](Self::cancel) waits for it. If it panics, that is logged and the cancel goes on.
    ///
    /// ```
    /// use std::sync::mpsc;
    /// use offpeak::CancelToken;
    ///
    /// let cancel = CancelToken::new();
    /// let (sender, messages) = mpsc::channel();
    /// let _guard = cancel.on_cancel(move || _ = sender.send("stop"));
    ///
    /// cancel.cancel();
    /// assert_eq!(messages.recv(), Ok("stop"));
    /// ```
    pub fn on_cancel(&self, callback: impl FnOnce() + Send + 'static) -> OnCancel {
        match self.watch(Watcher::Call(Box::new(callback))) {
            Ok(watch) => return OnCancel::new(Some(watch)),
            Err(Watcher::Call(callback)) => Callbacks(vec![callback]).run(),
            Err(_) => unreachable!("a refused watcher comes back as it was"),
        }
        OnCancel::new(None)
    }

    pub(crate) fn already_cancelled() -> Self {
        let token = Self::new();
        token.cancel();
        token
    }

    /// Cancels the token and wakes its sleepers, but leaves its callbacks for the caller to run.
    pub(crate) fn cancel_without_callbacks(&self, callbacks: &mut Callbacks) {
        let Node { family, brackets, .. } = &*self.0;
        let marking = family.marking.lock();
        let mut tree = family.tree.lock();
        let number = family.published.load(Relaxed) + 1; // It changes only under these locks.
        tree::mark(&mut tree, *brackets, number);
        family.published.store(number, Release);
        drop(marking);
        tree::fire(&mut tree, *brackets, number, &mut callbacks.0);
    }

    /// Has `watcher` fire on cancel, unless the result is dropped first. Gives it back if it is too late.
    pub(crate) fn watch(&self, watcher: Watcher) -> Result<Watch, Watcher> {
        let Node { family, brackets, .. } = &*self.0;
        let mut tree = family.tree.lock();
        if self.is_cancelled() {
            return Err(watcher);
        }
        Ok(Watch { family: family.clone(), key: tree.watch(*brackets, watcher) })
    }

    /// The same for all clones, and different for all other live tokens.
    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    fn in_family(family: Arc<Family>, parent: Option<&Node>) -> Self {
        let mut tree = family.tree.lock();
        // Marks change only under the lock.
        let inherited = parent.map_or(UNMARKED, |parent| parent.mark.load(Relaxed));
        let mark = Arc::new(AtomicU64::new(inherited));
        let brackets = tree.add(parent.map(|parent| parent.brackets), mark.clone());
        drop(tree);
        Self(Arc::new(Node { mark, family, brackets }))
    }
}

impl Default for CancelToken {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for CancelToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CancelToken").field("cancelled", &self.is_cancelled()).finish()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.family.tree.lock().remove(self.brackets);
    }
}

#[cfg(all(test, not(offpeak_loom)))]
mod tests {
    use super::*;

    /// A later number would show it as not cancelled until that number is published.
    #[test]
    fn a_token_keeps_the_mark_of_the_first_cancel_that_reached_it() {
        let root = CancelToken::new();
        let child = root.child();
        child.cancel();
        root.cancel();
        assert_eq!([child, root].map(|token| token.0.mark.load(Relaxed)), [1, 2]);
    }

    #[test]
    fn a_dropped_token_leaves_nothing_in_its_family() {
        let root = CancelToken::new();
        let mark = Arc::downgrade(&root.child().0.mark);
        assert!(mark.upgrade().is_none());
    }

    #[test]
    fn a_cancel_can_leave_its_callbacks_for_later() {
        let (token, other, mut callbacks) =
            (CancelToken::new(), CancelToken::new(), Callbacks::default());
        let in_callback = other.clone();
        let _guard = token.on_cancel(move || in_callback.cancel());
        assert!(callbacks.is_empty());
        token.cancel_without_callbacks(&mut callbacks);
        assert!(token.is_cancelled() && !other.is_cancelled() && !callbacks.is_empty());
        callbacks.run();
        assert!(other.is_cancelled());
    }
}
