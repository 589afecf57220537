//! The rule's properties, against work with known costs and seeded noise.

use fastrand::Rng;
use proptest::prelude::*;

use super::*;

/// In microseconds.
#[derive(Clone, Copy, Debug)]
struct Costs {
    fixed: f64,
    item: f64,
}

/// From `10^least` to `10^most`, each order of magnitude as likely as the next.
fn micros(least: f64, most: f64) -> impl Strategy<Value = f64> {
    (least..most).prop_map(|exponent| 10f64.powf(exponent))
}

/// Each call's size and time. Times vary by a fifth either way, and one in thirty is five times as long.
fn calls(size: &mut BatchSize, costs: Costs, count: usize, rng: &mut Rng) -> Vec<(usize, f64)> {
    let call = |_| {
        let noise = (0.8 + 0.4 * rng.f64()) * if rng.u8(..30) == 0 { 5.0 } else { 1.0 };
        let (items, plain) = (size.next(), costs.fixed + costs.item * size.next() as f64);
        size.record(items, Duration::from_secs_f64(plain * noise / 1e6));
        (items, plain)
    };
    (0..count).map(call).collect()
}

fn settled(costs: Costs, rng: &mut Rng) -> BatchSize {
    let mut size = BatchSize::starting_at(1);
    calls(&mut size, costs, 60, rng);
    size
}

fn median_time(calls: &[(usize, f64)]) -> f64 {
    let mut times = Vec::from_iter(calls.iter().map(|&(_, time)| time));
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

proptest! {
    #![proptest_config(support::seeded())]

    #[test]
    fn a_size_is_at_least_one_and_at_most_twice_the_last_count(
        results in prop::collection::vec((any::<usize>(), 0..64u32, any::<u64>(), 0..64u32), 0..100),
    ) {
        let mut size = BatchSize::starting_at(1);
        for (count, count_shift, nanos, time_shift) in results {
            let (offered, count) = (size.next(), count.checked_shr(count_shift).unwrap_or(0).max(1));
            size.record(count, Duration::from_nanos(nanos >> time_shift));
            prop_assert!((1..=count.min(offered).saturating_mul(2)).contains(&size.next()));
        }
    }

    #[test]
    fn with_little_fixed_cost_a_call_takes_about_a_tenth_of_a_millisecond(
        fixed in 0.0..15.0,
        item in micros(-3.0, 1.3),
        seed: u64,
    ) {
        let (costs, rng) = (Costs { fixed, item }, &mut Rng::with_seed(seed));
        let time = median_time(&calls(&mut settled(costs, rng), costs, 300, rng));
        prop_assert!((70.0..140.0).contains(&time), "{time} µs");
    }

    #[test]
    fn dear_items_go_one_at_a_time(item in micros(2.3, 6.0), seed: u64) {
        let (costs, rng) = (Costs { fixed: 1.0, item }, &mut Rng::with_seed(seed));
        let calls = calls(&mut settled(costs, rng), costs, 300, rng);
        let single = calls.iter().filter(|&&(items, _)| items == 1).count();
        prop_assert!(single > 200, "{single} of 300");
    }

    #[test]
    fn any_fixed_cost_leaves_half_of_the_speed_and_calls_no_longer_than_that_needs(
        fixed in micros(0.0, 5.0),
        item in micros(-2.0, 3.0),
        seed: u64,
    ) {
        let (costs, rng) = (Costs { fixed, item }, &mut Rng::with_seed(seed));
        let calls = calls(&mut settled(costs, rng), costs, 300, rng);
        let (items, time) = calls.iter().fold((0, 0.0), |sum, call| (sum.0 + call.0, sum.1 + call.1));
        let speed = items as f64 * item / time;
        prop_assert!(speed > 0.5, "{speed} of the full speed");
        prop_assert!(median_time(&calls) < (6.0 * fixed).max(150.0) + item);
    }

    #[test]
    fn it_shrinks_after_one_call_when_items_get_dearer(
        fixed in 0.0..15.0,
        item in micros(-3.0, 0.0),
        factor in 20.0..1000.0,
        seed: u64,
    ) {
        let rng = &mut Rng::with_seed(seed);
        let mut size = settled(Costs { fixed, item }, rng);
        let after = calls(&mut size, Costs { fixed, item: item * factor }, 2, rng);
        prop_assert!(after[1].1 < 400.0 + item * factor, "{after:?}");
    }
}
