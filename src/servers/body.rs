//! Keeping a request in flight while its response is being written.

use std::io::{self, BufRead, Read};

use crate::RequestGuard;

/// A response body that keeps its request in flight until the server drops it.
///
/// It is for servers that write the body after the handler has returned. The request ends on drop,
/// not at the end of the data, because some bodies (that of a `HEAD` response, say) are never read.
///
/// ```
/// use offpeak::{GuardedBody, Scheduler};
///
/// let scheduler = Scheduler::new();
/// let mut body = GuardedBody::new(&b"hello"[..], scheduler.request());
///
/// std::io::copy(&mut body, &mut std::io::sink())?;
/// assert_eq!(scheduler.in_flight(), 1);
/// drop(body);
/// assert_eq!(scheduler.in_flight(), 0);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct GuardedBody<R> {
    body: R,
    _guard: RequestGuard,
}

impl<R> GuardedBody<R> {
    /// Ties `guard` to `body`.
    pub fn new(body: R, guard: RequestGuard) -> Self {
        Self { body, _guard: guard }
    }

    /// The body inside.
    pub fn get_ref(&self) -> &R {
        &self.body
    }

    /// The body inside.
    pub fn get_mut(&mut self) -> &mut R {
        &mut self.body
    }

    /// Gives the body back, and ends the request.
    pub fn into_inner(self) -> R {
        self.body
    }
}

impl<R: Read> Read for GuardedBody<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.body.read(buffer)
    }
}

impl<R: BufRead> BufRead for GuardedBody<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.body.fill_buf()
    }

    fn consume(&mut self, amount: usize) {
        self.body.consume(amount);
    }
}

/// Whether this header marks a response that stays open for as long as the client likes. Counting
/// it would keep the server from ever being idle.
#[cfg(any(feature = "rouille", feature = "tiny_http"))]
pub(crate) fn is_event_stream(field: &str, value: &str) -> bool {
    field.eq_ignore_ascii_case("content-type") && {
        let media_type = value.split(';').next().unwrap_or_default();
        media_type.trim().eq_ignore_ascii_case("text/event-stream")
    }
}
