//! Counting the requests of a rouille server, and stopping it.
//!
//! ```
//! use std::time::Duration;
//! use offpeak::{CancelToken, Scheduler};
//! use rouille::{Response, Server};
//!
//! let (scheduler, cancel) = (Scheduler::new(), CancelToken::new());
//! let handler = offpeak::rouille::wrap(&scheduler, |_request| Response::text("hello"));
//! let server = Server::new("127.0.0.1:0", handler)?;
//! # cancel.cancel();
//!
//! offpeak::rouille::serve(server, &cancel, Duration::from_secs(10));
//! scheduler.shutdown();
//! # Ok::<(), Box<dyn std::error::Error + Send + Sync>>(())
//! ```

use std::thread;
use std::time::Duration;

use ::rouille::{Request, Response, ResponseBody, Server};
use crossbeam_channel::RecvTimeoutError;

use crate::servers::body::is_event_stream;
use crate::{CancelToken, Counted, GuardedBody, Scheduler};

/// rouille polls until it meets a gap of this length, and steady traffic has none. But tiny_http
/// ends a wait of under a millisecond whenever it is woken, so with this one rouille returns each
/// time that its queue is empty.
const POLL: Duration = Duration::from_micros(999);

/// Wraps a handler so that each of its requests is counted.
///
/// A request is in flight until the last of its body has been read for sending, the client has left
/// or the handler has panicked. Upgrades and `text/event-stream` responses count only until the
/// handler returns. No byte of the response changes.
///
/// Make this the outermost wrapper: compression and `with_etag` replace the body, and with it the
/// guard. Requests that `pool_size` has queued are not seen until their handler starts. The result
/// holds a clone of the scheduler.
pub fn wrap<F>(
    scheduler: &Scheduler,
    handler: F,
) -> impl Fn(&Request) -> Response + Send + Sync + use<F>
where
    F: Fn(&Request) -> Response + Send + Sync,
{
    wrap_if(scheduler, |_| true, handler)
}

/// As [`wrap`], but `counts` says how each request is counted, as a [`Counted`] or a `bool`. Use it to
/// keep polls and health checks from making the server look busy.
///
/// ```
/// # let scheduler = offpeak::Scheduler::new();
/// let handler = offpeak::rouille::wrap_if(
///     &scheduler,
///     |request| request.url() != "/health",
///     |_request| rouille::Response::text("ok"),
/// );
/// ```
pub fn wrap_if<P, C, F>(
    scheduler: &Scheduler,
    counts: P,
    handler: F,
) -> impl Fn(&Request) -> Response + Send + Sync + use<P, C, F>
where
    P: Fn(&Request) -> C + Send + Sync,
    C: Into<Counted>,
    F: Fn(&Request) -> Response + Send + Sync,
{
    let scheduler = scheduler.clone();
    move |request| {
        let guard = counts(request).into().guard(&scheduler);
        let mut response = handler(request);
        let Some(guard) = guard.filter(|_| !stays_open(&response)) else {
            return response;
        };
        // The size goes back in too, so that the framing stays the same.
        let (body, size) = response.data.into_reader_and_size();
        let body = GuardedBody::new(body, guard);
        response.data = match size {
            Some(size) => ResponseBody::from_reader_and_size(body, size),
            None => ResponseBody::from_reader(body),
        };
        response
    }
}

fn stays_open(response: &Response) -> bool {
    response.upgrade.is_some()
        || response.headers.iter().any(|(field, value)| is_event_stream(field, value))
}

/// Serves until `cancel` is cancelled, then waits for the responses in progress and drops the server.
///
/// It stops taking requests promptly, under steady traffic too, which rouille's own `stoppable` does
/// not. The price is that the calling thread wakes about once a millisecond.
///
/// Returns true if every response was written within `grace`. rouille has no write timeout, so a
/// client that has stopped reading can hold one open for ever. No response is cut: after `grace`,
/// those that remain go on in the background, and the server is dropped when they end.
///
/// # Panics
///
/// If the operating system refuses a thread, as rouille does.
pub fn serve<F>(server: Server<F>, cancel: &CancelToken, grace: Duration) -> bool
where
    F: Fn(&Request) -> Response + Send + Sync + 'static,
{
    while !cancel.is_cancelled() {
        server.poll_timeout(POLL);
    }
    let (done, finished) = crossbeam_channel::bounded::<()>(0);
    let closer = thread::Builder::new().name("offpeak-rouille".into()).spawn(move || {
        server.join();
        drop((server, done));
    });
    let closer = closer.expect("no thread to wait for rouille's responses");
    finished.recv_timeout(grace) == Err(RecvTimeoutError::Disconnected) && closer.join().is_ok()
}
