//! Counting requests, and `wait_for_idle`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Instant;

use crate::rig::*;

fn look(rig: &Rig, quiet: std::time::Duration) -> Waited {
    rig.scheduler.wait_for_idle(&rig.cancel, quiet, ZERO)
}

#[test]
fn guards_and_the_unguarded_pair_share_one_count() {
    let scheduler = Scheduler::new();
    let guard = scheduler.request();
    scheduler.request_started();
    assert_eq!(scheduler.in_flight(), 2);
    thread::spawn(move || drop(guard)).join().unwrap();
    assert_eq!(scheduler.in_flight(), 1);
    scheduler.request_ended();
    assert_eq!((scheduler.in_flight(), scheduler.stats().threads), (0, 0));
}

#[test]
fn an_unmatched_end_changes_nothing() {
    let rig = Rig::new();
    rig.advance(5);
    rig.scheduler.request_ended();
    assert_eq!(rig.scheduler.in_flight(), 0);
    assert_eq!(look(&rig, secs(5)), Ok(()));
    rig.scheduler.request_started();
    assert_eq!(rig.scheduler.in_flight(), 1);
}

#[test]
fn creation_counts_as_the_end_of_a_request() {
    let clock = ManualClock::new();
    clock.advance(HOUR);
    let scheduler = Scheduler::builder().clock(clock.clone()).build();
    let look = || scheduler.wait_for_idle(&CancelToken::new(), secs(3), ZERO);
    clock.advance(secs(3) - TICK);
    assert_eq!(look(), Err(WaitError::MaxWaitElapsed));
    clock.advance(TICK);
    assert_eq!(look(), Ok(()));
}

#[test]
fn the_window_starts_when_the_last_request_ends() {
    let rig = Rig::new();
    let (first, second) = (rig.scheduler.request(), rig.scheduler.request());
    rig.advance(10);
    drop(first);
    rig.advance(10);
    assert_eq!(look(&rig, ZERO), Err(WaitError::MaxWaitElapsed));
    drop(second);
    rig.clock.advance(secs(3) - TICK);
    assert_eq!(look(&rig, secs(3)), Err(WaitError::MaxWaitElapsed));
    rig.clock.advance(TICK);
    assert_eq!(look(&rig, secs(3)), Ok(()));
}

#[test]
fn a_sleeper_follows_the_deadline_as_traffic_moves_it() {
    let rig = Rig::new();
    let waiter = rig.waiter(secs(3), NEVER);
    rig.advance(2);
    rig.hit();
    rig.clock.advance(secs(3) - TICK);
    rig.clock.wait_for_sleepers(1);
    rig.clock.advance(TICK);
    assert_eq!(promptly(|| waiter.join().unwrap()), Ok(()));
}

#[test]
fn the_end_of_the_last_request_wakes_a_sleeper() {
    let rig = Rig::new();
    let request = rig.scheduler.request();
    let waiter = rig.waiter(ZERO, NEVER);
    drop(request);
    assert_eq!(promptly(|| waiter.join().unwrap()), Ok(()));
}

#[test]
fn cancelled_comes_before_idle_and_idle_before_max_wait() {
    let rig = Rig::new();
    let waiter = rig.waiter(secs(3), secs(3));
    rig.advance(3);
    assert_eq!(waiter.join().unwrap(), Ok(()));
    rig.cancel.cancel();
    assert_eq!(look(&rig, ZERO), Err(WaitError::Cancelled));
}

#[test]
fn traffic_never_extends_max_wait() {
    let rig = Rig::new();
    let waiter = rig.waiter(secs(3), secs(10));
    for _ in 0..5 {
        rig.hit();
        rig.clock.wait_for_sleepers(1);
        rig.advance(2);
    }
    assert_eq!(promptly(|| waiter.join().unwrap()), Err(WaitError::MaxWaitElapsed));
}

#[test]
fn a_wait_inside_a_request_lasts_until_max_wait() {
    let scheduler = Scheduler::new();
    let (_request, start) = (scheduler.request(), Instant::now());
    let waited = scheduler.wait_for_idle(&CancelToken::new(), ZERO, ms(20));
    assert_eq!(waited, Err(WaitError::MaxWaitElapsed));
    assert!(start.elapsed() >= ms(20));
}

#[test]
fn cancel_and_shutdown_wake_a_sleeper_in_either_of_its_waits() {
    let stops: [fn(&Rig); 2] = [|rig| rig.cancel.cancel(), |rig| rig.scheduler.shutdown()];
    for (stop, quiet) in stops.into_iter().flat_map(|stop| [(stop, ZERO), (stop, NEVER)]) {
        let rig = Rig::new();
        let _request = rig.scheduler.request();
        let waiter = rig.waiter(quiet, NEVER);
        stop(&rig);
        assert_eq!(promptly(|| waiter.join().unwrap()), Err(WaitError::Cancelled));
    }
}

#[test]
fn idle_is_never_early_under_real_contention() {
    let scheduler = Scheduler::new();
    let done = Arc::new(AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                drop(scheduler.request());
                thread::sleep(ms(3));
            }
        });
        for _ in 0..20 {
            let request = scheduler.request();
            let before_end = Instant::now();
            drop(request);
            scheduler.wait_for_idle(&CancelToken::new(), ms(1), NEVER).unwrap();
            assert!(before_end.elapsed() >= ms(1));
        }
        done.store(true, Ordering::Relaxed);
    });
}

#[test]
fn drain_waits_for_requests_even_after_shutdown() {
    let rig = Rig::new();
    let request = rig.scheduler.request();
    rig.cancel.cancel();
    rig.scheduler.shutdown();
    assert!(!rig.scheduler.drain(ms(5)));

    let scheduler = rig.scheduler.clone();
    let drained = thread::spawn(move || scheduler.drain(NEVER));
    drop(request);
    assert!(promptly(|| drained.join().unwrap()));
    assert!(rig.scheduler.drain(ZERO));
}
