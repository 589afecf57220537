//! Starting up and shutting down.

use std::error::Error;
use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use offpeak::{CancelToken, Scheduler, TaskResult};
use rouille::{Request, Response, Server};

use crate::index::Index;
use crate::jobs;
use crate::routes::{self, Routes};

const GRACE: Duration = Duration::from_secs(5);

type Handler = Box<dyn Fn(&Request) -> Response + Send + Sync>;

pub struct Service {
    scheduler: Scheduler,
    server: Server<Handler>,
    index: Arc<Index>,
}

impl Service {
    /// It takes the scheduler, so that a test can give it one on a manual clock.
    pub fn start(
        scheduler: Scheduler,
        photos: &Path,
        data: &Path,
        address: &str,
    ) -> Result<Self, Box<dyn Error + Send + Sync>> {
        fs::read_dir(photos).map_err(|error| format!("{}: {error}", photos.display()))?;
        fs::create_dir_all(data)?;
        let index = Arc::new(Index::open(&data.join("index.db"))?);
        jobs::add_scan(&scheduler, index.clone(), photos.to_owned())?;
        jobs::add_backup(&scheduler, index.clone(), photos.to_owned(), data.join("photos.tar.gz"))?;

        let routes = Routes::new(scheduler.clone(), index.clone(), photos.to_owned());
        let handler = offpeak::rouille::wrap_if(&scheduler, routes::counted, move |request| {
            routes.answer(request)
        });
        let server = Server::new(address, Box::new(handler) as Handler)?;
        Ok(Self { scheduler, server, index })
    }

    pub fn address(&self) -> SocketAddr {
        self.server.server_addr()
    }

    /// Serves until `stop` is cancelled, or the listener dies.
    pub fn run_until(self, stop: &CancelToken) -> TaskResult {
        offpeak::rouille::serve(self.server, stop, GRACE);
        // Both jobs make up for lost work at the next start, so there is no call to `finish`.
        self.scheduler.shutdown_timeout(GRACE)?;
        // A response that has not ended would still hold the index.
        if let Some(index) = Arc::into_inner(self.index) {
            index.close()?;
        }
        if stop.is_cancelled() { Ok(()) } else { Err("the listener has died".into()) }
    }
}
