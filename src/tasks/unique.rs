//! Unique tasks and their namesakes.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};

use super::task::Phase;
use super::{TaskStore, Teardown};
use crate::schedule::options::OnDuplicate;
use crate::types::info::TaskId;
use crate::util::table::Key;
use crate::util::time::{Moment, Now, Time};

/// The unique tasks that have not ended, by the hash of their name and then by age. With the names as keys,
/// each comparison in a search would miss the cache.
#[derive(Default)]
pub(super) struct Uniques {
    tasks: BTreeMap<(u64, u64), Key>,
    hasher: RandomState,
}

impl Uniques {
    pub(super) fn insert(&mut self, name: &str, id: TaskId) {
        self.tasks.insert((self.hasher.hash_one(name), id.serial), id.key);
    }

    pub(super) fn remove(&mut self, name: &str, id: TaskId) {
        self.tasks.remove(&(self.hasher.hash_one(name), id.serial));
    }
}

impl TaskStore {
    /// The newest live unique task of this name.
    pub(crate) fn find(&self, name: &str) -> Option<Key> {
        self.named(name).next_back()
    }

    /// Merges a trigger into the newest unique task of this name that will start another run.
    pub(crate) fn merge(&mut self, name: &str, now: Now) -> Option<Key> {
        let key = self.named(name).rfind(|&key| {
            let plan = self.table[key].plan().filter(|_| self.is_current(key));
            plan.is_some_and(|plan| plan.due(now).is_some())
        })?;
        self.table[key].planned().merge_trigger(now);
        Some(key)
    }

    /// Whether a task of this name is waiting, which a replacement would end.
    pub(crate) fn has_waiting(&self, name: &str) -> bool {
        self.named(name).any(|key| self.table[key].pending().is_some())
    }

    /// Lets a unique task that has just been added take account of its namesakes. With `Replace`, it takes
    /// away their runs to come, and takes over what they owe.
    pub(crate) fn meet_namesakes(&mut self, new: Key, now: Now) -> Vec<Teardown> {
        let older = self.other_namesakes(new);
        if older.is_empty() {
            return Vec::new();
        }
        if self.has_running_namesake(new) {
            self.table[new].planned().note_running_namesake(now);
        }
        let mut teardowns = Vec::new();
        if self.table[new].planned().options.unique == Some(OnDuplicate::Replace) {
            for old in older {
                teardowns.extend(self.replace(old, new, now));
            }
        }
        // If the first run has moved beyond `until`, the task waits there to expire.
        let plan = self.table[new].planned();
        let due = plan.due(now).unwrap_or(Moment::Mono(Time::NEVER));
        self.dequeue(new);
        self.enqueue(new, now.pin_if_past(due));
        teardowns
    }

    /// A run that was replaced while it ran has been deferred, or is to be retried. Its successor owes that.
    pub(super) fn hand_over_next_try(&mut self, old: Key, now: Now) {
        let successor = self.other_namesakes(old).into_iter().rfind(|&key| self.is_current(key));
        let Some(new) = successor else { return };
        let owed = self.table[old].planned().owed(None, now);
        self.table[new].planned().inherit(owed, now);
        self.reschedule(new, now);
    }

    /// The running tasks that this one, or an earlier namesake, has replaced.
    pub(super) fn replaced_runs(&self, key: Key) -> Vec<Key> {
        let is_replaced = |&other: &Key| self.table[other].plan().is_some_and(|plan| plan.replaced);
        self.other_namesakes(key).into_iter().filter(is_replaced).collect()
    }

    pub(super) fn has_running_namesake(&self, key: Key) -> bool {
        self.namesakes(key).any(|other| self.table[other].phase == Phase::Running)
    }

    pub(super) fn other_namesakes(&self, key: Key) -> Vec<Key> {
        self.namesakes(key).filter(|&other| other != key).collect()
    }

    fn replace(&mut self, old: Key, new: Key, now: Now) -> Option<Teardown> {
        if self.is_current(old) {
            let came_due = self.table[old].came_due(now);
            let old = self.table[old].planned();
            let (owed, is_paused) = (old.owed(came_due, now), old.paused);
            let new = self.table[new].planned();
            new.inherit(owed, now);
            new.paused |= is_paused;
        }
        if self.table[old].phase == Phase::Running {
            self.table[old].planned().replaced = true;
            return None;
        }
        self.cancel(self.id(old))
    }

    /// Whether the task has been neither cancelled nor replaced.
    fn is_current(&self, key: Key) -> bool {
        !self.is_cancelled(key) && self.table[key].plan().is_none_or(|plan| !plan.replaced)
    }

    /// The unique tasks that share this one's name, itself included.
    fn namesakes(&self, key: Key) -> impl Iterator<Item = Key> {
        let task = &self.table[key];
        task.is_unique().then(|| self.named(&task.name)).into_iter().flatten()
    }

    /// The unique tasks of this name, oldest first: those with a run to come, and one that runs.
    fn named(&self, name: &str) -> impl DoubleEndedIterator<Item = Key> {
        let hash = self.uniques.hasher.hash_one(name);
        let candidates = self.uniques.tasks.range((hash, 0)..=(hash, u64::MAX));
        candidates.map(|(_, &key)| key).filter(move |&key| *self.table[key].name == *name)
    }
}
