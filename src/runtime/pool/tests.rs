//! Which worker is woken, and when, cannot be seen through the public API. So those rules are tested here.

use super::*;
use crate::util::table::Key;

const TASK: TaskId = TaskId { scheduler: 0, serial: 1, key: Key::FIRST };

fn at(micros: u64) -> Outlook {
    Outlook { mono: Time::ZERO + Duration::from_micros(micros), ..Outlook::NEVER }
}

/// A pool whose workers are all searching.
fn pool<const N: usize>(max: usize) -> (WorkerPool, [Worker; N]) {
    let mut pool = WorkerPool::new(max, EventCount::default());
    let workers = [(); N].map(|()| {
        pool.spawned();
        pool.arrive()
    });
    (pool, workers)
}

fn sleep(pool: &mut WorkerPool, worker: &mut Worker, outlook: Outlook) -> (Listener, Outlook) {
    let demand = if outlook == Outlook::NEVER { Demand::NoTasks } else { Demand::Tasks };
    match pool.rest(worker, Time::ZERO, outlook, demand) {
        Rest::Sleep(listener, outlook) => (listener, outlook),
        Rest::Nap(_) | Rest::Retire => panic!("it does not sleep"),
    }
}

fn take_runs(pool: &mut WorkerPool, worker: &mut Worker, runs: u32) {
    for _ in 0..runs {
        pool.begin_work(worker, TASK);
        pool.end_work(worker);
    }
}

#[test]
fn a_batch_is_an_unbroken_row_of_runs_and_is_found_once_by_another_worker() {
    let (mut pool, [mut first, mut second]) = pool(2);
    take_runs(&mut pool, &mut first, BATCH - 1);
    take_runs(&mut pool, &mut second, 1);
    take_runs(&mut pool, &mut first, BATCH - 1);
    assert!(!pool.finds_batch(&second));
    take_runs(&mut pool, &mut first, 1);
    assert!(!pool.finds_batch(&first));
    assert!(pool.finds_batch(&second));
    assert!(!pool.finds_batch(&second));

    take_runs(&mut pool, &mut first, BATCH);
    sleep(&mut pool, &mut first, at(50));
    assert!(!pool.finds_batch(&second));
}

#[test]
fn a_nap_goes_on_while_one_worker_takes_a_batch_of_runs_in_each() {
    let (mut pool, [mut first, mut second, napper]) = pool(3);
    take_runs(&mut pool, &mut first, 2 * BATCH);
    let Rest::Nap(mut watch) = pool.step_back(&napper, Time::ZERO) else { panic!("no nap") };
    let naps = [BATCH - 1, BATCH, 3 * BATCH, 0].map(|runs| {
        take_runs(&mut pool, &mut first, runs);
        watch.sees_batch()
    });
    assert_eq!(naps, [false, true, true, false]);

    for _ in 0..BATCH {
        take_runs(&mut pool, &mut second, 1);
        take_runs(&mut pool, &mut first, 1);
    }
    assert!(!watch.sees_batch());
}

#[test]
fn a_batch_from_before_the_end_of_a_nap_does_not_start_another() {
    let (mut pool, [mut first, second]) = pool(2);
    pool.step_back(&second, Time::ZERO);
    take_runs(&mut pool, &mut first, BATCH);
    pool.woke_from_nap();
    assert!(!pool.finds_batch(&second));
}

#[test]
fn one_worker_naps_and_stands_in_for_the_watcher_while_the_others_are_spares() {
    let (mut pool, [mut first, second, third]) = pool(3);
    pool.begin_work(&mut first, TASK);
    assert!(matches!(pool.step_back(&second, Time::ZERO), Rest::Nap(_)));
    assert!(matches!(pool.step_back(&third, Time::ZERO), Rest::Sleep(..)));
    assert!(pool.is_about_to_poll());
    pool.end_work(&first);
    sleep(&mut pool, &mut first, at(50));
    assert!(!pool.is_about_to_poll());
    pool.woke_from_nap();
    assert!(pool.is_only_searcher());
    pool.woke_from_sleep(&third);
    assert!(!pool.is_only_searcher());
}

