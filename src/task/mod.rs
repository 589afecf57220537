//! Describing a task, and holding on to one.

mod builder;
mod handle;

pub use builder::{OneShot, Repeating, TaskBuilder};
pub use handle::TaskHandle;
