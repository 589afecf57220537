//! The push example, driven over HTTP, on the manual clock.

#[path = "../examples/push/receiver.rs"]
mod receiver;
#[path = "../examples/push/service.rs"]
mod service;

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::thread;

use offpeak::{CancelToken, ManualClock, Scheduler};
use rouille::{Request, Response};
use serde_json::{Value, json};
use support::http::Client;
use support::secs;

struct Running {
    clock: ManualClock,
    cancel: CancelToken,
    client: Client,
    /// When each delivery reached the receiver, in seconds, and the receiver's answer.
    deliveries: Arc<Mutex<Vec<(u64, u16)>>>,
}

fn serve(
    cancel: &CancelToken,
    handler: impl Fn(&Request) -> Response + Send + Sync + 'static,
) -> SocketAddr {
    let (server, cancel) = (rouille::Server::new("127.0.0.1:0", handler).unwrap(), cancel.clone());
    let address = server.server_addr();
    thread::spawn(move || offpeak::rouille::serve(server, &cancel, secs(5)));
    address
}

impl Running {
    /// The clock starts at 2030-01-01T00:00Z.
    fn start() -> Self {
        let (clock, cancel, deliveries) =
            (ManualClock::new(), CancelToken::new(), Arc::<Mutex<Vec<_>>>::default());
        let scheduler = Scheduler::builder().clock(clock.clone()).max_tasks(2).build();
        let (receive, time, seen) = (receiver::handler(), clock.clone(), deliveries.clone());
        let receiver = serve(&cancel, move |request| {
            let response = receive(request);
            seen.lock().unwrap().push((time.elapsed().as_secs(), response.status_code));
            response
        });
        let service =
            service::Service { scheduler: scheduler.clone(), cancel: cancel.clone(), receiver };
        let address = serve(
            &cancel,
            offpeak::rouille::wrap(&scheduler, move |request| service.handle(request)),
        );
        Self { clock, cancel, client: Client::connect(address).unwrap(), deliveries }
    }

    fn call(&mut self, method: &str, path: &str, body: &str) -> (u16, Value) {
        let reply = self.client.call(method, path, body).unwrap();
        (reply.status, serde_json::from_slice(&reply.body).unwrap_or_default())
    }

    fn create(&mut self, push: Value) -> String {
        let (status, reply) = self.call("POST", "/pushes", &push.to_string());
        assert_eq!(status, 201, "{reply}");
        reply["id"].as_str().unwrap().to_owned()
    }

    fn deliveries_within(&self, seconds: u64) -> Vec<(u64, u16)> {
        self.clock.advance(secs(seconds));
        self.deliveries.lock().unwrap().clone()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.cancel.cancel();
    }
}

#[test]
fn a_push_with_no_fields_is_sent_once_and_now() {
    let mut service = Running::start();
    assert!(uuid::Uuid::parse_str(&service.create(json!({}))).is_ok());
    assert_eq!(service.deliveries_within(100), [(0, 200)]);
    assert_eq!(service.call("GET", "/pushes", ""), (200, json!([])));
}

#[test]
fn a_series_keeps_its_time_spacing_and_count_and_a_refused_delivery_is_retried() {
    let mut service = Running::start();
    service.create(
        json!({ "message": "hi", "at": "2030-01-01T01:01+01:00", "every_seconds": 10, "times": 4 }),
    );
    assert_eq!(
        service.deliveries_within(1000),
        [(60, 200), (70, 200), (80, 503), (81, 200), (90, 200)]
    );
}

#[test]
fn a_series_stops_at_its_end_time() {
    let mut service = Running::start();
    service.create(json!({ "every_seconds": 10, "until": "2030-01-01T00:00:25Z" }));
    assert_eq!(service.deliveries_within(1000), [(10, 200), (20, 200)]);
}

#[test]
fn a_live_push_is_listed_until_it_is_removed() {
    let mut service = Running::start();
    let id = service.create(json!({ "every_seconds": 10 }));
    service.clock.advance(secs(15));
    let listed = json!([{ "id": id, "next": "2030-01-01T00:00:20Z", "runs": 1, "failures": 0, "last_error": null }]);
    assert_eq!(service.call("GET", "/pushes", ""), (200, listed));

    assert_eq!(service.call("DELETE", &format!("/pushes/{}", id.to_uppercase()), "").0, 204);
    assert_eq!(service.call("DELETE", &format!("/pushes/{id}"), "").0, 404);
    assert_eq!(service.call("DELETE", "/pushes/7", "").0, 400);
    assert_eq!(service.deliveries_within(100), [(10, 200)]);
}

#[test]
fn a_bad_request_gets_a_400_that_names_the_cause_and_a_full_service_a_503() {
    let mut service = Running::start();
    let large = json!({ "message": "x".repeat(20_000) }).to_string();
    let cases = [
        ("{", "EOF"),
        ("{} {}", "trailing characters"),
        (r#"{"evry": 1}"#, "unknown field `evry`"),
        (r#"{"at": "tomorrow"}"#, "at: "),
        (r#"{"times": -1}"#, "times: "),
        (r#"{"times": 3}"#, "times(3) needs `every`"),
        (r#"{"every_seconds": 0}"#, "greater than zero"),
        (r#"{"every_seconds": -1}"#, "every_seconds: "),
        (r#"{"every_seconds": 1, "times": 0}"#, "times(0)"),
        (r#"{"until": "2001-01-01T00:00Z"}"#, "before the first run"),
        (&large, "over 16384 bytes"),
    ];
    for (body, cause) in cases {
        let (status, reply) = service.call("POST", "/pushes", body);
        assert!(
            status == 400 && reply["error"].as_str().unwrap().contains(cause),
            "{status} {reply}"
        );
    }
    let statuses = [(); 3].map(|()| service.call("POST", "/pushes", r#"{"every_seconds": 9}"#).0);
    assert_eq!(statuses, [201, 201, 503]);
}
