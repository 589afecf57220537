//! What the controller makes of the requests that it sees: their time, their delays and their bursts.

use std::ops::Range;
use std::time::Duration;

use support::{ms, secs, us};

use super::{ZERO, at};
use crate::load::{OldRequests, Snapshot};
use crate::pacing::controller::observed::{Interval, Observed};
use crate::pacing::controller::polling::Polling;
use crate::pacing::controller::quiet::{Delays, QuietBudget, Steps};
use crate::pacing::controller::yields::Yields;
use crate::util::time::{TICK, Time};

const PATIENCE: Duration = ms(10);

#[test]
fn requests_are_charged_their_time_in_flight_and_a_little_for_each() {
    let mut observed = Observed::default();
    let mut update = |now, has_young, ends, undated_time| {
        let generation = observed.load.generation.after(ends);
        let load = Snapshot { has_young, generation, undated_time, ..Snapshot::default() };
        observed.update(at(now), load, PATIENCE).request_time
    };
    assert_eq!(update(ms(10), true, 0, ZERO), ZERO);
    assert_eq!(update(ms(14), false, 2, ms(4)), us(4200));
    assert_eq!(update(ms(20), false, 1, ms(7)), us(3100));
    assert_eq!((observed.request_time, observed.free_clock), (us(7300), at(ms(13))));
    assert_eq!(observed.when_free_clock_shows(at(ms(15))), at(ms(22)));
}

/// A young request, and two that became old at these times.
fn aged_at(before_latest: u64, latest: u64) -> Snapshot {
    let (first, latest) = (at(ms(before_latest)), at(ms(latest)));
    let old = OldRequests { first, latest, before_latest: Some(first) };
    Snapshot { has_young: true, old: Some(old), ..Snapshot::default() }
}

fn piles_up(load: Snapshot, now: u64) -> bool {
    let mut observed = Observed::default();
    observed.update(at(ms(now)), load, PATIENCE);
    !observed.has_young()
}

#[test]
fn requests_pile_up_while_they_become_old_within_five_times_patience_of_each_other() {
    assert!(piles_up(aged_at(100, 149), 198));
    assert!(!piles_up(aged_at(100, 149), 199));
    assert!(!piles_up(aged_at(100, 150), 150));
}

#[test]
fn they_do_not_if_an_old_one_has_ended_meanwhile_or_within_patience() {
    let with_end = |end| Snapshot { last_old_end: Some(at(ms(end))), ..aged_at(100, 105) };
    assert!(piles_up(with_end(99), 109));
    assert!(!piles_up(with_end(99), 108));
    assert!(!piles_up(with_end(100), 120));
}

#[test]
fn a_request_that_joins_a_pile_up_neither_stops_the_free_clock_nor_counts_as_newly_old() {
    let mut observed = Observed::default();
    observed.update(at(ms(110)), aged_at(100, 110), PATIENCE);
    observed.update(at(ms(120)), aged_at(110, 120), PATIENCE);
    assert_eq!((observed.free_clock, observed.last_aged), (at(ms(120)), at(ms(110))));
}

#[test]
fn the_quiet_is_ten_steps_up_to_10_ms_and_none_for_short_steps() {
    let quiet = [us(199), us(200), ms(2)].map(|length| {
        let mut steps = Steps::default();
        steps.record(length, ZERO);
        steps.quiet()
    });
    assert_eq!(quiet, [ZERO, ms(2), ms(10)]);
}

#[test]
fn the_length_of_steps_is_the_least_of_three_and_leaves_out_what_requests_may_have_taken() {
    let mut steps = Steps::default();
    let lengths = [(10, 0), (5, 1), (20, 0), (20, 0), (20, 4)].map(|(wall, request_time)| {
        steps.record(ms(wall), ms(request_time));
        steps.length()
    });
    assert_eq!(lengths, [10, 5, 5, 5, 16].map(ms));
}

fn step() -> Range<Time> {
    at(ms(10))..at(ms(20))
}

const JUST_BEFORE_ITS_END: Duration = us(19_940);

fn ended(end: Duration, last_length: Duration) -> Snapshot {
    Snapshot { last_end: Some(at(end)), last_length, ..Snapshot::default() }
}