#[test]
fn the_watcher_is_woken_only_for_something_sooner() {
    let later = Outlook { quiet: KEEP_ALIVE, ..at(50) };
    let wall = crate::util::time::Wall::LAST;
    for sooner in [at(49), Outlook { wall, ..later }, Outlook { quiet: Duration::ZERO, ..later }] {
        let (mut pool, [mut first, mut second]) = pool(2);
        let (watcher, _) = sleep(&mut pool, &mut first, later);
        let (spare, until) = sleep(&mut pool, &mut second, later);
        assert_eq!(until.mono, Time::ZERO + KEEP_ALIVE);
        assert!(pool.wake_worker(later));
        assert!(!watcher.is_notified());
        assert!(pool.wake_worker(sooner));
        assert_eq!((watcher.is_notified(), spare.is_notified()), (true, false));
        pool.woke_from_sleep(&first);
        assert!(pool.is_only_searcher());
    }
}

#[test]
fn the_last_spare_to_sleep_is_the_first_to_be_woken_unless_it_has_timed_out() {
    for times_out in [false, true] {
        let (mut pool, mut workers) = pool::<3>(3);
        let [_, (older, _), (newer, _)] =
            workers.each_mut().map(|worker| sleep(&mut pool, worker, at(50)));
        pool.woke_from_sleep(&workers[0]);
        if times_out {
            pool.woke_from_sleep(&workers[2]);
        }
        assert!(pool.wake_worker(at(50)));
        assert_eq!((older.is_notified(), newer.is_notified()), (times_out, !times_out));
    }
}

#[test]
fn a_new_worker_is_needed_only_if_none_sleeps_and_there_is_something_to_watch() {
    let (mut pool, []) = pool(1);
    assert!(pool.wake_worker(Outlook::NEVER));
    assert!(!pool.wake_worker(at(50)));
}

#[test]
fn the_choice_narrows_as_more_workers_are_blocked() {
    use Admission::{Any, Awaited, None, OneChain};
    let (mut pool, mut workers) = pool::<10>(2);
    let event = EventCount::default();
    let admissions = workers.each_mut().map(|worker| {
        pool.begin_work(worker, TASK);
        let while_it_runs = pool.admission();
        pool.set_wait(worker.id, Some(event.listen()));
        (while_it_runs, pool.admission())
    });
    assert_eq!(admissions[..5], [(Any, Any); 5]);
    assert_eq!(admissions[5..7], [(Awaited, Awaited); 2]);
    assert_eq!(admissions[7..], [(OneChain, OneChain), (None, OneChain), (None, OneChain)]);
    workers[2..].iter().for_each(|worker| pool.end_work(worker));
    assert_eq!(pool.admission(), Any);
    event.notify_all();
    assert_eq!(pool.admission(), None);
}

#[test]
fn the_last_worker_stays_for_a_while_once_the_tasks_are_gone() {
    let (mut pool, [mut worker]) = pool(1);
    let (listener, _) = sleep(&mut pool, &mut worker, at(u64::MAX >> 20));
    pool.adjust_to(Demand::NoTasks);
    assert!(listener.is_notified());
    pool.woke_from_sleep(&worker);
    let (listener, until) = sleep(&mut pool, &mut worker, Outlook::NEVER);
    pool.adjust_to(Demand::NoTasks);
    assert_eq!((until.mono, listener.is_notified()), (Time::ZERO + KEEP_ALIVE, false));
    pool.woke_from_sleep(&worker);
    let rest = pool.rest(&mut worker, until.mono, Outlook::NEVER, Demand::NoTasks);
    assert!(matches!(rest, Rest::Retire));
    pool.retire();
    assert_eq!(pool.size(), 0);
}
