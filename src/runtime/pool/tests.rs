//! The manual clock has no sprints and cannot count wake-ups, so these rules are tested here.

use super::*;

const NANO: Duration = Duration::from_nanos(1);

fn at(micros: u64) -> Time {
    Time::ZERO + Duration::from_micros(micros)
}

/// A full crew, all of whom have arrived.
fn crew<const N: usize>(may_sprint: bool) -> (Crew, [Hand; N]) {
    let mut crew = Crew::new(N, EventCount::default(), may_sprint);
    let hands = [(); N].map(|()| {
        assert!(crew.summon(at(0)) && !crew.is_alert());
        crew.hired();
        assert!(!crew.summon(at(0)) && crew.is_alert(), "one is on its way");
        crew.arrive()
    });
    assert!(!crew.summon(at(0)) && !crew.is_empty());
    (crew, hands)
}

fn short_runs(crew: &mut Crew, hand: &mut Hand, runs: u32, end: Time) {
    (0..runs).for_each(|_| crew.worked(hand, end, end));
}

fn rest(crew: &mut Crew, hand: &mut Hand, next: Time, demand: Demand) -> (Post, Listener, Time) {
    crew.rest(hand, at(0), next, demand).expect("it does not retire")
}

#[test]
fn it_takes_an_unbroken_streak_of_short_runs_to_sprint() {
    for may_sprint in [true, false] {
        let (mut crew, [mut first, second]) = crew(may_sprint);
        short_runs(&mut crew, &mut first, STREAK - 1, at(0));
        crew.worked(&mut first, at(0), at(0) + SHORT_RUN);
        short_runs(&mut crew, &mut first, STREAK - 1, at(0));
        assert!(crew.may_claim(&second, at(0)));
        short_runs(&mut crew, &mut first, 1, at(0));
        assert_eq!(crew.may_claim(&second, at(0)), !may_sprint);
        assert!(crew.may_claim(&first, at(0)));
    }
}

#[test]
fn the_watcher_stands_by_and_takes_over_when_the_sprinter_stalls() {
    let (mut crew, [mut first, mut second]) = crew(true);
    short_runs(&mut crew, &mut first, STREAK + 5, at(0));
    short_runs(&mut crew, &mut second, STREAK, at(0));
    let (post, listener, until) = rest(&mut crew, &mut second, at(0), Demand::Tasks);
    assert!(
        until == at(0) + STALL && crew.is_alert() && !crew.summon(at(0)) && !listener.is_notified()
    );
    crew.woke(&second, post);
    assert!(!crew.may_claim(&second, at(0) + (STALL - NANO)) && crew.may_claim(&second, until));
    short_runs(&mut crew, &mut second, STREAK, until);
    assert!(!crew.may_claim(&first, until));
}

#[test]
fn the_end_of_a_sprint_wakes_a_watcher_only_if_it_stands_by() {
    for standing_by in [true, false] {
        let (mut crew, [mut first, mut second]) = crew(true);
        short_runs(&mut crew, &mut first, if standing_by { STREAK } else { 0 }, at(0));
        let (_, listener, _) = rest(&mut crew, &mut second, at(900), Demand::Tasks);
        short_runs(&mut crew, &mut first, STREAK, at(0));
        rest(&mut crew, &mut first, at(900), Demand::Tasks);
        assert_eq!(listener.is_notified(), standing_by);
    }
}

#[test]
fn the_watcher_is_woken_once_and_only_for_an_earlier_time() {
    let (mut crew, [mut first, mut second]) = crew(true);
    let (_, watcher, until) = rest(&mut crew, &mut first, at(50), Demand::Tasks);
    let (_, spare, retire_at) = rest(&mut crew, &mut second, at(50), Demand::Tasks);
    assert_eq!((until, retire_at), (at(50), at(0) + KEEP_ALIVE));
    assert!(!crew.summon(at(50)) && !watcher.is_notified() && !crew.is_alert());
    assert!(
        !crew.summon(at(49)) && watcher.is_notified() && crew.is_alert() && !spare.is_notified()
    );
    let again = watcher.event().listen();
    crew.meet(Demand::Dismissed);
    assert!(!again.is_notified() && spare.is_notified());
}

#[test]
fn the_last_spare_to_sleep_is_the_first_summoned_and_a_timeout_is_no_summons() {
    let (mut crew, mut hands) = crew::<3>(true);
    let [(watcher, ..), (older, older_listener, _), (newer, newer_listener, _)] =
        hands.each_mut().map(|hand| rest(&mut crew, hand, at(50), Demand::Tasks));
    crew.woke(&hands[0], watcher);
    assert!(!crew.summon(at(50)) && newer_listener.is_notified() && !older_listener.is_notified());
    crew.woke(&hands[1], older);
    assert!(crew.is_alert());
    crew.woke(&hands[2], newer);
    assert!(!crew.is_alert());
}

#[test]
fn a_spare_that_times_out_takes_only_itself_off_the_list() {
    let (mut crew, mut hands) = crew::<3>(true);
    let [(watcher, ..), (_, older_listener, _), (newer, ..)] =
        hands.each_mut().map(|hand| rest(&mut crew, hand, at(50), Demand::Tasks));
    crew.woke(&hands[0], watcher);
    crew.woke(&hands[2], newer);
    assert!(!crew.summon(at(50)) && older_listener.is_notified());
}

#[test]
fn each_lent_place_comes_back_once_by_recall_or_by_rejoining() {
    let task = TaskId { scheduler: 0, serial: 1, key: crate::types::info::Key::new(0) };
    let (mut crew, _) = crew::<5>(true);
    [Some(task), Some(task), Some(task), Some(task), None]
        .into_iter()
        .for_each(|awaited| crew.lend(awaited));
    crew.rejoin(Some(task));
    assert_eq!(crew.size, 1);
    crew.recall(task);
    assert_eq!(crew.size, 4);
    [Some(task), Some(task), Some(task), None].into_iter().for_each(|awaited| crew.rejoin(awaited));
    assert!(crew.size == 5 && crew.lent.is_empty());
}

#[test]
fn the_last_worker_lingers_once_the_tasks_are_gone_and_then_retires() {
    let (mut crew, [mut hand]) = crew(true);
    let (post, listener, _) = rest(&mut crew, &mut hand, Time::NEVER, Demand::Tasks);
    crew.meet(Demand::None);
    assert!(listener.is_notified());
    crew.woke(&hand, post);
    let (post, listener, until) = rest(&mut crew, &mut hand, Time::NEVER, Demand::None);
    crew.meet(Demand::None);
    assert!(until == at(0) + KEEP_ALIVE && !listener.is_notified());
    crew.woke(&hand, post);
    assert!(crew.rest(&mut hand, until, Time::NEVER, Demand::None).is_none());
    crew.retire();
    assert!(crew.is_empty());
}
