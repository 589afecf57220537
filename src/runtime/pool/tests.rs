//! The manual clock has no sprints and cannot count wake-ups, so these rules are tested here.

use super::*;

const NANO: Duration = Duration::from_nanos(1);

fn at(micros: u64) -> Time {
    Time::ZERO + Duration::from_micros(micros)
}

/// A full crew, all of whom have arrived.
fn pool<const N: usize>(may_sprint: bool) -> (WorkerPool, [WorkerState; N]) {
    let mut pool = WorkerPool::new(N, EventCount::default(), may_sprint);
    let workers = [(); N].map(|()| {
        assert!(pool.wake_worker(at(0)) && !pool.is_alert());
        pool.hired();
        assert!(!pool.wake_worker(at(0)) && pool.is_alert(), "one is on its way");
        pool.arrive()
    });
    assert!(!pool.wake_worker(at(0)) && !pool.is_empty());
    (pool, workers)
}

fn short_runs(pool: &mut WorkerPool, worker: &mut WorkerState, runs: u32, end: Time) {
    (0..runs).for_each(|_| pool.worked(worker, end, end));
}

fn rest(
    pool: &mut WorkerPool,
    worker: &mut WorkerState,
    next: Time,
    demand: Demand,
) -> (Role, Listener, Time) {
    pool.rest(worker, at(0), next, demand).expect("it does not retire")
}

#[test]
fn it_takes_an_unbroken_streak_of_short_runs_to_sprint() {
    for may_sprint in [true, false] {
        let (mut pool, [mut first, second]) = pool(may_sprint);
        short_runs(&mut pool, &mut first, STREAK - 1, at(0));
        pool.worked(&mut first, at(0), at(0) + SHORT_RUN);
        short_runs(&mut pool, &mut first, STREAK - 1, at(0));
        assert!(pool.may_claim(&second, at(0)));
        short_runs(&mut pool, &mut first, 1, at(0));
        assert_eq!(pool.may_claim(&second, at(0)), !may_sprint);
        assert!(pool.may_claim(&first, at(0)));
    }
}

#[test]
fn the_watcher_stands_by_and_takes_over_when_the_sprinter_stalls() {
    let (mut pool, [mut first, mut second]) = pool(true);
    short_runs(&mut pool, &mut first, STREAK + 5, at(0));
    short_runs(&mut pool, &mut second, STREAK, at(0));
    let (role, listener, until) = rest(&mut pool, &mut second, at(0), Demand::Tasks);
    assert!(
        until == at(0) + STALL
            && pool.is_alert()
            && !pool.wake_worker(at(0))
            && !listener.is_notified()
    );
    pool.woke(&second, role);
    assert!(!pool.may_claim(&second, at(0) + (STALL - NANO)) && pool.may_claim(&second, until));
    short_runs(&mut pool, &mut second, STREAK, until);
    assert!(!pool.may_claim(&first, until));
}

#[test]
fn the_end_of_a_sprint_wakes_a_watcher_only_if_it_stands_by() {
    for standing_by in [true, false] {
        let (mut pool, [mut first, mut second]) = pool(true);
        short_runs(&mut pool, &mut first, if standing_by { STREAK } else { 0 }, at(0));
        let (_, listener, _) = rest(&mut pool, &mut second, at(900), Demand::Tasks);
        short_runs(&mut pool, &mut first, STREAK, at(0));
        rest(&mut pool, &mut first, at(900), Demand::Tasks);
        assert_eq!(listener.is_notified(), standing_by);
    }
}

#[test]
fn the_watcher_is_woken_once_and_only_for_an_earlier_time() {
    let (mut pool, [mut first, mut second]) = pool(true);
    let (_, watcher, until) = rest(&mut pool, &mut first, at(50), Demand::Tasks);
    let (_, spare, retire_at) = rest(&mut pool, &mut second, at(50), Demand::Tasks);
    assert_eq!((until, retire_at), (at(50), at(0) + KEEP_ALIVE));
    assert!(!pool.wake_worker(at(50)) && !watcher.is_notified() && !pool.is_alert());
    assert!(
        !pool.wake_worker(at(49))
            && watcher.is_notified()
            && pool.is_alert()
            && !spare.is_notified()
    );
    let again = watcher.event().listen();
    pool.meet(Demand::Dismissed);
    assert!(!again.is_notified() && spare.is_notified());
}

#[test]
fn the_last_spare_to_sleep_is_the_first_summoned_and_a_timeout_is_no_summons() {
    let (mut pool, mut workers) = pool::<3>(true);
    let [(watcher, ..), (older, older_listener, _), (newer, newer_listener, _)] =
        workers.each_mut().map(|worker| rest(&mut pool, worker, at(50), Demand::Tasks));
    pool.woke(&workers[0], watcher);
    assert!(
        !pool.wake_worker(at(50)) && newer_listener.is_notified() && !older_listener.is_notified()
    );
    pool.woke(&workers[1], older);
    assert!(pool.is_alert());
    pool.woke(&workers[2], newer);
    assert!(!pool.is_alert());
}

#[test]
fn a_spare_that_times_out_takes_only_itself_off_the_list() {
    let (mut pool, mut workers) = pool::<3>(true);
    let [(watcher, ..), (_, older_listener, _), (newer, ..)] =
        workers.each_mut().map(|worker| rest(&mut pool, worker, at(50), Demand::Tasks));
    pool.woke(&workers[0], watcher);
    pool.woke(&workers[2], newer);
    assert!(!pool.wake_worker(at(50)) && older_listener.is_notified());
}

#[test]
fn each_lent_place_comes_back_once_by_recall_or_by_rejoining() {
    let task = TaskId { scheduler: 0, serial: 1, key: crate::util::table::Key::new(0) };
    let (mut pool, _) = pool::<5>(true);
    [Some(task), Some(task), Some(task), Some(task), None]
        .into_iter()
        .for_each(|awaited| pool.lend(awaited));
    pool.rejoin(Some(task));
    assert_eq!(pool.size, 1);
    pool.recall(task);
    assert_eq!(pool.size, 4);
    [Some(task), Some(task), Some(task), None].into_iter().for_each(|awaited| pool.rejoin(awaited));
    assert!(pool.size == 5 && pool.lent.is_empty());
}

#[test]
fn the_last_worker_lingers_once_the_tasks_are_gone_and_then_retires() {
    let (mut pool, [mut worker]) = pool(true);
    let (role, listener, _) = rest(&mut pool, &mut worker, Time::NEVER, Demand::Tasks);
    pool.meet(Demand::None);
    assert!(listener.is_notified());
    pool.woke(&worker, role);
    let (role, listener, until) = rest(&mut pool, &mut worker, Time::NEVER, Demand::None);
    pool.meet(Demand::None);
    assert!(until == at(0) + KEEP_ALIVE && !listener.is_notified());
    pool.woke(&worker, role);
    assert!(pool.rest(&mut worker, until, Time::NEVER, Demand::None).is_none());
    pool.retire();
    assert!(pool.is_empty());
}
