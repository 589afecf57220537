//! How old the requests in flight are.
//!
//! A request does not record when it starts, as that would cost a clock read. Instead a checkpoint
//! that finds requests in flight *dates* them: they become a cohort, which had started by that time.
//! So a request can be taken for younger than it is, but never for older.

use std::collections::VecDeque;
use std::time::Duration;

use super::snapshot::Snapshot;
use super::word::Epoch;
use crate::util::time::Time;

/// How often requests are dated within `patience`, at most. This is how exact an age is.
const DATINGS: u32 = 8;

/// Past this many, the two oldest cohorts merge. It bounds the cost of ending a dated request.
const MAX_COHORTS: usize = 64;

struct Cohort {
    epoch: Epoch,
    requests: usize,
    old_at: Time,
}

pub(super) struct Cohorts {
    patience: Duration,
    /// Oldest first. None is empty.
    cohorts: VecDeque<Cohort>,
    next_dating: Time,
    last_old_end: Option<Time>,
}

impl Cohorts {
    pub(super) fn new(patience: Duration) -> Self {
        // If requests stay young for ever, their ages do not matter.
        let next_dating = if patience == Duration::MAX { Time::NEVER } else { Time::ZERO };
        Self { patience, cohorts: VecDeque::new(), next_dating, last_old_end: None }
    }

    pub(super) fn requests(&self) -> usize {
        self.cohorts.iter().map(|cohort| cohort.requests).sum()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.cohorts.is_empty()
    }

    /// The earliest time for the next call of [`add`](Self::add).
    pub(super) fn next_dating(&self) -> Time {
        self.next_dating
    }

    /// Records that the `requests` of `epoch` had all started by `now`.
    pub(super) fn add(&mut self, epoch: Epoch, requests: usize, now: Time) {
        if self.cohorts.len() == MAX_COHORTS
            && let Some(oldest) = self.cohorts.pop_front()
        {
            self.cohorts[0].requests += oldest.requests;
        }
        self.cohorts.push_back(Cohort { epoch, requests, old_at: now + self.patience });
        self.next_dating = now + self.patience / DATINGS;
    }

    /// Removes one request, of which there must be one: that of `epoch`, or with none the youngest.
    pub(super) fn remove(&mut self, epoch: Option<Epoch>, now: Time) {
        // An epoch has no cohort if that was merged, or if an end with no epoch has emptied it.
        let is_its_own = |cohort: &Cohort| epoch.is_none_or(|epoch| epoch == cohort.epoch);
        let index = self.cohorts.iter().rposition(is_its_own).unwrap_or(0);
        let cohort = &mut self.cohorts[index];
        if now >= cohort.old_at {
            self.last_old_end = Some(now);
        }
        cohort.requests -= 1;
        if cohort.requests == 0 {
            self.cohorts.remove(index);
        }
    }

    pub(super) fn describe(&self, now: Time, snapshot: &mut Snapshot) {
        snapshot.last_old_end = snapshot.last_old_end.max(self.last_old_end);
        for cohort in &self.cohorts {
            snapshot.add_cohort(cohort.old_at, now);
        }
    }
}
