//! Watching a server from the thread that owns it, so that no step of stopping it is unbounded.

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::panic::resume_unwind;
use std::thread::{Builder, JoinHandle};
use std::time::{Duration, Instant};

use crate::CancelToken;

/// How often the listener is looked for.
const PROBE_PERIOD: Duration = Duration::from_millis(500);

/// The most grace after the listener has died, when a quick restart matters more.
const GRACE_AFTER_DEATH: Duration = Duration::from_secs(1);

pub(super) struct Supervisor {
    cancel: CancelToken,
    stop: CancelToken,
    has_ended: CancelToken,
    thread: JoinHandle<()>,
}

/// The time that a stopping server has left.
#[derive(Clone, Copy)]
pub(super) struct Grace {
    start: Instant,
    length: Duration,
    is_listener_dead: bool,
}

impl Supervisor {
    /// Calls `serve` on a new thread. It must serve until `stop`, a child of `cancel`, is cancelled, and return
    /// when every response has ended.
    pub(super) fn start(
        name: &str,
        cancel: &CancelToken,
        stop: &CancelToken,
        serve: impl FnOnce() + Send + 'static,
    ) -> Self {
        let has_ended = CancelToken::new();
        let on_exit = [stop, &has_ended].map(|token| CancelOnDrop(token.clone()));
        let thread = Builder::new().name(name.into()).spawn(move || {
            let _on_exit = on_exit;
            serve();
        });
        let thread = thread.expect("the system has refused the server a thread");
        Self { cancel: cancel.clone(), stop: stop.clone(), has_ended, thread }
    }

    /// Blocks until the server is told to stop, or stops listening on `address`.
    pub(super) fn wait_for_stop(&self, address: Option<SocketAddr>, grace: Duration) -> Grace {
        while !self.stop.wait_timeout(PROBE_PERIOD) {
            if let Some(address) = address.filter(|&address| has_no_listener(address)) {
                self.stop.cancel();
                log::error!(target: "offpeak", "the server has stopped listening on {address}");
            }
        }
        let is_listener_dead = !self.cancel.is_cancelled();
        let length = if is_listener_dead { grace.min(GRACE_AFTER_DEATH) } else { grace };
        Grace { start: Instant::now(), length, is_listener_dead }
    }

    /// Waits for the thread, for the grace and `margin` more. Returns whether the server has stopped cleanly.
    pub(super) fn join(self, grace: Grace, margin: Duration) -> bool {
        if !self.has_ended.wait_timeout(grace.left(margin)) {
            log::warn!(target: "offpeak", "the server has stopped with a response still in progress");
            return false;
        }
        if let Err(panic) = self.thread.join() {
            resume_unwind(panic);
        }
        !grace.is_listener_dead
    }
}

impl Grace {
    pub(super) fn left(self, margin: Duration) -> Duration {
        self.length.saturating_add(margin).saturating_sub(self.start.elapsed())
    }
}

/// Cancels its token even if the thread panics.
pub(super) struct CancelOnDrop(pub(super) CancelToken);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

/// tiny_http closes its listener after an error from `accept`, such as having no descriptor left, and rouille
/// does not pass that error on. Binding is the test that a live server does not notice.
pub(super) fn has_no_listener(address: SocketAddr) -> bool {
    match TcpListener::bind(address) {
        Ok(_) => true,
        // The process has given up the privilege for its port.
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            let connected = TcpStream::connect_timeout(&address, Duration::from_millis(50));
            connected.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
        }
        Err(_) => false,
    }
}
