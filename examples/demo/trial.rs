//! One measured stretch of traffic, with one policy for the background work.

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use offpeak::{CancelToken, Outcome, Scheduler};
use support::library::{self, Library};
use support::process::{Side, pin};
use support::traffic::{self, Record};

use crate::{app, live};

pub const LENGTH: Duration = Duration::from_millis(4800);

/// The same in each trial, so that all meet the same gaps.
const SEED: u64 = 7;

#[derive(Clone, Copy, PartialEq)]
pub enum Policy {
    NoWork,
    RunToTheEnd,
    Checkpoint,
}

impl Policy {
    pub fn label(self) -> &'static str {
        match self {
            Self::NoWork => "no background work",
            Self::RunToTheEnd => "wait for idle, then run to the end",
            Self::Checkpoint => "wait for idle, with checkpoint",
        }
    }
}

/// When each step of the reindex ran.
pub type Steps = Arc<Mutex<Vec<Range<Instant>>>>;

pub struct Trial {
    pub policy: Policy,
    pub start: Instant,
    pub requests: Record,
    pub steps: Vec<Range<Instant>>,
}

/// The server and the work share one core and one connection, as on a small board.
pub fn run(policy: Policy, interrupted: &CancelToken) -> anyhow::Result<Trial> {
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
            library::reindex(&db, number as u32, 5 * library::STEP)?;
            steps.lock().unwrap().push(start..Instant::now());
            Ok(())
        }
    };
    let work = (policy != Policy::NoWork)
        .then(|| app::reindex(&scheduler, &cancel, policy == Policy::Checkpoint, step))
        .transpose()?;

    // Its own token, so that on Ctrl-C the burst in progress is still answered.
    let (start, stop, so_far) = (Instant::now(), CancelToken::new(), Mutex::default());
    let requests = thread::scope(|scope| {
        scope.spawn(|| app::serve(&scheduler, &stop, server, &db));
        pin(Side::Client);
        scope.spawn(|| live::show(start, work.is_some(), &so_far, &steps, &stop));
        let requests = traffic::bursts(address, SEED, |record| {
            so_far.lock().unwrap().clone_from(record);
            start.elapsed() < LENGTH && !cancel.is_cancelled()
        });
        stop.cancel();
        requests
    });
    cancel.cancel();
    scheduler.wait();

    if let Some(Outcome::Failed(error) | Outcome::Panicked(error)) = work.map(|work| work.wait()) {
        anyhow::bail!("the reindex failed: {error}");
    }
    let steps = steps.lock().unwrap().clone();
    Ok(Trial { policy, start, requests, steps })
}
