//! A set of tasks in four bytes each, for tasks that remember their position in it.
//!
//! It is a slab with entries a quarter of the usual size. Moving the last key into each gap would be
//! simpler, but would mean a cache miss on that other task.

use std::mem;

use crate::util::table::Key;

/// Below this many keys, memory is not worth saving.
const SMALL: usize = 64;

/// A key's index, or with the top bit set a gap and the position of the next gap.
#[derive(Clone, Copy)]
struct Entry(u32);

impl Entry {
    const GAP: u32 = 1 << 31;

    fn key(self) -> Option<Key> {
        (self.0 < Self::GAP).then(|| Key::new(self.0 as usize))
    }
}

#[derive(Clone, Default)]
pub(super) struct Keys {
    entries: Vec<Entry>,
    len: u32,
    /// Meaningless while there is no gap.
    first_gap: u32,
}

impl Keys {
    /// Returns the key's position.
    #[inline]
    pub(super) fn insert(&mut self, key: Key) -> u32 {
        let Self { entries, len, first_gap } = self;
        let entry = Entry(key.index() as u32);
        *len += 1;
        if *len as usize <= entries.len() {
            let gap = mem::replace(&mut entries[*first_gap as usize], entry);
            return mem::replace(first_gap, gap.0 - Entry::GAP);
        }
        // Doubling could waste as much again as the keys take.
        if entries.len() == entries.capacity() && entries.len() > SMALL * SMALL {
            entries.reserve_exact(entries.len() / 4);
        }
        entries.push(entry);
        *len - 1
    }

    #[inline]
    pub(super) fn remove(&mut self, position: u32) {
        let Self { entries, len, first_gap } = self;
        entries[position as usize] = Entry(Entry::GAP + mem::replace(first_gap, position));
        *len -= 1;
        if *len == 0 {
            entries.clear();
            entries.shrink_to(SMALL);
        }
    }

    #[inline]
    pub(super) fn get(&self, position: u32) -> Option<Key> {
        self.entries[position as usize].key()
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The keys from `position` on, with their positions.
    pub(super) fn iter_from(&self, position: usize) -> impl Iterator<Item = (usize, Key)> {
        let rest = self.entries[position..].iter().zip(position..);
        rest.filter_map(|(entry, position)| Some((position, entry.key()?)))
    }
}
