//! The tasks of each token.
//!
//! The scheduler watches a token once, however many tasks share it, and keeps a list of those
//! tasks. A group, and its hold on the token, ends with its last task.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::keys::Keys;
use super::task::Task;
use crate::cancel::{CancelToken, Watch, Watcher};
use crate::util::table::{Key, Table};

/// Called when a group's token is cancelled.
pub(crate) type SweepGroup = Arc<dyn Fn(GroupKey) + Send + Sync>;

/// Keys are reused, so one that was kept outside the lock may name another group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct GroupKey(Key);

#[derive(Clone, Copy)]
pub(super) struct Membership {
    pub(super) group: GroupKey,
    /// The task's position among the members.
    pub(super) position: u32,
}

pub(super) struct Group {
    pub(super) token: CancelToken,
    pub(super) members: Keys,
    _watch: Watch,
}

pub(crate) struct Groups {
    groups: Table<Group>,
    by_token: BTreeMap<usize, GroupKey>,
    sweep: SweepGroup,
}

impl Groups {
    pub(super) fn new(sweep: SweepGroup) -> Self {
        Self { groups: Table::default(), by_token: BTreeMap::new(), sweep }
    }

    /// The token's group, which must be joined or [closed](Self::close_if_empty) before the lock is
    /// let go. `None` if the token is cancelled; if that happens later, `sweep` is called.
    #[inline]
    pub(crate) fn open(&mut self, token: &CancelToken) -> Option<GroupKey> {
        if token.is_cancelled() {
            return None;
        }
        self.by_token.get(&token.identity()).copied().or_else(|| self.create(token))
    }

    fn create(&mut self, token: &CancelToken) -> Option<GroupKey> {
        let (key, sweep) = (GroupKey(self.groups.next_key()), self.sweep.clone());
        let _watch = token.watch(Watcher::Call(Box::new(move || sweep(key)))).ok()?;
        self.groups.insert(Group { token: token.clone(), members: Keys::default(), _watch });
        self.by_token.insert(token.identity(), key);
        Some(key)
    }

    #[inline]
    pub(crate) fn close_if_empty(&mut self, GroupKey(key): GroupKey) {
        if self.groups[key].members.is_empty() {
            self.by_token.remove(&self.groups.remove(key).token.identity());
        }
    }

    #[inline]
    pub(super) fn join(&mut self, key: Key, group: GroupKey) -> Membership {
        Membership { group, position: self.groups[group.0].members.insert(key) }
    }

    #[inline]
    pub(super) fn leave(&mut self, tasks: &mut Table<Task>, key: Key) {
        let Some(Membership { group, position }) = tasks[key].membership.take() else { return };
        self.groups[group.0].members.remove(position, |moved, position| {
            tasks[moved].membership = Some(Membership { group, position });
        });
        self.close_if_empty(group);
    }

    /// Takes any one task out of the group.
    #[inline]
    pub(super) fn pop(&mut self, tasks: &mut Table<Task>, group: GroupKey) -> Option<Key> {
        let key = self.groups.get_mut(group.0)?.members.pop()?;
        tasks[key].membership = None;
        self.close_if_empty(group);
        Some(key)
    }

    #[inline]
    pub(super) fn get(&self, group: GroupKey) -> Option<&Group> {
        self.groups.get(group.0)
    }

    #[inline]
    pub(super) fn token_of(&self, task: &Task) -> Option<&CancelToken> {
        Some(&self.groups[task.membership?.group.0].token)
    }

    /// See [`Table::chunk`].
    pub(crate) fn chunk(&self, number: usize) -> Option<Vec<GroupKey>> {
        Some(self.groups.chunk(number)?.into_iter().map(GroupKey).collect())
    }
}
