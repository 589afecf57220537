//! A set of tasks in four bytes each, for tasks that remember their position in it.
//!
//! A removal leaves a gap for a later insertion. Moving the last key into each gap would be simpler, but
//! costs a cache miss on that other task. Keys are moved only once the set is mostly gaps, a few with each
//! removal, so that its memory can be given back.

use std::iter;

use crate::util::shrink_if_sparse;
use crate::util::table::Key;

/// From this many entries, the set grows by quarters. Doubling could waste as much as the keys take.
const LARGE: usize = 4096;
/// Compaction begins at this many entries for each key.
const SPARSE: usize = 16;
/// The entries that one removal compacts.
const STEPS: usize = 64;

/// A key's index, or with the top bit set a gap and the position of the next gap.
#[derive(Clone, Copy)]
struct Entry(u32);

impl Entry {
    const GAP: u32 = Key::LIMIT;

    fn key(self) -> Option<Key> {
        (self.0 < Self::GAP).then(|| Key::new(self.0 as usize))
    }
}

#[derive(Clone, Default)]
pub(super) struct Keys {
    entries: Vec<Entry>,
    len: u32,
    /// The gaps that can be reused form a list, of this length, that starts at `first_gap`.
    listed_gaps: u32,
    first_gap: u32,
    /// How far compaction has come, if it is under way. Only the gaps before this position are listed.
    compacted: Option<u32>,
}

impl Keys {
    /// Returns the key's position.
    #[inline]
    pub(super) fn insert(&mut self, key: Key) -> u32 {
        let entry = Entry(key.index() as u32);
        self.len += 1;
        if self.listed_gaps > 0 {
            let position = self.first_gap;
            self.first_gap = self.entries[position as usize].0 - Entry::GAP;
            self.listed_gaps -= 1;
            self.entries[position as usize] = entry;
            return position;
        }
        let position = self.entries.len();
        if position == self.entries.capacity() && position >= LARGE {
            self.entries.reserve_exact(position / 4);
        }
        self.entries.push(entry);
        position as u32
    }

    /// `on_move` is given each other key that this moves, with its new position.
    #[inline]
    pub(super) fn remove(&mut self, position: u32, on_move: impl FnMut(Key, u32)) {
        self.entries[position as usize] = Entry(Entry::GAP + self.first_gap);
        self.len -= 1;
        if self.compacted.is_none_or(|compacted| position < compacted) {
            self.first_gap = position;
            self.listed_gaps += 1;
        }
        if self.compacted.is_some() || self.entries.len() > SPARSE * self.len() + STEPS {
            self.compact_some(on_move);
        }
    }

    /// Removes any one key. It is for emptying the set, so it moves no other and keeps the memory.
    #[inline]
    pub(super) fn pop(&mut self) -> Option<Key> {
        self.start_compaction();
        let key = iter::from_fn(|| self.entries.pop()).find_map(Entry::key)?;
        self.len -= 1;
        Some(key)
    }

    #[inline]
    pub(super) fn get(&self, position: u32) -> Option<Key> {
        self.entries.get(position as usize)?.key()
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len as usize
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    fn start_compaction(&mut self) {
        (self.listed_gaps, self.compacted) = (0, Some(0));
    }

    /// Fills gaps from the front with keys from the back.
    fn compact_some(&mut self, mut on_move: impl FnMut(Key, u32)) {
        if self.compacted.is_none() {
            self.start_compaction();
        }
        let mut position = self.compacted.unwrap_or_default();
        for _ in 0..STEPS {
            let Some(entry) = self.entries.get(position as usize) else {
                self.compacted = None;
                shrink_if_sparse(&mut self.entries);
                return;
            };
            if entry.key().is_some() {
                position += 1;
            } else if let Some(last) = self.entries.pop()
                && let Some(key) = last.key()
            {
                self.entries[position as usize] = last;
                on_move(key, position);
            }
        }
        self.compacted = Some(position);
    }
}

#[cfg(all(test, not(offpeak_loom)))]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(support::seeded())]

        /// Each round inserts some keys, removes some at random and pops a few.
        #[test]
        fn agrees_with_a_map_and_stays_dense(
            seed: u64,
            rounds in prop::collection::vec((0..2000, 0..3000, 0..3), 0..8),
        ) {
            let (mut keys, mut positions) = (Keys::default(), BTreeMap::new());
            let (mut rng, mut unused) = (fastrand::Rng::with_seed(seed), (0..).map(Key::new));
            for (insertions, removals, pops) in rounds {
                for key in unused.by_ref().take(insertions as usize) {
                    positions.insert(key, keys.insert(key));
                }
                let mut leaving = Vec::from_iter(positions.keys().copied());
                rng.shuffle(&mut leaving);
                for key in leaving.into_iter().take(removals as usize) {
                    let position = positions.remove(&key).unwrap();
                    keys.remove(position, |moved, position| _ = positions.insert(moved, position));
                }
                for key in (0..pops).filter_map(|_| keys.pop()) {
                    prop_assert!(positions.remove(&key).is_some());
                }
                prop_assert_eq!(keys.len(), positions.len());
                prop_assert!(positions.iter().all(|(&key, &at)| keys.get(at) == Some(key)));
                prop_assert!(keys.entries.len() <= 2 * SPARSE * keys.len() + 4 * STEPS);
            }
        }
    }
}
