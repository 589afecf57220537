//! A tiny_http server that stops cleanly on Ctrl-C or SIGTERM, however busy it is.
//!
//! It needs `cargo add ctrlc --features termination`. Without that feature, SIGTERM ends the process
//! with no clean-up.

use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{iter, thread};

use offpeak::{CancelToken, Scheduler, TaskResult};
use rusqlite::Connection;
use tiny_http::{Response, Server};

const GRACE: Duration = Duration::from_secs(10);

/// Serves until a signal comes.
pub fn main() -> TaskResult {
    // Two tokens, so that the work goes on for as long as a request may still need it.
    let (scheduler, stop_serving, stop_work) =
        (Scheduler::new(), CancelToken::new(), CancelToken::new());
    let on_signal = stop_serving.clone();
    ctrlc::set_handler(move || on_signal.cancel())?;

    let db = Arc::new(Mutex::new(Connection::open_in_memory()?));
    let task_db = db.clone();
    scheduler
        .task(&stop_work, "optimize")
        .every(Duration::from_secs(60))
        .spawn(move |_| Ok(task_db.lock().unwrap().execute_batch("PRAGMA optimize")?))?;

    let server = Server::http("127.0.0.1:0")?;
    println!("listening on {}", server.server_addr());
    let requests = offpeak::tiny_http::incoming(&scheduler, server, &stop_serving);
    let threads =
        Vec::from_iter(iter::repeat_n((requests, db.clone()), 4).map(|(requests, db)| {
            thread::spawn(move || {
                for request in requests {
                    let changes = db.lock().unwrap().total_changes();
                    let _ = request.respond(Response::from_string(changes.to_string()));
                }
            })
        }));

    // Stop taking requests, and drain. A thread that writes to a stalled client cannot be joined.
    stop_serving.wait();
    if scheduler.drain(GRACE) {
        threads.into_iter().for_each(|thread| thread.join().unwrap());
    }
    // Cancel, and join.
    stop_work.cancel();
    scheduler.shutdown_timeout(GRACE)?;
    // Nothing else holds the database now.
    let db = Arc::into_inner(db).ok_or("the database is still in use")?;
    db.into_inner().unwrap().close().map_err(|(_, error)| error)?;
    println!("the database is closed");
    Ok(())
}
