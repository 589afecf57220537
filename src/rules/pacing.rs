//! How much time work gets while the server stays busy.
//!
//! Holding work back builds a debt, and running it repays the debt. Once the debt reaches
//! `max_pause`, work gets a turn. A short gap in the traffic repays only a little, so no pattern
//! of gaps can starve the work, as it would if each gap started `max_pause` afresh.

use std::time::Duration;

use crate::time::Time;

/// The length of a turn: short enough that requests hardly queue behind it, and that the kernel
/// lets a thread that has just woken run all of it.
const TURN: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Policy {
    pub(crate) resume_after: Duration,
    pub(crate) max_pause: Duration,
    /// From 0 to 1.
    pub(crate) min_share: f64,
}

/// How far the debt can grow beyond `max_pause`. On a busy core a thread gets the CPU some time after
/// its turn is due, and that time is owed to it too.
const ARREARS: Duration = Duration::from_millis(50);

impl Policy {
    /// Whether a sleep of this length within a turn would use up all that the other tasks are owed.
    /// A shorter one counts as a step of the work, as a wait for a disk does.
    pub(crate) fn outlasts_a_turn(self, sleep: Duration) -> bool {
        sleep > scale(self.max_pause, self.min_share)
    }
}

/// What went on during a turn.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Usage {
    pub(crate) length: Duration,
    pub(crate) own_cpu: Duration,
    /// That of the process's other threads, for each core.
    pub(crate) other_cpu: Duration,
}

impl Usage {
    /// The part of the turn in which requests ran instead of the work, having taken the core or a lock
    /// from it. Time in which neither ran, as when the work waits for a disk, is the work's own.
    fn displaced(self) -> Duration {
        self.length.saturating_sub(self.own_cpu).min(self.other_cpu)
    }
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
            self.owe(passed);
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
                None => self.max_pause.saturating_sub(self.debt),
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

    /// Counts the displaced part of a turn as time that the work was held back after all. Without
    /// this, a turn among ten busy threads would be worth a tenth of its length.
    pub(crate) fn refund(&mut self, usage: Usage) {
        self.owe(usage.displaced().saturating_add(scale(usage.displaced(), self.rate)));
    }

    fn owe(&mut self, time: Duration) {
        self.debt = self.debt.saturating_add(time).min(self.max_pause.saturating_add(ARREARS));
    }

    pub(crate) fn total_paused(&self) -> Duration {
        self.total_paused
    }
}

/// How long work runs before it offers the core again, given how long the last offer took. An offer
/// is a system call, too dear for each step of a tight loop. And a busy neighbour takes a whole time
/// slice each time, which must not starve the work.
pub(crate) fn until_next_offer(last_took: Duration) -> Duration {
    (last_took / 4).clamp(Duration::from_micros(50), Duration::from_millis(4))
}

/// Saturates, and takes zero times infinity as infinite.
fn scale(duration: Duration, factor: f64) -> Duration {
    Duration::try_from_secs_f64(duration.as_secs_f64() * factor).unwrap_or(Duration::MAX)
}

#[cfg(all(test, not(offpeak_loom)))]
mod tests {
    use super::*;

    /// The pause that follows a turn of 10 ms, in which the work and the requests had this much CPU.
    fn pause_after(own_cpu: u64, other_cpu: u64) -> u128 {
        let ms = Duration::from_millis;
        let mut share =
            Share::new(Policy { resume_after: ms(10), max_pause: ms(1000), min_share: 0.1 });
        share.accrue(Time::ZERO + ms(1000), 1);
        share.grant(PacerId(1));
        share.accrue(Time::ZERO + ms(1010), 0);
        assert!(!share.end_turn(PacerId(2)) && share.end_turn(PacerId(1)));
        share.refund(Usage { length: ms(10), own_cpu: ms(own_cpu), other_cpu: ms(other_cpu) });
        share.next_change().since(Time::ZERO + ms(1010)).as_millis()
    }

    #[test]
    fn work_keeps_a_fifth_of_the_time_that_it_offers_to_a_busy_neighbour() {
        let us = Duration::from_micros;
        assert_eq!([1, 4000, 9_000_000].map(us).map(until_next_offer), [50, 1000, 4000].map(us));
    }

    #[test]
    fn only_a_sleep_that_would_repay_the_whole_debt_outlasts_a_turn() {
        let (max_pause, most) = (Duration::from_secs(1), Duration::from_millis(250));
        let policy = Policy { resume_after: Duration::ZERO, max_pause, min_share: 0.25 };
        assert!(!policy.outlasts_a_turn(most) && policy.outlasts_a_turn(most + crate::time::TICK));
    }

    #[test]
    fn a_turn_is_charged_less_only_for_what_requests_took_from_it() {
        assert_eq!(pause_after(10, 0), 90);
        assert_eq!(pause_after(10, 5), 90, "the requests had other cores");
        assert_eq!(pause_after(1, 0), 90, "the work was blocked, and so were the requests");
        assert_eq!(pause_after(4, 6), 30, "4 ms of work in a cycle of 40");
        assert_eq!(pause_after(0, 10), 0, "the work never ran");
    }
}
