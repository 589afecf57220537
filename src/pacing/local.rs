//! What a thread remembers between its checkpoints, so that most of them take no lock.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use super::Pacing;
use super::controller::{Permit, TaskKey, ThreadKey};
use crate::load::Version;
use crate::util::sync::thread_local;
use crate::util::system::OsThread;
use crate::util::time::Time;

thread_local! {
    /// One for each scheduler that has paced this thread.
    static LOCALS: RefCell<Vec<Local>> = RefCell::default();
}

/// Dropping it, as when the thread exits, takes the thread out of the controller.
pub(super) struct Local {
    pacing: Weak<Pacing>,
    pub(super) thread: ThreadKey,
    pub(super) os_thread: OsThread,
    /// `None` unless the thread is in a step.
    pub(super) step: Option<Step>,
    /// When the thread last came out of a checkpoint, and whose. Unlike a step, this lasts through a sleep.
    pub(super) last_checkpoint: Option<(TaskKey, Time)>,
}

/// A step of work, and the permit that it runs under.
#[derive(Clone, Copy)]
pub(super) struct Step {
    pub(super) start: Time,
    pub(super) task: TaskKey,
    pub(super) permit: Permit,
    /// The load and the [rules](Pacing::rules) that the permit was given for.
    pub(super) version: Version,
    pub(super) rules: u64,
}

impl Local {
    /// Takes the calling thread's record out of its storage, or makes one.
    pub(super) fn take(pacing: &Arc<Pacing>) -> Self {
        let stored = LOCALS.try_with(|locals| {
            let mut locals = locals.borrow_mut();
            let index = locals.iter().position(|local| local.is_for(pacing))?;
            Some(locals.swap_remove(index))
        });
        stored.ok().flatten().unwrap_or_else(|| Self {
            pacing: Arc::downgrade(pacing),
            thread: ThreadKey(pacing.next_key()),
            os_thread: OsThread::current(),
            step: None,
            last_checkpoint: None,
        })
    }

    /// If the thread is exiting, this drops the record.
    pub(super) fn store(self) {
        let _ = LOCALS.try_with(|locals| {
            let mut locals = locals.borrow_mut();
            locals.retain(|local| local.pacing.strong_count() > 0);
            locals.push(self);
        });
    }

    /// `None` if the calling thread has no record.
    #[inline]
    pub(super) fn with<T>(pacing: &Pacing, access: impl FnOnce(&mut Self) -> T) -> Option<T> {
        let find = |locals: &RefCell<Vec<Self>>| {
            locals.borrow_mut().iter_mut().find(|local| local.is_for(pacing)).map(access)
        };
        LOCALS.try_with(find).ok()?
    }

    /// The schedulers that have paced the calling thread, and its key in each.
    pub(super) fn schedulers() -> Vec<(Arc<Pacing>, ThreadKey)> {
        let upgrade = |locals: &RefCell<Vec<Self>>| {
            locals
                .borrow()
                .iter()
                .filter_map(|local| Some((local.pacing.upgrade()?, local.thread)))
                .collect()
        };
        LOCALS.try_with(upgrade).unwrap_or_default()
    }

    #[inline]
    fn is_for(&self, pacing: &Pacing) -> bool {
        std::ptr::eq(self.pacing.as_ptr(), pacing)
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        if let Some(pacing) = self.pacing.upgrade() {
            pacing.lock(Some(self.thread)).remove_thread(self.thread);
        }
    }
}
