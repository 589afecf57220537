//! The signals that reach a thread which waits or works for a task.

use std::sync::atomic::Ordering::{Acquire, Release};

use super::CancelToken;
use crate::environment::Environment;
use crate::types::gauges::Gauges;
use crate::util::event_count::EventCount;
use crate::util::sync::AtomicBool;
use crate::util::time::Time;

/// Cancel, pause, `run_now` and `timeout`, as one task or one pacer sees them.
///
/// Each flag is stored with `Release` and loaded with `Acquire`, so a thread that sees it also sees what
/// its setter did before.
pub(crate) struct Control {
    pub(crate) token: CancelToken,
    /// Notified after a flag has changed.
    pub(crate) event: EventCount,
    /// What goes the other way, from the thread to whoever looks at the task.
    pub(crate) gauges: Gauges,
    paused: AtomicBool,
    /// Ends the wait for idle of a task from `schedule`.
    run_now: AtomicBool,
    /// Set before the token is cancelled, if it is `timeout` that cancels it.
    timed_out: AtomicBool,
}

impl Control {
    pub(crate) fn new(token: CancelToken) -> Self {
        let [paused, run_now, timed_out] = [false; 3].map(AtomicBool::new);
        Self {
            token,
            event: EventCount::default(),
            gauges: Gauges::default(),
            paused,
            run_now,
            timed_out,
        }
    }

    #[inline]
    pub(crate) fn is_paused(&self) -> bool {
        self.paused.load(Acquire)
    }

    pub(crate) fn set_paused(&self, paused: bool) {
        self.paused.store(paused, Release);
        self.event.notify_all();
    }

    pub(crate) fn is_run_now(&self) -> bool {
        self.run_now.load(Acquire)
    }

    pub(crate) fn set_run_now(&self) {
        self.run_now.store(true, Release);
        self.event.notify_all();
    }

    pub(crate) fn is_timed_out(&self) -> bool {
        self.timed_out.load(Acquire)
    }

    pub(crate) fn set_timed_out(&self) {
        self.timed_out.store(true, Release);
    }

    /// Blocks until the task is resumed or cancelled.
    pub(crate) fn wait_while_paused(&self, env: &Environment) {
        loop {
            let listener = self.event.listen();
            if !self.is_paused() || env.is_cancelled(&self.token) {
                return;
            }
            env.sleep(&self.token, &listener, Time::NEVER);
        }
    }
}
