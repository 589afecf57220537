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
//! | give way in a purge, a copy or a child process | [`Context::in_batches`], [`Context::paced`], [`Context::run_command`] |
//! | slow all work down, or put a run off | [`Scheduler::throttle`], [`Context::defer`] |
//! | stop | [`CancelToken`], [`TaskHandle::cancel`], [`Scheduler::shutdown`] |
//! | see what goes on | [`TaskInfo`], [`Context::progress`], [`Scheduler::tasks`], [`Scheduler::stats`], [`Scheduler::events`], and `log` records under the target `offpeak` |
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
//! | `status` | `Scheduler::status_html`, a page for operators |
//! | `tiny_http` | the adapter for tiny_http 0.12 |
//! | `tracing` | a span for each try, with the task's `name`, `id` and `attempt` |

#![forbid(unsafe_code)]
#![cfg_attr(docsrs, feature(doc_cfg))]

mod api;
mod cancel;
mod clock;
mod environment;
mod load;
mod pacing;
mod runtime;
mod schedule;
mod servers;
#[cfg(feature = "status")]
mod status;
mod tasks;
mod threads;
mod types;
mod util;

pub use api::{Context, OneShot, Repeating, Scheduler, SchedulerBuilder, TaskBuilder, TaskHandle};
pub use cancel::{CancelReceiver, CancelToken, OnCancel};
pub use clock::ManualClock;
/// The channel library whose types [`Scheduler::events`] and [`CancelToken::receiver`] return.
pub use crossbeam_channel;
pub use crossbeam_channel::Receiver;
pub use load::RequestGuard;
pub use pacing::{Paced, Pacer, Throttle};
pub use schedule::options::OnDuplicate;
pub use schedule::retry::Retry;
#[cfg(feature = "rouille")]
pub use servers::rouille;
#[cfg(feature = "tiny_http")]
pub use servers::tiny_http;
pub use servers::{Counted, GuardedBody};
pub use types::error::{Cancelled, Error, ScheduleError, ShutdownTimeout, TaskResult, WaitError};
pub use types::events::Event;
pub use types::info::{HeldBy, Outcome, StartReason, TaskId, TaskInfo, TaskState};
pub use types::stats::Stats;

/// Runs the code in the README and the manual as doctests.
#[cfg(all(
    doctest,
    feature = "cron",
    feature = "rouille",
    feature = "status",
    feature = "tiny_http"
))]
mod manual {
    #[doc = include_str!("../README.md")]
    mod readme {}
    #[doc = include_str!("../docs/guide.md")]
    mod guide {}
    #[doc = include_str!("../docs/monitoring.md")]
    mod monitoring {}
    #[doc = include_str!("../docs/recipes.md")]
    mod recipes {}
    #[doc = include_str!("../docs/sqlite.md")]
    mod sqlite {}
}
