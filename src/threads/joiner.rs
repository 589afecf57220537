//! Joining the threads that have exited, with or without a limit.
//!
//! A join lasts for as long as the destructors of the thread's thread-locals, and has no timed form.

use super::registry::Exited;
use crate::cancel::CancelToken;
use crate::util::event_count::Deadline;
use crate::util::sync::Mutex;
use crate::util::sync::thread::{Builder, JoinHandle};

#[derive(Default)]
pub(crate) struct Joiner {
    /// Held while threads are being joined, so that a second caller waits for them too.
    joining: Mutex<()>,
    helper: Mutex<Option<JoinHandle<()>>>,
    /// Cancelled once the helper has joined everything.
    helper_is_done: CancelToken,
}

impl Joiner {
    /// Joins what `take` gives. Returns true if that was all, and there was nothing left to join.
    pub(crate) fn join_exited(&self, take: impl FnOnce() -> Option<Exited>) -> bool {
        let _joining = self.joining.lock();
        take().map(Exited::join).is_none()
    }

    /// Has a helper thread call `join_all`, and returns whether that ends before `limit`. It is for after
    /// shutdown, when no thread is added any more, so one helper serves all calls.
    pub(crate) fn on_helper(
        &self,
        name: &str,
        limit: Deadline,
        join_all: impl FnOnce() + Clone + Send + 'static,
    ) -> bool {
        let is_done = self.helper_is_done.clone();
        let join_all = move || {
            join_all();
            is_done.cancel();
        };
        let mut helper = self.helper.lock();
        if helper.is_none() && !self.helper_is_done.is_cancelled() {
            *helper = Builder::new().name(name.into()).spawn(join_all.clone()).ok();
        }
        let is_refused = helper.is_none();
        drop(helper);
        if is_refused {
            join_all();
        }
        let is_done = self.helper_is_done.wait_until(limit);
        if is_done {
            self.join_helper();
        }
        is_done
    }

    pub(crate) fn join_helper(&self) {
        let helper = self.helper.lock().take();
        if let Some(helper) = helper {
            let _ = helper.join();
        }
    }
}
