//! The adapters, on real servers and sockets. Each test runs against both.

use std::io::{self, BufRead, Read, Write};
use std::net::SocketAddr;
use std::thread::{self, JoinHandle};

use ::{rouille, tiny_http};
use crossbeam_channel::{Receiver, Sender, unbounded};
use support::http::{Client, listener};
use support::traffic::Load;

use crate::rig::*;

/// Far more than the sockets' buffers hold.
const HUGE: u64 = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Rouille,
    TinyHttp,
}

const KINDS: [Kind; 2] = [Kind::Rouille, Kind::TinyHttp];

/// What both servers answer.
#[derive(Clone)]
struct Site {
    /// Tells that a handler has started.
    entered: Sender<()>,
    /// Streams and upgraded connections stay open until this is cancelled.
    hang_up: CancelToken,
}

struct Page {
    status: u16,
    content_type: &'static str,
    body: Box<dyn Read + Send>,
    size: Option<usize>,
}

/// A body that blocks until a token is cancelled, and then ends.
struct Until(CancelToken);

impl Read for Until {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.0.wait();
        Ok(0)
    }
}

impl Site {
    fn page(&self, path: &str) -> Page {
        let _ = self.entered.send(());
        let bytes = |size| Box::new(io::repeat(b'x').take(size));
        let page = |size| Page {
            status: 200,
            content_type: "text/plain",
            body: bytes(size),
            size: Some(size as usize),
        };
        match path {
            "/panic" => panic!("in the handler"),
            "/huge" => page(HUGE),
            "/large" => page(100_000),
            "/unsized" => Page { size: None, ..page(5000) },
            "/empty" => page(0),
            "/204" => Page { status: 204, ..page(0) },
            "/304" => Page { status: 304, ..page(5) },
            "/events" => Page {
                content_type: "Text/Event-Stream ; charset=utf-8",
                // Enough to push the headers through the server's buffers.
                body: Box::new(bytes(20_000).chain(Until(self.hang_up.clone()))),
                size: None,
                status: 200,
            },
            _ => page(5),
        }
    }

    fn rouille(&self, request: &rouille::Request) -> rouille::Response {
        struct Linger(CancelToken);
        impl rouille::Upgrade for Linger {
            fn build(&mut self, _socket: Box<dyn rouille::ReadWrite + Send>) {
                self.0.wait();
            }
        }
        let Page { status, content_type, body, size } = self.page(&request.url());
        let upgrades = request.url() == "/upgrade";
        rouille::Response {
            status_code: if upgrades { 101 } else { status },
            headers: vec![("content-TYPE".into(), content_type.into())],
            data: match size {
                Some(size) => rouille::ResponseBody::from_reader_and_size(body, size),
                None => rouille::ResponseBody::from_reader(body),
            },
            upgrade: upgrades.then(|| Box::new(Linger(self.hang_up.clone())) as _),
        }
    }

    fn tiny_http(&self, path: &str) -> tiny_http::ResponseBox {
        let Page { status, content_type, body, size } = self.page(path);
        let header = tiny_http::Header::from_bytes("content-TYPE", content_type).unwrap();
        tiny_http::Response::new(status.into(), vec![header], body, size, None)
    }

    fn answer(&self, request: offpeak::tiny_http::TrackedRequest) {
        let response = self.tiny_http(request.url().split('?').next().unwrap());
        if request.url() == "/upgrade" {
            let _socket = request.upgrade("echo", response.with_status_code(101));
            self.hang_up.wait();
        } else {
            let _ = request.respond(response);
        }
    }
}

struct Served {
    rig: Rig,
    address: SocketAddr,
    entered: Receiver<()>,
    site: Site,
    /// Gives whether every response ended in time.
    thread: Option<JoinHandle<bool>>,
}

fn site() -> (Site, Receiver<()>) {
    let (sender, entered) = unbounded();
    (Site { entered: sender, hang_up: CancelToken::new() }, entered)
}

