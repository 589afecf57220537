//! The cases: what the work is, what traffic it meets, and what offpeak should achieve.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use support::{ms, us};

use crate::pacing::Pacing;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Server {
    TinyHttp,
    Rouille,
}

/// What requests and steps do.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Backend {
    /// They compute, and share nothing but the core.
    NoLock,
    /// They compute under one mutex.
    Lock,
    /// They use one SQLite connection, behind a mutex.
    Sqlite,
    /// They read a large file each, uncached.
    Disk,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Traffic {
    None,
    /// So many queries a second.
    Random(u32),
    Bursts,
    /// Requests of 200 ms, or 300 ms with [`Backend::Disk`], 100 to 400 ms apart.
    Long,
    /// Four clients that never pause.
    Saturated,
}

/// What the background work is.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Job {
    /// Steps of a set length, on the [`Backend`].
    Steps,
    /// Deleting two million rows, on the requests' connection.
    Purge {
        syncs: bool,
    },
    Compress,
    /// A child process with three busy descendants.
    Child,
}

/// Requests that stay open beside the traffic.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Open {
    None,
    /// A download whose client has stopped reading.
    Download,
    /// Ten long-polls, each renewed every 5 s.
    Polls,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Case {
    pub server: Server,
    pub backend: Backend,
    pub job: Job,
    pub step: Duration,
    pub tasks: usize,
    pub traffic: Traffic,
    pub open: Open,
    pub both_cores: bool,
    /// The way of using offpeak that the targets are for.
    pub judged: Pacing,
    pub percentile: u32,
    /// The target for that percentile of the latency, over that with no work.
    pub most_latency: f64,
    /// The target for the part of the free time that the work uses.
    pub least_work: f64,
}

impl Case {
    pub fn new(step: Duration, backend: Backend, traffic: Traffic) -> Self {
        Self {
            server: Server::TinyHttp,
            backend,
            job: Job::Steps,
            step,
            tasks: 1,
            traffic,
            open: Open::None,
            both_cores: false,
            judged: Pacing::Checkpoint,
            percentile: 95,
            most_latency: 1.15,
            least_work: 0.9,
        }
    }

    fn target(self, percentile: u32, most_latency: f64, least_work: f64) -> Self {
        Self { percentile, most_latency, least_work, ..self }
    }

    fn with(self, open: Open, most_latency: f64, least_work: f64) -> Self {
        Self { open, most_latency, least_work, ..self }
    }

    fn on_both_cores(self) -> Self {
        Self { both_cores: true, ..self }
    }

    fn for_real(self, server: Server) -> Self {
        Self { server, backend: Backend::Sqlite, ..self }
    }
}

/// The cases that compare latency and work done.
pub fn with_peers() -> Vec<Case> {
    use Backend::{Disk, Lock, NoLock};
    use Traffic::{Bursts, Long, Random};

    let light = Case::new(us(100), Lock, Random(200));
    let heavy = Case::new(us(100), Lock, Random(800));
    let stalled = light.with(Open::Download, 1.15, 0.85);
    let several = Case { tasks: 4, backend: NoLock, ..light }.target(95, 1.25, 0.85);
    let bursts = Case::new(us(500), Lock, Bursts).target(75, 1.1, 0.9);
    let long_steps = Case::new(ms(5), Lock, Bursts).target(90, 1.1, 0.9);
    let long_steps_stalled = long_steps.with(Open::Download, 1.15, 0.8);
    let lowered = Case { judged: Pacing::Lowered, ..Case::new(ms(50), NoLock, Random(200)) };
    let long_requests = Case::new(ms(2), Lock, Long).target(50, 1.1, 0.9);
    let polls = light.with(Open::Polls, 1.15, 0.75);
    vec![
        light,
        heavy,
        stalled,
        heavy.with(Open::Download, 1.15, 0.85),
        several,
        several.with(Open::Download, 1.25, 0.8),
        bursts,
        long_steps,
        long_steps_stalled,
        Case::new(ms(5), NoLock, Random(200)).target(90, 1.15, 0.85),
        lowered.target(99, 1.15, 0.9),
        long_requests,
        polls,
        Case::new(Duration::ZERO, Disk, Long).target(50, 1.15, 0.85),
        light.for_real(Server::TinyHttp),
        stalled.for_real(Server::TinyHttp),
        bursts.for_real(Server::TinyHttp),
        light.for_real(Server::Rouille),
        stalled.for_real(Server::Rouille),
        bursts.for_real(Server::Rouille),
        light.on_both_cores(),
        heavy.on_both_cores(),
        stalled.on_both_cores(),
        bursts.on_both_cores(),
        long_steps.on_both_cores(),
        long_steps_stalled.on_both_cores(),
        long_requests.on_both_cores().target(50, 1.25, 0.85),
        polls.on_both_cores(),
    ]
}

/// The cases for `in_batches`, `paced` and `run_command`.
pub fn helpers() -> Vec<Case> {
    use Backend::{NoLock, Sqlite};
    use Traffic::{Bursts, Long, Random};

    let case = |job, backend, traffic| Case { job, ..Case::new(Duration::ZERO, backend, traffic) };
    vec![
        // Half of the full speed, of which the requests leave about 0.91 free.
        case(Job::Purge { syncs: false }, Sqlite, Random(200)).target(95, 1.25, 0.55),
        case(Job::Purge { syncs: true }, Sqlite, Bursts).target(90, 1.1, 0.5),
        case(Job::Compress, NoLock, Random(200)).target(95, 1.25, 0.85),
        case(Job::Child, NoLock, Long).target(50, 1.15, 0.85),
    ]
}

/// The cases that compare throughput and work done.
pub fn saturated() -> Vec<Case> {
    let case = Case::new(us(100), Backend::Lock, Traffic::Saturated);
    vec![
        case,
        Case { backend: Backend::NoLock, ..case },
        Case { backend: Backend::NoLock, tasks: 16, ..case },
        Case { step: ms(2), ..case },
        case.for_real(Server::TinyHttp),
        case.for_real(Server::Rouille),
    ]
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { server, backend, job, step, tasks, traffic, open, both_cores, .. } = *self;
        match job {
            Job::Steps => {
                write!(f, "{server:?}, {backend:?}, {tasks} x {step:?} steps, {traffic:?}")?
            }
            _ => write!(f, "{job:?}, {traffic:?}")?,
        }
        if open != Open::None {
            write!(f, " + {open:?}")?;
        }
        f.write_str(if both_cores { ", both cores" } else { "" })
    }
}
