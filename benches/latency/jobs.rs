//! Work with no loop of its own: a purge, a compression and a child process.

use std::fs::{self, File};
use std::io::{self, Read};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use flate2::Compression;
use flate2::write::GzEncoder;
use offpeak::{Context, Scheduler, TaskResult};
use support::library::Db;
use tempfile::NamedTempFile;

use crate::cases::Job;
use crate::pacing::Pacing;

const ROWS: u32 = 2_000_000;
const LARGE_BATCH: usize = 20_000;

/// One of the jobs, ready to run.
pub struct Prepared {
    job: Job,
    db: Option<Db>,
    /// The text to compress, or the ids of the child's descendants.
    file: NamedTempFile,
    /// The rows or the bytes so far.
    done: Arc<AtomicU64>,
}

impl Prepared {
    /// `db` is the requests' connection.
    pub fn new(job: Job, db: Option<Db>) -> Self {
        let file = NamedTempFile::new().unwrap();
        match (job, &db) {
            (Job::Purge { syncs }, Some(db)) => fill_log(db, syncs),
            (Job::Compress, _) => {
                let mut rng = fastrand::Rng::with_seed(1);
                let line =
                    |_| format!("GET /photos/{} took {} ms\n", rng.u32(..90_000), rng.u8(..));
                fs::write(&file, String::from_iter((0..200_000).map(line))).unwrap();
            }
            _ => {}
        }
        Self { job, db, file, done: Arc::default() }
    }

    /// Rows, bytes, or the descendants' CPU time in nanoseconds.
    pub fn done(&self) -> u64 {
        if self.job != Job::Child {
            return self.done.load(Relaxed);
        }
        let cpu_time = |id| {
            let stat = fs::read_to_string(format!("/proc/{id}/schedstat")).unwrap();
            stat.split(' ').next().unwrap().parse::<u64>().unwrap()
        };
        fs::read_to_string(&self.file).unwrap().lines().map(cpu_time).sum()
    }

    pub fn run(&self, ctx: &Context, pacing: Pacing) -> TaskResult {
        if pacing == Pacing::Nice {
            ctx.lower_priority();
        }
        let is_paced = pacing == Pacing::Checkpoint;
        match self.job {
            Job::Purge { .. } => self.purge(ctx, is_paced),
            Job::Compress => self.compress(ctx, is_paced),
            Job::Child => self.run_child(ctx, is_paced),
            Job::Steps => unreachable!("steps have a loop of their own"),
        }
    }

    fn purge(&self, ctx: &Context, is_paced: bool) -> TaskResult {
        let delete = |limit: usize| {
            let db = self.db.as_ref().unwrap().lock().unwrap();
            let mut purge = db.prepare_cached(
                "DELETE FROM log WHERE id IN (SELECT id FROM log WHERE day < 9999 LIMIT ?)",
            )?;
            let rows = purge.execute([limit as i64])?;
            self.done.fetch_add(rows as u64, Relaxed);
            Ok::<_, rusqlite::Error>(rows)
        };
        if is_paced {
            ctx.in_batches(delete)?;
        } else {
            while !ctx.is_cancelled() && delete(LARGE_BATCH)? > 0 {}
        }
        assert!(ctx.is_cancelled(), "the rows ran out before the measurement ended");
        Ok(())
    }

    fn compress(&self, ctx: &Context, is_paced: bool) -> TaskResult {
        while !ctx.is_cancelled() {
            let mut file = Counted(File::open(&self.file)?, &self.done);
            let mut gzip = GzEncoder::new(io::sink(), Compression::default());
            if is_paced {
                io::copy(&mut ctx.paced(file), &mut gzip)?;
            } else {
                io::copy(&mut file, &mut gzip)?;
            }
        }
        Ok(())
    }

    fn run_child(&self, ctx: &Context, is_paced: bool) -> TaskResult {
        let mut shell = Command::new("sh");
        shell.args(["-c", "for n in 1 2 3; do while :; do :; done & echo $! >> $IDS; done; wait"]);
        shell.env("IDS", self.file.path());
        // A scheduler that counts no requests never stops the child, but does kill it at the end.
        let unaware = Scheduler::new();
        let pacer = if is_paced { ctx.pacer() } else { unaware.pacer(ctx.cancel_token()) };
        Ok(pacer.run_command(&mut shell).map(drop)?)
    }
}

/// Each row has an entry in an index too, as rows that are purged by their age do.
fn fill_log(db: &Db, syncs: bool) {
    let synchronous = if syncs { "FULL" } else { "OFF" };
    let fill = format!(
        "CREATE TABLE log (id INTEGER PRIMARY KEY, day INTEGER NOT NULL, text TEXT NOT NULL);
         CREATE INDEX log_by_day ON log (day);
         WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < {ROWS})
         INSERT INTO log SELECT id, id / 1000, hex(id * 2654435761) FROM n;
         PRAGMA synchronous = {synchronous};
         PRAGMA wal_checkpoint(TRUNCATE);"
    );
    db.lock().unwrap().execute_batch(&fill).unwrap();
}

struct Counted<'a>(File, &'a AtomicU64);

impl Read for Counted<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        self.1.fetch_add(length as u64, Relaxed);
        Ok(length)
    }
}
