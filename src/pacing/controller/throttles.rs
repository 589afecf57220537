//! The most of the time that work may have, by the user's order.
//!
//! While a throttle is in force, work runs only in [turns](super::turns). Each adds its work to a debt,
//! which time pays off at the rate of the share, and the next turn is due when nothing is owed.

use std::collections::BTreeSet;
use std::time::Duration;

/// A thread that gets the CPU this much after its turn is due has lost nothing.
const ARREARS: Duration = Duration::from_millis(50);

/// Tells one throttle from another, and sorts them by share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ThrottleKey {
    /// The bits of floats that are not negative sort as the floats do.
    share_bits: u64,
    number: u64,
}

impl ThrottleKey {
    /// `share` is from 0 to 1.
    pub(crate) fn new(share: f64, number: u64) -> Self {
        Self { share_bits: share.to_bits(), number }
    }

    pub(crate) fn share(self) -> f64 {
        f64::from_bits(self.share_bits)
    }
}

#[derive(Debug, Default)]
pub(super) struct Throttles {
    live: BTreeSet<ThrottleKey>,
    /// In seconds of work. It is negative while there are arrears.
    debt: f64,
    /// If set, no throttle has any effect.
    is_lifted: bool,
}

impl Throttles {
    /// The smallest share, if there is a throttle.
    pub(super) fn share(&self) -> Option<f64> {
        self.live.first().filter(|_| !self.is_lifted).map(|key| key.share())
    }

    pub(super) fn lift(&mut self) {
        self.is_lifted = true;
    }

    pub(super) fn add(&mut self, key: ThrottleKey) {
        self.live.insert(key);
        self.debt = self.debt.max(0.0);
    }

    /// If that raises the share, the debt is forgiven.
    pub(super) fn remove(&mut self, key: ThrottleKey) {
        let before = self.share();
        self.live.remove(&key);
        if self.share() != before {
            self.debt = 0.0;
        }
    }

    /// How long until a turn may start.
    pub(super) fn countdown(&self) -> Duration {
        match self.share() {
            None => Duration::ZERO,
            Some(share) => {
                Duration::try_from_secs_f64(self.debt.max(0.0) / share).unwrap_or(Duration::MAX)
            }
        }
    }

    /// `is_wanted` if a thread had a turn in that time, or waited for one.
    pub(super) fn count_down(&mut self, time: Duration, is_wanted: bool) {
        let share = self.share().unwrap_or_default();
        let least = if is_wanted { -ARREARS.as_secs_f64() * share } else { 0.0 };
        self.debt = (self.debt - time.as_secs_f64() * share).max(least);
    }

    /// Adds `work` to the debt, in place of what was `prepaid` for it.
    pub(super) fn charge(&mut self, work: Duration, prepaid: Duration) {
        if self.share().is_some() {
            self.debt += work.as_secs_f64() - prepaid.as_secs_f64();
            self.count_down(Duration::ZERO, true);
        }
    }
}
