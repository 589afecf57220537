//! How much time work gets while the server stays busy.
//!
//! Holding work back builds a debt, and running it repays the debt. Once the debt reaches
//! `max_pause`, work gets a turn. A short gap in the traffic repays only a little, so no pattern
//! of gaps can starve the work, as it would if each gap started `max_pause` afresh.

use std::time::Duration;

use crate::time::Time;

/// The length of a turn: short enough that requests hardly queue behind it, and that the kernel
/// lets a thread that has just woken run all of it.
const TURN: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Policy {
    pub(crate) resume_after: Duration,
    pub(crate) max_pause: Duration,
    /// From 0 to 1.
    pub(crate) min_share: f64,
}

/// Tells one pacer from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PacerId(pub(crate) u64);

/// The account that all of a scheduler's pacers share.
#[derive(Debug)]
pub(crate) struct Share {
    max_pause: Duration,
    /// The seconds of debt that one second of running repays.
    rate: f64,
    debt: Duration,
    as_of: Time,
    /// Whose turn it is. A turn lasts until its owner is back at a checkpoint, so a long step is
    /// charged in full, or until it has repaid the whole debt, so an absent owner blocks nobody.
    turn: Option<PacerId>,
    total_paused: Duration,
}

impl Share {
    pub(crate) fn new(policy: Policy) -> Self {
        Self {
            max_pause: policy.max_pause,
            rate: (1.0 - policy.min_share) / policy.min_share,
            debt: Duration::ZERO,
            as_of: Time::ZERO,
            turn: None,
            total_paused: Duration::ZERO,
        }
    }

    /// Brings the account up to `now`, given how many pacers were paused since the last call.
    pub(crate) fn accrue(&mut self, now: Time, paused: usize) {
        let passed = now.since(self.as_of);
        self.as_of = now;
        self.total_paused = self.total_paused.saturating_add(scale(passed, paused as f64));
        if paused > 0 && self.turn.is_none() {
            self.debt = self.debt.saturating_add(passed).min(self.max_pause);
        } else {
            self.debt = self.debt.saturating_sub(scale(passed, self.rate));
            self.turn = self.turn.filter(|_| !self.debt.is_zero());
        }
    }

    /// Whether a turn is there to be taken.
    pub(crate) fn is_owed(&self) -> bool {
        self.turn.is_none() && self.debt >= self.max_pause
    }

    /// When the first in line should look again, unless a turn ends sooner.
    pub(crate) fn next_change(&self) -> Time {
        self.as_of
            + match self.turn {
                Some(_) => scale(self.debt, self.rate.recip()).max(TURN),
                None => self.max_pause - self.debt,
            }
    }

    /// Lets `pacer` run although the server is busy, and returns until when. If no turn is owed,
    /// it was `max_pause` that ended the pause, and that is good for one step only.
    pub(crate) fn grant(&mut self, pacer: PacerId) -> Time {
        let length = if self.is_owed() { TURN } else { Duration::ZERO };
        self.turn.get_or_insert(pacer);
        self.as_of + length.min(scale(self.debt, self.rate.recip()))
    }

    /// Ends the turn if it is `pacer`'s, and says whether it was.
    pub(crate) fn end_turn(&mut self, pacer: PacerId) -> bool {
        self.turn.take_if(|owner| *owner == pacer).is_some()
    }

    pub(crate) fn total_paused(&self) -> Duration {
        self.total_paused
    }
}

/// Saturates, and takes zero times infinity as infinite.
fn scale(duration: Duration, factor: f64) -> Duration {
    Duration::try_from_secs_f64(duration.as_secs_f64() * factor).unwrap_or(Duration::MAX)
}
