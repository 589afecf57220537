//! The timer queue: coarse buckets, sorted only when their time has come.
//!
//! It is a hierarchical timing wheel. Time is cut into ticks of 256 ns, written as base-64 numbers. A timer
//! goes into the bucket for the highest digit in which its tick differs from the cursor, so adding and
//! removing take constant time. When the first bucket comes due, the cursor moves into it, and each of its
//! timers moves to a bucket for a lower digit or to the sorted set.
//!
//! # Invariants
//!
//! 1. Apart from those in `opening`, a timer is in `sorted` if and only if its tick is at or before the
//!    cursor.
//! 2. The cursor moves only into the first bucket. That changes no other timer's bucket, which can
//!    therefore always be worked out from its deadline.

use std::{iter, mem};

use super::keys::Keys;
use super::sorted::{SortedTimers, Timer};
use crate::util::table::Key;

const TICK_BITS: u32 = 8;
const DIGIT_BITS: u32 = 6;
const BASE: usize = 1 << DIGIT_BITS;
const LEVELS: usize = (u64::BITS - TICK_BITS).div_ceil(DIGIT_BITS) as usize;

/// The most timers that are sorted in one step.
const BATCH: usize = if cfg!(test) { 3 } else { 512 };

/// The wheel holds only keys; the rest is with their owner.
pub(super) trait Timers {
    fn timer(&self, key: Key) -> Timer;
    /// The timer's index within its bucket.
    fn position(&mut self, key: Key) -> &mut u32;
}

