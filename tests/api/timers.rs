//! One-shot timers, cancelling them, and the workers.

use std::sync::{Arc, Barrier};
use std::thread;
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use crate::rig::*;

#[test]
fn nothing_starts_early() {
    let rig = Rig::new();
    rig.task("now").spawn(rig.quick()).unwrap();
    rig.task("after").after(secs(5)).spawn(rig.quick()).unwrap();
    rig.task("at").at(rig.wall_in(5)).spawn(rig.quick()).unwrap();
    rig.clock.advance(secs(5) - TICK);
    assert_eq!(rig.trace(), "now@0");
    rig.clock.advance(TICK);
    assert_eq!(rig.trace(), "now@0 after@5 at@5");
    assert_eq!(rig.reasons(), [StartReason::Due; 3]);
}

#[test]
fn nothing_starts_early_on_the_real_clock() {
    let (scheduler, cancel) = (Scheduler::new(), CancelToken::new());
    for delay in (0..200).map(|n| support::us(n * 97)) {
        let (mono, wall) = (Instant::now() + delay, SystemTime::now() + delay);
        let check = |early: bool| if early { Err("early".into()) } else { Ok(()) };
        let task = || scheduler.task(&cancel, "t");
        task().after(delay).spawn(move |_| check(Instant::now() < mono)).unwrap();
        task().at(wall).spawn(move |_| check(SystemTime::now() < wall)).unwrap();
    }
    scheduler.wait();
    assert_eq!(scheduler.stats().completed, 400);
}

#[test]
fn an_earlier_timer_moves_the_watch_forward() {
    let rig = Rig::new();
    for (name, delay) in [("c", 3600), ("b", 60), ("a", 1)] {
        rig.task(name).after(secs(delay)).spawn(rig.quick()).unwrap();
        rig.settle();
    }
    rig.advance(3600);
    assert_eq!(rig.trace(), "a@1 b@60 c@3600");
}

#[test]
fn tasks_due_together_are_claimed_in_the_order_they_were_added() {
    let rig = Rig::workers(1);
    // Slots are reused last first, which must not show.
    let spare = [(); 4].map(|()| rig.task("spare").after(HOUR).spawn(rig.quick()).unwrap().id());
    assert!(spare.into_iter().all(|id| rig.scheduler.cancel(id)));
    rig.task("d").after(secs(5)).spawn(rig.quick()).unwrap();
    rig.task("c").at(rig.wall_in(5)).spawn(rig.quick()).unwrap();
    rig.task("b").every(secs(5)).spawn(rig.quick()).unwrap();
    rig.advance(2);
    rig.task("a").after(secs(3)).spawn(rig.quick()).unwrap();
    rig.advance(3);
    assert_eq!(rig.order(), "d@5 c@5 b@5 a@5");
}

#[test]
fn after_a_stall_the_first_due_is_the_first_claimed() {
    let rig = Rig::workers(1);
    rig.task("c").after(secs(3)).spawn(rig.quick()).unwrap();
    rig.task("b").at(rig.wall_in(2)).spawn(rig.quick()).unwrap();
    rig.task("a").after(secs(1)).spawn(rig.quick()).unwrap();
    rig.clock.jump(secs(9));
    assert_eq!(rig.order(), "a@9 b@9 c@9");
}

#[test]
fn a_past_time_is_due_now() {
    let rig = Rig::workers(1);
    rig.task("busy").spawn(rig.takes(secs(1))).unwrap();
    rig.task("now").spawn(rig.quick()).unwrap();
    rig.task("past").at(UNIX_EPOCH - YEAR * 200).spawn(rig.quick()).unwrap();
    rig.advance(1);
    assert_eq!(rig.order(), "busy@0 now@1 past@1");
}

#[test]
fn at_follows_steps_of_the_wall_clock_and_after_does_not() {
    let rig = Rig::new();
    rig.task("at").at(rig.wall_in(3600)).spawn(rig.quick()).unwrap();
    rig.task("after").after(HOUR).spawn(rig.quick()).unwrap();
    rig.clock.set_wall(rig.wall_in(7200));
    assert_eq!(rig.trace(), "at@0");

    rig.task("later").at(rig.wall_in(10)).spawn(rig.quick()).unwrap();
    rig.clock.set_wall(rig.clock.wall() - secs(7200));
    rig.advance(9000);
    assert_eq!(rig.trace(), "at@0 after@3600 later@7210");
}

#[test]
fn cancel_says_whether_it_stopped_the_task() {
    let rig = Rig::new();
    let done = rig.task("done").spawn(rig.quick()).unwrap();
    let waiting = rig.task("waiting").after(secs(1)).spawn(rig.quick()).unwrap();
    rig.settle();
    assert!(!done.cancel());
    assert!(rig.scheduler.cancel(waiting.id()));
    assert!(!waiting.cancel());
    rig.advance(5);
    assert_eq!((done.wait(), waiting.wait()), (Outcome::Completed, Outcome::Cancelled));
    assert_eq!(rig.trace(), "done@0");
}

#[test]
fn an_id_matches_no_later_task_and_no_other_scheduler() {
    let (rig, other) = (Rig::new(), Rig::new());
    let add = |rig: &Rig| rig.task("a").after(HOUR).spawn(rig.quick()).unwrap().id();
    let (old, foreign) = (add(&rig), add(&other));
    assert!(!rig.scheduler.cancel(foreign));
    assert!(rig.scheduler.cancel(old));
    let new = add(&rig);
    assert!(!rig.scheduler.cancel(old));
    assert_eq!((old.to_string(), format!("{new:?}")), ("1".into(), "TaskId(2)".into()));
    assert!(rig.scheduler.cancel(new));
}

