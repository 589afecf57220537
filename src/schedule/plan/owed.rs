//! What a unique task takes over from the namesakes that came before it.

use super::Plan;
use crate::schedule::repeat::Cadence;
use crate::util::time::{Moment, Now, Time};

/// What a task that is being replaced still owes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Owed {
    /// When a run is due that has not had its last try. `None` if the next run is still to come.
    run_at: Option<Moment>,
    /// From when that run's `max_wait` counts.
    since: Option<Time>,
    oldest_trigger: Option<Time>,
}

impl Plan {
    /// `came_due` is when its next run came due, if it has.
    pub(crate) fn owed(&self, came_due: Option<Time>, now: Now) -> Owed {
        let since = self.owed_since.or(came_due);
        let next_try = self.deferred_until.or(self.retry_at).map(Moment::Mono);
        let passed_slot = self.slot.filter(|_| since.is_some() && self.has_slot_come(now));
        let latest_slot =
            passed_slot.map(|slot| self.cadence.latest(slot.plain, now).unwrap_or(slot.due()));
        let run_at = next_try
            .or(latest_slot)
            .or(self.extra_run_if_come(now))
            .or(self.taken_over)
            .or(since.map(Moment::Mono));
        Owed { run_at, since, oldest_trigger: self.oldest_trigger }
    }

    /// A series takes over an owed run. A single run already stands for it, and keeps its own time.
    pub(crate) fn inherit(&mut self, owed: Owed, now: Now) {
        self.owed_since = self.owed_since.into_iter().chain(owed.since).min();
        if let Some(run_at) = owed.run_at {
            self.taken_over = Some(earliest(self.taken_over, run_at, now));
            if !matches!(self.cadence, Cadence::Once) {
                self.extra_run = Some(earliest(self.extra_run, run_at, now));
            }
        }
        if let Some(trigger) = owed.oldest_trigger {
            self.add_trigger(trigger, now);
        }
    }

    /// A `Keep` trigger joins the next run.
    pub(crate) fn merge_trigger(&mut self, now: Now) {
        self.triggered = true;
        self.oldest_trigger.get_or_insert(now.mono);
    }

    /// For `catch_up`, a namesake's run in progress is the last run.
    pub(crate) fn note_running_namesake(&mut self, now: Now) {
        if self.options.catches_up {
            self.set_slot(self.cadence.next(Moment::Mono(now.mono), now), now);
        }
    }

    /// The next run stands for a trigger from `time`.
    pub(super) fn add_trigger(&mut self, time: Time, now: Now) {
        self.oldest_trigger = Some(self.oldest_trigger.map_or(time, |oldest| oldest.min(time)));
        if let Some(limit) = self.options.max_delay {
            self.extra_run = Some(earliest(self.extra_run, Moment::Mono(time + limit), now));
        }
    }
}

fn earliest(known: Option<Moment>, new: Moment, now: Now) -> Moment {
    known.map_or(new, |known| now.earlier(known, new))
}
