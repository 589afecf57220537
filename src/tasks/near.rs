//! The timers of the present tick, in exact order.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use crate::util::table::Key;

/// Enough for their cache misses to overlap, and few enough to stay in the nearest cache.
const BATCH: usize = 32;

/// Timers run in this order: by deadline, and then as they were added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Timer {
    pub(super) due: u64,
    pub(super) serial: u64,
    pub(super) key: Key,
}

/// A [`Timer`], or with no key the place of one that has been removed.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    order: (u64, u64),
    key: Option<Key>,
}

impl From<Timer> for Entry {
    fn from(Timer { due, serial, key }: Timer) -> Self {
        Self { order: (due, serial), key: Some(key) }
    }
}

#[derive(Default)]
pub(super) struct Near {
    /// Those that were in the tick's bucket, last first. The last entry is never a gap.
    sorted: Vec<Entry>,
    /// Those that came after the bucket was sorted.
    added: BTreeSet<Timer>,
}

impl Near {
    pub(super) fn new(mut sorted: Vec<Entry>) -> Self {
        sorted.sort_unstable_by_key(|entry| Reverse(entry.order));
        Self { sorted, added: BTreeSet::new() }
    }

    #[inline]
    pub(super) fn first(&self) -> Option<Timer> {
        let sorted = self.sorted.last().and_then(|&Entry { order: (due, serial), key }| {
            Some(Timer { due, serial, key: key? })
        });
        match (sorted, self.added.first()) {
            (Some(sorted), Some(&added)) => Some(sorted.min(added)),
            (sorted, added) => sorted.or(added.copied()),
        }
    }

    pub(super) fn insert(&mut self, timer: Timer) {
        self.added.insert(timer);
    }

    #[inline]
    pub(super) fn remove(&mut self, timer: Timer) {
        let order = (timer.due, timer.serial);
        if self.sorted.pop_if(|last| last.order == order).is_some() {
            while self.sorted.pop_if(|last| last.key.is_none()).is_some() {}
            if self.sorted.is_empty() {
                self.sorted = Vec::new();
            }
        } else if !self.added.remove(&timer)
            && let Ok(index) =
                self.sorted.binary_search_by_key(&Reverse(order), |entry| Reverse(entry.order))
        {
            self.sorted[index].key = None;
        }
    }

    /// The next few timers, once in so many removals, and otherwise none.
    #[inline]
    pub(super) fn batch_ahead(&self) -> impl Iterator<Item = Key> + Clone {
        let batch = if self.sorted.len().is_multiple_of(BATCH) { BATCH } else { 0 };
        self.sorted.iter().rev().take(batch).filter_map(|entry| entry.key)
    }
}
