//! Every task of one scheduler, and the queues that they wait in.
//!
//! The store lives under the engine's lock. It reads no clock, starts no thread and never calls or drops
//! a closure: those leave as a [`Claim`] or a [`Teardown`], to be dealt with outside. It does watch
//! tokens, set the flags of a [`Control`] and send events, none of which runs
//! users' code.
//!
//! # Invariants
//!
//! 1. A task's [`Phase`] names the one queue that holds its key.
//! 2. A task is in its token's group until it is cancelled or ends. If that token has been cancelled,
//!    no run of the task starts, and the cancelling thread is about to [`sweep`](TaskStore::sweep) it.
//! 3. A task counts as live until its closure has been dropped, and keeps its slot for as long as
//!    it is live or has a handle.
//! 4. No method takes time in proportion to the number of tasks. Larger jobs are done in steps, and the
//!    maps are B-trees, which grow and shrink a node at a time.

mod consolidation;
mod dispatch;
mod ending;
mod groups;
mod held;
mod job;
mod keys;
mod notice;
mod outlook;
mod rechecks;
#[cfg(feature = "status")]
mod report;
mod running;
mod sorted;
mod steering;
mod task;
#[cfg(all(test, not(offpeak_loom)))]
mod tests;
mod unique;
mod view;
mod wheel;

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;

use consolidation::ConsolidationTrigger;
pub(crate) use dispatch::{Choice, Claim, Poll, Work};
pub(crate) use ending::{Teardown, TryEnd, TryResult};
pub(crate) use groups::GroupKey;
use groups::{Groups, SweepGroup};
use held::HeldRuns;
use job::Jobs;
pub(crate) use job::{CallOnce, CallRepeatedly, Job, NewJob, Returned};
pub(crate) use notice::{Notice, NoticeKind};
pub(crate) use outlook::Outlook;
use rechecks::Rechecks;
#[cfg(feature = "status")]
pub(crate) use report::{Rank, Report, Section};
pub(crate) use running::Released;
#[cfg(feature = "status")]
pub(crate) use task::LastTry;
use task::{Extra, Phase, Task};
use unique::Uniques;
pub(crate) use view::Conditions;
use wheel::Wheel;

use crate::cancel::{CancelToken, Control};
use crate::schedule::plan::Plan;
use crate::schedule::requirements::{IdleWait, RecheckAt};
use crate::types::events::Readers;
use crate::types::info::TaskId;
use crate::types::name::Name;
use crate::types::stats::Stats;
use crate::util::table::{Key, Table};
use crate::util::time::{Moment, Now, Time};

/// A task to be added.
pub(crate) struct NewTask<'a> {
    pub(crate) name: Name,
    pub(crate) job: &'a mut dyn NewJob,
    /// See [`Now::pin_if_past`].
    pub(crate) due: Moment,
    pub(crate) plan: Option<Box<Plan>>,
}

pub(crate) struct TaskStore {
    scheduler: u32,
    table: Table<Task>,
    jobs: Jobs,
    mono: Wheel,
    wall: Wheel,
    held: HeldRuns,
    rechecks: Rechecks,
    /// When each try in progress reaches its `timeout`.
    timeouts: BTreeSet<(Time, Key)>,
    pub(crate) groups: Groups,
    uniques: Uniques,
    /// After a correction of the wall clock, the next chunk of the table to adjust to it.
    correcting: Option<usize>,
    /// The live tasks that have a thread of their own.
    pub(crate) own_threads: usize,
    /// Until when every worker was last taken.
    pub(crate) no_worker_until: Time,
    /// `finish` has been called.
    pub(crate) is_finishing: bool,
    /// Shutdown has begun, which counts as cancelling every task.
    pub(crate) is_shut_down: bool,
    pub(crate) stats: Stats,
    pub(crate) readers: Readers,
    #[cfg(feature = "status")]
    failures: report::Failures,
}

impl TaskStore {
    pub(crate) fn new(scheduler: u32, idle_quota: usize, sweep: SweepGroup) -> Self {
        Self {
            scheduler,
            table: Table::default(),
            jobs: Jobs::default(),
            mono: Wheel::default(),
            wall: Wheel::default(),
            held: HeldRuns::new(idle_quota),
            rechecks: Rechecks::default(),
            timeouts: BTreeSet::new(),
            groups: Groups::new(sweep),
            uniques: Uniques::default(),
            correcting: None,
            own_threads: 0,
            no_worker_until: Time::ZERO,
            is_finishing: false,
            is_shut_down: false,
            stats: Stats::default(),
            readers: Readers::default(),
            #[cfg(feature = "status")]
            failures: report::Failures::default(),
        }
    }

    /// The live tasks that are for the workers.
    #[inline]
    pub(crate) fn timers(&self) -> usize {
        self.stats.live - self.own_threads
    }

    /// The id that the next task will get.
    #[inline]
    pub(crate) fn next_id(&self) -> TaskId {
        let (serial, key) = (self.stats.added + 1, self.table.next_key());
        TaskId { scheduler: self.scheduler, serial, key }
    }

    /// Adds a task for the workers, with one handle, to a group from [`Groups::open`].
    #[inline]
    pub(crate) fn add(&mut self, new: NewTask<'_>, group: GroupKey) -> TaskId {
        let due = new.due;
        let id = self.insert(new, group);
        self.enqueue(id.key, due);
        id
    }

