//! Stopping both servers: under load, with clients that are stuck, and when the listener dies.

#![cfg(target_os = "linux")]

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use fastrand::Rng;
use offpeak::{CancelToken, Scheduler};
use support::http::{Client, listener};
use support::process::{alone, assert_passes, child, eventually, run_out_of_descriptors};
use support::traffic::Load;
use support::{PATIENCE, ms, secs};

/// More than the sockets' buffers hold.
const DOWNLOAD: usize = 16 << 20;
/// What a busy machine may add to a limit.
const NOISE: Duration = secs(2);

#[derive(Clone, Copy, Debug)]
enum Kind {
    Rouille,
    TinyHttp,
}

const KINDS: [Kind; 2] = [Kind::Rouille, Kind::TinyHttp];

#[derive(Default)]
struct Site {
    /// The handlers that have started: for `/`, and for anything else.
    pages: AtomicU64,
    others: AtomicU64,
    /// Ends the event streams.
    hang_up: CancelToken,
}

struct UntilCancelled(CancelToken);

impl Read for UntilCancelled {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.0.wait();
        Ok(0)
    }
}

impl Site {
    /// The content type, the body and its length.
    fn page(&self, path: &str) -> (&'static str, Box<dyn Read + Send>, Option<usize>) {
        let counter = if path == "/" { &self.pages } else { &self.others };
        counter.fetch_add(1, SeqCst);
        let length = match path {
            "/events" => {
                return ("text/event-stream", Box::new(UntilCancelled(self.hang_up.clone())), None);
            }
            "/panic" => panic!("in the handler"),
            "/download" => DOWNLOAD,
            "/slow" => {
                thread::sleep(ms(10));
                5
            }
            _ => 500,
        };
        ("text/plain", Box::new(io::repeat(b'x').take(length as u64)), Some(length))
    }
}

struct Served {
    address: SocketAddr,
    site: Arc<Site>,
    cancel: CancelToken,
    /// Gives what `serve` returned, and when.
    thread: JoinHandle<(bool, Instant)>,
}

impl Served {
    fn start(kind: Kind, grace: Duration) -> Self {
        let (scheduler, cancel, site) =
            (Scheduler::new(), CancelToken::new(), Arc::<Site>::default());
        let (stop, app) = (cancel.clone(), site.clone());
        let (address, serve): (_, Box<dyn FnOnce() -> bool + Send>) = match kind {
            Kind::Rouille => {
                let handler = offpeak::rouille::wrap(&scheduler, move |request| {
                    let (content_type, body, length) = app.page(request.raw_url());
                    let data = match length {
                        Some(length) => rouille::ResponseBody::from_reader_and_size(body, length),
                        None => rouille::ResponseBody::from_reader(body),
                    };
                    rouille::Response { data, ..rouille::Response::from_data(content_type, "") }
                });
                let server = rouille::Server::new("127.0.0.1:0", handler).unwrap();
                (
                    server.server_addr(),
                    Box::new(move || offpeak::rouille::serve(server, &stop, grace)),
                )
            }
            Kind::TinyHttp => {
                let server = tiny_http::Server::from_listener(listener(), None).unwrap();
                let address = server.server_addr().to_ip().unwrap();
                let requests = offpeak::tiny_http::incoming(&scheduler, server, &stop);
                let handler = move |request: offpeak::tiny_http::TrackedRequest| {
                    let (content_type, body, length) = app.page(request.url());
                    let header =
                        tiny_http::Header::from_bytes("Content-Type", content_type).unwrap();
                    let _ = request.respond(tiny_http::Response::new(
                        200.into(),
                        vec![header],
                        body,
                        length,
                        None,
                    ));
                };
                (address, Box::new(move || requests.serve(8, grace, handler)))
            }
        };
        Self { address, site, cancel, thread: thread::spawn(|| (serve(), Instant::now())) }
    }

    /// A client whose handler has started. For `/upload`, it has announced a body that it never sends.
    fn begin(&self, path: &str) -> Client {
        let (before, mut client) =
            (self.site.others.load(SeqCst), Client::connect(self.address).unwrap());
        match path {
            "/upload" => {
                client.socket().write_all(b"POST /upload HTTP/1.1\r\nContent-Length: 99999\r\n\r\n")
            }
            _ => client.send("GET", path, ""),
        }
        .unwrap();
        eventually("the handler has started", || self.site.others.load(SeqCst) > before);
        client
    }

    /// What `serve` returns, and how long after `since`.
    fn join(self, since: Instant) -> (bool, Duration) {
        eventually("serve has returned", || self.thread.is_finished());
        let (is_clean, end) = self.thread.join().unwrap();
        assert!(
            !is_clean || Arc::strong_count(&self.site) == 1,
            "the handler has not been dropped"
        );
        (is_clean, end.saturating_duration_since(since))
    }

    fn stop(self) -> (bool, Duration) {
        let start = Instant::now();
        self.cancel.cancel();
        self.join(start)
    }
}