#[derive(Default)]
pub(super) struct Wheel {
    cursor: u64,
    sorted: SortedTimers,
    /// What is left of the bucket that the cursor last moved into.
    opening: Keys,
    /// `BASE` for each level, allocated on first use.
    buckets: Vec<Bucket>,
    /// A bit for each bucket that holds a timer, and one for each level that has such a bucket.
    occupied: [u64; LEVELS],
    occupied_levels: u16,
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
            Some(index) => self.put_in_bucket(index, timer, timers),
            None => self.sorted.insert(timer),
        }
    }

    #[inline]
    pub(super) fn remove(&mut self, timers: &mut impl Timers, key: Key) {
        let (timer, position) = (timers.timer(key), *timers.position(key));
        let on_move = |moved, position| *timers.position(moved) = position;
        if self.opening.get(position) == Some(key) {
            self.opening.remove(position, on_move);
        } else if let Some(index) = self.bucket_of(timer.due) {
            self.buckets[index].keys.remove(position, on_move);
            if self.buckets[index].keys.is_empty() {
                self.mark_empty(index);
            }
        } else {
            self.sorted.remove(timer);
        }
    }

    /// No timer is due before this, and there is nothing to sort until then. `u64::MAX` if it is empty.
    #[inline]
    pub(super) fn earliest(&self) -> u64 {
        match self.sorted.first() {
            _ if !self.opening.is_empty() => 0,
            Some(first) => first.due,
            None => self.first_bucket().map_or(u64::MAX, |index| self.buckets[index].earliest),
        }
    }

    /// Takes one step towards having the first due timer in the sorted set. False if none is needed.
    #[inline]
    pub(super) fn sort_some(&mut self, timers: &mut impl Timers, now: u64) -> bool {
        if self.opening.is_empty() && self.sorted.is_empty() {
            self.open_first_bucket(now);
        }
        if self.opening.is_empty() {
            return false;
        }
        // The timers are read in a loop of their own, so that the processor can overlap the cache misses.
        let keys = Vec::from_iter(iter::from_fn(|| self.opening.pop()).take(BATCH));
        let batch = Vec::from_iter(keys.into_iter().map(|key| timers.timer(key)));
        let mut due = Vec::with_capacity(batch.len());
        for timer in batch {
            match self.bucket_of(timer.due) {
                Some(index) => self.put_in_bucket(index, timer, timers),
                None => due.push(timer),
            }
        }
        self.sorted.extend(due);
        if self.opening.is_empty() {
            self.opening = Keys::default();
        }
        true
    }

    /// The first timer, if it is due. Call [`sort_some`](Self::sort_some) until it is false first.
    #[inline]
    pub(super) fn first_due(&self, now: u64) -> Option<Timer> {
        self.sorted.first().filter(|timer| timer.due <= now)
    }

    /// The timers that are next to run, if they have all been sorted.
    pub(super) fn upcoming(&self) -> impl Iterator<Item = Key> {
        let timers = if self.opening.is_empty() { self.sorted.batch() } else { &[] };
        timers.iter().map(|timer| timer.key)
    }

    /// Moves the cursor into the first bucket, if that is due.
    fn open_first_bucket(&mut self, now: u64) {
        let Some(index) = self.first_bucket().filter(|&index| self.buckets[index].earliest <= now)
        else {
            return;
        };
        let Bucket { keys, earliest } = mem::take(&mut self.buckets[index]);
        self.mark_empty(index);
        self.cursor = earliest >> TICK_BITS;
        if keys.len() <= BATCH {
            // All that are due go straight to the sorted set.
            let last_tick = self.cursor | ((1 << (index / BASE * DIGIT_BITS as usize)) - 1);
            self.cursor = last_tick.min(now >> TICK_BITS);
        }
        self.opening = keys;
    }

    #[inline]
    fn put_in_bucket(&mut self, index: usize, timer: Timer, timers: &mut impl Timers) {
        if self.buckets.is_empty() {
            self.buckets = vec![Bucket::default(); LEVELS * BASE];
        }
        let Bucket { keys, earliest } = &mut self.buckets[index];
        *earliest = if keys.is_empty() { timer.due } else { timer.due.min(*earliest) };
        self.occupied[index / BASE] |= 1 << (index % BASE);
        self.occupied_levels |= 1 << (index / BASE);
        *timers.position(timer.key) = keys.insert(timer.key);
    }

    fn mark_empty(&mut self, index: usize) {
        self.occupied[index / BASE] &= !(1 << (index % BASE));
        if self.occupied[index / BASE] == 0 {
            self.occupied_levels &= !(1 << (index / BASE));
        }
    }

    /// `None` for a timer that belongs in `sorted`.
    #[inline]
    fn bucket_of(&self, due: u64) -> Option<usize> {
        let tick = due >> TICK_BITS;
        (tick > self.cursor).then(|| {
            let level = (tick ^ self.cursor).ilog2() / DIGIT_BITS;
            level as usize * BASE + (tick >> (level * DIGIT_BITS)) as usize % BASE
        })
    }

    #[inline]
    fn first_bucket(&self) -> Option<usize> {
        let level = self.occupied_levels.trailing_zeros() as usize;
        Some(level * BASE + self.occupied.get(level)?.trailing_zeros() as usize)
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
        /// Time passes, and only one step of sorting is taken.
        SortOnce(u64),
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
            3 => span().prop_map(|span| Step::SortOnce(span >> 4)),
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
                        now = now.saturating_add(span).min(u64::MAX - 1);
                        loop {
                            while wheel.sort_some(&mut timers, now) {}
                            let Some(timer) = wheel.first_due(now) else { break };
                            prop_assert!(timer.due <= now);
                            prop_assert_eq!(timer, sorted.remove(0));
                            wheel.remove(&mut timers, timer.key);
                        }
                        prop_assert!(sorted.iter().all(|timer| timer.due > now));
                        prop_assert!(wheel.earliest() > now);
                    }
                    Step::SortOnce(span) => {
                        now = now.saturating_add(span).min(u64::MAX - 1);
                        wheel.sort_some(&mut timers, now);
                    }
                    Step::Rewind(span) => now = now.saturating_sub(span),
                }
                let first = sorted.first().map_or(u64::MAX, |timer| timer.due);
                prop_assert!(wheel.earliest() <= first);
                if sorted.is_empty() || (exact && wheel.opening.is_empty()) {
                    prop_assert_eq!(wheel.earliest(), first);
                }
            }
        }
    }
}
