//! The timers that are next to run, in order.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use crate::util::table::Key;

/// Timers run in this order: by deadline, and then as they were added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Timer {
    pub(super) due: u64,
    pub(super) serial: u64,
    pub(super) key: Key,
}

/// A set of timers. Most arrive in small batches and leave from the front, for which a sorted vector is several times
/// faster than a tree. The tree is for the rest, of which there can be any number.
#[derive(Default)]
pub(super) struct SortedTimers {
    /// The first timer is last.
    batch: Vec<Timer>,
    others: BTreeSet<Timer>,
}

impl SortedTimers {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.batch.is_empty() && self.others.is_empty()
    }

    #[inline]
    pub(super) fn first(&self) -> Option<Timer> {
        match (self.batch.last(), self.others.first()) {
            (Some(first), Some(other)) => Some(*first.min(other)),
            (first, other) => first.or(other).copied(),
        }
    }

    pub(super) fn batch(&self) -> &[Timer] {
        &self.batch
    }

    #[inline]
    pub(super) fn insert(&mut self, timer: Timer) {
        self.others.insert(timer);
    }

    /// Adds a small number of timers.
    pub(super) fn extend(&mut self, mut timers: Vec<Timer>) {
        if self.batch.is_empty() {
            // One wide comparison is faster than one for each field.
            timers.sort_unstable_by_key(|it| {
                Reverse(u128::from(it.due) << 64 | u128::from(it.serial))
            });
            self.batch = timers;
        } else {
            self.others.extend(timers);
        }
    }

    #[inline]
    pub(super) fn remove(&mut self, timer: Timer) {
        if self.batch.last() == Some(&timer) {
            self.batch.pop();
        } else if let Ok(index) = self.batch.binary_search_by(|other| timer.cmp(other)) {
            self.batch.remove(index);
        } else {
            self.others.remove(&timer);
        }
    }
}
