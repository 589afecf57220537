//! A server and its background work. They get a process of their own, so that the clients' CPU time is
//! not taken for a request's.

use std::io::{self, Read};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use offpeak::{CancelToken, Context, Scheduler};
use serde::{Deserialize, Serialize};
use support::disk::ColdFile;
use support::library::{self, Db, Library};
use support::process::{Side, cpu_time, pin};
use support::work::compute;
use support::{ms, us};

use crate::cases::{Backend, Case, Job, Open, Server, Traffic};
use crate::http::{self, Body};
use crate::jobs::Prepared;
use crate::pacing::Pacing;

const QUERY: Duration = us(300);

/// What the process serves.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Site {
    /// The disk's speed sets how many `chunks` a long request reads.
    Working { case: Case, pacing: Pacing, chunks: u32 },
    /// A handler that does nothing, so that the adapter's cost shows most.
    Empty { server: Server, adapted: bool },
}

/// What requests and steps work on.
enum Store {
    NoLock,
    Lock(Mutex<()>),
    Sqlite(Db),
    Disk { served: Mutex<ColdFile>, scanned: Mutex<ColdFile> },
}

impl Store {
    fn new(backend: Backend, library: &Library) -> Self {
        let file = || Mutex::new(ColdFile::create(env!("CARGO_TARGET_TMPDIR")));
        match backend {
            Backend::NoLock => Self::NoLock,
            Backend::Lock => Self::Lock(Mutex::new(())),
            Backend::Sqlite => Self::Sqlite(library.connect()),
            Backend::Disk => Self::Disk { served: file(), scanned: file() },
        }
    }

    fn db(&self) -> Option<Db> {
        match self {
            Self::Sqlite(db) => Some(db.clone()),
            _ => None,
        }
    }

    fn query(&self) {
        match self {
            Self::Sqlite(db) => _ = library::search(db).unwrap(),
            Self::Disk { served, .. } => served.lock().unwrap().read_chunk(),
            Self::NoLock | Self::Lock(_) => self.step(QUERY, 0),
        }
    }

    fn step(&self, length: Duration, number: u64) {
        match self {
            Self::NoLock => compute(length),
            Self::Lock(lock) => {
                let _locked = lock.lock().unwrap();
                compute(length);
            }
            Self::Sqlite(db) => {
                let rows = f64::from(library::STEP) * length.div_duration_f64(us(100));
                library::reindex(db, number as u32, rows as u32).unwrap();
            }
            Self::Disk { scanned, .. } => scanned.lock().unwrap().read_chunk(),
        }
    }
}

impl Site {
    /// Prints the address. Then, for each line of input, prints the steps done and the CPU time used.
    pub fn run(self) {
        let cancel = CancelToken::new();
        let (scheduler, steps) = (Scheduler::new(), Arc::<AtomicU64>::default());
        let library = Library::create();
        let mut prepared = None;
        let address = match self {
            Self::Empty { server, adapted } => {
                pin(Side::Server);
                http::serve(server, adapted.then_some(&scheduler), 1, |_| body(0))
            }
            Self::Working { case, pacing, chunks } => {
                pin(if case.both_cores { Side::Both } else { Side::Server });
                let store = Arc::new(Store::new(case.backend, &library));
                prepared =
                    (case.job != Job::Steps).then(|| Arc::new(Prepared::new(case.job, store.db())));
                for _ in 0..if pacing == Pacing::NoWork { 0 } else { case.tasks } {
                    let (store, steps, prepared) = (store.clone(), steps.clone(), prepared.clone());
                    let step = move || store.step(case.step, steps.fetch_add(1, Relaxed));
                    let work = move |ctx: &Context| match prepared {
                        Some(job) => job.run(ctx, pacing),
                        None => pacing.work(ctx, step),
                    };
                    scheduler.task(&cancel, "work").spawn(work).unwrap();
                }
                let page = move |path: &str| page(path, &store, chunks);
                http::serve(case.server, Some(&scheduler), threads(case), page)
            }
        };
        println!("{address}");
        for _ in io::stdin().lines() {
            let done = prepared.as_ref().map_or(steps.load(Relaxed), |job| job.done());
            println!("{done} {}", cpu_time().as_secs_f64());
        }
        scheduler.shutdown();
    }
}

/// With one thread, a saturated server has moments with requests queued and none in flight.
fn threads(case: Case) -> usize {
    match (case.traffic, case.open) {
        (Traffic::Saturated, _) if case.backend == Backend::NoLock => 1,
        (_, Open::None) => 4,
        (_, Open::Download) => 5,
        (_, Open::Polls) => 14,
    }
}

fn body(length: usize) -> Body {
    (Box::new(io::repeat(b'x').take(length as u64)), length)
}

fn page(path: &str, store: &Store, chunks: u32) -> Body {
    match (path, store) {
        ("/download", _) => return body(1 << 30),
        ("/long", Store::Disk { .. }) => (0..chunks).for_each(|_| store.query()),
        ("/long", _) => (0..ms(200).as_micros() / QUERY.as_micros()).for_each(|_| store.query()),
        _ => match path.strip_prefix("/poll/") {
            Some(millis) => thread::sleep(ms(millis.parse().unwrap())),
            None => store.query(),
        },
    }
    body(5)
}
