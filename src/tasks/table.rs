//! Where tasks are stored: a slab in pages.
//!
//! A single `Vec` would double, and then half of it could be waste. Pages keep the cost of a task
//! the same at every size, and growing never copies them.

use std::mem;
use std::ops::{Index, IndexMut};

use crate::util::table::Key;

const PAGE: usize = 1024;

enum Slot<T> {
    Vacant { next: Option<Key> },
    Taken(T),
}

pub(super) struct Table<T> {
    pages: Vec<Vec<Slot<T>>>,
    /// The slots in all pages, vacant or not.
    slots: usize,
    taken: usize,
    vacant: Option<Key>,
}

impl<T> Table<T> {
    pub(super) fn new() -> Self {
        Self { pages: Vec::new(), slots: 0, taken: 0, vacant: None }
    }

    /// The key that the next `insert` will use.
    #[inline]
    pub(super) fn next_key(&self) -> Key {
        self.vacant.unwrap_or_else(|| Key::new(self.slots))
    }

    #[inline]
    pub(super) fn insert(&mut self, value: T) {
        self.taken += 1;
        if let Some(key) = self.vacant {
            if let Slot::Vacant { next } = mem::replace(self.slot_mut(key), Slot::Taken(value)) {
                self.vacant = next;
            }
            return;
        }
        if self.slots.is_multiple_of(PAGE) {
            // The first page grows as needed, so that a few tasks take little room.
            self.pages.push(Vec::with_capacity(self.slots.min(PAGE)));
        }
        self.pages[self.slots / PAGE].push(Slot::Taken(value));
        self.slots += 1;
    }

    #[inline]
    pub(super) fn remove(&mut self, key: Key) {
        *self.slot_mut(key) = Slot::Vacant { next: self.vacant };
        self.vacant = Some(key);
        self.taken -= 1;
        if self.taken == 0 && self.slots > PAGE {
            *self = Self::new();
        }
    }

    #[inline]
    pub(super) fn get(&self, key: Key) -> Option<&T> {
        self.pages.get(key.index() / PAGE)?.get(key.index() % PAGE)?.value()
    }

    pub(super) fn pages(&self) -> usize {
        self.pages.len()
    }

    /// The values in one page, so that a long scan can let go of the lock in between.
    pub(super) fn page(&self, page: usize) -> impl Iterator<Item = (Key, &T)> {
        let slots = self.pages.get(page).into_iter().flatten().zip(page * PAGE..);
        slots.filter_map(|(slot, index)| Some((Key::new(index), slot.value()?)))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Key, &T)> {
        (0..self.pages()).flat_map(|page| self.page(page))
    }

    #[inline]
    fn slot_mut(&mut self, key: Key) -> &mut Slot<T> {
        &mut self.pages[key.index() / PAGE][key.index() % PAGE]
    }
}

impl<T> Slot<T> {
    #[inline]
    fn value(&self) -> Option<&T> {
        match self {
            Self::Taken(value) => Some(value),
            Self::Vacant { .. } => None,
        }
    }
}

impl<T> Index<Key> for Table<T> {
    type Output = T;

    #[inline]
    fn index(&self, key: Key) -> &T {
        self.get(key).expect("a key outlived its task")
    }
}

impl<T> IndexMut<Key> for Table<T> {
    #[inline]
    fn index_mut(&mut self, key: Key) -> &mut T {
        match self.slot_mut(key) {
            Slot::Taken(value) => value,
            Slot::Vacant { .. } => panic!("a key outlived its task"),
        }
    }
}
