//! Work beside a real server.

use std::io::{self, Read};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::thread;

use offpeak::{CancelToken, Scheduler};
use support::http::{Client, listener};
use support::samples::Samples;
use support::traffic::{Record, stalled_download, timed};
use support::work::compute;
use support::{ms, us};
use tiny_http::{Response, Server};

use crate::scenarios::half_a_second_of_work;
use crate::{alone, assert_checkpoints_add_little};

/// `/poll` is a light request. Every request takes the lock.
fn serve(scheduler: &Scheduler, cancel: &CancelToken, lock: &Arc<Mutex<()>>) -> SocketAddr {
    let listener = listener();
    let address = listener.local_addr().unwrap();
    let server = Server::from_listener(listener, None).unwrap();
    let requests = offpeak::tiny_http::incoming(scheduler, server, cancel);
    let (requests, lock) = (requests.track_if(|request| request.url() != "/poll"), lock.clone());
    thread::spawn(move || {
        for request in requests {
            drop(lock.lock());
            let size = if request.url() == "/download" { 1 << 30 } else { 5 };
            let body = io::repeat(b'x').take(size as u64);
            let _ = request.respond(Response::new(200.into(), Vec::new(), body, Some(size), None));
        }
    });
    address
}

#[test]
fn a_client_that_stops_reading_a_download_does_not_slow_the_work() {
    let _alone = alone();
    let (scheduler, cancel) = (Scheduler::new(), CancelToken::new());
    let _client = stalled_download(serve(&scheduler, &cancel, &Arc::default()));
    assert_checkpoints_add_little(|paced| half_a_second_of_work(&scheduler, ms(2), paced));
    assert_eq!(scheduler.in_flight(), 1);
    cancel.cancel();
}

#[test]
fn work_that_keeps_a_lock_lets_go_of_it_for_a_light_request_as_for_a_full_one() {
    let _alone = alone();
    let (scheduler, cancel, lock) = (Scheduler::new(), CancelToken::new(), Arc::default());
    let mut client = Client::connect(serve(&scheduler, &cancel, &lock)).unwrap();
    let import = scheduler.task(&cancel, "import").spawn(move |ctx| {
        loop {
            ctx.checkpoint()?;
            let _locked = lock.lock().unwrap();
            for _row in 0..10_000 {
                compute(us(50));
                if ctx.should_yield() {
                    break;
                }
            }
        }
    });
    let [full, light] = ["/search", "/poll"].map(|path| {
        let request = |_| {
            thread::sleep(ms(15));
            timed(&mut client, path).unwrap()
        };
        Record((0..15).map(request).collect()).latencies()
    });
    assert!(import.unwrap().cancel());
    cancel.cancel();
    let [full, light] = [full, light].each_ref().map(Samples::median);
    assert!(full < 100.0, "{light} ms, against {full} ms");
    assert!(light < 3.0 * full + 20.0, "{light} ms, against {full} ms");
}
