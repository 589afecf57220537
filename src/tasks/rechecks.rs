//! When `until`, `max_wait` or `skip_if_late` next passes for a task.

use std::collections::BTreeSet;

use crate::schedule::requirements::RecheckAt;
use crate::util::table::Key;
use crate::util::time::{Moment, Now, Time, Wall};

/// Monotonic times sort before wall-clock times.
#[derive(Default)]
pub(super) struct Rechecks(BTreeSet<(Moment, Key)>);

impl Rechecks {
    pub(super) fn replace(&mut self, key: Key, old: RecheckAt, new: RecheckAt) {
        for moment in old.moments() {
            self.0.remove(&(moment, key));
        }
        self.0.extend(new.moments().map(|moment| (moment, key)));
    }

    /// A task whose time has come. It stays here until it is replaced.
    #[inline]
    pub(super) fn first_due(&self, now: Now) -> Option<Key> {
        if self.0.is_empty() {
            return None;
        }
        self.firsts().find(|&(moment, _)| now.since(moment).is_some()).map(|(_, key)| key)
    }

    #[inline]
    pub(super) fn earliest(&self) -> RecheckAt {
        if self.0.is_empty() {
            return RecheckAt::NEVER;
        }
        self.firsts().fold(RecheckAt::NEVER, |earliest, (moment, _)| earliest.or_at(moment))
    }

    /// The first entry on each time line.
    fn firsts(&self) -> impl Iterator<Item = (Moment, Key)> {
        let starts = [Moment::Mono(Time::ZERO), Moment::Wall(Wall::ZERO)].into_iter();
        starts.filter_map(|start| self.0.range((start, Key::FIRST)..).next().copied())
    }
}
