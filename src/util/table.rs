//! A slab whose memory follows its contents, in both directions.
//!
//! Slots are kept in small pages. Growing never copies them, and a page is freed with its last value.
//! New values fill the lowest pages first, so that the high ones can empty.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::mem;
use std::num::NonZeroU32;
use std::ops::{Index, IndexMut};

/// Larger pages would be kept by fewer survivors. With smaller ones, the list of pages would miss the cache.
const PAGE: usize = 256;

/// A slot in a [`Table`]. Slots are reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Key(NonZeroU32);

impl Key {
    pub(crate) const FIRST: Self = Self(NonZeroU32::MIN);
    /// Indices stay below this, which leaves a bit to spare.
    pub(crate) const LIMIT: u32 = 1 << 31;

    #[inline]
    pub(crate) fn new(index: usize) -> Self {
        assert!(index < Self::LIMIT as usize, "two billion entries are too many");
        Self(NonZeroU32::MIN.saturating_add(index as u32))
    }

    #[inline]
    pub(crate) fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

pub(crate) struct Table<T> {
    pages: Vec<Page<T>>,
    /// The pages that are not full, lowest first. It can also name pages that have been cut off the end.
    with_room: BinaryHeap<Reverse<usize>>,
    /// The slots of a page that emptied when it was the next to be filled, so that one value that comes and goes
    /// allocates nothing.
    spare: Vec<Slot<T>>,
}

struct Page<T> {
    slots: Vec<Slot<T>>,
    taken: u16,
    /// The head of the list of vacant slots, which ends at `slots.len()`.
    vacant: u16,
}

enum Slot<T> {
    Taken(T),
    Vacant { next: u16 },
}

impl<T> Table<T> {
    /// The key that the next `insert` will return.
    #[inline]
    pub(crate) fn next_key(&self) -> Key {
        Key::new(match self.first_with_room() {
            Some(page) => page * PAGE + usize::from(self.pages[page].vacant),
            None => self.pages.len() * PAGE,
        })
    }

    #[inline]
    pub(crate) fn insert(&mut self, value: T) -> Key {
        let number = self.first_with_room().unwrap_or_else(|| self.add_page());
        let page = &mut self.pages[number];
        if page.taken == 0 {
            page.slots = mem::take(&mut self.spare);
            // The first page grows as needed, so that a small table stays small.
            page.slots.reserve_exact(if number == 0 { 0 } else { PAGE });
        }
        let slot = usize::from(page.vacant);
        if let Some(&Slot::Vacant { next }) = page.slots.get(slot) {
            page.slots[slot] = Slot::Taken(value);
            page.vacant = next;
        } else {
            page.slots.push(Slot::Taken(value));
            page.vacant += 1;
        }
        page.taken += 1;
        if usize::from(page.taken) == PAGE {
            self.with_room.pop();
        }
        Key::new(number * PAGE + slot)
    }

    #[inline]
    pub(crate) fn remove(&mut self, key: Key) -> T {
        let Slot::Taken(value) = self.vacate(key, mem::replace) else {
            panic!("a key outlived its value");
        };
        value
    }

    /// As [`remove`](Self::remove), but drops the value where it is, which is faster for a large one.
    #[inline]
    pub(crate) fn discard(&mut self, key: Key) {
        self.vacate(key, |slot, vacant| *slot = vacant);
    }

    #[inline]
    fn vacate<R>(&mut self, key: Key, overwrite: impl FnOnce(&mut Slot<T>, Slot<T>) -> R) -> R {
        let (number, slot) = (key.index() / PAGE, key.index() % PAGE);
        let page = &mut self.pages[number];
        let vacant = Slot::Vacant { next: mem::replace(&mut page.vacant, slot as u16) };
        let result = overwrite(&mut page.slots[slot], vacant);
        if usize::from(page.taken) == PAGE {
            self.with_room.push(Reverse(number));
        }
        page.taken -= 1;
        if page.taken == 0 {
            self.free_page(number);
        }
        result
    }

    #[inline]
    pub(crate) fn get(&self, key: Key) -> Option<&T> {
        match self.pages.get(key.index() / PAGE)?.slots.get(key.index() % PAGE)? {
            Slot::Taken(value) => Some(value),
            Slot::Vacant { .. } => None,
        }
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        match self.pages.get_mut(key.index() / PAGE)?.slots.get_mut(key.index() % PAGE)? {
            Slot::Taken(value) => Some(value),
            Slot::Vacant { .. } => None,
        }
    }