fn tiny_server() -> (tiny_http::Server, SocketAddr) {
    let listener = listener();
    let address = listener.local_addr().unwrap();
    (tiny_http::Server::from_listener(listener, None).unwrap(), address)
}

fn counted(url: &str) -> Counted {
    match url {
        "/huge?video" => Counted::No,
        url => (url != "/health" && url != "/huge?poll").into(),
    }
}

impl Served {
    fn start(kind: Kind, grace: std::time::Duration) -> Self {
        let (rig, (site, entered)) = (Rig::new(), site());
        let (app, cancel) = (site.clone(), rig.cancel.clone());
        let (address, thread) = match kind {
            Kind::Rouille => {
                let counts = |request: &rouille::Request| counted(request.raw_url());
                let handler = offpeak::rouille::wrap_if(&rig.scheduler, counts, move |request| {
                    app.rouille(request)
                });
                let server = rouille::Server::new("127.0.0.1:0", handler).unwrap();
                (
                    server.server_addr(),
                    thread::spawn(move || offpeak::rouille::serve(server, &cancel, grace)),
                )
            }
            Kind::TinyHttp => {
                let (server, address) = tiny_server();
                let requests = offpeak::tiny_http::incoming(&rig.scheduler, server, &cancel)
                    .track_if(|request| counted(request.url()));
                let threads = [(); 4].map(|()| {
                    let (requests, app) = (requests.clone(), app.clone());
                    thread::spawn(move || requests.for_each(|request| app.answer(request)))
                });
                (address, thread::spawn(|| threads.into_iter().all(|thread| thread.join().is_ok())))
            }
        };
        Self { rig, address, entered, site, thread: Some(thread) }
    }

    fn new(kind: Kind) -> Self {
        Self::start(kind, NEVER)
    }

    fn client(&self) -> Client {
        Client::connect(self.address).unwrap()
    }

    /// A client that has sent a request, and whose handler has started.
    fn begin(&self, path: &str) -> Client {
        let mut client = self.client();
        client.send("GET", path, "").unwrap();
        self.entered.recv_timeout(PATIENCE).unwrap();
        client
    }

    fn drains(&self) -> bool {
        self.rig.scheduler.drain(PATIENCE)
    }

    fn join(&mut self) -> bool {
        let thread = self.thread.take().unwrap();
        promptly(|| thread.join().unwrap())
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        self.rig.cancel.cancel();
        self.site.hang_up.cancel();
    }
}

/// The same site with no adapter.
fn bare(kind: Kind, stop: &CancelToken) -> SocketAddr {
    let ((site, _), stop) = (site(), stop.clone());
    if kind == Kind::Rouille {
        let server =
            rouille::Server::new("127.0.0.1:0", move |request| site.rouille(request)).unwrap();
        let address = server.server_addr();
        thread::spawn(move || offpeak::rouille::serve(server, &stop, ZERO));
        return address;
    }
    let (server, address) = tiny_server();
    thread::spawn(move || {
        while !stop.is_cancelled() {
            if let Some(request) = server.recv_timeout(ms(50)).unwrap() {
                let response = site.tiny_http(request.url());
                request.respond(response).unwrap();
            }
        }
    });
    address
}

#[test]
fn no_byte_of_a_response_changes_and_unread_bodies_end_their_request() {
    for kind in KINDS {
        let served = Served::new(kind);
        let mut bare = Client::connect(bare(kind, &served.rig.cancel)).unwrap();
        let mut wrapped = served.client();
        for path in ["/", "/large", "/unsized", "/empty", "/204", "/304"] {
            for method in ["GET", "HEAD"] {
                let expected = bare.call(method, path, "").unwrap();
                assert_eq!(wrapped.call(method, path, "").unwrap(), expected, "{kind:?} {path}");
                assert!(served.drains());
            }
        }
    }
}