#[test]
fn a_request_has_waited_if_it_took_a_millisecond_longer_than_the_quickest_of_late() {
    let histories: [(&[u64], u64); 4] =
        [(&[], 0), (&[800, 1000], 400), (&[800, 1000, 0], 400), (&[800, 1000, 100], 100)];
    for (earlier, usual) in histories {
        let quiet_from = [us(usual + 1000), us(usual + 1001)].map(|length| {
            let mut delays = Delays::new();
            earlier.iter().for_each(|&length| delays.observe(&ended(ms(1), us(length))));
            delays.observe(&ended(ms(15), length));
            delays.quiet_from(&step(), false)
        });
        assert_eq!(quiet_from, [JUST_BEFORE_ITS_END, ms(15)].map(at), "after {earlier:?}");
    }
}

#[test]
fn a_slow_request_that_ended_before_the_step_did_not_wait_for_it() {
    let mut delays = Delays::new();
    delays.observe(&ended(ms(10), ms(5)));
    assert_eq!(delays.quiet_from(&step(), false), at(JUST_BEFORE_ITS_END));
}

#[test]
fn where_most_requests_are_served_in_mid_step_only_one_in_flight_calls_for_quiet() {
    let mut delays = Delays::new();
    let mut calls_for_quiet_after = |end| {
        delays.depart(&step(), &ended(end, ZERO));
        assert_eq!(delays.quiet_from(&step(), true), at(JUST_BEFORE_ITS_END));
        delays.quiet_from(&step(), false) != Time::NEVER
    };
    assert_eq!([ms(15); 5].map(&mut calls_for_quiet_after), [true; 5]);
    assert!(calls_for_quiet_after(ms(10)), "this step met no request");
    assert!(!calls_for_quiet_after(JUST_BEFORE_ITS_END - TICK));
    assert!(calls_for_quiet_after(JUST_BEFORE_ITS_END));
}

#[test]
fn the_budget_for_quiet_lasts_100_ms_and_is_earned_back_by_three_times_as_much_work() {
    let mut budget = QuietBudget::full();
    budget.earn(secs(1));
    budget.spend(ms(99));
    assert!(!budget.is_spent());
    budget.spend(ms(11));
    budget.earn(ms(30));
    assert!(budget.is_spent());
    budget.earn(us(3));
    assert!(!budget.is_spent());
}

#[track_caller]
fn assert_next_yield(yields: &Yields, time: Duration) {
    assert_eq!([time - TICK, time].map(|time| yields.is_due(at(time))), [false, true]);
}

#[test]
fn after_a_yield_that_went_to_a_neighbour_there_is_none_for_six_times_as_long() {
    let after = |length, ended, request_time| {
        let mut yields = Yields::default();
        yields.observe(Interval { length, ended, request_time }, at(secs(1)));
        yields.end(length, at(secs(1)));
        yields
    };
    assert_next_yield(&after(us(500), 0, ZERO), secs(1) + us(50));
    assert_next_yield(&after(us(501), 0, ZERO), secs(1) + us(3006));
    assert_next_yield(&after(ms(5), 2, ms(1)), secs(1) + ms(18));
    assert_next_yield(&after(secs(1), 0, ZERO), secs(1) + ms(50));
}

#[test]
fn after_a_yield_that_went_to_another_task_there_is_none_for_half_of_its_step() {
    for (took, next) in [(ms(10), ms(2)), (ms(1), us(500))] {
        let mut yields = Yields::default();
        yields.begin(ms(4));
        yields.end(took, at(secs(1)));
        assert_next_yield(&yields, secs(1) + next);
    }
}

/// A look at the load that finds one request ended and another in flight.
const FUTILE: Interval = Interval { length: ms(5), ended: 1, request_time: ZERO };

#[test]
fn after_three_futile_looks_the_watcher_polls_ever_more_slowly() {
    let mut polling = Polling::default();
    let intervals = [1, 0, 1, 1, 0, 1, 1, 1, 1].map(|ended| {
        polling.observe(Interval { length: ms(1), ended, ..FUTILE }, true, true);
        polling.interval().unwrap_or_default()
    });
    assert_eq!(intervals, [0, 0, 0, 100, 200, 400, 800, 1600, 2000].map(us));
}

#[test]
fn it_stops_polling_when_work_runs_or_requests_stop_ending() {
    let after = |interval, was_held, has_young| {
        let mut polling = Polling::default();
        (0..3).for_each(|_| polling.observe(FUTILE, true, true));
        polling.observe(interval, was_held, has_young);
        polling.interval()
    };
    assert_eq!(after(FUTILE, false, true), None);
    assert_eq!(after(Interval { length: ms(2), ended: 0, ..FUTILE }, true, true), None);
    assert_eq!(after(FUTILE, true, false), Some(us(100)));
}
