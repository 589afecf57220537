//! Keeps glibc's allocator from stopping every thread after many tasks have ended.
//!
//! glibc sets freed blocks of up to 128 bytes aside: names, tokens and whatever closures have captured. It merges
//! them all at once, under its lock, when a large block is next freed or allocated. After a million tasks that
//! takes up to 200 ms. So one task in several thousand owns a large block, and the merging is done in small
//! pieces as those tasks end. The block is never written to, so it takes address space and next to no memory.

/// The least that starts a merge: `FASTBIN_CONSOLIDATION_THRESHOLD` in glibc's `malloc.c`.
const SIZE: usize = 64 * 1024;

/// A prime, so that the owners are not always the same members of some repeating pattern of tasks.
const TASKS_PER_TRIGGER: u64 = 8191;

/// It is allocated by the thread that adds its task, and so in the same arena as the task's small blocks.
pub(super) struct ConsolidationTrigger {
    _block: Vec<u8>,
}

impl ConsolidationTrigger {
    /// For the task with this running number.
    #[inline]
    pub(super) fn for_task(serial: u64) -> Option<Self> {
        serial.is_multiple_of(TASKS_PER_TRIGGER).then(|| Self { _block: Vec::with_capacity(SIZE) })
    }
}
