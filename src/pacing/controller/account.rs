//! When work is next owed a turn, although requests hold it back.
//!
//! The account is a countdown from `max_pause`. It falls while work is held back, and a turn is due at
//! zero. Running puts it up again, by so much that work gets `min_share` of the time. A short gap in
//! the traffic puts it up only a little, so no pattern of gaps can starve the work, as it would if each
//! gap started `max_pause` afresh.

use std::time::Duration;

use super::Policy;
use crate::util::time::scale;

/// How far the countdown can fall below zero. On a busy core a thread gets the CPU some time after its
/// turn is due, and that time is owed to it too.
const ARREARS: Duration = Duration::from_millis(50);

/// What the countdown was put up by in advance.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Deposit(Duration);

impl Deposit {
    pub(super) fn lasts(self) -> Duration {
        self.0
    }
}

#[derive(Debug)]
pub(super) struct Account {
    min_share: f64,
    /// The countdown, plus [`ARREARS`].
    level: Duration,
    /// The level at which the countdown is `max_pause`.
    full: Duration,
}

impl Account {
    pub(super) fn new(policy: Policy) -> Self {
        let full = policy.max_pause.saturating_add(ARREARS);
        Self { min_share: policy.min_share, level: full, full }
    }

    /// How much longer work must be held back before it is owed a turn.
    pub(super) fn countdown(&self) -> Duration {
        self.level.saturating_sub(ARREARS)
    }

    /// Work was held back, or was in a turn, for this long.
    pub(super) fn count_down(&mut self, time: Duration) {
        self.level = self.level.saturating_sub(time);
    }

    /// Work ran for this long with no request to hold it back.
    pub(super) fn ran_freely(&mut self, time: Duration) {
        if !time.is_zero() {
            let rise = self.price(time).saturating_sub(time);
            self.level = self.level.saturating_add(rise).min(self.full);
        }
    }

    /// Pays in advance for `work` in a turn.
    pub(super) fn prepay(&mut self, work: Duration, deposit: &mut Deposit) {
        let amount =
            self.price(work).min(self.full.saturating_add(work).saturating_sub(self.level));
        self.level += amount;
        deposit.0 = deposit.0.saturating_add(amount);
    }

    /// Pays for the `work` that a turn came to, and takes its deposit back.
    pub(super) fn settle(&mut self, work: Duration, deposit: Deposit) {
        let level = self.level.saturating_add(self.price(work)).saturating_sub(deposit.0);
        self.level = level.min(self.full);
    }

    /// `work / min_share`, or `Duration::MAX` if the share is zero.
    fn price(&self, work: Duration) -> Duration {
        scale(work, self.min_share.recip())
    }
}
