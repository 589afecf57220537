//! Refusals, and values at the ends of their range.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use crate::rig::*;

#[test]
fn an_impossible_schedule_is_an_error_that_names_the_value_and_the_cause() {
    let rig = Rig::new();
    let refused = |task: TaskBuilder<'_, Repeating>| match task.spawn(|_| Ok(())) {
        Err(error @ Error::Schedule(_)) => error.to_string(),
        other => panic!("{other:?}"),
    };
    let task = || rig.task("a").every(None);
    assert_eq!(refused(task().every(ZERO)), "every(0s): the period must be greater than zero");
    assert_eq!(refused(task().every(HOUR).times(0)), "times(0): the task would never run");
    assert!(refused(task().times(2)).starts_with("times(2) needs `every` or `cron`"));
    assert!(refused(task().retry(Retry::attempts(0))).starts_with("attempts(0): "));
    let reversed = Retry::forever().backoff(secs(2), secs(1));
    assert!(refused(task().retry(reversed)).starts_with("backoff(2s, 1s): "));
    assert!(refused(task().retry(Retry::forever().backoff(ZERO, ZERO))).contains("would spin"));
    assert!(refused(task().timeout(ZERO)).starts_with("timeout(0s): "));
    assert!(refused(task().catch_up(None)).starts_with("`catch_up` needs `every` or `cron`"));
    let catches_up = || task().every(HOUR).catch_up(UNIX_EPOCH);
    assert_eq!(refused(catches_up().after(HOUR)), "`catch_up` cannot be combined with `after`");
    assert_eq!(refused(catches_up().at(UNIX_EPOCH)), "`catch_up` cannot be combined with `at`");
    for unique in [None, Some(OnDuplicate::Keep)] {
        let debounce = task().unique(unique).max_delay(secs(5));
        assert_eq!(refused(debounce), "max_delay(5s) needs `unique(OnDuplicate::Replace)`");
    }
    assert_eq!(refused(task().fixed_delay()), "`fixed_delay` needs `every`");
    assert_eq!(refused(task().after(ZERO).at(UNIX_EPOCH)), "`after` cannot be combined with `at`");
    assert_eq!(
        refused(task().every(secs(10)).until(rig.wall_in(7))),
        "until(Unix time 1893456007s) is 3s before the first run"
    );
    let past = task().at(UNIX_EPOCH - HOUR).until(UNIX_EPOCH - secs(1));
    assert!(refused(past).starts_with("until(Unix time -1s) is "));
    assert_eq!((rig.scheduler.stats().added, rig.scheduler.stats().threads), (0, 0));
}

#[test]
fn a_cancelled_token_and_a_shut_down_scheduler_refuse_and_drop_the_closure() {
    let rig = Rig::new();
    let resource = Arc::new(());
    let try_both = || {
        let timer = rig.task("a").spawn(holding(resource.clone()));
        [timer, rig.scheduler.schedule(&rig.cancel, "b", ZERO, ZERO, holding(resource.clone()))]
    };
    rig.cancel.cancel();
    assert!(matches!(try_both(), [Err(Error::Cancelled), Err(Error::Cancelled)]));
    rig.scheduler.shutdown();
    assert!(matches!(try_both(), [Err(Error::ShutDown), Err(Error::ShutDown)]));
    assert_eq!(Arc::strong_count(&resource), 1);
}

#[test]
fn max_threads_counts_live_schedule_tasks_only() {
    let rig = Rig::with(Scheduler::builder().max_threads(2));
    let schedule = |name| rig.scheduler.schedule(&rig.cancel, name, secs(1), NEVER, rig.quick());
    let (a, _b) = (schedule("a").unwrap(), schedule("b").unwrap());
    assert!(matches!(schedule("c"), Err(Error::TooManyThreads { limit: 2 })));
    rig.task("timer").spawn(rig.quick()).unwrap();
    a.cancel();
    schedule("d").unwrap();
    rig.advance(1);
    assert_eq!(rig.trace(), "timer@0 b@1 d@1");
}

#[test]
fn max_tasks_counts_every_kind_but_a_merge_or_a_swap_needs_no_room() {
    let rig = Rig::with(Scheduler::builder().max_tasks(2));
    let unique =
        |name, on_duplicate| rig.task(name).after(secs(1)).unique(on_duplicate).spawn(rig.quick());
    rig.schedule("a", (secs(1), NEVER), rig.quick());
    unique("b", OnDuplicate::Keep).unwrap();
    let refused = [
        rig.task("c").spawn(rig.quick()),
        unique("d", OnDuplicate::Replace),
        rig.scheduler.schedule(&rig.cancel, "e", ZERO, ZERO, rig.quick()),
    ];
    assert!(refused.iter().all(|result| matches!(result, Err(Error::TooManyTasks { limit: 2 }))));
    assert!(unique("b", OnDuplicate::Keep).is_ok());
    assert!(unique("b", OnDuplicate::Replace).is_ok());
    rig.advance(1);
    assert_eq!(rig.trace(), "a@1 b@1");
    assert!(rig.task("f").spawn(rig.quick()).is_ok());
}

