//! The SQLite file. Each method takes the lock for one statement, so it is free at every checkpoint.

use std::path::Path;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rusqlite::{Connection, OptionalExtension, Result};
use serde::Serialize;

const SCHEMA: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS photos (id INTEGER PRIMARY KEY, name TEXT UNIQUE, modified INTEGER, checksum INTEGER);
    CREATE TABLE IF NOT EXISTS last_runs (task TEXT PRIMARY KEY, began INTEGER);
";

pub struct Index(Mutex<Connection>);

#[derive(Serialize)]
pub struct Photo {
    pub id: i64,
    pub name: String,
    pub checksum: u32,
}

impl Index {
    pub fn open(file: &Path) -> Result<Self> {
        let db = Connection::open(file)?;
        db.execute_batch(SCHEMA)?;
        Ok(Self(Mutex::new(db)))
    }

    pub fn close(self) -> Result<()> {
        self.0.into_inner().unwrap().close().map_err(|(_, error)| error)
    }

    pub fn count(&self) -> Result<i64> {
        self.db().query_row("SELECT count(*) FROM photos", [], |row| row.get(0))
    }

    /// Up to `limit` photos, with ids over `after`.
    pub fn photos(&self, after: i64, limit: i64) -> Result<Vec<Photo>> {
        let db = self.db();
        let mut select = db.prepare_cached(
            "SELECT id, name, checksum FROM photos WHERE id > ? ORDER BY id LIMIT ?",
        )?;
        select
            .query_map([after, limit], |row| {
                Ok(Photo { id: row.get(0)?, name: row.get(1)?, checksum: row.get(2)? })
            })?
            .collect()
    }

    pub fn name_of(&self, id: i64) -> Result<Option<String>> {
        self.db()
            .query_row("SELECT name FROM photos WHERE id = ?", [id], |row| row.get(0))
            .optional()
    }

    pub fn is_current(&self, name: &str, modified: SystemTime) -> Result<bool> {
        let select = "SELECT 1 FROM photos WHERE name = ? AND modified = ?";
        self.db().prepare_cached(select)?.exists((name, micros(modified)))
    }

    pub fn put(&self, name: &str, modified: SystemTime, checksum: u32) -> Result<()> {
        let upsert = "INSERT INTO photos (name, modified, checksum) VALUES (?1, ?2, ?3)
                      ON CONFLICT (name) DO UPDATE SET modified = ?2, checksum = ?3";
        self.db().prepare_cached(upsert)?.execute((name, micros(modified), checksum))?;
        Ok(())
    }

    pub fn remove(&self, id: i64) -> Result<()> {
        self.db().execute("DELETE FROM photos WHERE id = ?", [id])?;
        Ok(())
    }

    pub fn last_run(&self, task: &str) -> Result<Option<SystemTime>> {
        let select = "SELECT began FROM last_runs WHERE task = ?";
        let began: Option<i64> =
            self.db().query_row(select, [task], |row| row.get(0)).optional()?;
        Ok(began.map(|micros| UNIX_EPOCH + Duration::from_micros(micros as u64)))
    }

    pub fn set_last_run(&self, task: &str, began: SystemTime) -> Result<()> {
        self.db().execute("REPLACE INTO last_runs VALUES (?, ?)", (task, micros(began)))?;
        Ok(())
    }

    fn db(&self) -> MutexGuard<'_, Connection> {
        self.0.lock().unwrap()
    }
}

fn micros(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as i64
}
