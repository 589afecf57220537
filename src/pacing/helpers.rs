//! Pacing work that has no loop of its own.

use std::error::Error;
use std::io;
use std::process::{Command, Output};
use std::time::Instant;

use super::batch_size::BatchSize;
use super::{Paced, Pacer, child};

/// # Work with no loop of its own
impl Pacer {
    /// Calls `batch` again and again, with a checkpoint before each call, until it returns `Ok(0)`. Returns
    /// the sum of its counts.
    ///
    /// `batch` is given the most items to do, and returns how many it did. That limit starts at 1, at most
    /// doubles from one call to the next, and is chosen so that a call takes about 0.1 ms of real time. Where
    /// each call has a fixed cost, such as a commit, calls take about four times that cost instead, which
    /// keeps over half of the speed of large batches.
    ///
    /// ```
    /// # let scheduler = offpeak::Scheduler::new();
    /// # let pacer = scheduler.pacer(&offpeak::CancelToken::new());
    /// let db = rusqlite::Connection::open_in_memory()?;
    /// db.execute_batch("CREATE TABLE log (day); INSERT INTO log VALUES (1), (2), (3), (40)")?;
    ///
    /// let purge = "DELETE FROM log WHERE rowid IN (SELECT rowid FROM log WHERE day < 30 LIMIT ?)";
    /// assert_eq!(pacer.in_batches(|limit| db.execute(purge, [limit as i64]))?, 3);
    /// # Ok::<(), Box<dyn std::error::Error + Send + Sync>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// The first error from `batch`, or [`Cancelled`](crate::Cancelled).
    pub fn in_batches<E: Into<Box<dyn Error + Send + Sync>>>(
        &self,
        mut batch: impl FnMut(usize) -> Result<usize, E>,
    ) -> Result<u64, Box<dyn Error + Send + Sync>> {
        let (mut size, mut total) = (BatchSize::starting_at(1), 0u64);
        loop {
            self.checkpoint()?;
            let start = Instant::now();
            let count = batch(size.next()).map_err(Into::into)?;
            if count == 0 {
                return Ok(total);
            }
            size.record(count, start.elapsed());
            total = total.saturating_add(count as u64);
        }
    }

    /// Wraps a reader or a writer, so that it checkpoints before each call and keeps each one short.
    ///
    /// ```
    /// # let scheduler = offpeak::Scheduler::new();
    /// # let pacer = scheduler.pacer(&offpeak::CancelToken::new());
    /// let (photo, mut copy) = (vec![7; 1 << 20], Vec::new());
    /// std::io::copy(&mut pacer.paced(photo.as_slice()), &mut copy)?;
    /// assert_eq!(copy, photo);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[must_use]
    pub fn paced<T>(&self, inner: T) -> Paced<T> {
        Paced::new(inner, self.clone())
    }

    /// Runs a child process to its end, and stops it for as long as a checkpoint would pause.
    ///
    /// The streams stay as `command` set them, which by default means inherited. Those that it piped are
    /// collected, to their ends, and a piped input is closed. As with [`Command::output`], a child that fails
    /// is no error: look at the status.
    ///
    /// On Unix the child gets a process group of its own, and it is the whole group that is stopped, within
    /// about 2 ms of a request's start. Such a child gets no Ctrl-C from the terminal, and must not read from
    /// it, so give a program like ffmpeg `Stdio::null()` as its input. On other systems the child is never
    /// stopped, and a cancel kills only the child itself.
    ///
    /// ```
    /// # let scheduler = offpeak::Scheduler::new();
    /// # let pacer = scheduler.pacer(&offpeak::CancelToken::new());
    /// use std::process::{Command, Stdio};
    ///
    /// let output = pacer.run_command(Command::new("echo").arg("done").stdout(Stdio::piped()))?;
    /// assert!(output.status.success());
    /// assert_eq!(output.stdout, b"done\n");
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the program cannot be started. Or, holding [`Cancelled`](crate::Cancelled), as soon as the work is
    /// cancelled: the group has then been killed, and the child reaped.
    pub fn run_command(&self, command: &mut Command) -> io::Result<Output> {
        child::run(self, command)
    }
}
