//! A family of tokens, kept as one ring of nested brackets.
//!
//! Each token is an opening and a closing entry, and all that lies between them is its own: its
//! watchers and its descendants. Cancelling is a walk from one bracket to the other, with no
//! recursion. Dropping a token removes its two brackets, which leaves what they held inside its
//! parent's: no descendant is cut off, and nothing stays behind.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};

use crossbeam_channel::Sender;
use slab::Slab;

use crate::util::event_count::EventCount;
use crate::util::sync::AtomicBool;

/// Below this many entries, memory is not worth giving back.
const SMALL: usize = 64;

/// What to do when a token is cancelled.
pub(crate) enum Watcher {
    Notify(EventCount),
    Disconnect(#[expect(dead_code, reason = "dropping it is the signal")] Sender<()>),
    Call(Callback),
}

/// A function and its argument. It may run users' code, so it is called outside the lock.
pub(crate) struct Callback(pub(crate) Arc<dyn Fn(usize) + Send + Sync>, pub(crate) usize);

enum Item {
    Open {
        cancelled: Arc<AtomicBool>,
        close: usize,
    },
    Watcher(Watcher),
    /// A closing bracket, or a watcher that has fired.
    Blank,
}

struct Link {
    item: Item,
    previous: usize,
    next: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Brackets {
    open: usize,
    close: usize,
}

#[derive(Default)]
pub(super) struct Tree {
    links: Slab<Link>,
    /// Pays for the next attempt to shrink, which can cost a pass over the slab.
    removals: usize,
}

impl Tree {
    pub(super) fn add(&mut self, parent: Option<Brackets>, cancelled: Arc<AtomicBool>) -> Brackets {
        let close = self.insert(Item::Blank, parent.map(|parent| parent.close));
        let open = self.insert(Item::Open { cancelled, close }, Some(close));
        Brackets { open, close }
    }

    pub(super) fn remove(&mut self, token: Brackets) {
        self.unlink(token.open);
        self.unlink(token.close);
    }

    /// Returns the key to [`unlink`](Self::unlink), which stays valid after the watcher fires.
    pub(super) fn watch(&mut self, token: Brackets, watcher: Watcher) -> usize {
        self.insert(Item::Watcher(watcher), Some(token.close))
    }

    /// Flags the token and its descendants, wakes their sleepers and collects their callbacks.
    pub(super) fn cancel(&mut self, token: Brackets, callbacks: &mut Vec<Callback>) {
        let mut key = token.open;
        while key != token.close {
            let link = &mut self.links[key];
            key = link.next;
            match &mut link.item {
                // The flag is written only under the tree's lock, which we hold.
                Item::Open { cancelled, close } if cancelled.load(Relaxed) => key = *close,
                // Pairs with `Acquire` in `CancelToken::is_cancelled`.
                Item::Open { cancelled, .. } => cancelled.store(true, Release),
                item => match mem::replace(item, Item::Blank) {
                    Item::Watcher(Watcher::Notify(event)) => event.notify_all(),
                    Item::Watcher(Watcher::Call(callback)) => callbacks.push(callback),
                    _ => {}
                },
            }
        }
    }

    fn insert(&mut self, item: Item, before: Option<usize>) -> usize {
        let key = self.links.vacant_key();
        self.links.insert(Link { item, previous: key, next: key });
        if let Some(next) = before {
            let previous = self.links[next].previous;
            self.connect(previous, key);
            self.connect(key, next);
        }
        key
    }

    pub(super) fn unlink(&mut self, key: usize) {
        let Link { previous, next, .. } = self.links[key];
        self.connect(previous, next);
        self.links.remove(key);

        self.removals += 1;
        let len = self.links.len();
        if (self.removals >= len || len <= SMALL) && self.links.capacity() > SMALL.max(4 * len) {
            self.removals = 0;
            self.links.shrink_to_fit();
        }
    }

    fn connect(&mut self, previous: usize, next: usize) {
        self.links[previous].next = next;
        self.links[next].previous = previous;
    }
}

#[cfg(all(test, not(offpeak_loom)))]
mod tests {
    use super::SMALL;
    use crate::CancelToken;

    #[test]
    fn a_family_gives_back_the_room_of_dropped_children_and_watchers() {
        let root = CancelToken::new();
        let size = || {
            let links = &root.0.family.tree.lock().links;
            (links.len(), links.capacity())
        };
        let mut children = Vec::from_iter((0..1000).map(|_| (root.child(), root.receiver())));
        while children.len() > 50 {
            children.pop();
        }
        assert!(size().0 == 152 && size().1 < 1000, "{:?}", size());
        drop(children);
        assert!(size().0 == 2 && size().1 <= SMALL, "{:?}", size());
    }
}
