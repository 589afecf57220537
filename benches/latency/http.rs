//! One handler, served by either server, with or without its adapter.

use std::io::Read;
use std::net::SocketAddr;
use std::sync::Arc;
use std::{iter, thread};

use offpeak::{CancelToken, Scheduler};
use support::http::listener;
use support::secs;

use crate::cases::Server;

/// A response body, and its length.
pub type Body = (Box<dyn Read + Send>, usize);

/// Serves until the process ends. With no scheduler, it is the bare server. tiny_http gets so many
/// `threads`, and rouille starts one for each request.
pub fn serve(
    server: Server,
    scheduler: Option<&Scheduler>,
    threads: usize,
    page: impl Fn(&str) -> Body + Send + Sync + 'static,
) -> SocketAddr {
    match server {
        Server::Rouille => serve_rouille(scheduler, page),
        Server::TinyHttp => serve_tiny_http(scheduler, threads, page),
    }
}

fn serve_rouille(
    scheduler: Option<&Scheduler>,
    page: impl Fn(&str) -> Body + Send + Sync + 'static,
) -> SocketAddr {
    let handler = move |request: &rouille::Request| {
        let (body, length) = page(request.raw_url());
        let data = rouille::ResponseBody::from_reader_and_size(body, length);
        rouille::Response { data, ..rouille::Response::text("") }
    };
    let Some(scheduler) = scheduler else {
        let server = rouille::Server::new("127.0.0.1:0", handler).unwrap();
        let address = server.server_addr();
        thread::spawn(|| server.run());
        return address;
    };
    let handler = offpeak::rouille::wrap(scheduler, handler);
    let server = rouille::Server::new("127.0.0.1:0", handler).unwrap();
    let address = server.server_addr();
    thread::spawn(|| offpeak::rouille::serve(server, &CancelToken::new(), secs(5)));
    address
}

fn serve_tiny_http(
    scheduler: Option<&Scheduler>,
    threads: usize,
    page: impl Fn(&str) -> Body + Send + Sync + 'static,
) -> SocketAddr {
    let listener = listener();
    let address = listener.local_addr().unwrap();
    let server = tiny_http::Server::from_listener(listener, None).unwrap();
    let response = Arc::new(move |path: &str| {
        let (body, length) = page(path);
        tiny_http::Response::new(200.into(), Vec::new(), body, Some(length), None)
    });
    let Some(scheduler) = scheduler else {
        for (server, response) in iter::repeat_n((Arc::new(server), response), threads) {
            thread::spawn(move || {
                for request in server.incoming_requests() {
                    let response = response(request.url());
                    let _ = request.respond(response);
                }
            });
        }
        return address;
    };
    let requests = offpeak::tiny_http::incoming(scheduler, server, &CancelToken::new());
    for (requests, response) in iter::repeat_n((requests, response), threads) {
        thread::spawn(move || {
            for request in requests {
                let response = response(request.url());
                let _ = request.respond(response);
            }
        });
    }
    address
}
