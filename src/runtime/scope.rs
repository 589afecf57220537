//! What the calling thread is in the middle of, so that a call back in never waits for itself.
//!
//! A thread that is exiting may have lost this record, and can still run users' destructors for
//! thread-locals. It then counts as one of our own threads that is inside no task.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use super::Engine;
use super::pool::WorkerId;
use crate::types::info::TaskId;
use crate::util::sync::thread_local;

#[derive(Default)]
struct Here {
    /// The scheduler that started this thread.
    owner: Weak<Engine>,
    worker: Option<WorkerId>,
    /// The owner's task that this thread is running.
    run: Option<TaskId>,
    /// The tasks whose closures are being called or dropped, outermost first.
    tasks: Vec<TaskId>,
}

thread_local! {
    static HERE: RefCell<Here> = RefCell::default();
}

#[inline]
fn with<T>(access: impl FnOnce(&mut Here) -> T) -> Option<T> {
    HERE.try_with(|here| access(&mut here.borrow_mut())).ok()
}

/// Marks the thread as inside a task, until dropped.
pub(super) struct Inside(());

impl Inside {
    #[inline]
    pub(super) fn enter(id: TaskId) -> Self {
        with(|here| here.tasks.push(id));
        Self(())
    }
}

impl Drop for Inside {
    #[inline]
    fn drop(&mut self) {
        with(|here| here.tasks.pop());
    }
}

/// The tasks, of any scheduler, that the thread is inside.
pub(super) fn tasks() -> Vec<TaskId> {
    with(|here| here.tasks.clone()).unwrap_or_default()
}

/// Whether going inside yet another task would put the stack at risk.
pub(super) fn is_too_deep() -> bool {
    with(|here| here.tasks.len() >= 16).unwrap_or(false)
}

pub(super) fn set_owner(engine: &Arc<Engine>) {
    with(|here| here.owner = Arc::downgrade(engine));
}

pub(super) fn owner() -> Option<Arc<Engine>> {
    with(|here| here.owner.upgrade())?
}

pub(super) fn is_owned_by(engine: &Arc<Engine>) -> bool {
    with(|here| here.owner.as_ptr() == Arc::as_ptr(engine)).unwrap_or(true)
}

pub(super) fn set_worker(worker: WorkerId) {
    with(|here| here.worker = Some(worker));
}

pub(super) fn worker() -> Option<WorkerId> {
    with(|here| here.worker)?
}

pub(super) fn run() -> Option<TaskId> {
    with(|here| here.run)?
}

/// Returns the previous run.
#[inline]
pub(super) fn set_run(run: Option<TaskId>) -> Option<TaskId> {
    with(|here| std::mem::replace(&mut here.run, run))?
}
