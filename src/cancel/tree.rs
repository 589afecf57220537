//! A family of tokens, kept as one ring of nested brackets.
//!
//! Each token is an opening and a closing link, and all that lies between them is its own: its
//! watchers and its descendants. Cancelling is a walk from one bracket to the other, with no
//! recursion. Dropping a token removes its two brackets, which leaves what they held inside its
//! parent's: no descendant is cut off, and nothing stays behind.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_channel::Sender;

use crate::util::event_count::EventCount;
use crate::util::sync::{self, AtomicU64, MutexGuard};
use crate::util::table::{Key, Table};

/// The mark of a token that no cancel has reached.
pub(super) const UNMARKED: u64 = u64::MAX;

/// A walk lets other threads have the lock after this many links.
const LINKS_PER_LOCK: usize = if cfg!(offpeak_loom) { 2 } else { 4096 };

/// It may run users' code, so it is called and dropped outside the lock.
pub(crate) type Callback = Box<dyn FnOnce() + Send>;

/// What to do when a token is cancelled.
pub(crate) enum Watcher {
    Notify(EventCount),
    Disconnect(#[expect(dead_code, reason = "dropping it is the signal")] Sender<()>),
    Call(Callback),
}

enum Item {
    /// The mark is written only under the tree's lock.
    Open {
        mark: Arc<AtomicU64>,
        close: Key,
    },
    Watcher(Watcher),
    /// A closing bracket, a watcher that has fired, or the place that a walk has reached.
    Blank,
}

struct Link {
    item: Item,
    previous: Key,
    next: Key,
}

#[derive(Clone, Copy)]
pub(super) struct Brackets {
    open: Key,
    close: Key,
}

#[derive(Default)]
pub(super) struct Tree {
    links: Table<Link>,
}

impl Tree {
    pub(super) fn add(&mut self, parent: Option<Brackets>, mark: Arc<AtomicU64>) -> Brackets {
        let close = self.insert(Item::Blank, parent.map(|parent| parent.close));
        let open = self.insert(Item::Open { mark, close }, Some(close));
        Brackets { open, close }
    }

    pub(super) fn remove(&mut self, token: Brackets) {
        self.unlink(token.open);
        self.unlink(token.close);
    }

    /// Returns the key to [`unlink`](Self::unlink), which stays valid after the watcher fires.
    pub(super) fn watch(&mut self, token: Brackets, watcher: Watcher) -> Key {
        self.insert(Item::Watcher(watcher), Some(token.close))
    }

    /// Returns the link's watcher, if it is one that has not fired.
    pub(super) fn unlink(&mut self, key: Key) -> Option<Watcher> {
        let Link { previous, next, .. } = self.links[key];
        self.connect(previous, next);
        match self.links.remove(key).item {
            Item::Watcher(watcher) => Some(watcher),
            Item::Open { .. } | Item::Blank => None,
        }
    }

    fn insert(&mut self, item: Item, before: Option<Key>) -> Key {
        let key = self.links.next_key();
        self.links.insert(Link { item, previous: key, next: key });
        if let Some(next) = before {
            let previous = self.links[next].previous;
            self.connect(previous, key);
            self.connect(key, next);
        }
        key
    }

    fn connect(&mut self, previous: Key, next: Key) {
        self.links[previous].next = next;
        self.links[next].previous = previous;
    }
}

/// Marks the token and its descendants with the number of this cancel.
pub(super) fn mark(tree: &mut MutexGuard<'_, Tree>, token: Brackets, cancel: u64) {
    walk(tree, token, cancel, |item| {
        if let Item::Open { mark, .. } = item {
            mark.store(cancel, Relaxed);
        }
    });
}

/// Wakes the sleepers of the tokens that this cancel has marked, and collects their callbacks.
pub(super) fn fire(
    tree: &mut MutexGuard<'_, Tree>,
    token: Brackets,
    cancel: u64,
    callbacks: &mut Vec<Callback>,
) {
    walk(tree, token, cancel, |item| {
        if matches!(item, Item::Watcher(_)) {
            match mem::replace(item, Item::Blank) {
                Item::Watcher(Watcher::Notify(event)) => event.notify_all(),
                Item::Watcher(Watcher::Call(callback)) => callbacks.push(callback),
                _ => {}
            }
        }
    });
}

/// Visits the token's links, but for those of tokens that an earlier cancel has marked.
fn walk(
    tree: &mut MutexGuard<'_, Tree>,
    token: Brackets,
    cancel: u64,
    mut visit: impl FnMut(&mut Item),
) {
    let mut key = token.open;
    for visited in 1.. {
        let link = &mut tree.links[key];
        key = link.next;
        match &mut link.item {
            Item::Open { mark, close } if mark.load(Relaxed) < cancel => key = *close,
            item => visit(item),
        }
        if key != token.close && visited % LINKS_PER_LOCK == 0 {
            // Any link but our own may be gone when we have the lock again.
            let bookmark = tree.insert(Item::Blank, Some(key));
            sync::bump(tree);
            key = tree.links[bookmark].next;
            tree.unlink(bookmark);
        }
        if key == token.close {
            return;
        }
    }
}
