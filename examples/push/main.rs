//! A service that sends push messages at a time, at a spacing, so many times or until a time.
//!
//! ```text
//! cargo run --example push --features rouille -- 127.0.0.1:8000
//! curl localhost:8000/pushes -d '{"message": "hi", "every_seconds": 2, "times": 5}'
//! curl localhost:8000/pushes -d '{"at": "2030-01-07T09:00Z", "every_seconds": 86400, "until": "2030-01-11T12:00Z"}'
//! curl localhost:8000/pushes
//! curl localhost:8000/pushes/ID -X DELETE
//! ```
//!
//! With no argument it takes a free port. Ctrl-C stops it.

mod receiver;
mod service;

use std::thread;
use std::time::Duration;

use offpeak::{CancelToken, Scheduler, TaskResult};
use rouille::Server;
use service::Service;

const GRACE: Duration = Duration::from_secs(5);

fn main() -> TaskResult {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:0".into());
    let (scheduler, cancel, stop_receiver) =
        (Scheduler::new(), CancelToken::new(), CancelToken::new());
    let on_signal = cancel.clone();
    ctrlc::set_handler(move || on_signal.cancel())?;

    let receiver = Server::new("127.0.0.1:0", receiver::handler())?;
    let service = Service {
        scheduler: scheduler.clone(),
        cancel: cancel.clone(),
        receiver: receiver.server_addr(),
    };
    let server = Server::new(
        address,
        offpeak::rouille::wrap(&scheduler, move |request| service.handle(request)),
    )?;
    println!("listening on {}", server.server_addr());

    thread::scope(|scope| {
        scope.spawn(|| offpeak::rouille::serve(receiver, &stop_receiver, GRACE));
        offpeak::rouille::serve(server, &cancel, GRACE);
        // Deliveries in progress still need the receiver.
        scheduler.shutdown();
        stop_receiver.cancel();
    });
    Ok(())
}
