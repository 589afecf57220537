//! Clients: ones that send bursts, as a browser does, ones that come at random, and ones that never let up.

use std::net::{Shutdown, SocketAddr, TcpStream};
use std::ops::Range;
use std::sync::{Arc, Condvar, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::http::Client;
use crate::samples::Samples;
use crate::{PATIENCE, us};

/// The requests in one burst.
pub const BURST: usize = 20;

/// When each request was sent and answered.
#[derive(Clone, Debug, Default)]
pub struct Record(pub Vec<Range<Instant>>);

impl Record {
    /// In milliseconds.
    pub fn latencies(&self) -> Samples {
        self.0.iter().map(|request| (request.end - request.start).as_secs_f64() * 1e3).collect()
    }

    /// The time from the start of each burst to its end, summed.
    pub fn in_bursts(&self) -> Duration {
        self.0.chunks(BURST).map(|burst| burst[burst.len() - 1].end - burst[0].start).sum()
    }
}

/// Rests for 50 to 250 ms, then sends [`BURST`] requests 0.5 to 3 ms apart; and again, for as long as
/// `more` says so, given the record so far. One seed always gives the same gaps.
pub fn bursts(address: SocketAddr, seed: u64, mut more: impl FnMut(&Record) -> bool) -> Record {
    let mut client = Client::connect(address).expect("the server");
    let (mut rng, mut record) = (Rng::with_seed(seed), Record::default());
    while more(&record) {
        for request in 0..BURST {
            thread::sleep(us(rng.u64(if request == 0 { 50_000..250_000 } else { 500..3_000 })));
            match timed(&mut client, "/search") {
                Some(request) => record.0.push(request),
                None => return record, // The server is stopping.
            }
        }
    }
    record
}

/// Sends so many requests a second, at random times, for `length`. They come from several clients, so
/// that a slow response does not put off the next request.
pub fn random(address: SocketAddr, seed: u64, rate: f64, length: Duration) -> Record {
    const CLIENTS: u64 = 8;
    let start = Instant::now();
    let client = move |number| {
        let mut client = Client::connect(address).expect("the server");
        let mut requests = Vec::new();
        for due in
            arrivals(seed * CLIENTS + number, rate / CLIENTS as f64).take_while(|&due| due < length)
        {
            thread::sleep(due.saturating_sub(start.elapsed()));
            requests.push(timed(&mut client, "/search").expect("a response"));
        }
        requests
    };
    let clients = Vec::from_iter((0..CLIENTS).map(|number| thread::spawn(move || client(number))));
    let mut requests: Vec<_> =
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect();
    requests.sort_by_key(|request| request.start);
    Record(requests)
}

/// The times of events that come at random, so many a second.
pub fn arrivals(seed: u64, rate: f64) -> impl Iterator<Item = Duration> {
    let (mut rng, mut time) = (Rng::with_seed(seed), Duration::ZERO);
    std::iter::repeat_with(move || {
        time += Duration::from_secs_f64(-(1.0 - rng.f64()).ln() / rate);
        time
    })
}

/// When a request was sent and answered. `None` if it failed.
pub fn timed(client: &mut Client, path: &str) -> Option<Range<Instant>> {
    let start = Instant::now();
    client.get(path).is_ok_and(|reply| reply.status == 200).then(|| start..Instant::now())
}

/// A client whose download stays open until it is dropped, because it never reads the body.
pub fn stalled_download(address: SocketAddr) -> Client {
    let mut client = Client::connect(address).expect("the server");
    client.send("GET", "/download", "").and_then(|()| client.head()).expect("a response");
    client
}

/// Clients that each send their next request as soon as the last is answered.
#[derive(Debug)]
pub struct Load {
    clients: Vec<(TcpStream, JoinHandle<()>)>,
    answered: Arc<(Mutex<u64>, Condvar)>,
}

impl Load {
    /// Starts the clients.
    pub fn start(address: SocketAddr, path: &'static str, clients: usize) -> Self {
        let answered = Arc::new((Mutex::new(0), Condvar::new()));
        let start = |_| {
            let (mut client, answered) =
                (Client::connect(address).expect("the server"), answered.clone());
            let socket = client.socket().try_clone().expect("a second handle");
            let thread = thread::spawn(move || {
                while client.get(path).is_ok_and(|reply| reply.status == 200) {
                    *answered.0.lock().unwrap() += 1;
                    answered.1.notify_all();
                }
            });
            (socket, thread)
        };
        Self { clients: (0..clients).map(start).collect(), answered }
    }

    /// The responses that have arrived whole.
    pub fn answered(&self) -> u64 {
        *self.answered.0.lock().unwrap()
    }

    /// Waits until this many responses have arrived whole, and panics if they never do.
    pub fn expect(&self, responses: u64) {
        let (count, changed) = &*self.answered;
        let waited =
            changed.wait_timeout_while(count.lock().unwrap(), PATIENCE, |count| *count < responses);
        let count = *waited.unwrap().0;
        assert!(count >= responses, "only {count} of {responses} responses arrived whole");
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        for (socket, thread) in self.clients.drain(..) {
            let _ = socket.shutdown(Shutdown::Both);
            let _ = thread.join();
        }
    }
}
