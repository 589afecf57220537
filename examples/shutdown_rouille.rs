//! A rouille server that stops cleanly on Ctrl-C or SIGTERM, however busy it is.
//!
//! It needs `cargo add ctrlc --features termination`. Without that feature, SIGTERM ends the process
//! with no clean-up.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use offpeak::{CancelToken, Scheduler, TaskResult};
use rouille::{Response, Server};
use rusqlite::Connection;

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

    let request_db = db.clone();
    let handler = offpeak::rouille::wrap(&scheduler, move |_| {
        Response::text(request_db.lock().unwrap().total_changes().to_string())
    });
    let server = Server::new("127.0.0.1:0", handler)?;
    println!("listening on {}", server.server_addr());

    // Stop taking requests, and drain.
    if !offpeak::rouille::serve(server, &stop_serving, GRACE) {
        eprintln!("a client has not taken its response");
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
