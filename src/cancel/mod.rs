//! Cancellation that spreads from a token to its descendants.
//!
//! # Invariants
//!
//! 1. One lock covers a whole family, and a cancel flags every descendant under it. A second
//!    `cancel` therefore cannot return while the first is half done.
//! 2. A watcher is added only under that lock, and only to a token that is not yet cancelled. It
//!    fires exactly once, or is removed first.
//! 3. Callbacks run after every sleeper has been woken, and outside the lock.
//!
//! Lock order: the family, then an event count.

mod tree;

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use tree::{Brackets, Tree};
pub(crate) use tree::{Callback, Watcher};

use crate::clock::{self, Clock};
use crate::util::event_count::{Deadline, EventCount, Listener};
use crate::util::sync::{AtomicBool, Mutex};
use crate::util::time::Time;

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
/// assert!(!app.is_cancelled() && !export.is_cancelled());
/// app.cancel();
/// assert!(export.is_cancelled());
/// ```
#[derive(Clone)]
pub struct CancelToken(Arc<Node>);

struct Node {
    cancelled: Arc<AtomicBool>,
    family: Arc<Family>,
    brackets: Brackets,
}

#[derive(Default)]
struct Family {
    tree: Mutex<Tree>,
    /// Set while a cancel is flagging tokens, one by one.
    spreading: AtomicBool,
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
        Self::cancel_all([self]);
    }

    /// Whether this token, or one of its ancestors, has been cancelled.
    #[inline]
    #[must_use]
    pub fn is_cancelled(&self) -> bool {
        // Whoever has seen one token flagged must find its relatives flagged too. That flag's
        // `Release` published `spreading`: we see it set, and wait, or see it cleared by the
        // `Release` that follows the last flag.
        if self.0.family.spreading.load(Acquire) {
            drop(self.0.family.tree.lock());
        }
        self.0.cancelled.load(Acquire)
    }

    /// Blocks until the token is cancelled.
    pub fn wait(&self) {
        self.wait_timeout(Duration::MAX);
    }

    /// Blocks until the token is cancelled or `timeout` has passed, in real time. Returns whether
    /// it is cancelled.
    pub fn wait_timeout(&self, timeout: Duration) -> bool {
        let limit = Deadline::after(Instant::now(), timeout);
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
    /// use crossbeam_channel::{select, unbounded};
    /// use offpeak::CancelToken;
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
        CancelReceiver { receiver, _watch: self.watch(Watcher::Disconnect(sender)).map(Arc::new) }
    }

    /// Cancels several tokens, and wakes the sleepers of all before it runs the callbacks of any.
    pub(crate) fn cancel_all<'a>(tokens: impl IntoIterator<Item = &'a Self>) {
        let mut callbacks = Vec::new();
        for Self(node) in tokens {
            let mut tree = node.family.tree.lock();
            node.family.spreading.store(true, Relaxed);
            tree.cancel(node.brackets, &mut callbacks);
            node.family.spreading.store(false, Release);
        }
        for Callback(call, argument) in callbacks {
            call(argument);
        }
    }

    /// Has `watcher` fire on cancel, unless the result is dropped first. `None` if it is too late.
    pub(crate) fn watch(&self, watcher: Watcher) -> Option<Watch> {
        let Node { cancelled, family, brackets } = &*self.0;
        let mut tree = family.tree.lock();
        // Flags change only under the lock.
        let key = (!cancelled.load(Relaxed)).then(|| tree.watch(*brackets, watcher))?;
        Some(Watch { family: family.clone(), key })
    }

    /// The same for all clones, and different for all other live tokens.
    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    fn in_family(family: Arc<Family>, parent: Option<&Node>) -> Self {
        let mut tree = family.tree.lock();
        // Flags change only under the lock.
        let inherited = parent.is_some_and(|parent| parent.cancelled.load(Relaxed));
        let cancelled = Arc::new(AtomicBool::new(inherited));
        let brackets = tree.add(parent.map(|parent| parent.brackets), cancelled.clone());
        drop(tree);
        Self(Arc::new(Node { cancelled, family, brackets }))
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

/// Keeps a [`Watcher`] in its token's family.
pub(crate) struct Watch {
    family: Arc<Family>,
    key: usize,
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.family.tree.lock().unlink(self.key);
    }
}

/// The crossbeam [`Receiver`] that [`CancelToken::receiver`] gives, by dereference.
///
/// No message ever arrives: the channel disconnects on cancel. This wrapper keeps it connected
/// until then, even if the token is dropped, so clone the wrapper and not the receiver inside it.
#[derive(Clone)]
pub struct CancelReceiver {
    receiver: Receiver<()>,
    _watch: Option<Arc<Watch>>,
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

/// The tokens that cut a wait short: the caller's own, and the scheduler's for shutdown.
#[derive(Clone, Copy)]
pub(crate) struct CancelPair<'a>(pub(crate) [&'a CancelToken; 2]);

impl CancelPair<'_> {
    #[inline]
    pub(crate) fn any(self) -> bool {
        self.0.iter().any(|token| token.is_cancelled())
    }

    /// Sleeps until the listener's event is notified, `clock` shows `until` or a token is cancelled.
    pub(crate) fn sleep(self, clock: &Clock, listener: &Listener, until: Time) {
        let watches = self.0.map(|token| token.watch(Watcher::Notify(listener.event().clone())));
        if watches.iter().all(Option::is_some) {
            clock.sleep(listener, until);
        }
    }
}