/// Stops a server beside so many keep-alive clients and these stuck ones. Returns how long that took beyond the
/// grace that it needed.
fn stop_under(kind: Kind, clients: usize, stuck: &[&str]) -> Duration {
    let grace = if stuck.is_empty() { PATIENCE } else { ms(20) };
    let served = Served::start(kind, grace);
    let (site, cancel) = (Arc::downgrade(&served.site), served.cancel.clone());
    let stuck_clients = Vec::from_iter(stuck.iter().map(|path| served.begin(path)));
    let load = Load::start(served.address, "/", clients);
    load.expect(2 * clients as u64);

    let (start, hang_up) = (Instant::now(), served.site.hang_up.clone());
    cancel.cancel();
    eventually("serve has returned", || served.thread.is_finished());
    let begun = served.site.pages.load(SeqCst);
    let (is_clean, took) = served.join(start);
    assert_eq!(is_clean, stuck.is_empty(), "{kind:?}, {clients} clients and {stuck:?}");

    // No response that had begun is cut.
    load.expect(begun);
    drop(load);
    hang_up.cancel();
    for (path, mut client) in stuck.iter().zip(stuck_clients) {
        if *path == "/download" {
            assert_eq!(
                client.head().and_then(|head| client.body(head)).unwrap().body.len(),
                DOWNLOAD
            );
        }
    }
    eventually("the handler has been dropped", || site.strong_count() == 0);
    let overrun = if is_clean { took } else { took - grace };
    assert!(overrun < ms(200) + NOISE, "{overrun:?} for {kind:?}, {clients} clients and {stuck:?}");
    overrun
}

/// It prints the longest times that it has seen.
#[test]
#[ignore = "takes five minutes"]
fn a_thousand_stops_of_each_server_end_in_time_and_say_truly_what_is_left() {
    for kind in KINDS {
        let mut longest = [Duration::ZERO; 2];
        for mut rng in (0..1000).map(Rng::with_seed) {
            let clients = 300f64.powf(rng.f64()).round() as usize;
            let mut stuck = vec!["/download", "/upload", "/events"];
            stuck.retain(|_| rng.u8(..10) == 0);
            let longest = &mut longest[usize::from(!stuck.is_empty())];
            *longest = stop_under(kind, clients, &stuck).max(*longest);
        }
        println!(
            "{kind:?}: clean within {:?}, or else {:?} after the grace",
            longest[0], longest[1]
        );
    }
}

#[test]
fn a_server_stops_under_hundreds_of_keep_alive_clients() {
    KINDS.into_iter().for_each(|kind| _ = stop_under(kind, 200, &[]));
}

#[test]
fn each_kind_of_stuck_client_is_reported_within_the_grace_and_is_not_cut() {
    for kind in KINDS {
        ["/download", "/upload", "/events"]
            .into_iter()
            .for_each(|path| _ = stop_under(kind, 20, &[path]));
    }
}

#[test]
fn a_response_that_ends_within_a_short_grace_counts_as_ended() {
    for kind in KINDS {
        // On a busy machine the response itself can take longer than the grace.
        let is_clean = |_| {
            let served = Served::start(kind, ms(50));
            let _client = served.begin("/slow");
            served.stop().0
        };
        assert!((0..10).any(is_clean), "{kind:?}");
    }
}

#[test]
fn tiny_http_closes_its_port_although_a_response_is_left_and_survives_panics() {
    let served = Served::start(Kind::TinyHttp, ms(1));
    for _ in 0..20 {
        assert_eq!(Client::connect(served.address).unwrap().get("/panic").unwrap().status, 500);
    }
    let (address, _stalled) = (served.address, served.begin("/download"));
    assert!(!served.stop().0);
    eventually("the port has closed", || TcpStream::connect(address).is_err());
}

#[test]
fn the_death_of_the_listener_ends_serve_even_if_every_thread_is_stuck() {
    alone(|| {
        for (kind, streams) in KINDS.into_iter().flat_map(|kind| [(kind, 0), (kind, 8)]) {
            let served = Served::start(kind, PATIENCE);
            let _streams = Vec::from_iter((0..streams).map(|_| served.begin("/events")));
            let (start, cancel) = (Instant::now(), served.cancel.clone());
            run_out_of_descriptors(std::process::id(), served.address);
            let (is_clean, took) = served.join(start);
            assert_eq!((is_clean, cancel.is_cancelled()), (false, false));
            assert!(took < secs(2) + NOISE, "{took:?}");
        }
    });
}

/// The server gets its listener as its standard input, in a network namespace where the port is free.
#[test]
#[ignore = "needs permission to make user namespaces"]
fn a_listener_from_another_network_namespace_is_not_taken_for_dead() {
    if let Some(mut command) = child(&["unshare", "--map-root-user", "--net"]) {
        command.stdin(OwnedFd::from(listener()));
        return assert_passes(command);
    }
    let listener = TcpListener::from(io::stdin().as_fd().try_clone_to_owned().unwrap());
    drop(TcpListener::bind(listener.local_addr().unwrap()).expect("the port is free here"));
    let server = tiny_http::Server::from_listener(listener, None).unwrap();

    let (scheduler, cancel) = (Scheduler::new(), CancelToken::new());
    let after_two_probes = scheduler.task(&cancel, "stop").after(ms(1200));
    let stop = cancel.clone();
    after_two_probes
        .spawn(move |_| {
            stop.cancel();
            Ok(())
        })
        .unwrap();
    assert!(offpeak::tiny_http::incoming(&scheduler, server, &cancel).serve(1, PATIENCE, drop));
}

#[test]
fn a_predicate_that_panics_ends_only_its_own_request() {
    let (scheduler, cancel, listener) = (Scheduler::new(), CancelToken::new(), listener());
    let address = listener.local_addr().unwrap();
    let server = tiny_http::Server::from_listener(listener, None).unwrap();
    let requests = offpeak::tiny_http::incoming(&scheduler, server, &cancel)
        .track_if(|request| &request.url()[..5] != "/poll");
    let serving = thread::spawn(|| {
        requests.serve(1, PATIENCE, |request| _ = request.respond(tiny_http::Response::empty(204)))
    });
    let status = |path| Client::connect(address).unwrap().get(path).unwrap().status;
    assert_eq!(["/", "/photos"].map(status), [500, 204]);
    cancel.cancel();
    assert!(serving.join().unwrap());
}
