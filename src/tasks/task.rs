//! One task's slot in the table.

use std::sync::Arc;
use std::time::Duration;

use super::consolidation::ConsolidationTrigger;
use super::groups::Membership;
use super::job::JobKey;
use super::sorted::Timer;
use super::wheel::Timers;
use crate::cancel::{CancelToken, Control, Watch};
use crate::schedule::plan::Plan;
use crate::schedule::requirements::{IdleWait, RecheckAt};
use crate::types::info::OutcomeKind;
use crate::types::name::Name;
use crate::util::table::{Key, Table};
use crate::util::time::{Moment, Now, Time, Wall};

/// Where a task is, which also says which structure holds its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    /// In the monotonic wheel.
    WaitingMono,
    /// In the wall-clock wheel.
    WaitingWall,
    /// Due, and among the [`HeldRuns`](super::held::HeldRuns).
    Held,
    /// From `schedule`: its own thread waits for idle.
    OnOwnThread,
    Running,
    /// Its closure is being dropped.
    Ending(OutcomeKind),
    /// Kept only for its handles.
    Ended(OutcomeKind),
}

/// One cache line, on a 64-bit machine. Whatever a plain pending timer can do without is in [`Extra`].
#[repr(align(64))]
pub(super) struct Task {
    pub(super) serial: u64,
    pub(super) name: Name,
    /// `None` while it runs.
    pub(super) job: Option<JobKey>,
    /// While waiting, the deadline on the phase's time line; after that, when the run came due.
    pub(super) due: u64,
    pub(super) extra: Option<Box<Extra>>,
    /// `None` once the task is cancelled or ending.
    pub(super) membership: Option<Membership>,
    /// Its position in its wheel's bucket.
    pub(super) position: u32,
    pub(super) handles: u32,
    pub(super) phase: Phase,
}

#[derive(Default)]
pub(super) struct Extra {
    pub(super) plan: Option<Box<Plan>>,
    pub(super) history: History,
    /// For a task from `schedule`, what its thread waits for.
    pub(super) own_thread: Option<IdleWait>,
    pub(super) consolidation_trigger: Option<ConsolidationTrigger>,
    /// These two are made when a run first asks for them. The control has the same token, or with a `timeout`
    /// a child of it.
    pub(super) own_token: Option<CancelToken>,
    pub(super) control: Option<Arc<Control>>,
    /// Cancels the task if the latest try's token is cancelled by anything but its `timeout`.
    pub(super) try_watch: Option<Watch>,
    pub(super) times_out_at: Option<Time>,
    /// Tells the try in progress from earlier ones.
    pub(super) try_number: u64,
    /// How many threads of that try have released its idle turn.
    pub(super) releases: u32,
    /// Its entry in the [`Rechecks`](super::rechecks::Rechecks).
    pub(super) recheck: RecheckAt,
}

impl Extra {
    /// Drops the control, and keeps what it has measured. It also ends a pause: a clone of the try's pacer can live
    /// on, and nobody could resume that any more.
    pub(super) fn retire_control(&mut self) {
        if let Some(control) = self.control.take() {
            control.set_paused(false);
            self.history.longest_step =
                self.history.longest_step.max(control.gauges.longest_step());
        }
    }
}

/// The tries that have ended.
#[derive(Clone, Default)]
pub(super) struct History {
    pub(super) runs: u64,
    pub(super) retries: u64,
    pub(super) failures: u64,
    pub(super) skips: u64,
    /// Apart from what the task's present [`Control`] has seen.
    pub(super) longest_step: Option<Duration>,
    pub(super) last: Option<LastTry>,
    pub(super) last_success: Option<Wall>,
    pub(super) last_error: Option<String>,
}

#[derive(Clone, Copy)]
pub(crate) struct LastTry {
    pub(crate) outcome: OutcomeKind,
    pub(crate) started: Time,
    pub(crate) ended: Time,
}

impl Task {
    #[inline]
    pub(super) fn plan(&self) -> Option<&Plan> {
        self.extra.as_ref()?.plan.as_deref()
    }

    #[inline]
    pub(super) fn plan_mut(&mut self) -> Option<&mut Plan> {
        self.extra.as_mut()?.plan.as_deref_mut()
    }

    /// Allocates it, if the task has none.
    pub(super) fn extra(&mut self) -> &mut Extra {
        self.extra.get_or_insert_default()
    }

    /// The task's plan. A plain timer is given one first.
    pub(super) fn planned(&mut self) -> &mut Plan {
        let due = self.pending();
        self.extra().plan.get_or_insert_with(|| Box::new(Plan::plain(due)))
    }

    pub(super) fn control(&self) -> Option<&Arc<Control>> {
        self.extra.as_ref()?.control.as_ref()
    }

    /// When its next run is due, or came due. `None` while it runs, and once it has ended.
    pub(super) fn pending(&self) -> Option<Moment> {
        match self.phase {
            Phase::WaitingWall => Some(Moment::Wall(Wall::from_nanos(self.due))),
            Phase::WaitingMono | Phase::Held | Phase::OnOwnThread => {
                Some(Moment::Mono(Time::from_nanos(self.due)))
            }
            Phase::Running | Phase::Ending(_) | Phase::Ended(_) => None,
        }
    }

    /// When the pending run came due. For a wall-clock time that is when it was noticed, so that a
    /// step or a suspend does not use up the run's `max_wait`.
    #[inline]
    pub(super) fn due_since(&self, now: Now) -> Time {
        if self.phase == Phase::WaitingWall { now.mono } else { Time::from_nanos(self.due) }
    }

    /// When its next run came due, if it has. During a run, that is one that the run has overrun.
    pub(super) fn came_due(&self, now: Now) -> Option<Time> {
        let due = self.pending().or_else(|| self.plan()?.due(now))?;
        now.since(due).map(|_| now.mono_of(now.pin_if_past(due)))
    }

    #[inline]
    pub(super) fn is_unique(&self) -> bool {
        self.plan().is_some_and(|plan| plan.options.unique.is_some())
    }

    /// Whether its outcome is settled, even if its closure is still to be dropped.
    #[inline]
    pub(super) fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Ending(_) | Phase::Ended(_))
    }

    /// How it ends if it simply has no more runs to come.
    pub(super) fn natural_end(&self) -> OutcomeKind {
        self.last_try().map_or(OutcomeKind::Skipped, |last| last.outcome)
    }

    pub(super) fn last_try(&self) -> Option<LastTry> {
        self.extra.as_ref()?.history.last
    }
}

impl Timers for Table<Task> {
    #[inline]
    fn timer(&self, key: Key) -> Timer {
        let Task { due, serial, .. } = self[key];
        Timer { due, serial, key }
    }

    #[inline]
    fn position(&mut self, key: Key) -> &mut u32 {
        &mut self[key].position
    }
}
