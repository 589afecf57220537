//! Stands in for a push provider, on loopback, and how to deliver to it.

use std::io::read_to_string;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use offpeak::TaskResult;
use rouille::{Request, Response};
use support::http::Client;

/// Prints what arrives. It refuses every third delivery, to show the retries.
pub fn handler() -> impl Fn(&Request) -> Response {
    let deliveries = AtomicU32::new(0);
    move |request| {
        let message = request.data().and_then(|body| read_to_string(body).ok()).unwrap_or_default();
        let refused = deliveries.fetch_add(1, Relaxed) % 3 == 2;
        println!("{} {} {message:?}", if refused { "refused" } else { "received" }, request.url());
        Response::text("").with_status_code(if refused { 503 } else { 200 })
    }
}

pub fn deliver(receiver: SocketAddr, id: &str, message: &str) -> TaskResult {
    match Client::connect(receiver)?.call("POST", &format!("/{id}"), message)?.status {
        200 => Ok(()),
        status => Err(format!("the receiver answered {status}").into()),
    }
}
