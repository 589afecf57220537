//! The part to copy: a server whose requests are counted, and a reindex that gives way to them.

use std::io::{self, Read};
use std::time::Duration;
use std::{iter, thread};

use offpeak::{CancelToken, Scheduler, TaskHandle, TaskResult};
use support::library::{self, Db};
use tiny_http::{Response, ResponseBox, Server};

/// Serves on four threads until `cancel` is cancelled.
pub fn serve(scheduler: &Scheduler, cancel: &CancelToken, server: Server, db: &Db) {
    let requests = offpeak::tiny_http::incoming(scheduler, server, cancel);
    thread::scope(|scope| {
        for requests in iter::repeat_n(requests, 4) {
            scope.spawn(|| {
                for request in requests {
                    let response = page(request.url(), db);
                    let _ = request.respond(response); // The client may have left.
                }
            });
        }
    });
}

fn page(path: &str, db: &Db) -> ResponseBox {
    if path == "/download" {
        return Response::empty(200).with_data(io::repeat(0).take(1 << 30), None).boxed();
    }
    match library::search(db) {
        Ok(books) => Response::from_string(books.to_string()).boxed(),
        Err(error) => Response::from_string(error.to_string()).with_status_code(500).boxed(),
    }
}

/// Runs `step` again and again, from the first quiet moment on. It is the checkpoint that keeps the
/// requests after that moment fast.
pub fn reindex(
    scheduler: &Scheduler,
    cancel: &CancelToken,
    step: impl Fn() -> TaskResult + Send + 'static,
) -> Result<TaskHandle, offpeak::Error> {
    let (quiet, max_wait) = (Duration::from_millis(5), Duration::from_secs(60));
    scheduler.schedule(cancel, "reindex", quiet, max_wait, move |ctx| {
        loop {
            ctx.checkpoint()?;
            step()?;
        }
    })
}
