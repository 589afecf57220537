//! The registry of `JoinHandle`s. Every thread has a name and an entry here, and is joined: by the
//! next thread to exit, or by `wait` or `shutdown`.

use std::sync::Arc;
use std::{io, mem};

use slab::Slab;

use super::spawner::Spawner;
use crate::util::sync::is_finished;
use crate::util::sync::thread::JoinHandle;

#[derive(Clone, Copy)]
pub(crate) struct ThreadKey(usize);

/// Lives under the scheduler's lock; the joining is done outside it.
pub(crate) struct Threads {
    spawner: Arc<Spawner>,
    running: Slab<JoinHandle<()>>,
    exited: Vec<JoinHandle<()>>,
    /// The callers of `wait` that have taken handles away and are joining them.
    joining: usize,
}

/// Threads that have nothing left to do.
#[must_use]
pub(crate) struct Exited(Vec<JoinHandle<()>>);

impl Threads {
    pub(crate) fn new(spawner: Arc<Spawner>) -> Self {
        Self { spawner, running: Slab::new(), exited: Vec::new(), joining: 0 }
    }

    /// Starts a thread, which must end with [`exit`](Self::exit).
    pub(crate) fn spawn(
        &mut self,
        name: &str,
        body: impl FnOnce(ThreadKey) + Send + 'static,
    ) -> io::Result<()> {
        let key = ThreadKey(self.running.vacant_key());
        // A NUL is the one thing that a thread's name cannot hold.
        let thread = self.spawner.spawn(name.replace('\0', "\\0"), move || body(key))?;
        self.running.insert(thread);
        Ok(())
    }

    /// Signs the calling thread off, and gives it the earlier ones to join. Those that are still
    /// joining others are left for later, so that exits do not queue up behind each other.
    pub(crate) fn exit(&mut self, key: ThreadKey) -> Exited {
        let earlier = self.exited.extract_if(.., |thread| is_finished(thread)).collect();
        self.exited.push(self.running.remove(key.0));
        Exited(earlier)
    }

    pub(crate) fn running(&self) -> usize {
        self.running.len()
    }

    /// Hands out what is left to join. Call [`joined`](Self::joined) afterwards.
    pub(crate) fn take_exited(&mut self) -> Option<Exited> {
        (!self.exited.is_empty()).then(|| {
            self.joining += 1;
            Exited(mem::take(&mut self.exited))
        })
    }

    pub(crate) fn joined(&mut self) {
        self.joining -= 1;
    }

    pub(crate) fn all_joined(&self) -> bool {
        self.running.is_empty() && self.exited.is_empty() && self.joining == 0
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
