//! A small library's SQLite file: what requests read, and what the reindex writes.

use std::sync::{Arc, Mutex};

use rusqlite::Connection;
use tempfile::TempDir;

const BOOKS: u32 = 20_000;
/// The rows that a search reads, in about 0.3 ms.
const SEARCHED: u32 = 4_000;

/// The rows that the reindex does in about 0.1 ms.
pub const STEP: u32 = 370;

/// A connection that several threads can use in turn.
pub type Db = Arc<Mutex<Connection>>;

/// The file, in a temporary folder that goes when this does.
#[derive(Debug)]
pub struct Library(TempDir);

impl Library {
    /// Creates the file, and fills it.
    pub fn create() -> Self {
        let library = Self(TempDir::new().expect("a temporary folder"));
        let fill = format!(
            "PRAGMA journal_mode = WAL;
             CREATE TABLE books (id INTEGER PRIMARY KEY, title TEXT NOT NULL, rank INTEGER NOT NULL);
             WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < {BOOKS})
             INSERT INTO books SELECT id, hex(id * 2654435761), id FROM n;"
        );
        library.connect().lock().unwrap().execute_batch(&fill).expect("a new database");
        library
    }

    /// Opens a connection. It never syncs, so that the disk's speed stays out of the figures.
    pub fn connect(&self) -> Db {
        let connection = Connection::open(self.0.path().join("library.db")).expect("the database");
        connection.pragma_update(None, "synchronous", "OFF").expect("a pragma");
        Arc::new(Mutex::new(connection))
    }
}

/// What a request does.
pub fn search(db: &Db) -> rusqlite::Result<u32> {
    let db = db.lock().unwrap();
    let mut query =
        db.prepare_cached("SELECT count(*) FROM books WHERE id <= ? AND title LIKE '%373%'")?;
    query.query_row([SEARCHED], |row| row.get(0))
}

/// One step of the background work.
pub fn reindex(db: &Db, step: u32, rows: u32) -> rusqlite::Result<()> {
    let db = db.lock().unwrap();
    let mut update = db.prepare_cached(
        "UPDATE books SET rank = (rank + length(replace(title, '3', 'xx'))) % 100000
         WHERE id > ?1 AND id <= ?1 + ?2",
    )?;
    update.execute([step % (BOOKS / rows) * rows, rows]).map(drop)
}
