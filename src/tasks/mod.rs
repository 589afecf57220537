//! Every task of one scheduler, and the queues that they wait in.
//!
//! The ledger lives under the scheduler's lock. It reads no clock, starts no thread and never calls
//! or drops a closure: those leave as a [`Claim`] or a [`Teardown`], to be dealt with outside.
//!
//! # Invariants
//!
//! 1. A task's [`Phase`] names the one queue that holds its key.
//! 2. A task is in its token's group until it is cancelled or ends. While that token is cancelled
//!    and the task is still in the group, a sweep is on its way, and no run of it starts.
//! 3. A task counts as live until its closure has been dropped, and keeps its slot for as long as
//!    it is live or has a handle.

mod blocked;
mod dispatch;
mod ending;
mod groups;
mod keys;
mod near;
mod steering;
mod table;
mod task;
mod view;
mod wheel;

use std::collections::{BTreeSet, HashMap};

use blocked::BlockedRuns;
pub(crate) use dispatch::{Claim, Work};
pub(crate) use ending::{Teardown, TryResult};
use groups::Groups;
pub(crate) use groups::{GroupKey, OnCancel};
use table::Table;
pub(crate) use task::Runner;
use task::{Extra, Phase, Task};
use wheel::Wheel;

use crate::cancel::CancelToken;
use crate::schedule::plan::Plan;
use crate::types::events::Readers;
use crate::types::info::TaskId;
use crate::types::name::Name;
use crate::types::stats::Stats;
use crate::util::table::Key;
use crate::util::time::{Moment, Now, Wall};

/// A task to be added.
pub(crate) struct NewTask<J> {
    pub(crate) name: Name,
    pub(crate) job: J,
    /// See [`Now::or_later`].
    pub(crate) due: Moment,
    pub(crate) plan: Option<Box<Plan>>,
}

/// All that the ledger asks of a closure.
pub(crate) trait Fetch {
    /// Brings it into the processor's cache.
    fn fetch(self) -> Self;
}

/// `J` is the closure.
pub(crate) struct TaskStore<J> {
    scheduler: u32,
    table: Table<Task<J>>,
    mono: Wheel,
    wall: Wheel,
    blocked: BlockedRuns,
    /// See [`favour`](Self::favour).
    favoured: Vec<TaskId>,
    /// The `until` of each task that has one.
    ends: BTreeSet<(Wall, Key)>,
    groups: Groups,
    /// The unique tasks of each name, oldest first: those with a run to come, and one that runs.
    uniques: HashMap<Name, Vec<Key>>,
    /// The last reading of the clock, to tell when the wall clock has been corrected.
    seen: Option<Now>,
    /// The live tasks that have a thread of their own.
    own_threads: usize,
    /// Shutdown has begun, which counts as cancelling every task.
    pub(crate) closed: bool,
    pub(crate) stats: Stats,
    pub(crate) readers: Readers,
}

impl<J: Fetch> TaskStore<J> {
    pub(crate) fn new(scheduler: u32, idle_workers: usize, on_cancel: OnCancel) -> Self {
        Self {
            scheduler,
            table: Table::new(),
            mono: Wheel::default(),
            wall: Wheel::default(),
            blocked: BlockedRuns::new(idle_workers),
            favoured: Vec::new(),
            ends: BTreeSet::new(),
            groups: Groups::new(on_cancel),
            uniques: HashMap::new(),
            seen: None,
            own_threads: 0,
            closed: false,
            stats: Stats::default(),
            readers: Readers::default(),
        }
    }

    /// The live tasks of one kind.
    #[inline]
    pub(crate) fn live(&self, runner: Runner) -> usize {
        match runner {
            Runner::Worker => self.stats.live - self.own_threads,
            Runner::OwnThread => self.own_threads,
        }
    }

