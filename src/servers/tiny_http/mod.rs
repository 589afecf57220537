//! Counting the requests of a tiny_http server, and stopping it.
//!
//! ```
//! use offpeak::{CancelToken, Scheduler};
//! use tiny_http::{Response, Server};
//!
//! let (scheduler, cancel) = (Scheduler::new(), CancelToken::new());
//! let server = Server::http("127.0.0.1:0")?;
//! # cancel.cancel();
//!
//! for request in offpeak::tiny_http::incoming(&scheduler, server, &cancel) {
//!     request.respond(Response::from_string("hello"))?;
//! }
//! scheduler.shutdown();
//! # Ok::<(), Box<dyn std::error::Error + Send + Sync>>(())
//! ```

mod incoming;
mod writer;

use std::io::{self, Read, Write};
use std::ops::{Deref, DerefMut};

use ::tiny_http::{Header, ReadWrite, Request, Response};
pub use incoming::{Incoming, incoming};
use writer::GuardedWriter;

use crate::servers::body::is_event_stream;
use crate::{RequestGuard, Scheduler};

/// Counts `request` as in flight until it has been answered or dropped.
///
/// For a poll or a health check, hold a [`light_request`](Scheduler::light_request) instead.
pub fn track(scheduler: &Scheduler, request: Request) -> TrackedRequest {
    TrackedRequest { request, guard: Some(scheduler.request()) }
}

/// A [`Request`], by dereference, that counts as in flight until its last byte has been handed to
/// the socket. No byte of the response changes.
#[derive(Debug)]
pub struct TrackedRequest {
    /// Declared first, so that the 500 for an unanswered request is sent before the guard drops.
    request: Request,
    /// `None` if it is not counted.
    guard: Option<RequestGuard>,
}

impl TrackedRequest {
    /// Sends the response, and ends the request. A `text/event-stream` response ends it as it starts.
    ///
    /// # Errors
    ///
    /// As [`Request::respond`].
    pub fn respond<R: Read>(self, response: Response<R>) -> io::Result<()> {
        let streams = |header: &Header| {
            is_event_stream(header.field.as_str().as_str(), header.value.as_str())
        };
        let _guard = self.guard.filter(|_| !response.headers().iter().any(streams));
        self.request.respond(response)
    }

    /// As [`Request::upgrade`]. The request ends once the headers are sent.
    pub fn upgrade<R: Read>(
        self,
        protocol: &str,
        response: Response<R>,
    ) -> Box<dyn ReadWrite + Send> {
        self.request.upgrade(protocol, response)
    }

    /// As [`Request::into_writer`]. The request ends when the writer is dropped, or once it has been
    /// given the headers of an upgrade or a `text/event-stream` response.
    #[must_use]
    pub fn into_writer(self) -> Box<dyn Write + Send> {
        Box::new(GuardedWriter::new(self.request.into_writer(), self.guard))
    }
}

impl Deref for TrackedRequest {
    type Target = Request;

    fn deref(&self) -> &Request {
        &self.request
    }
}

impl DerefMut for TrackedRequest {
    fn deref_mut(&mut self) -> &mut Request {
        &mut self.request
    }
}
