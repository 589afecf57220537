//! The public handles. Each is a thin layer over the [`runtime`](crate::runtime).

mod builder;
mod context;
mod handle;
mod scheduler;
mod task_builder;

pub use builder::SchedulerBuilder;
pub use context::Context;
pub use handle::TaskHandle;
pub use scheduler::Scheduler;
pub use task_builder::{OneShot, Repeating, TaskBuilder};
