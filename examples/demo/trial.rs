//! One measured stretch of traffic, with one way of pacing the background work. Its first half has
//! bursts of requests. Its second has steady traffic, and a download whose client has stopped reading.

use std::net::SocketAddr;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use offpeak::{CancelToken, Outcome, Scheduler};
use support::http::Client;
use support::library::{self, Library};
use support::process::{Side, pin};
use support::traffic::{self, Record};

use crate::pacing::Pacing;
use crate::{app, live};

pub const HALF: Duration = Duration::from_millis(1700);

/// The same in each trial, so that all meet the same traffic.
const SEED: u64 = 7;

/// When each step of the reindex ran.
pub type Steps = Arc<Mutex<Vec<Range<Instant>>>>;

pub struct Trial {
    pub pacing: Pacing,
    pub start: Instant,
    pub requests: Record,
    pub steps: Vec<Range<Instant>>,
}

pub fn label(pacing: Pacing) -> &'static str {
    match pacing {
        Pacing::NoWork => "no background work",
        Pacing::Unpaced => "work that never gives way",
        Pacing::Nice => "work at nice 10",
        Pacing::DutyCycle => "40 ms on, 40 ms off",
        Pacing::WaitForIdle => "wait for idle, then run 100 ms",
        Pacing::Checkpoint | Pacing::Lowered => "offpeak's checkpoint",
    }
}

impl Trial {
    /// The latency in milliseconds that 95% of the requests in one half stay within.
    pub fn p95(&self, half: u32) -> f64 {
        Record(self.within(half, &self.requests.0).to_vec()).latencies().quantile(0.95)
    }

    /// The work done in one half, as a percentage of that in `other`.
    pub fn work(&self, half: u32, other: &Self) -> f64 {
        let steps = |trial: &Self| trial.within(half, &trial.steps).len() as f64;
        100.0 * steps(self) / steps(other)
    }

    fn within<'a>(&self, half: u32, spans: &'a [Range<Instant>]) -> &'a [Range<Instant>] {
        let index = |half| spans.partition_point(|span| span.start < self.start + HALF * half);
        &spans[index(half)..index(half + 1)]
    }
}

/// The server and the work share one core and one connection, as on a small board.
pub fn run(pacing: Pacing, interrupted: &CancelToken) -> anyhow::Result<Trial> {
    pin(Side::Server);
    let library = Library::create();
    let db = library.connect();
    let listener = support::http::listener();
    let address = listener.local_addr()?;
    let server =
        tiny_http::Server::from_listener(listener, None).map_err(|error| anyhow!(error))?;
    let (scheduler, cancel, steps) = (Scheduler::new(), interrupted.child(), Steps::default());

    let step = {
        let (db, steps) = (db.clone(), steps.clone());
        move || {
            let (start, number) = (Instant::now(), steps.lock().unwrap().len());
            library::reindex(&db, number as u32, library::STEP)?;
            steps.lock().unwrap().push(start..Instant::now());
            Ok(())
        }
    };
    let work = match pacing {
        Pacing::NoWork => None,
        Pacing::Checkpoint => Some(app::reindex(&scheduler, &cancel, step)?),
        _ => {
            let step = move || step().expect("a step of the reindex");
            Some(scheduler.task(&cancel, "reindex").spawn(move |ctx| pacing.work(ctx, step))?)
        }
    };

    // Its own token, so that on Ctrl-C the request in progress is still answered.
    let (start, stop, requests) = (Instant::now(), CancelToken::new(), Mutex::default());
    let sent = thread::scope(|scope| {
        scope.spawn(|| app::serve(&scheduler, &stop, server, &db));
        pin(Side::Client);
        scope.spawn(|| live::show(start, work.is_some(), &requests, &steps, &stop));
        let sent = send_traffic(address, start, &requests, &cancel);
        stop.cancel();
        sent
    });
    cancel.cancel();
    scheduler.wait();
    sent?;

    if let Some(Outcome::Failed(error) | Outcome::Panicked(error)) = work.map(|work| work.wait()) {
        anyhow::bail!("the reindex failed: {error}");
    }
    let steps = steps.lock().unwrap().clone();
    Ok(Trial { pacing, start, requests: requests.into_inner()?, steps })
}

fn send_traffic(
    address: SocketAddr,
    start: Instant,
    requests: &Mutex<Record>,
    cancel: &CancelToken,
) -> anyhow::Result<()> {
    traffic::bursts(address, SEED, |record| {
        requests.lock().unwrap().clone_from(record);
        start.elapsed() + support::ms(250) < HALF && !cancel.is_cancelled()
    });
    let (mut client, mut download) = (Client::connect(address)?, None);
    for due in traffic::arrivals(SEED, 200.0).take_while(|&due| due < HALF) {
        if cancel.wait_timeout((HALF + due).saturating_sub(start.elapsed())) {
            break;
        }
        download.get_or_insert_with(|| traffic::stalled_download(address));
        let request = traffic::timed(&mut client, "/search").ok_or(anyhow!("a search failed"))?;
        requests.lock().unwrap().0.push(request);
    }
    Ok(())
}
