//! A database under traffic, for the manual's SQLite recipes to run against.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;

use rusqlite::Connection;
use tempfile::TempDir;

use crate::library::Db;
use crate::{PATIENCE, ms};

/// A file in WAL mode, with incremental vacuum. Its table `log (id, day, text)` has 100 rows for each of
/// 1,000 days.
#[derive(Debug)]
pub struct Site {
    /// The connection that requests use.
    pub db: Db,
    /// The file.
    pub path: PathBuf,
    _folder: TempDir,
}

impl Site {
    /// Creates the file, and fills it.
    pub fn create() -> Self {
        let folder = TempDir::new().expect("a temporary folder");
        let path = folder.path().join("site.db");
        let db = Connection::open(&path).expect("a new database");
        db.busy_timeout(PATIENCE).expect("a timeout");
        let fill =
            "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF;
             CREATE TABLE log (id INTEGER PRIMARY KEY, day INTEGER NOT NULL, text TEXT NOT NULL);
             WITH RECURSIVE n(id) AS (SELECT 0 UNION ALL SELECT id + 1 FROM n WHERE id < 99999)
             INSERT INTO log SELECT id, id / 100, hex(id * 2654435761) FROM n;";
        db.execute_batch(fill).expect("the rows");
        Self { db: Arc::new(Mutex::new(db)), path, _folder: folder }
    }

    /// Does `work` while a request reads and writes every 2 ms, holding what `count` returns. Panics if a
    /// request fails.
    pub fn under_traffic<G, T>(&self, count: impl Fn() -> G + Sync, work: impl FnOnce() -> T) -> T {
        let request = || {
            let _counted = count();
            self.number("SELECT max(id) FROM log");
            self.number("INSERT INTO log (day, text) VALUES (1000, 'visit') RETURNING id");
        };
        let is_done = AtomicBool::new(false);
        request();
        thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(Relaxed) {
                    request();
                    thread::sleep(ms(2));
                }
            });
            let result = work();
            is_done.store(true, Relaxed);
            result
        })
    }

    /// The one number that a statement returns.
    pub fn number(&self, sql: &str) -> i64 {
        self.db.lock().unwrap().query_row(sql, [], |row| row.get(0)).expect(sql)
    }
}
