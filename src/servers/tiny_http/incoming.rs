//! Serving until a token is cancelled.

use std::iter::FusedIterator;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{fmt, thread};

use ::tiny_http::{Request, Server};

use super::TrackedRequest;
use crate::servers::supervisor::{CancelOnDrop, Supervisor, has_no_listener};
use crate::{CancelToken, Counted, OnCancel, Scheduler};

/// For the serving threads to wake and exit, so that no grace at all is enough for an idle server.
const JOIN_MARGIN: Duration = Duration::from_millis(100);

/// The server's requests, tracked, until `cancel` is cancelled.
///
/// Call [`serve`](Incoming::serve), or give a clone to each thread of your own. On cancel they all stop
/// promptly, under steady traffic too, each when it has finished with its present request. The port closes a
/// moment after the last clone is dropped.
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
        cancel: cancel.clone(),
        stop,
        counts: Arc::new(|_| Counted::Full),
        _unblock: Arc::new(unblock),
    }
}

/// An iterator over a server's requests. Made by [`incoming`]; it holds a clone of the scheduler.
///
/// It also ends, with an error in the log, if the listener dies, as it does when the process runs out of
/// descriptors. If it has ended and the token is not cancelled, that is why.
#[derive(Clone)]
#[must_use = "no request is served until this is iterated"]
pub struct Incoming {
    scheduler: Scheduler,
    server: Arc<Server>,
    cancel: CancelToken,
    /// A child of `cancel`, which the listener's death cancels too.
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

    /// Serves on so many threads, at least one, until the token is cancelled. Then it closes the port, and waits
    /// for the handlers in progress. A panic in the handler or the predicate ends only its own request.
    ///
    /// Returns true if all of them ended and `handler` has been dropped. Otherwise it returns false, no later
    /// than 200 ms after `grace`: a client that has stopped reading or sending, or an event stream, can keep its
    /// thread for ever. No response is cut, and those that remain go on in the background.
    ///
    /// If the listener dies, this logs an error and returns false within 2 s. The token is then not cancelled,
    /// which tells the two apart.
    ///
    /// # Panics
    ///
    /// If the operating system refuses a thread.
    pub fn serve(
        self,
        threads: usize,
        grace: Duration,
        handler: impl Fn(TrackedRequest) + Send + Sync + 'static,
    ) -> bool {
        let (cancel, stop) = (self.cancel.clone(), self.stop.clone());
        // A listener from another network namespace, as systemd can pass, never shows in this one. Its death
        // is still seen by the next thread that asks for a request.
        let address = self.server.server_addr().to_ip().filter(|&it| !has_no_listener(it));
        let serve = move || self.serve_until_stopped(threads.max(1), &handler);
        let supervisor = Supervisor::start("offpeak-server", &cancel, &stop, serve);
        let grace = supervisor.wait_for_stop(address, grace);
        supervisor.join(grace, JOIN_MARGIN)
    }

    fn serve_until_stopped(self, threads: usize, handler: &(impl Fn(TrackedRequest) + Sync)) {
        // A thread holds the server only while it waits for a request, so a stuck one keeps no port open.
        let serve_one = |incoming: &Weak<Self>| {
            let request = incoming.upgrade().and_then(|incoming| incoming.receive());
            request.map(handler).is_some()
        };
        // Receiving calls the user's predicate, which can panic too.
        let serve = |incoming: Weak<Self>| {
            while catch_unwind(AssertUnwindSafe(|| serve_one(&incoming))).unwrap_or(true) {}
        };
        thread::scope(|scope| {
            // If a thread is refused, this stops the others, which the scope waits for.
            let stop = CancelOnDrop(self.stop.clone());
            let incoming = Arc::new(self);
            for _ in 0..threads {
                let (thread, incoming) = (thread::Builder::new(), Arc::downgrade(&incoming));
                let started =
                    thread.name("offpeak-http".into()).spawn_scoped(scope, || serve(incoming));
                started.expect("the system has refused the server a thread");
            }
            stop.0.wait();
        });
    }

    fn receive(&self) -> Option<TrackedRequest> {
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

impl Iterator for Incoming {
    type Item = TrackedRequest;

    fn next(&mut self) -> Option<TrackedRequest> {
        self.receive()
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
