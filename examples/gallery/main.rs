//! A small photo server, with its background work done as offpeak is meant to do it.
//!
//! ```text
//! cargo run --example gallery --all-features -- ~/Pictures gallery-data 127.0.0.1:8000
//! ```
//!
//! It only reads the first folder, and keeps its index and its backup in the second. Open `/status` in a
//! browser, and steer it with curl:
//!
//! | Request | Does |
//! |---|---|
//! | `GET /photos`, `GET /photos/ID` | lists the photos, or sends one |
//! | `GET /count` | says how many there are, for a tab that polls |
//! | `GET /status` | shows the background work |
//! | `POST /tasks/NAME/pause`, `resume` or `run` | steers `scan` or `backup` |
//! | `POST /throttle/PERCENT`, `DELETE /throttle` | limits the work, as you might during a slide show |
//!
//! It has no logins, so keep it on loopback. Ctrl-C stops it, and the next start goes on where it left off.

mod index;
mod jobs;
mod routes;
mod service;

use std::path::Path;

use offpeak::{CancelToken, Scheduler, TaskResult};
use service::Service;
use tracing::Level;

fn main() -> TaskResult {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [photos, data, address] = &arguments[..] else {
        return Err("usage: gallery PHOTO_FOLDER DATA_FOLDER ADDRESS".into());
    };
    tracing_subscriber::fmt().with_max_level(Level::DEBUG).init();

    let stop = CancelToken::new();
    let on_signal = stop.clone();
    ctrlc::set_handler(move || on_signal.cancel())?;

    let service = Service::start(Scheduler::new(), Path::new(photos), Path::new(data), address)?;
    println!("see http://{}/status", service.address());
    service.run_until(&stop)
}
