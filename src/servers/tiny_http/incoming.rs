//! Serving until a token is cancelled.

use std::fmt;
use std::iter::FusedIterator;
use std::sync::Arc;

use ::tiny_http::{Request, Server};

use super::TrackedRequest;
use crate::{CancelToken, Counted, OnCancel, Scheduler};

/// The server's requests, tracked, until `cancel` is cancelled.
///
/// Give a clone to each thread that should serve. On cancel they all stop promptly, under steady
/// traffic too, each when it has finished with its present request. The port closes when the last
/// clone is dropped.
///
/// ```
/// # use offpeak::{CancelToken, Scheduler};
/// # use tiny_http::{Response, Server};
/// # let (scheduler, cancel) = (Scheduler::new(), CancelToken::new());
/// # let server = Server::http("127.0.0.1:0").unwrap();
/// # cancel.cancel();
/// let requests = offpeak::tiny_http::incoming(&scheduler, server, &cancel)
///     .track_if(|request| request.url() != "/health");
///
/// std::thread::scope(|scope| {
///     for requests in std::iter::repeat_n(requests, 4) {
///         scope.spawn(|| {
///             for request in requests {
///                 let _ = request.respond(Response::from_string("hello"));
///             }
///         });
///     }
/// });
/// ```
pub fn incoming(scheduler: &Scheduler, server: Server, cancel: &CancelToken) -> Incoming {
    let (server, stop) = (Arc::new(server), cancel.child());
    let unblock = stop.on_cancel({
        let server = server.clone();
        move || server.unblock()
    });
    Incoming {
        scheduler: scheduler.clone(),
        server,
        stop,
        counts: Arc::new(|_| Counted::Full),
        _unblock: Arc::new(unblock),
    }
}

/// An iterator over a server's requests. Made by [`incoming`]; it holds a clone of the scheduler.
///
/// It also ends, with an error in the log, if the server can accept no more connections.
#[derive(Clone)]
#[must_use = "no request is served until this is iterated"]
pub struct Incoming {
    scheduler: Scheduler,
    server: Arc<Server>,
    stop: CancelToken,
    counts: Arc<dyn Fn(&Request) -> Counted + Send + Sync>,
    _unblock: Arc<OnCancel>,
}

impl Incoming {
    /// Has `counts` say how each request is counted, as a [`Counted`] or a `bool`. All are yielded. Use
    /// it to keep polls and health checks from making the server look busy.
    pub fn track_if<C: Into<Counted>>(
        self,
        counts: impl Fn(&Request) -> C + Send + Sync + 'static,
    ) -> Self {
        Self { counts: Arc::new(move |request| counts(request).into()), ..self }
    }
}

impl Iterator for Incoming {
    type Item = TrackedRequest;

    fn next(&mut self) -> Option<TrackedRequest> {
        if self.stop.is_cancelled() {
            return None;
        }
        let request = match self.server.recv() {
            Ok(request) => request,
            Err(error) => {
                // Each call releases one thread, so each thread releases the next.
                self.server.unblock();
                if !self.stop.is_cancelled() {
                    self.stop.cancel();
                    log::error!(target: "offpeak", "the tiny_http server has stopped accepting: {error}");
                }
                return None;
            }
        };
        let guard = (self.counts)(&request).guard(&self.scheduler);
        Some(TrackedRequest { request, guard })
    }
}

impl FusedIterator for Incoming {}

impl fmt::Debug for Incoming {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Incoming")
            .field("address", &self.server.server_addr())
            .finish_non_exhaustive()
    }
}