#[test]
fn a_request_is_in_flight_until_a_stalled_client_has_taken_the_body() {
    for served in KINDS.map(Served::new) {
        let mut client = served.begin("/huge");
        let head = client.head().unwrap();
        assert!(!served.rig.scheduler.drain(ms(20)));
        assert_eq!(client.body(head).unwrap().body.len() as u64, HUGE);
        assert!(served.drains());
    }
}

#[test]
fn the_count_returns_to_zero_when_the_client_leaves_mid_body() {
    for served in KINDS.map(Served::new) {
        let mut client = served.begin("/huge");
        client.head().unwrap();
        assert_eq!(served.rig.scheduler.in_flight(), 1);
        drop(client);
        assert!(served.drains());
    }
}

#[test]
fn the_count_returns_to_zero_when_the_handler_panics() {
    for served in KINDS.map(Served::new) {
        assert_eq!(served.client().get("/panic").unwrap().status, 500);
        assert!(served.drains());
        assert_eq!(served.client().get("/").unwrap().status, 200);
    }
}

#[test]
fn upgrades_and_event_streams_count_only_until_their_headers() {
    for (kind, path) in KINDS.into_iter().flat_map(|kind| [(kind, "/upgrade"), (kind, "/events")]) {
        let served = Served::new(kind);
        served.rig.advance(10);
        let mut client = served.begin(path);
        assert!(matches!(client.head().unwrap().status, 101 | 200));
        assert!(served.drains(), "{kind:?} {path}");
        let counted = served.rig.scheduler.wait_for_idle(&served.rig.cancel, secs(1), ZERO);
        assert_eq!(counted, Err(WaitError::MaxWaitElapsed));
    }
}

#[test]
fn exempt_probes_do_not_keep_the_server_from_being_idle() {
    for served in KINDS.map(Served::new) {
        let (rig, mut client) = (&served.rig, served.client());
        rig.schedule("a", (secs(3), NEVER), rig.quick());
        for _ in 0..3 {
            assert_eq!(client.get("/health").unwrap().status, 200);
            rig.advance(2);
        }
        assert_eq!(rig.trace(), "a@3");
    }
}

#[test]
fn work_gives_way_to_a_light_request_until_its_body_is_sent_but_not_to_an_uncounted_one() {
    for (kind, light) in KINDS.into_iter().flat_map(|kind| [(kind, true), (kind, false)]) {
        let served = Served::new(kind);
        let mut client = served.begin(if light { "/huge?poll" } else { "/huge?video" });
        client.head().unwrap();
        let Rig { scheduler, cancel, .. } = &served.rig;
        served.rig.advance(1);
        assert_eq!((scheduler.in_flight(), scheduler.pacer(cancel).should_yield()), (0, light));
    }
}

#[test]
fn an_idle_server_stops_on_cancel() {
    for mut served in KINDS.map(Served::new) {
        served.client().get("/").unwrap();
        served.rig.cancel.cancel();
        assert!(served.join());
    }
}

#[test]
fn it_stops_under_traffic_that_never_lets_up_and_cuts_no_response() {
    for mut served in KINDS.map(Served::new) {
        let load = Load::start(served.address, "/large", 32);
        served.entered.iter().take(100).for_each(drop);
        served.rig.cancel.cancel();
        assert!(served.join());
        assert_eq!(served.rig.scheduler.in_flight(), 0);
        // Each handler that started has been answered in full.
        load.expect(100 + served.entered.len() as u64);
    }
}

#[test]
fn stopping_waits_for_a_response_in_progress() {
    for mut served in KINDS.map(Served::new) {
        let mut client = served.begin("/huge");
        served.rig.cancel.cancel();
        let head = client.head().unwrap();
        assert!(
            !served.rig.scheduler.drain(ms(20)) && !served.thread.as_ref().unwrap().is_finished()
        );
        assert_eq!(client.body(head).unwrap().body.len() as u64, HUGE);
        assert!(served.join());
    }
}

