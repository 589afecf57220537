//! A server and its background work, together on one core.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use offpeak::{CancelToken, Context, Scheduler, TaskResult};
use support::http::{Client, listener};
use support::library::{self, Db, Library};
use support::process::{Side, pin};
use support::secs;

#[derive(Clone, Copy, Debug)]
pub enum Server {
    TinyHttp,
    Rouille,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Connections {
    /// One, behind a mutex.
    Shared,
    /// One for the requests, and one for the work.
    Each,
}

#[derive(Clone, Copy, Debug)]
pub enum Work {
    None,
    /// Waits for idle, and then runs to the end.
    Unpaced,
    /// So many tasks, with a checkpoint before each step.
    Paced(usize),
    /// One task, with a checkpoint before each step of a fifth of the length.
    ShortSteps,
    /// One statement, with a pacer in SQLite's progress handler.
    Statement,
}

pub struct Site {
    pub address: SocketAddr,
    steps: Arc<AtomicU64>,
    scheduler: Scheduler,
    cancel: CancelToken,
    server: Option<JoinHandle<()>>,
    _library: Library,
}

impl Site {
    /// Leaves the calling thread on the clients' core.
    pub fn start(server: Server, connections: Connections, work: Work) -> Self {
        pin(Side::Server);
        let (scheduler, cancel, library) =
            (Scheduler::new(), CancelToken::new(), Library::create());
        let db = library.connect();
        let work_db =
            if connections == Connections::Shared { db.clone() } else { library.connect() };
        let (address, server) = serve(server, Some(&scheduler), &cancel, move || {
            library::search(&db).unwrap().to_string()
        });
        Client::connect(address).and_then(|mut client| client.get("/")).unwrap();

        let steps = Arc::<AtomicU64>::default();
        let tasks = match work {
            Work::None => 0,
            Work::Paced(tasks) => tasks,
            Work::Unpaced | Work::ShortSteps | Work::Statement => 1,
        };
        for _ in 0..tasks {
            let (db, steps) = (work_db.clone(), steps.clone());
            let task = move |ctx: &Context| background(ctx, work, &db, &steps);
            scheduler.schedule(&cancel, "reindex", Duration::ZERO, Duration::MAX, task).unwrap();
        }
        pin(Side::Client);
        Self { address, steps, scheduler, cancel, server: Some(server), _library: library }
    }

    pub fn steps(&self) -> u64 {
        self.steps.load(Relaxed)
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.cancel.cancel();
        self.server.take().unwrap().join().unwrap();
        self.scheduler.wait();
    }
}

fn background(ctx: &Context, work: Work, db: &Db, steps: &Arc<AtomicU64>) -> TaskResult {
    if let Work::Statement = work {
        let (mut db, pacer, steps) = (db.lock().unwrap(), ctx.pacer(), steps.clone());
        db.progress_handler(
            1000,
            Some(move || (steps.fetch_add(1, Relaxed), pacer.checkpoint().is_err()).1),
        )?;
        let endless =
            "SELECT count(*) FROM books a, books b, books c WHERE a.rank + b.rank < c.rank";
        return Ok(db.query_row(endless, [], |_| Ok(()))?);
    }
    let rows = library::STEP / if let Work::ShortSteps = work { 5 } else { 1 };
    while !ctx.is_cancelled() {
        if !matches!(work, Work::Unpaced) {
            ctx.checkpoint()?;
        }
        library::reindex(db, steps.fetch_add(1, Relaxed) as u32, rows)?;
    }
    Ok(())
}

/// Serves `page` through the adapter, or with no scheduler as the bare server.
pub fn serve(
    server: Server,
    scheduler: Option<&Scheduler>,
    cancel: &CancelToken,
    page: impl Fn() -> String + Send + Sync + 'static,
) -> (SocketAddr, JoinHandle<()>) {
    let cancel = cancel.clone();
    if let Server::Rouille = server {
        let handler = move |_: &rouille::Request| rouille::Response::text(page());
        let Some(scheduler) = scheduler else {
            let server = rouille::Server::new("127.0.0.1:0", handler).unwrap();
            let (address, (thread, stop)) = (server.server_addr(), server.stoppable());
            return (
                address,
                thread::spawn(move || (cancel.wait(), stop.send(()), thread.join().unwrap()).2),
            );
        };
        let server =
            rouille::Server::new("127.0.0.1:0", offpeak::rouille::wrap(scheduler, handler))
                .unwrap();
        return (
            server.server_addr(),
            thread::spawn(move || _ = offpeak::rouille::serve(server, &cancel, secs(5))),
        );
    }
    let listener = listener();
    let address = listener.local_addr().unwrap();
    let server = tiny_http::Server::from_listener(listener, None).unwrap();
    let response = move || tiny_http::Response::from_string(page());
    let Some(scheduler) = scheduler else {
        let server = Arc::new(server);
        let served = server.clone();
        let thread = thread::spawn(move || {
            served.incoming_requests().for_each(|request| _ = request.respond(response()))
        });
        return (
            address,
            thread::spawn(move || (cancel.wait(), server.unblock(), thread.join().unwrap()).2),
        );
    };
    let requests = offpeak::tiny_http::incoming(scheduler, server, &cancel);
    (address, thread::spawn(move || requests.for_each(|request| _ = request.respond(response()))))
}
