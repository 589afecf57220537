//! The part to copy: a server whose requests are counted, and a reindex that gives way to them.

use std::time::Duration;

use offpeak::{CancelToken, Context, Scheduler, TaskHandle, TaskResult};
use support::library::{self, Db};
use tiny_http::{Response, Server};

/// Answers searches until `cancel` is cancelled.
pub fn serve(scheduler: &Scheduler, cancel: &CancelToken, server: Server, db: &Db) {
    for request in offpeak::tiny_http::incoming(scheduler, server, cancel) {
        let response = match library::search(db) {
            Ok(books) => Response::from_string(books.to_string()),
            Err(error) => Response::from_string(error.to_string()).with_status_code(500),
        };
        let _ = request.respond(response); // The client may have left.
    }
}

/// Runs `step` again and again, from the first quiet moment on. It is the checkpoint that keeps the
/// requests after that moment fast; the demo can leave it out to show this.
pub fn reindex(
    scheduler: &Scheduler,
    cancel: &CancelToken,
    gives_way: bool,
    mut step: impl FnMut() -> TaskResult + Send + 'static,
) -> Result<TaskHandle, offpeak::Error> {
    let (quiet, max_wait) = (Duration::from_millis(150), Duration::from_secs(60));
    scheduler.schedule(cancel, "reindex", quiet, max_wait, move |ctx: &Context| {
        while !ctx.is_cancelled() {
            if gives_way {
                ctx.checkpoint()?;
            }
            step()?;
        }
        Ok(())
    })
}
