//! The timer queue: coarse buckets, sorted only when their time has come.
//!
//! Time is cut into ticks of about a millisecond, written as base-64 numbers. A timer goes into the
//! bucket for the highest digit in which its tick differs from the cursor. Adding and removing thus
//! take constant time, and four bytes. When the first bucket comes due, the cursor moves into it
//! and its timers are dealt out again, each to a lower digit or to the sorted set.
//!
//! # Invariants
//!
//! 1. A timer is in `near` if and only if its tick is at or before the cursor.
//! 2. The cursor moves only into the first bucket. That changes no other timer's bucket, which can
//!    therefore always be worked out from its deadline.

use std::mem;

use super::keys::Keys;
use super::near::{Near, Timer};
use crate::util::table::Key;

const TICK_BITS: u32 = 20;
const DIGIT_BITS: u32 = 6;
const BASE: usize = 1 << DIGIT_BITS;
const LEVELS: usize = (u64::BITS - TICK_BITS).div_ceil(DIGIT_BITS) as usize;

/// The wheel holds only keys; the rest is with their owner.
pub(super) trait Timers {
    fn timer(&self, key: Key) -> Timer;
    /// The timer's index within its bucket.
    fn position(&mut self, key: Key) -> &mut u32;
}

#[derive(Default)]
pub(super) struct Wheel {
    cursor: u64,
    near: Near,
    /// `BASE` for each level, allocated on first use.
    buckets: Vec<Bucket>,
    /// A bit for each bucket that holds a timer.
    occupied: [u64; LEVELS],
}

#[derive(Clone, Default)]
struct Bucket {
    keys: Keys,
    /// No timer here is due before this. Removing a timer leaves it alone.
    earliest: u64,
}

impl Wheel {
    #[inline]
    pub(super) fn insert(&mut self, timers: &mut impl Timers, key: Key) {
        let timer = timers.timer(key);
        match self.bucket_of(timer.due) {
            Some(index) => *timers.position(key) = self.push(index, timer),
            None => self.near.insert(timer),
        }
    }

    #[inline]
    pub(super) fn remove(&mut self, timers: &mut impl Timers, key: Key) {
        let timer = timers.timer(key);
        let Some(index) = self.bucket_of(timer.due) else {
            return self.near.remove(timer);
        };
        let keys = &mut self.buckets[index].keys;
        keys.remove(*timers.position(key));
        if keys.is_empty() {
            self.occupied[index / BASE] &= !(1 << (index % BASE));
        }
    }

    /// No timer is due before this. It is exact unless the first timer has been removed.
    pub(super) fn earliest(&self) -> Option<u64> {
        let near = self.near.first().map(|timer| timer.due);
        near.or_else(|| Some(self.buckets[self.first_bucket()?].earliest))
    }

    /// The first timer, if it is due.
    pub(super) fn first_due(&mut self, timers: &mut impl Timers, now: u64) -> Option<Timer> {
        while self.near.first().is_none() {
            let index = self.first_bucket().filter(|&index| self.buckets[index].earliest <= now)?;
            self.open(timers, index);
        }
        self.near.first().filter(|timer| timer.due <= now)
    }

    /// See [`Near::batch_ahead`].
    #[inline]
    pub(super) fn batch_ahead(&self) -> impl Iterator<Item = Key> + Clone {
        self.near.batch_ahead()
    }

    /// Moves the cursor into the first bucket, while `near` is empty.
    fn open(&mut self, timers: &mut impl Timers, index: usize) {
        let Bucket { keys, earliest } = mem::take(&mut self.buckets[index]);
        self.occupied[index / BASE] &= !(1 << (index % BASE));
        self.cursor = earliest >> TICK_BITS;
        let near = keys.iter_from(0).filter_map(|(_, key)| {
            let timer = timers.timer(key);
            let Some(index) = self.bucket_of(timer.due) else {
                return Some(timer.into());
            };
            *timers.position(key) = self.push(index, timer);
            None
        });
        self.near = Near::new(near.collect());
    }

