//! Building blocks that know nothing of tasks or requests.

pub(crate) mod contain;
pub(crate) mod event_count;
#[cfg(not(offpeak_loom))]
mod sleeping_mutex;
pub(crate) mod sync;
pub(crate) mod system;
pub(crate) mod table;
pub(crate) mod time;

/// Gives back the memory of a vector that is under a quarter full, and returns whether it did.
#[inline]
pub(crate) fn shrink_if_sparse<T>(vector: &mut Vec<T>) -> bool {
    const NOT_WORTH_SHRINKING: usize = 64;
    let is_sparse = vector.capacity() > NOT_WORTH_SHRINKING.max(4 * vector.len());
    if is_sparse {
        vector.shrink_to(2 * vector.len());
    }
    is_sparse
}
