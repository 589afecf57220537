//! How many items to do in the next batch. The rule is pure: counts and times go in, and a size comes out.
//!
//! A call is taken to cost a fixed time, such as that of a commit, plus a time for each item. Two calls in a
//! row that differ in size give an estimate of the fixed part. Every few calls one is made a different size
//! for that purpose, and the median of the latest estimates is used.

use std::collections::VecDeque;
use std::time::Duration;

/// How long a call should take.
const TARGET: Duration = Duration::from_micros(100);
/// The items get at least this many times the fixed cost, which keeps three quarters of the full speed.
const ITEMS_OVER_FIXED: u32 = 3;
const ESTIMATES: usize = 7;
const CALLS_PER_ESTIMATE: u32 = 8;

#[derive(Clone, Copy, Debug)]
struct Call {
    count: usize,
    time: Duration,
}

#[derive(Debug)]
pub(super) struct BatchSize {
    next: usize,
    last: Option<Call>,
    fixed_costs: VecDeque<Duration>,
    calls_since_estimate: u32,
}

impl BatchSize {
    pub(super) fn starting_at(size: usize) -> Self {
        Self { next: size, last: None, fixed_costs: VecDeque::new(), calls_since_estimate: 0 }
    }

    pub(super) fn next(&self) -> usize {
        self.next
    }

    /// The call that was offered [`next`](Self::next) items did `count` of them in `time`.
    pub(super) fn record(&mut self, count: usize, time: Duration) {
        let call = Call { count: count.clamp(1, self.next), time };
        self.calls_since_estimate = self.calls_since_estimate.saturating_add(1);
        if let Some(fixed) = self.last.replace(call).and_then(|last| fixed_cost(last, call)) {
            self.fixed_costs.push_front(fixed);
            self.fixed_costs.truncate(ESTIMATES);
            self.calls_since_estimate = 0;
        }

        let fixed = self.median_fixed_cost();
        let for_items = TARGET.saturating_sub(fixed).max(fixed.saturating_mul(ITEMS_OVER_FIXED));
        // If the items seem to have taken no time, this is infinite, and the cast saturates.
        let fitting = call.count as f64 * for_items.div_duration_f64(time.saturating_sub(fixed));
        self.next = (fitting.round() as usize).clamp(1, call.count.saturating_mul(2));

        let patience = if self.fixed_costs.len() < 3 { 1 } else { CALLS_PER_ESTIMATE };
        if self.calls_since_estimate >= patience && !differ_enough(call.count, self.next) {
            self.next = if call.count == 1 { 2 } else { call.count.div_ceil(2) };
        }
    }

    fn median_fixed_cost(&self) -> Duration {
        let mut costs = Vec::from_iter(self.fixed_costs.iter().copied());
        costs.sort_unstable();
        costs.get(costs.len().saturating_sub(1) / 2).copied().unwrap_or_default()
    }
}

/// The time of a call with no items, by the straight line through these two.
fn fixed_cost(first: Call, second: Call) -> Option<Duration> {
    if !differ_enough(first.count, second.count) {
        return None;
    }
    let (small, large) = if first.count < second.count { (first, second) } else { (second, first) };
    let items_in_small = small.count as f64 / (large.count - small.count) as f64;
    let items_time = large.time.saturating_sub(small.time).mul_f64(items_in_small);
    Some(small.time.min(large.time).saturating_sub(items_time))
}

/// Whether one is at least half as large again as the other. Otherwise noise would swamp an estimate.
fn differ_enough(first: usize, second: usize) -> bool {
    first.abs_diff(second) >= first.min(second).div_ceil(2)
}

#[cfg(all(test, not(offpeak_loom)))]
mod tests;