    #[inline]
    fn push(&mut self, index: usize, timer: Timer) -> u32 {
        if self.buckets.is_empty() {
            self.buckets = vec![Bucket::default(); LEVELS * BASE];
        }
        let Bucket { keys, earliest } = &mut self.buckets[index];
        *earliest = if keys.is_empty() { timer.due } else { timer.due.min(*earliest) };
        self.occupied[index / BASE] |= 1 << (index % BASE);
        keys.insert(timer.key)
    }

    /// `None` for a timer that belongs in `near`.
    #[inline]
    fn bucket_of(&self, due: u64) -> Option<usize> {
        let tick = due >> TICK_BITS;
        (tick > self.cursor).then(|| {
            let level = (tick ^ self.cursor).ilog2() / DIGIT_BITS;
            level as usize * BASE + (tick >> (level * DIGIT_BITS)) as usize % BASE
        })
    }

    fn first_bucket(&self) -> Option<usize> {
        let level = self.occupied.iter().position(|&bits| bits != 0)?;
        Some(level * BASE + self.occupied[level].trailing_zeros() as usize)
    }
}

#[cfg(all(test, not(offpeak_loom)))]
mod tests {
    use proptest::prelude::*;

    use super::*;

    impl Timers for Vec<(Timer, u32)> {
        fn timer(&self, key: Key) -> Timer {
            self[key.index()].0
        }

        fn position(&mut self, key: Key) -> &mut u32 {
            &mut self[key.index()].1
        }
    }

    #[derive(Clone, Debug)]
    enum Step {
        Add(u64),
        Remove(usize),
        Advance(u64),
        /// Only a wall clock does this.
        Rewind(u64),
    }

    /// From nanoseconds to centuries, each order of magnitude as likely as the next, with ties.
    fn span() -> impl Strategy<Value = u64> {
        (any::<u64>(), 0..64u32, any::<bool>())
            .prop_map(|(bits, shift, round)| if round { 1 << shift } else { bits >> shift })
    }

    fn step() -> impl Strategy<Value = Step> {
        prop_oneof![
            8 => span().prop_map(Step::Add),
            3 => any::<usize>().prop_map(Step::Remove),
            3 => span().prop_map(|span| Step::Advance(span >> 4)),
            1 => span().prop_map(|span| Step::Rewind(span >> 4)),
        ]
    }

    proptest! {
        #![proptest_config(support::seeded())]

        #[test]
        fn agrees_with_a_sorted_list(steps in prop::collection::vec(step(), 0..200)) {
            let (mut wheel, mut timers) = (Wheel::default(), Vec::new());
            let (mut sorted, mut now) = (Vec::new(), 0u64);
            let mut exact = true;
            for step in steps {
                match step {
                    Step::Add(delay) => {
                        let (key, serial) = (Key::new(timers.len()), timers.len() as u64);
                        let timer = Timer { due: now.saturating_add(delay), serial, key };
                        timers.push((timer, 0));
                        wheel.insert(&mut timers, key);
                        sorted.push(timer);
                        sorted.sort();
                    }
                    Step::Remove(_) if sorted.is_empty() => {}
                    Step::Remove(index) => {
                        wheel.remove(&mut timers, sorted.remove(index % sorted.len()).key);
                        exact = false;
                    }
                    Step::Advance(span) => {
                        now = now.saturating_add(span);
                        while let Some(timer) = wheel.first_due(&mut timers, now) {
                            prop_assert!(timer.due <= now);
                            prop_assert_eq!(timer, sorted.remove(0));
                            wheel.remove(&mut timers, timer.key);
                        }
                        prop_assert!(sorted.iter().all(|timer| timer.due > now));
                        prop_assert!(wheel.earliest().is_none_or(|earliest| earliest > now));
                    }
                    Step::Rewind(span) => now = now.saturating_sub(span),
                }
                let first = sorted.first().map(|timer| timer.due);
                prop_assert_eq!(wheel.earliest().is_some(), first.is_some());
                prop_assert!(wheel.earliest() <= first && (!exact || wheel.earliest() == first));
            }
        }
    }
}
