//! `wait`, `shutdown` and drop.

use std::cell::Cell;
use std::sync::Arc;
use std::thread;

use crate::rig::*;

#[test]
fn wait_covers_tasks_added_by_tasks_for_every_caller_and_leaves_the_scheduler_usable() {
    let (scheduler, cancel, resource) = (Scheduler::new(), CancelToken::new(), Arc::new(()));
    for round in 1..=3 {
        let held = resource.clone();
        let parent = move |ctx: &Context| {
            let series = ctx.scheduler().task(ctx.cancel_token(), "child").every(ms(1)).times(3);
            Ok(series.spawn(holding(held)).map(drop)?)
        };
        scheduler.schedule(&cancel, "parent", ms(1), NEVER, parent).unwrap();
        let wait = || {
            scheduler.wait();
            assert_eq!((Arc::strong_count(&resource), scheduler.stats().threads), (1, 0));
        };
        thread::scope(|scope| drop([(); 3].map(|()| scope.spawn(wait))));
        assert_eq!(scheduler.stats().completed, 4 * round);
    }
}

#[test]
fn wait_joins_threads_so_that_even_their_locals_are_dropped() {
    thread_local!(static LOCAL: Cell<Option<Arc<()>>> = const { Cell::new(None) });
    let (scheduler, cancel, resource) = (Scheduler::new(), CancelToken::new(), Arc::new(()));
    for _ in 0..100 {
        let keep = |held: Arc<()>| {
            move |_: &Context| {
                LOCAL.set(Some(held));
                Ok(())
            }
        };
        scheduler.schedule(&cancel, "a", ZERO, ZERO, keep(resource.clone())).unwrap();
        scheduler.task(&cancel, "b").spawn(keep(resource.clone())).unwrap();
        scheduler.wait();
        assert_eq!(Arc::strong_count(&resource), 1);
    }
}

#[test]
fn once_wait_has_returned_a_worker_stays_for_a_while_after_its_last_task_again() {
    let rig = Rig::new();
    rig.scheduler.wait();
    rig.task("a").spawn(rig.quick()).unwrap();
    let threads_after = |seconds| {
        rig.advance(seconds);
        rig.scheduler.stats().threads
    };
    assert_eq!([9, 1].map(threads_after), [1, 0]);
}

#[test]
fn a_task_whose_own_wait_is_over_is_waited_for_like_any_other() {
    let rig = Rig::new();
    let waits_and_sleeps = |time| {
        move |ctx: &Context| {
            ctx.scheduler().wait();
            Ok(ctx.sleep(time)?)
        }
    };
    rig.task("first").spawn(waits_and_sleeps(secs(5))).unwrap();
    rig.settle();
    let second = rig.task("second").spawn(waits_and_sleeps(ZERO)).unwrap();
    rig.advance(4);
    assert_eq!(outcome(&second), None);
    rig.advance(1);
    assert_eq!(outcome(&second), Some(Outcome::Completed));
}

#[test]
fn wait_cancels_nothing() {
    let rig = Rig::new();
    let endless = rig.task("a").every(secs(1)).spawn(rig.quick()).unwrap();
    let scheduler = rig.scheduler.clone();
    let waiter = rig.schedule("waits", (ZERO, ZERO), move |_| {
        scheduler.wait();
        Ok(())
    });
    rig.advance(100);
    assert_eq!([&endless, &waiter].map(outcome), [None, None]);
    endless.cancel();
    assert_eq!(waiter.wait_timeout(PATIENCE), Some(Outcome::Completed));
}

