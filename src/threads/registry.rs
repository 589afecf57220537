//! The registry of `JoinHandle`s. Every thread has a name and an entry here, and is joined: by the
//! next thread to exit, or by `wait` or `shutdown`.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, mem};

use super::spawner::Spawner;
use crate::util::event_count::Deadline;
use crate::util::sync::is_finished;
use crate::util::sync::thread::JoinHandle;
use crate::util::table::{Key, Table};

/// How long to do without a new worker once the system has refused a thread.
const AFTER_REFUSAL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub(crate) struct ThreadKey(Key);

/// Lives under the scheduler's lock; the joining is done outside it.
pub(crate) struct Threads {
    spawner: Arc<Spawner>,
    running: Table<JoinHandle<()>>,
    count: usize,
    exited: Vec<JoinHandle<()>>,
    /// When the system last refused a thread.
    refused_at: Option<Instant>,
}

/// Threads that have nothing left to do.
#[must_use]
pub(crate) struct Exited(Vec<JoinHandle<()>>);

impl Threads {
    pub(crate) fn new(spawner: Arc<Spawner>) -> Self {
        Self { spawner, running: Table::default(), count: 0, exited: Vec::new(), refused_at: None }
    }

    /// Starts a thread, which must end with [`exit`](Self::exit).
    pub(crate) fn spawn(
        &mut self,
        name: &str,
        body: impl FnOnce(ThreadKey) + Send + 'static,
    ) -> io::Result<()> {
        let key = ThreadKey(self.running.next_key());
        // A NUL is the one thing that a thread's name cannot hold.
        let thread = self.spawner.spawn(name.replace('\0', "\\0"), move || body(key));
        self.refused_at = thread.is_err().then(Instant::now);
        self.running.insert(thread?);
        self.count += 1;
        Ok(())
    }

    /// Moves the calling thread to the exited ones, and gives it those that exited earlier to join. Any
    /// that are still joining others are left for later, so that exits do not queue up behind each other.
    pub(crate) fn exit(&mut self, key: ThreadKey) -> Exited {
        let earlier = self.exited.extract_if(.., |thread| is_finished(thread)).collect();
        self.exited.push(self.running.remove(key.0));
        self.count -= 1;
        Exited(earlier)
    }

    pub(crate) fn running(&self) -> usize {
        self.count
    }

    /// Until when no new worker should be asked for, if the system has just refused a thread.
    #[inline]
    pub(crate) fn refused_until(&self) -> Option<Deadline> {
        Some(Deadline::after(self.refused_at?, AFTER_REFUSAL)).filter(|until| !until.has_passed())
    }

    /// The threads that are left to join, which can be none. `None` if no thread is left at all.
    pub(crate) fn take_exited(&mut self) -> Option<Exited> {
        (self.count > 0 || !self.exited.is_empty()).then(|| Exited(mem::take(&mut self.exited)))
    }
}

impl Exited {
    pub(crate) fn join(self) {
        for thread in self.0 {
            // Users' panics are caught in the thread, and one of ours has been printed already.
            let _ = thread.join();
        }
    }
}
