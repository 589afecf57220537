//! Building blocks that know nothing of tasks or requests.

pub(crate) mod contain;
pub(crate) mod event_count;
pub(crate) mod sync;
pub(crate) mod system;
pub(crate) mod time;