#[test]
fn shutdown_cancels_its_tasks_but_not_the_callers_token() {
    let rig = Rig::new();
    let on_token = |ctx: &Context| {
        ctx.cancel_token().wait();
        Err("stopped".into())
    };
    let tasks = [
        rig.task("waiting").after(HOUR).spawn(rig.quick()).unwrap(),
        rig.task("held").when_idle(HOUR, HOUR).spawn(rig.quick()).unwrap(),
        rig.task("sleeping").spawn(rig.takes(NEVER)).unwrap(),
        rig.task("on its token").spawn(on_token).unwrap(),
        rig.schedule("thread", (HOUR, HOUR), rig.quick()),
    ];
    rig.settle();
    let scheduler = rig.scheduler.clone();
    promptly(move || (scheduler.shutdown(), scheduler.shutdown()));
    assert_eq!(tasks.each_ref().map(outcome), [const { Some(Outcome::Cancelled) }; 5]);
    assert_eq!((rig.cancel.is_cancelled(), rig.scheduler.stats().threads), (false, 0));
}

#[test]
fn shutdown_in_the_middle_of_a_slow_series_lets_that_run_end_and_starts_no_other() {
    let rig = Rig::new();
    let job = rig.job(|ctx, _| {
        let _ = ctx.sleep(ms(50));
        Ok(())
    });
    let series = rig.task("a").every(ms(10)).spawn(job).unwrap();
    rig.clock.advance(ms(45));
    rig.scheduler.shutdown();
    assert_eq!((rig.trace().as_str(), rig.scheduler.stats().completed), ("a@0.01", 1));
    assert_eq!(series.wait(), Outcome::Cancelled);
}

#[test]
fn a_timeout_names_the_tasks_still_running_and_a_later_shutdown_joins_them() {
    let (scheduler, cancel) = (Scheduler::new(), CancelToken::new());
    let [(a, a_started, a_release), (b, b_started, b_release)] = [stuck(), stuck()];
    let hung = scheduler.schedule(&cancel, "hung", ZERO, ZERO, a).unwrap();
    scheduler.task(&cancel, "also\nhung").spawn(b).unwrap();
    let _finished = scheduler.task(&cancel, "waiting").after(HOUR).spawn(|_| Ok(())).unwrap();
    a_started.recv().and(b_started.recv()).unwrap();

    let error = scheduler.shutdown_timeout(ms(100)).unwrap_err();
    assert_eq!(
        error.to_string(),
        r#"shutdown timed out; tasks still running: ["hung", "also\nhung"]"#
    );
    drop((a_release, b_release));
    scheduler.shutdown();
    assert_eq!((outcome(&hung), scheduler.stats().threads), (Some(Outcome::Completed), 0));
    assert_eq!(scheduler.shutdown_timeout(ZERO), Ok(()));
}

