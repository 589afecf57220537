//! A set of tasks in four bytes each, for tasks that remember their position in it.

use crate::util::shrink_if_sparse;
use crate::util::table::Key;

/// From this many keys, the set grows by quarters. Doubling could waste as much as the keys take.
const LARGE: usize = 4096;

#[derive(Clone, Default)]
pub(super) struct Keys(Vec<Key>);

impl Keys {
    /// Returns the key's position.
    #[inline]
    pub(super) fn push(&mut self, key: Key) -> u32 {
        let position = self.0.len();
        if position == self.0.capacity() && position >= LARGE {
            self.0.reserve_exact(position / 4);
        }
        self.0.push(key);
        position as u32
    }

    /// Returns the key that has moved into `position`, if one has.
    #[inline]
    pub(super) fn swap_remove(&mut self, position: u32) -> Option<Key> {
        self.0.swap_remove(position as usize);
        shrink_if_sparse(&mut self.0);
        self.get(position)
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<Key> {
        shrink_if_sparse(&mut self.0);
        self.0.pop()
    }

    #[inline]
    pub(super) fn get(&self, position: u32) -> Option<Key> {
        self.0.get(position as usize).copied()
    }

    #[inline]
    pub(super) fn as_slice(&self) -> &[Key] {
        &self.0
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
