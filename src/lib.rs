//! Background work for blocking servers, run in the quiet moments between requests.

#![forbid(unsafe_code)]
#![cfg_attr(docsrs, feature(doc_cfg))]

// Server adapters.
mod body;
#[cfg(feature = "rouille")]
pub mod rouille;
#[cfg(feature = "tiny_http")]
pub mod tiny_http;

// The front.
mod scheduler;
mod task;

// Running tasks.
mod context;
mod engine;
mod ledger;
mod threads;

// Waiting.
mod activity;
mod cancel;
mod clock;
mod config;
mod control;
mod idle;
mod pacer;

// Pure rules.
mod rules;

// Leaves.
mod bell;
mod contain;
mod error;
mod events;
mod info;
mod name;
mod stats;
mod sync;
mod time;

pub use activity::RequestGuard;
pub use body::GuardedBody;
pub use cancel::{CancelReceiver, CancelToken};
pub use clock::ManualClock;
pub use context::Context;
pub use error::{Cancelled, Error, ScheduleError, ShutdownTimeout, TaskResult, WaitError};
pub use events::Event;
pub use info::{Outcome, StartReason, TaskId, TaskInfo, TaskState};
pub use pacer::Pacer;
pub use rules::options::OnDuplicate;
pub use rules::retry::Retry;
pub use scheduler::{Scheduler, SchedulerBuilder};
pub use stats::Stats;
pub use task::{OneShot, Repeating, TaskBuilder, TaskHandle};