#[test]
fn rouille_gives_up_on_a_stalled_client_after_the_grace_but_does_not_cut_it() {
    let mut served = Served::start(Kind::Rouille, ms(20));
    let mut client = served.begin("/huge");
    served.rig.cancel.cancel();
    assert!(!served.join());
    let head = client.head().unwrap();
    assert_eq!(client.body(head).unwrap().body.len() as u64, HUGE);
}

#[test]
fn dropping_an_uncancelled_iterator_closes_the_port() {
    let (scheduler, cancel) = (Scheduler::new(), CancelToken::new());
    let (server, address) = tiny_server();
    let requests = offpeak::tiny_http::incoming(&scheduler, server, &cancel);
    promptly(move || drop(requests));
    // The port closes a moment later, on the server's own thread.
    promptly(move || while std::net::TcpStream::connect(address).is_ok() {});
    assert!(!cancel.is_cancelled());
}

#[test]
fn a_guarded_body_gives_access_to_the_body_and_ends_its_request_when_that_is_taken() {
    let scheduler = Scheduler::new();
    let mut body = GuardedBody::new(&b"one\ntwo\nthree"[..], scheduler.request());
    body.skip_until(b'\n').unwrap();
    body.get_mut().skip_until(b'\n').unwrap();
    assert_eq!((*body.get_ref(), scheduler.in_flight()), (&b"three"[..], 1));
    assert_eq!((body.into_inner().len(), scheduler.in_flight()), (5, 0));
}

#[test]
fn a_wrapper_keeps_the_scheduler_running() {
    let Rig { scheduler, cancel, .. } = Rig::new();
    let task = scheduler.task(&cancel, "a").after(HOUR).spawn(|_| Ok(())).unwrap();
    let handler = offpeak::rouille::wrap(&scheduler, |_| rouille::Response::empty_204());
    let requests = offpeak::tiny_http::incoming(&scheduler, tiny_server().0, &cancel);
    let response = handler(&rouille::Request::fake_http("GET", "/", vec![], vec![]));
    assert_eq!(scheduler.in_flight(), 1);
    drop((scheduler, response, handler));
    assert_eq!(outcome(&task), None);
    drop(requests);
    assert_eq!(outcome(&task), Some(Outcome::Cancelled));
}

#[test]
fn a_tracked_request_can_be_read_and_answered_by_hand() {
    let (scheduler, (server, address)) = (Scheduler::new(), tiny_server());
    let heads = [
        (
            "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\n\r\nContent-Type: text/event-stream\r\n\r\n",
            1,
        ),
        ("HTTP/1.1 200 OK\r\ncontent-type:text/event-stream\r\nX: y\r\n\r\n", 0),
        (
            "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n",
            0,
        ),
        (
            "HTTP/1.1 103 Early Hints\r\nContent-Type: text/event-stream\r\n\r\nHTTP/1.1 200 OK\r\n\r\n",
            1,
        ),
        ("HTTP/1.1 101 Switching Protocols\nUpgrade: echo\n\n", 0),
    ];
    for (head, in_flight) in heads {
        let mut client = Client::connect(address).unwrap();
        client.send("POST", "/", "hello").unwrap();
        let mut request = offpeak::tiny_http::track(&scheduler, server.recv().unwrap());
        assert_eq!(io::read_to_string(request.as_reader()).unwrap(), "hello");
        let mut writer = request.into_writer();
        for byte in head.bytes() {
            assert_eq!(scheduler.in_flight(), 1);
            writer.write_all(&[byte]).unwrap();
        }
        writer.flush().unwrap();
        assert_eq!(scheduler.in_flight(), in_flight);
        let mut sent = vec![0; head.len()];
        client.socket().read_exact(&mut sent).unwrap();
        drop(writer);
        assert_eq!((sent.as_slice(), scheduler.in_flight()), (head.as_bytes(), 0));
    }
}
