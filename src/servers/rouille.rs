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

use std::time::Duration;

use ::rouille::{Request, Response, ResponseBody, Server};
use parking_lot::RwLock;

use super::body::is_event_stream;
use super::supervisor::{CancelOnDrop, Supervisor};
use crate::{CancelToken, Counted, GuardedBody, Scheduler};

/// rouille polls until it meets a gap of this length, and steady traffic has none. But tiny_http
/// ends a wait of under a millisecond whenever it is woken, so with this one rouille returns each
/// time that its queue is empty.
const POLL: Duration = Duration::from_micros(999);

/// rouille looks only this often whether its responses have ended, and then its server must be dropped.
const JOIN_MARGIN: Duration = Duration::from_millis(100 + 50);

/// With enough keep-alive clients that queue is never empty, since each sends its next request as soon as it has
/// a response. So a server that is stopping holds this lock, which makes wrapped handlers wait, until rouille
/// returns. It is one for the process, because a handler cannot tell which server it belongs to.
static NEW_RESPONSES: RwLock<()> = RwLock::new(());
const LONGEST_HOLD: Duration = Duration::from_secs(1);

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
        drop(NEW_RESPONSES.read());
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
/// Returns true if all of them ended and the server has been dropped. Otherwise it returns false, no later than
/// 200 ms after `grace`: rouille has no write timeout, so a client that has stopped reading, an event stream or a
/// WebSocket can stay open for ever. No response is cut. Those that remain go on in the background, and the
/// port stays open until they end.
///
/// If the listener dies, as it does when the process runs out of descriptors, this logs an error and returns
/// false within 2 s. `cancel` is then not cancelled, which tells the two apart.
///
/// It stops taking requests under steady traffic too, which rouille's own `stoppable` does not. The price is a
/// thread that wakes about once a millisecond. A saturated server stops only if its handler is from [`wrap`] or
/// [`wrap_if`]. While any server in the process is stopping, such handlers wait up to a second before they start.
///
/// # Panics
///
/// If the operating system refuses a thread, as rouille does.
pub fn serve<F>(server: Server<F>, cancel: &CancelToken, grace: Duration) -> bool
where
    F: Fn(&Request) -> Response + Send + Sync + 'static,
{
    let (address, stop, has_polled) = (server.server_addr(), cancel.child(), CancelToken::new());
    let (stopping, polling) = (stop.clone(), CancelOnDrop(has_polled.clone()));
    let supervisor = Supervisor::start("offpeak-rouille", cancel, &stop, move || {
        while !stopping.is_cancelled() {
            server.poll_timeout(POLL);
        }
        drop(polling);
        server.join();
    });
    let grace = supervisor.wait_for_stop(Some(address), grace);
    let hold = || grace.left(JOIN_MARGIN).min(LONGEST_HOLD);
    if let Some(_held) = NEW_RESPONSES.try_write_for(hold()) {
        has_polled.wait_timeout(hold());
    }
    supervisor.join(grace, JOIN_MARGIN)
}
