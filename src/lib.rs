//! Background work for blocking servers, run in the quiet moments between requests.
//!
//! A [`Scheduler`] counts a server's requests. It starts work when they stop, makes that work give
//! way when they return, keeps timed and repeating tasks, and cancels and joins everything at
//! shutdown. It uses plain threads and needs no async runtime.
//!
//! ```
//! use std::time::Duration;
//! use offpeak::{CancelToken, Outcome, Scheduler};
//!
//! let (scheduler, cancel) = (Scheduler::new(), CancelToken::new());
//!
//! // Starts after 50 ms with no request, or in ten minutes whatever the traffic.
//! let (quiet, max_wait) = (Duration::from_millis(50), Duration::from_secs(600));
//! let reindex = scheduler.schedule(&cancel, "reindex", quiet, max_wait, |ctx| {
//!     for _row in 0..1000 {
//!         ctx.checkpoint()?; // Pauses while requests come in.
//!     }
//!     Ok(())
//! })?;
//!
//! drop(scheduler.request()); // Your server holds one of these for each request.
//!
//! assert_eq!(reindex.wait(), Outcome::Completed);
//! scheduler.shutdown();
//! # Ok::<(), offpeak::Error>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | count requests | [`Scheduler::request`], [`Scheduler::light_request`], [`GuardedBody`], or the `rouille` or `tiny_http` module |
//! | run something once, when the server is idle | [`Scheduler::schedule`] |
//! | run something at a time, or again and again | [`Scheduler::task`] and [`TaskBuilder`] |
//! | give way in the middle of the work | [`Context::checkpoint`], or a [`Pacer`] |
//! | stop | [`CancelToken`], [`TaskHandle::cancel`], [`Scheduler::shutdown`] |
//! | see what goes on | [`Scheduler::tasks`], [`Scheduler::stats`], [`Scheduler::events`], and `log` records under the target `offpeak` |
//! | test without sleeping | [`ManualClock`] |
//!
//! # Features
//!
//! None is on by default.
//!
//! | Feature | Adds |
//! |---|---|
//! | `cron` | `TaskBuilder::cron` and `in_zone` |
//! | `rouille` | the adapter for rouille 3 |
//! | `tiny_http` | the adapter for tiny_http 0.12 |

#![forbid(unsafe_code)]
#![cfg_attr(docsrs, feature(doc_cfg))]

// Server adapters.
mod body;
mod counted;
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
mod cancel;
mod clock;
mod config;
mod control;
mod load;
mod pacing;

// Pure rules.
mod rules;

// Leaves.
mod contain;
mod error;
mod event_count;
mod events;
mod info;
mod name;
mod spawner;
mod stats;
mod sync;
mod system;
mod time;

pub use body::GuardedBody;
pub use cancel::{CancelReceiver, CancelToken};
pub use clock::ManualClock;
pub use context::Context;
pub use counted::Counted;
pub use error::{Cancelled, Error, ScheduleError, ShutdownTimeout, TaskResult, WaitError};
pub use events::Event;
pub use info::{Outcome, StartReason, TaskId, TaskInfo, TaskState};
pub use load::RequestGuard;
pub use pacing::Pacer;
pub use rules::options::OnDuplicate;
pub use rules::retry::Retry;
pub use scheduler::{Scheduler, SchedulerBuilder};
pub use stats::Stats;
pub use task::{OneShot, Repeating, TaskBuilder, TaskHandle};

/// Runs the code in the README and the manual as doctests.
#[cfg(all(doctest, feature = "cron", feature = "rouille", feature = "tiny_http"))]
mod manual {
    #[doc = include_str!("../README.md")]
    mod readme {}
    #[doc = include_str!("../docs/guide.md")]
    mod guide {}
    #[doc = include_str!("../docs/recipes.md")]
    mod recipes {}
}