#[test]
fn settings_out_of_range_are_taken_as_the_nearest_that_works() {
    for share in [f64::NAN, -1.0, -0.0, 7.0, f64::INFINITY, f64::MIN_POSITIVE] {
        let rig = Rig::with(Scheduler::builder().max_workers(0).min_share(share));
        let _request = rig.scheduler.request();
        let handle = rig.task("a").spawn(|ctx| Ok(ctx.checkpoint()?)).unwrap();
        rig.advance(1);
        assert_eq!(outcome(&handle), Some(Outcome::Completed));
    }
}

/// Adds tasks that `Duration::MAX` keeps from ever starting, and returns them.
fn never_due(scheduler: &Scheduler, cancel: &CancelToken) -> Vec<TaskHandle> {
    let far = UNIX_EPOCH + YEAR * 9000;
    let task = || scheduler.task(cancel, "never");
    let run = |_: &Context| Err("ran".into());
    let tasks = [
        scheduler.schedule(cancel, "never", NEVER, NEVER, run),
        task().after(NEVER).spawn(run),
        task().at(far).spawn(run),
        task().every(NEVER).jitter(NEVER).skip_if_late(NEVER).until(far).spawn(run),
        task().every(NEVER).fixed_delay().spawn(run),
        task().every(NEVER).catch_up(far).timeout(NEVER).spawn(run),
        task().after(NEVER).unique(OnDuplicate::Replace).max_delay(NEVER).spawn(run),
        task().when_idle(NEVER, NEVER).skip_if_late(NEVER).spawn(run),
    ];
    tasks.into_iter().map(Result::unwrap).collect()
}

#[test]
fn the_longest_duration_means_never() {
    let rig = Rig::with(Scheduler::builder().resume_after(NEVER).max_pause(NEVER));
    let mut endless = never_due(&rig.scheduler, &rig.cancel);
    rig.hit();
    let again = rig.job(|ctx, _| {
        ctx.run_again_in(NEVER);
        Ok(())
    });
    let once_each = [
        rig.task("again").after(ZERO).every(secs(1)).spawn(again),
        rig.task("grid").after(ZERO).every(NEVER).spawn(rig.quick()),
        rig.task("pause").spawn(rig.job(|ctx, _| Ok(ctx.checkpoint()?))),
        rig.task("retry").retry(Retry::forever().backoff(NEVER, NEVER)).spawn(rig.fails()),
        rig.task("sleep").spawn(rig.takes(NEVER)),
    ];
    endless.extend(once_each.map(Result::unwrap));
    for _ in 0..2 {
        rig.clock.advance(NEVER);
        rig.clock.jump(NEVER);
    }
    assert_eq!(rig.trace(), "again@0 grid@0 pause@0 retry@0 sleep@0");
    assert!(endless.iter().all(|task| outcome(task).is_none()));
    assert_eq!(rig.scheduler.stats().starts, 5);
    assert!(rig.scheduler.drain(NEVER));
    assert!(rig.scheduler.shutdown_timeout(NEVER).is_ok());
    assert!(endless.iter().all(|task| task.wait_timeout(NEVER) == Some(Outcome::Cancelled)));
}

#[test]
fn huge_durations_do_not_panic_on_the_real_clock_either() {
    let (scheduler, cancel) = (Scheduler::new(), CancelToken::new());
    let mut tasks = never_due(&scheduler, &cancel);
    for huge in
        [YEAR * 500, secs(i64::MAX as u64), NEVER - TICK, Duration::from_nanos(u64::MAX - 1)]
    {
        tasks.push(scheduler.task(&cancel, "far").after(huge).spawn(|_| Ok(())).unwrap());
        tasks.push(scheduler.schedule(&cancel, "far", huge, huge, |_| Ok(())).unwrap());
        assert!(scheduler.drain(huge));
    }
    assert!(tasks.iter().all(|task| task.wait_timeout(ms(1)).is_none()));
    assert_eq!(scheduler.tasks().len(), tasks.len());
    scheduler.shutdown();
    assert!(tasks.iter().all(|task| task.wait() == Outcome::Cancelled));
}