    /// The group to pass to [`add`](Self::add) or [`abandon`](Self::abandon), or `None` if the token
    /// is cancelled.
    #[inline]
    pub(crate) fn join_group(&mut self, token: &CancelToken) -> Option<GroupKey> {
        self.groups.open(token)
    }

    pub(crate) fn abandon(&mut self, group: GroupKey) {
        self.groups.close_if_empty(group);
    }

    /// The id that the next task will get.
    #[inline]
    pub(crate) fn next_id(&self) -> TaskId {
        let (serial, key) = (self.stats.added + 1, self.table.next_key());
        TaskId { scheduler: self.scheduler, serial, key }
    }

    /// Adds a task, with one handle.
    #[inline]
    pub(crate) fn add(&mut self, new: NewTask<J>, runner: Runner, group: GroupKey) -> TaskId {
        let NewTask { name, job, due, plan } = new;
        let id = self.next_id();
        if plan.as_ref().is_some_and(|plan| plan.options.unique.is_some()) {
            self.uniques.entry(name.clone()).or_default().push(id.key);
        }
        let mut task = Task {
            serial: id.serial,
            name,
            job: Some(job),
            due: due.nanos(),
            extra: plan.map(|plan| Box::new(Extra { plan: Some(plan), ..Extra::default() })),
            membership: None,
            position: 0,
            handles: 1,
            phase: Phase::OnOwnThread,
            runner,
        };
        self.groups.join(&mut task, id.key, group);
        self.table.insert(task);
        self.stats.added += 1;
        self.stats.live += 1;
        match runner {
            Runner::Worker => self.enqueue(id.key, due),
            Runner::OwnThread => self.own_threads += 1,
        }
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
        *handles -= u32::from(*handles != u32::MAX);
        self.free_if_unused(key);
    }

    #[inline]
    fn free_if_unused(&mut self, key: Key) {
        if matches!(self.table[key], Task { handles: 0, phase: Phase::Ended(_), .. }) {
            self.table.remove(key);
        }
    }

    #[inline]
    fn id(&self, key: Key) -> TaskId {
        TaskId { scheduler: self.scheduler, serial: self.table[key].serial, key }
    }

    #[inline]
    fn get(&self, id: TaskId) -> Option<&Task<J>> {
        let task = self.table.get(id.key)?;
        (task.serial == id.serial && id.scheduler == self.scheduler).then_some(task)
    }

    /// Whether no more runs may start. Also true of a task that has ended.
    #[inline]
    pub(crate) fn is_cancelled(&self, key: Key) -> bool {
        self.closed || self.groups.token_of(&self.table[key]).is_none_or(CancelToken::is_cancelled)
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
        if let Some(end) = task.end() {
            self.ends.insert((end, key));
        }
        wheel.insert(&mut self.table, key);
    }

    /// Takes a task out of its queue. The caller gives it a new phase.
    #[inline]
    fn dequeue(&mut self, key: Key) {
        match self.table[key].phase {
            Phase::WaitingMono => self.mono.remove(&mut self.table, key),
            Phase::WaitingWall => self.wall.remove(&mut self.table, key),
            Phase::Held => _ = self.blocked.remove(key),
            Phase::OnOwnThread | Phase::Running | Phase::Ending(_) | Phase::Ended(_) => {}
        }
    }

    /// Moves a task to the wheel for its plan's next run. False if it has none.
    fn requeue(&mut self, key: Key, now: Now) -> bool {
        let Some(due) = self.table[key].plan().and_then(|plan| plan.due(now)) else {
            return false;
        };
        self.dequeue(key);
        self.enqueue(key, now.or_later(due));
        true
    }

    /// The unique tasks that share this one's name, itself included.
    fn namesakes(&self, key: Key) -> &[Key] {
        let task = &self.table[key];
        let unique = task.plan().and_then(|plan| plan.options.unique);
        unique.and_then(|_| self.uniques.get(&task.name)).map_or(&[], Vec::as_slice)
    }
}