#[test]
fn a_cancelled_run_is_not_claimed_even_if_it_was_due() {
    let rig = Rig::workers(1);
    let token = rig.cancel.child();
    rig.task("busy").spawn(rig.takes(secs(5))).unwrap();
    let by_handle = rig.task("a").spawn(rig.quick()).unwrap();
    rig.scheduler.task(&token, "b").spawn(rig.quick()).unwrap();
    rig.advance(1);
    by_handle.cancel();
    token.cancel();
    rig.advance(10);
    assert_eq!(rig.trace(), "busy@0");
}

#[test]
fn a_run_that_comes_due_during_the_sweep_of_its_token_does_not_start() {
    let rig = Rig::new();
    let clock = rig.clock.clone();
    let due = rig.task("due").after(secs(1)).spawn(rig.quick()).unwrap();
    let slow_drop = holding(on_drop(move || clock.advance(secs(5))));
    rig.task("swept first").after(HOUR).spawn(slow_drop).unwrap();
    rig.cancel.cancel();
    assert_eq!((rig.trace().as_str(), outcome(&due)), ("", Some(Outcome::Cancelled)));
}

#[test]
fn the_call_that_cancels_drops_the_closures() {
    let rig = Rig::new();
    let resource = Arc::new(());
    let add = |_| rig.task("a").after(YEAR).spawn(holding(resource.clone())).unwrap().id();
    let ids: Vec<_> = (0..100_000).map(add).collect();
    assert!(ids.iter().step_by(2).all(|&id| rig.scheduler.cancel(id)));
    assert_eq!(Arc::strong_count(&resource), 50_001);
    rig.cancel.cancel();
    assert_eq!((Arc::strong_count(&resource), rig.scheduler.tasks()), (1, vec![]));
}

#[test]
fn dropping_a_handle_or_a_token_cancels_nothing() {
    let rig = Rig::new();
    drop(rig.scheduler.task(&CancelToken::new(), "a").after(secs(1)).spawn(rig.quick()));
    rig.advance(1);
    assert_eq!(rig.trace(), "a@1");
}

#[test]
fn a_long_run_delays_no_other() {
    let rig = Rig::new();
    rig.task("a").spawn(rig.takes(NEVER)).unwrap();
    rig.task("b").every(secs(1)).spawn(rig.quick()).unwrap();
    rig.advance(5);
    assert_eq!(rig.trace(), "a@0 b@1 b@2 b@3 b@4 b@5");
}

#[test]
fn runs_that_really_block_get_a_worker_each_even_behind_many_short_ones() {
    let (scheduler, cancel) = (Scheduler::new(), CancelToken::new());
    let (barrier, at) = (Arc::new(Barrier::new(20)), SystemTime::now() + ms(50));
    for _ in 0..20 {
        for _ in 0..200 {
            scheduler.task(&cancel, "short").at(at).spawn(|_| Ok(())).unwrap();
        }
        let barrier = barrier.clone();
        let meet = move |_: &Context| {
            barrier.wait();
            assert_eq!(thread::current().name(), Some("offpeak-worker"));
            Ok(())
        };
        scheduler.task(&cancel, "blocks").at(at).spawn(meet).unwrap();
    }
    let completed = promptly(move || (scheduler.wait(), scheduler.stats().completed).1);
    assert_eq!(completed, 20 * 201);
}

#[test]
fn workers_start_on_demand_stay_below_the_limit_and_retire() {
    let rig = Rig::workers(3);
    let threads = || rig.scheduler.stats().threads;
    let far: Vec<_> =
        (0..99).map(|_| rig.task("far").after(YEAR).spawn(rig.quick()).unwrap()).collect();
    rig.settle();
    assert_eq!(threads(), 1);
    for name in ["a", "b", "c", "d"] {
        rig.task(name).spawn(rig.takes(secs(5))).unwrap();
    }
    rig.advance(5);
    assert_eq!((rig.trace().as_str(), threads()), ("a@0 b@0 c@0 d@5", 3));
    rig.advance(60);
    assert_eq!(threads(), 1);
    assert!(far.iter().all(TaskHandle::cancel));
    rig.advance(60);
    assert_eq!(threads(), 0);
    rig.task("e").spawn(rig.quick()).unwrap();
    rig.settle();
    assert!(rig.trace().ends_with("e@125"));
}

#[test]
fn a_failure_or_a_panic_ends_only_that_run() {
    let rig = Rig::workers(1);
    let job = rig.job(|_, call| match call {
        1 => panic!("boom"),
        2 => Err("no".into()),
        _ => Ok(()),
    });
    let series = rig.task("a").every(secs(10)).times(3).spawn(job).unwrap();
    rig.task("b").after(secs(15)).spawn(rig.quick()).unwrap();
    rig.advance(10);
    assert_eq!(series.info().last_error.as_deref(), Some("boom"));
    rig.advance(30);
    assert_eq!(rig.trace(), "a@10 b@15 a@20 a@30");
    assert_eq!((series.wait(), series.info().failures), (Outcome::Completed, 2));
    promptly(move || rig.scheduler.shutdown());
}
