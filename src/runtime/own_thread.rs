//! The body of the thread that a task from `schedule` has to itself.

use std::sync::Arc;

use super::Engine;
use super::wait::Awaited;
use crate::cancel::Control;
use crate::load::wait::wait_for_idle;
use crate::schedule::requirements::IdleWait;
use crate::tasks::Work;
use crate::types::info::TaskId;
use crate::util::event_count::Deadline;

pub(super) struct OwnThread {
    pub(super) id: TaskId,
    pub(super) control: Arc<Control>,
    pub(super) wait: IdleWait,
}

impl OwnThread {
    /// If the task is cancelled first, the cancelling thread ends it.
    pub(super) fn run(self, engine: &Arc<Engine>) {
        let Self { id, control, wait } = self;
        while let Ok(reason) = wait_for_idle(&engine.activity, &control, wait.quiet, wait.ends) {
            let mut state = engine.lock();
            if state.store.is_finishing && state.store.is_uncancelled(id) && !state.is_needed(id) {
                drop(state);
                engine.wait_for(Awaited::NeedFor(id), Deadline::NONE);
                continue;
            }
            let now = state.now();
            let claim = state.store.claim_on_own_thread(id, reason, now);
            let is_paused = control.is_paused();
            drop(state);
            match claim {
                Some(claim) => return drop(engine.perform(Work::Run(claim))),
                None if is_paused => control.wait_while_paused(&engine.env),
                None => return,
            }
        }
    }
}