    /// The keys in use in one stretch of the table, or `None` past its end. A long scan lets go of its lock
    /// between chunks.
    pub(crate) fn chunk(&self, number: usize) -> Option<Vec<Key>> {
        let keys = (number * PAGE..(number + 1) * PAGE).map(Key::new);
        let in_use = keys.filter(|&key| self.get(key).is_some());
        (number < self.pages.len()).then(|| in_use.collect())
    }

    #[inline]
    fn first_with_room(&self) -> Option<usize> {
        self.with_room.peek().map(|page| page.0).filter(|&page| page < self.pages.len())
    }

    fn add_page(&mut self) -> usize {
        let number = self.pages.len();
        self.pages.push(Page { slots: Vec::new(), taken: 0, vacant: 0 });
        self.with_room.clear();
        self.with_room.push(Reverse(number));
        number
    }

    fn free_page(&mut self, number: usize) {
        let mut slots = mem::take(&mut self.pages[number].slots);
        if self.first_with_room() == Some(number) {
            slots.clear();
            self.spare = slots;
        }
        self.pages[number].vacant = 0;
        while self.pages.pop_if(|page| page.taken == 0).is_some() {}
        if super::shrink_if_sparse(&mut self.pages) {
            self.with_room.retain(|page| page.0 < self.pages.len());
            self.with_room.shrink_to_fit();
        }
    }
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { pages: Vec::new(), with_room: BinaryHeap::new(), spare: Vec::new() }
    }
}

impl<T> Index<Key> for Table<T> {
    type Output = T;

    #[inline]
    fn index(&self, key: Key) -> &T {
        self.get(key).expect("a key outlived its value")
    }
}

impl<T> IndexMut<Key> for Table<T> {
    #[inline]
    fn index_mut(&mut self, key: Key) -> &mut T {
        self.get_mut(key).expect("a key outlived its value")
    }
}

#[cfg(all(test, not(offpeak_loom)))]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_value_that_comes_and_goes_keeps_its_few_slots() {
        let mut table = Table::default();
        let key = table.insert(0);
        table.discard(key);
        assert_eq!(table.get(key), None);
        assert!((1..PAGE).contains(&table.spare.capacity()));
    }

    #[test]
    fn a_table_that_has_shrunk_fills_its_gaps_and_forgets_the_pages_that_it_has_lost() {
        let mut table = Table::default();
        let keys = Vec::from_iter((0..100 * PAGE).map(|value| table.insert(value)));
        table.discard(keys[7]);
        keys[2 * PAGE..].iter().for_each(|&key| table.discard(key));
        assert_eq!(table.with_room.len(), 1);
        assert_eq!(table.insert(0), keys[7]);
    }

    proptest! {
        #![proptest_config(support::seeded())]

        /// Each round adds some values, and then removes a stretch of them.
        #[test]
        fn agrees_with_a_map_and_keeps_no_empty_page(
            rounds in prop::collection::vec((0..3 * PAGE, 0..4 * PAGE, 0..4 * PAGE), 0..12),
        ) {
            let (mut table, mut map) = (Table::default(), BTreeMap::new());
            for (additions, skipped, removals) in rounds {
                for value in 0..additions {
                    let key = table.next_key();
                    prop_assert_eq!(table.insert(value), key);
                    prop_assert_eq!(map.insert(key, value), None);
                    let lower = &table.pages[..key.index() / PAGE];
                    prop_assert!(lower.iter().all(|page| usize::from(page.taken) == PAGE));
                }
                for key in Vec::from_iter(map.keys().copied().skip(skipped).take(removals)) {
                    prop_assert_eq!(Some(table.remove(key)), map.remove(&key));
                }
                let keys = (0..).map_while(|number| table.chunk(number)).flatten();
                prop_assert!(keys.eq(map.keys().copied()));
                let in_use = BTreeSet::from_iter(map.keys().map(|key| key.index() / PAGE));
                let allocated = table.pages.iter().filter(|page| page.slots.capacity() > 0);
                prop_assert_eq!(allocated.count(), in_use.len());
                prop_assert_eq!(table.pages.len(), in_use.last().map_or(0, |last| last + 1));
                prop_assert_eq!(table.chunk(table.pages.len()), None);
            }
        }
    }
}
