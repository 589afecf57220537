//! Starting threads at the normal priority, although the thread that asks may have lowered its own.
//!
//! A new thread inherits its parent's priority, and without privilege it cannot raise that. So before
//! a thread lowers its priority, it starts a helper, which starts the scheduler's threads from then on.
//!
//! Lock order: the engine, then the spawner.

use std::cell::{Cell, RefCell};
use std::io;
use std::sync::{Arc, Weak};

use crossbeam_channel::{Sender, bounded};

use crate::util::contain::log_safely;
use crate::util::sync::thread::{Builder, JoinHandle};
use crate::util::sync::{Mutex, thread_local};
use crate::util::system;

const HELPER_NAME: &str = "offpeak-spawner";

thread_local! {
    /// The spawner that started this thread, if one did.
    static OWNER: RefCell<Weak<Spawner>> = RefCell::default();
    /// Clones of [`State::lowered_threads`].
    static HELPERS_NEEDED: RefCell<Vec<Arc<()>>> = RefCell::default();
    static IS_LOWERED: Cell<bool> = Cell::default();
}

/// Whether the calling thread has lowered its priority through a [`Spawner`].
#[inline]
pub(crate) fn is_lowered() -> bool {
    IS_LOWERED.with(Cell::get)
}

#[derive(Default)]
pub(crate) struct Spawner(Mutex<State>);

#[derive(Default)]
struct State {
    /// What the helper is to call. Dropping the sender ends the helper.
    calls: Option<Sender<Box<dyn FnOnce() + Send>>>,
    helper: Option<JoinHandle<()>>,
    /// Each lowered thread holds a clone until it exits.
    lowered_threads: Arc<()>,
    closed: bool,
}

impl Spawner {
    pub(crate) fn spawn(
        self: &Arc<Self>,
        name: String,
        body: impl FnOnce() + Send + 'static,
    ) -> io::Result<JoinHandle<()>> {
        let spawner = Arc::downgrade(self);
        let spawn = move || {
            Builder::new().name(name).spawn(move || {
                OWNER.with(|owner| owner.replace(spawner));
                body();
            })
        };
        let Some(calls) = self.0.lock().calls.clone() else { return spawn() };
        let (sender, result) = bounded(1);
        let _ = calls.send(Box::new(move || _ = sender.send(spawn())));
        result.recv().map_err(io::Error::other)?
    }

    /// Lowers the calling thread's priority, unless the scheduler's later threads would inherit that.
    pub(crate) fn lower_priority(&self) {
        if !system::can_lower_priority() {
            // It may have inherited its priority from a thread that is gone by now.
            return self.0.lock().keep_helper_for_this_thread();
        }
        match self.start_helpers().and_then(|()| system::lower_priority()) {
            Ok(()) => IS_LOWERED.with(|is_lowered| is_lowered.set(true)),
            Err(error) => {
                log_safely!(Warn, "lower_priority has left the priority as it was: {error}")
            }
        }
    }

    /// One if there is a helper, else zero.
    pub(crate) fn threads(&self) -> usize {
        usize::from(self.0.lock().calls.is_some())
    }

    /// Ends the helper for good, at shutdown.
    pub(crate) fn close(&self) {
        let mut state = self.0.lock();
        (state.calls, state.closed) = (None, true);
    }

    /// Ends and joins the helper, unless a lowered thread lives that may still add a task.
    pub(crate) fn join(&self) {
        let mut state = self.0.lock();
        if state.closed || Arc::strong_count(&state.lowered_threads) == 1 {
            state.calls = None;
            // Under the lock, so that a second caller waits too. The helper never takes it.
            if let Some(helper) = state.helper.take() {
                let _ = helper.join();
            }
        }
    }

    /// The calling thread may belong to another scheduler, which then needs a helper too.
    fn start_helpers(&self) -> io::Result<()> {
        if let Ok(Some(owner)) = OWNER.try_with(|owner| owner.borrow().upgrade()) {
            owner.start_helper()?;
        }
        self.start_helper()
    }

    fn start_helper(&self) -> io::Result<()> {
        let mut state = self.0.lock();
        if state.helper.is_none() && !state.closed {
            let (sender, calls) = bounded::<Box<dyn FnOnce() + Send>>(1);
            let serve = move || calls.iter().for_each(|call| call());
            state.helper = Some(Builder::new().name(HELPER_NAME.into()).spawn(serve)?);
            state.calls = Some(sender);
        }
        state.keep_helper_for_this_thread();
        Ok(())
    }
}

impl State {
    fn keep_helper_for_this_thread(&self) {
        let _ = HELPERS_NEEDED.try_with(|needed| {
            let mut needed = needed.borrow_mut();
            if !needed.iter().any(|held| Arc::ptr_eq(held, &self.lowered_threads)) {
                needed.push(self.lowered_threads.clone());
            }
        });
    }
}
