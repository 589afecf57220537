//! Starting and joining threads.

mod registry;
pub(crate) mod spawner;

pub(crate) use registry::Threads;