#[test]
fn a_timeout_covers_destructors_and_callbacks_that_block() {
    type Blocker = Box<dyn Send>;
    thread_local!(static LOCAL: Cell<Option<Blocker>> = const { Cell::new(None) });
    fn keep_in_local(blocker: Blocker) -> impl FnOnce(&Context) -> TaskResult {
        |_| {
            LOCAL.set(Some(blocker));
            Ok(())
        }
    }
    let in_closure: fn(&Rig, Blocker) = |rig, blocker| {
        rig.task("a").after(HOUR).spawn(holding(blocker)).unwrap();
    };
    let in_workers_local = |rig: &Rig, blocker| drop(rig.task("a").spawn(keep_in_local(blocker)));
    let in_own_local =
        |rig: &Rig, blocker| drop(rig.schedule("a", (ZERO, ZERO), keep_in_local(blocker)));
    let in_callback = |rig: &Rig, blocker: Blocker| {
        let job = |ctx: &Context| {
            std::mem::forget(ctx.cancel_token().on_cancel(|| drop(blocker)));
            Ok(ctx.sleep(NEVER)?)
        };
        rig.task("a").spawn(job).unwrap();
    };
    let cases = [
        (in_closure, r#"tasks still running: ["a"]"#),
        (in_workers_local, "no task is running"),
        (in_own_local, "no task is running"),
        (in_callback, "no task is running"),
    ];
    for (add, message) in cases {
        let rig = Rig::new();
        let (release, released) = crossbeam_channel::bounded::<()>(0);
        add(&rig, Box::new(on_drop(move || _ = released.recv())));
        rig.settle();
        for _ in 0..2 {
            let scheduler = rig.scheduler.clone();
            let error = promptly(move || scheduler.shutdown_timeout(ms(300))).unwrap_err();
            assert!(error.to_string().contains(message), "{error}");
        }
        drop(release);
        assert_eq!(rig.scheduler.shutdown_timeout(PATIENCE), Ok(()));
        assert_eq!((rig.scheduler.stats().live, rig.scheduler.stats().threads), (0, 0));
    }
}

#[test]
fn a_shutdown_with_a_limit_drops_the_closures_even_from_inside_a_task() {
    let (rig, resource) = (Rig::new(), Arc::new(()));
    rig.task("waiting").after(HOUR).spawn(holding(resource.clone())).unwrap();
    let stopper = rig.task("stops").spawn(move |ctx| {
        ctx.scheduler().shutdown_timeout(PATIENCE)?;
        assert_eq!(Arc::strong_count(&resource), 1);
        Ok(())
    });
    assert_eq!(stopper.unwrap().wait(), Outcome::Completed);
}

/// A busy machine can spoil any one attempt.
#[test]
fn a_limit_of_zero_allows_time_for_destructors_but_none_for_runs() {
    let returns_at_once = |_| {
        let (scheduler, (job, started, _release)) = (Scheduler::new(), stuck());
        scheduler.task(&CancelToken::new(), "hung").spawn(job).unwrap();
        started.recv().unwrap();
        let start = std::time::Instant::now();
        scheduler.shutdown_timeout(ZERO).is_err() && start.elapsed() < ms(100)
    };
    assert!((0..20).any(returns_at_once));
    let succeeds = |_| {
        let (scheduler, slow) = (Scheduler::new(), on_drop(|| thread::sleep(ms(20))));
        scheduler.task(&CancelToken::new(), "a").after(HOUR).spawn(holding(slow)).unwrap();
        scheduler.shutdown_timeout(ZERO).is_ok()
    };
    assert!((0..20).any(succeeds));
}

#[test]
fn drop_does_not_wait_again_after_a_timeout() {
    let scheduler = Scheduler::new();
    let (job, started, release) = stuck();
    let hung = scheduler.task(&CancelToken::new(), "hung").spawn(job).unwrap();
    started.recv().unwrap();
    assert!(scheduler.shutdown_timeout(ZERO).is_err());
    promptly(|| drop(scheduler));
    drop(release);
    assert_eq!(hung.wait(), Outcome::Completed);
}

#[test]
fn dropping_the_last_clone_shuts_down_whatever_guards_pacers_and_handles_remain() {
    let (scheduler, cancel, resource) = (Scheduler::new(), CancelToken::new(), Arc::new(()));
    let task =
        scheduler.task(&cancel, "a").after(secs(30)).spawn(holding(resource.clone())).unwrap();
    let (guard, pacer, last) = (scheduler.request(), scheduler.pacer(&cancel), scheduler.clone());
    drop(scheduler);
    assert!(outcome(&task).is_none());
    assert!(!pacer.is_cancelled());
    promptly(|| drop(last));
    assert_eq!((outcome(&task), task.info().runs), (Some(Outcome::Cancelled), 0));
    assert!(Arc::strong_count(&resource) == 1);
    assert!(pacer.is_cancelled());
    drop(guard);
}

#[test]
fn a_running_task_does_not_keep_the_scheduler_running_but_a_clone_that_it_makes_does() {
    let Rig { scheduler, cancel, .. } = Rig::new();
    let (sender, clones) = crossbeam_channel::bounded(1);
    let task = scheduler.task(&cancel, "a").spawn(move |ctx| {
        sender.send(ctx.scheduler().clone())?;
        Ok(ctx.sleep(NEVER)?)
    });
    let (task, clone) = (task.unwrap(), clones.recv().unwrap());
    drop(scheduler);
    assert_eq!(outcome(&task), None);
    promptly(|| drop(clone));
    assert_eq!(outcome(&task), Some(Outcome::Cancelled));
}
