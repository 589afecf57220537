//! The tasks of each token.
//!
//! The scheduler watches a token once, however many tasks share it, and keeps a list of those
//! tasks. A group, and its hold on the token, ends with its last task.

use std::collections::HashMap;
use std::hint::black_box;
use std::sync::Arc;

use slab::Slab;

use super::keys::Keys;
use super::task::Task;
use crate::cancel::{CancelToken, Watch, Watcher};
use crate::util::table::Key;

/// Called with a [`GroupKey`]'s index when its token is cancelled.
pub(crate) type OnCancel = Arc<dyn Fn(usize) + Send + Sync>;

/// Keys are reused, so one that was kept outside the lock may name another group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct GroupKey(Key);

impl GroupKey {
    pub(crate) fn new(index: usize) -> Self {
        Self(Key::new(index))
    }
}

#[derive(Clone, Copy)]
pub(super) struct Membership {
    group: GroupKey,
    /// The task's index among the members.
    position: u32,
}

struct Group {
    token: CancelToken,
    members: Keys,
    /// How far the sweep has come. No task joins a group that has been cancelled.
    swept: usize,
    _watch: Watch,
}

pub(super) struct Groups {
    groups: Slab<Group>,
    by_token: HashMap<usize, GroupKey>,
    /// Spares the map when tasks are added in a row with one token.
    recent: Option<(usize, GroupKey)>,
    on_cancel: OnCancel,
}

impl Groups {
    pub(super) fn new(on_cancel: OnCancel) -> Self {
        Self { groups: Slab::new(), by_token: HashMap::new(), recent: None, on_cancel }
    }

    /// The token's group, which must be joined or [closed](Self::close_if_empty) before the lock is
    /// let go. `None` if the token is cancelled; if that happens later, `on_cancel` is called.
    #[inline]
    pub(super) fn open(&mut self, token: &CancelToken) -> Option<GroupKey> {
        if token.is_cancelled() {
            return None;
        }
        match self.recent {
            Some((identity, group)) if identity == token.identity() => Some(group),
            _ => self.look_up(token),
        }
    }

    fn look_up(&mut self, token: &CancelToken) -> Option<GroupKey> {
        let identity = token.identity();
        let group = match self.by_token.get(&identity) {
            Some(&group) => group,
            None => {
                let index = self.groups.vacant_key();
                let _watch = token
                    .watch(Watcher::Call({
                        let f = self.on_cancel.clone();
                        Box::new(move || f(index))
                    }))
                    .ok()?;
                self.groups.insert(Group {
                    token: token.clone(),
                    members: Keys::default(),
                    swept: 0,
                    _watch,
                });
                self.by_token.insert(identity, GroupKey::new(index));
                GroupKey::new(index)
            }
        };
        self.recent = Some((identity, group));
        Some(group)
    }

    #[inline]
    pub(super) fn close_if_empty(&mut self, GroupKey(group): GroupKey) {
        if self.groups[group.index()].members.is_empty() {
            self.by_token.remove(&self.groups.remove(group.index()).token.identity());
            self.recent = None;
        }
    }

    #[inline]
    pub(super) fn join<J>(&mut self, task: &mut Task<J>, key: Key, group: GroupKey) {
        let position = self.groups[group.0.index()].members.insert(key);
        task.membership = Some(Membership { group, position });
    }

    #[inline]
    pub(super) fn leave<J>(&mut self, task: &mut Task<J>) {
        if let Some(Membership { group, position }) = task.membership.take() {
            self.groups[group.0.index()].members.remove(position);
            self.close_if_empty(group);
        }
    }

    #[inline]
    pub(super) fn token_of<J>(&self, task: &Task<J>) -> Option<&CancelToken> {
        Some(&self.groups[task.membership?.group.0.index()].token)
    }

    /// Brings the task's entry among the members into the processor's cache.
    #[inline]
    pub(super) fn fetch<J>(&self, task: &Task<J>) {
        if let Some(Membership { group, position }) = task.membership {
            black_box(self.groups[group.0.index()].members.get(position));
        }
    }

    /// The next task to sweep, if the group is still there and its token passes `doomed`.
    pub(super) fn next_if(
        &mut self,
        GroupKey(group): GroupKey,
        doomed: impl FnOnce(&CancelToken) -> bool,
    ) -> Option<Key> {
        let group = self.groups.get_mut(group.index()).filter(|group| doomed(&group.token))?;
        let (position, key) = group.members.iter_from(group.swept).next()?;
        group.swept = position;
        Some(key)
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = GroupKey> {
        self.groups.iter().map(|(index, _)| GroupKey::new(index))
    }
}
