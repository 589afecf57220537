//! Starting and joining threads.

mod joiner;
mod registry;
pub(crate) mod spawner;

pub(crate) use joiner::Joiner;
pub(crate) use registry::Threads;
