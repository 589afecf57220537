//! A tiny_http server that stops cleanly on Ctrl-C or SIGTERM, however busy it is.
//!
//! It needs `cargo add ctrlc --features termination`. Without that feature, SIGTERM ends the process
//! with no clean-up.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use offpeak::{CancelToken, Scheduler, TaskResult};
use rusqlite::Connection;
use tiny_http::{Response, Server};

const GRACE: Duration = Duration::from_secs(5);

/// Serves until a signal comes, or the listener dies.
pub fn main() -> TaskResult {
    // The tasks have another token, so that they go on for as long as a request may still need them.
    let (scheduler, stop_serving) = (Scheduler::new(), CancelToken::new());
    let on_signal = stop_serving.clone();
    ctrlc::set_handler(move || on_signal.cancel())?;

    let db = Arc::new(Mutex::new(Connection::open_in_memory()?));
    let task_db = db.clone();
    scheduler
        .task(&CancelToken::new(), "optimize")
        .every(Duration::from_secs(60))
        .spawn(move |_| Ok(task_db.lock().unwrap().execute_batch("PRAGMA optimize")?))?;

    let server = Server::http("127.0.0.1:0")?;
    println!("listening on {}", server.server_addr());

    // On a signal this stops taking requests, and waits for those in progress.
    let requests = offpeak::tiny_http::incoming(&scheduler, server, &stop_serving);
    let request_db = db.clone();
    let is_clean = requests.serve(4, GRACE, move |request| {
        let changes = request_db.lock().unwrap().total_changes();
        let _ = request.respond(Response::from_string(changes.to_string()));
    });
    let has_listener_died = !stop_serving.is_cancelled();
    if !is_clean && !has_listener_died {
        eprintln!("a response has not ended");
    }

    // Let the runs in progress finish, then cancel and join.
    scheduler.finish(GRACE);
    scheduler.shutdown_timeout(GRACE)?;
    // Unless a response is left, nothing else holds the database now.
    if let Some(db) = Arc::into_inner(db) {
        db.into_inner().unwrap().close().map_err(|(_, error)| error)?;
        println!("the database is closed");
    }
    if has_listener_died {
        return Err("the listener has died".into()); // A failure status, so that a supervisor restarts us.
    }
    Ok(())
}