    /// Adds a task from `schedule`, whose thread already waits on `control`.
    pub(crate) fn add_with_own_thread(
        &mut self,
        new: NewTask<'_>,
        group: GroupKey,
        control: Arc<Control>,
        wait: IdleWait,
    ) -> TaskId {
        let id = self.insert(new, group);
        let extra = self.table[id.key].extra();
        (extra.own_token, extra.control) = (Some(control.token.clone()), Some(control));
        extra.own_thread = Some(wait);
        self.own_threads += 1;
        id
    }

    /// Adds a task that is in no queue.
    #[inline]
    fn insert(&mut self, new: NewTask<'_>, group: GroupKey) -> TaskId {
        let NewTask { name, job, due, plan } = new;
        let id = self.next_id();
        let mut task = Task {
            serial: id.serial,
            name,
            job: job.move_into(&mut self.jobs),
            due: due.nanos(),
            extra: plan.map(|plan| Box::new(Extra { plan: Some(plan), ..Extra::default() })),
            membership: Some(self.groups.join(id.key, group)),
            position: 0,
            handles: 1,
            phase: Phase::OnOwnThread, // For a timer, `enqueue` replaces this.
        };
        if task.is_unique() {
            self.uniques.insert(&task.name, id);
        }
        if let Some(trigger) = ConsolidationTrigger::for_task(id.serial) {
            task.extra().consolidation_trigger = Some(trigger);
        }
        self.table.insert(task);
        self.stats.added += 1;
        self.stats.live += 1;
        id
    }

    pub(crate) fn add_handle(&mut self, key: Key) -> TaskId {
        // Handles can be leaked without end. A count that has saturated stays there.
        let handles = &mut self.table[key].handles;
        *handles = handles.saturating_add(1);
        self.id(key)
    }

    #[inline]
    pub(crate) fn drop_handle(&mut self, key: Key) {
        let handles = &mut self.table[key].handles;
        if *handles != u32::MAX {
            *handles -= 1;
        }
        self.free_if_unused(key);
    }

    #[inline]
    fn free_if_unused(&mut self, key: Key) {
        if matches!(self.table[key], Task { handles: 0, phase: Phase::Ended(_), .. }) {
            self.table.discard(key);
        }
    }

    #[inline]
    pub(crate) fn id(&self, key: Key) -> TaskId {
        TaskId { scheduler: self.scheduler, serial: self.table[key].serial, key }
    }

    #[inline]
    fn get(&self, id: TaskId) -> Option<&Task> {
        let task = self.table.get(id.key)?;
        (task.serial == id.serial && id.scheduler == self.scheduler).then_some(task)
    }

    /// The keys of those of `tasks` that are still in the table.
    fn keys_of(&self, tasks: &[TaskId]) -> impl Iterator<Item = Key> {
        tasks.iter().filter(|&&id| self.get(id).is_some()).map(|id| id.key)
    }

    /// Whether the task is in the table, and [`is_cancelled`](Self::is_cancelled) is false.
    #[inline]
    pub(crate) fn is_uncancelled(&self, id: TaskId) -> bool {
        self.get(id).is_some() && !self.is_cancelled(id.key)
    }

    /// Whether no more runs may start. Also true of a task that has ended.
    #[inline]
    pub(crate) fn is_cancelled(&self, key: Key) -> bool {
        self.is_shut_down
            || self.groups.token_of(&self.table[key]).is_none_or(CancelToken::is_cancelled)
    }

    /// Puts a task that is in no queue into a wheel.
    #[inline]
    fn enqueue(&mut self, key: Key, due: Moment) {
        let (phase, wheel) = match due {
            Moment::Mono(_) => (Phase::WaitingMono, &mut self.mono),
            Moment::Wall(_) => (Phase::WaitingWall, &mut self.wall),
        };
        let task = &mut self.table[key];
        (task.phase, task.due) = (phase, due.nanos());
        let expiry = task.plan().map(Plan::expiry);
        wheel.insert(&mut self.table, key);
        if let Some(expiry) = expiry {
            self.set_recheck(key, expiry);
        }
    }

    /// Takes a task out of its queue. The caller gives it a new phase.
    #[inline]
    fn dequeue(&mut self, key: Key) {
        match self.table[key].phase {
            Phase::WaitingMono => self.mono.remove(&mut self.table, key),
            Phase::WaitingWall => self.wall.remove(&mut self.table, key),
            Phase::Held => _ = self.held.remove(key),
            Phase::OnOwnThread | Phase::Running | Phase::Ending(_) | Phase::Ended(_) => {}
        }
        self.set_recheck(key, RecheckAt::NEVER);
    }

    /// Only a task with a plan is ever rechecked.
    #[inline]
    fn set_recheck(&mut self, key: Key, recheck: RecheckAt) {
        if let Some(extra) = &mut self.table[key].extra
            && extra.recheck != recheck
        {
            self.rechecks.replace(key, mem::replace(&mut extra.recheck, recheck), recheck);
        }
    }

    /// Moves a task to the wheel for its plan's next run. False if it has none.
    fn requeue(&mut self, key: Key, now: Now) -> bool {
        let Some(due) = self.table[key].plan().and_then(|plan| plan.due(now)) else {
            return false;
        };
        self.dequeue(key);
        self.enqueue(key, now.pin_if_past(due));
        true
    }
}
