//! Letting the runs in progress finish before shutdown.

use crate::rig::*;

#[test]
fn the_run_in_progress_ends_whole_unpaced_and_unthrottled_and_nothing_else_starts() {
    let rig = Rig::new();
    let _holds = (rig.scheduler.request(), rig.scheduler.throttle(0.0));
    let export = rig.task("export").after(ZERO).every(secs(1)).spawn(rig.job(|ctx, _| {
        (0..1000).try_for_each(|_| ctx.checkpoint())?;
        assert!(!ctx.should_yield());
        Ok(())
    }));
    let later = rig.task("later").after(secs(1)).spawn(rig.quick()).unwrap();
    let own = rig.schedule("own", (secs(1), secs(1)), rig.quick());
    rig.settle();
    assert!(rig.scheduler.finish(PATIENCE));
    rig.task("new").spawn(rig.quick()).unwrap();
    assert_eq!([&later, &own].map(TaskHandle::run_now), [false; 2]);
    rig.advance(100);
    assert_eq!((rig.trace().as_str(), export.unwrap().info().failures), ("export@0", 0));
    rig.scheduler.shutdown();
    assert_eq!([&later, &own].map(outcome), [const { Some(Outcome::Cancelled) }; 2]);
}

#[test]
fn it_gives_up_at_its_limit_and_cancels_nothing() {
    let rig = Rig::new();
    let slow = rig.task("a").spawn(rig.takes(secs(5))).unwrap();
    rig.settle();
    assert!(!rig.scheduler.finish(ms(10)));
    rig.advance(5);
    assert_eq!((outcome(&slow), rig.scheduler.finish(ZERO)), (Some(Outcome::Completed), true));
}

#[test]
fn a_task_that_a_run_in_progress_waits_for_still_starts_but_not_those_ahead_of_it() {
    let rig = Rig::workers(1);
    let own = rig.schedule("own", (secs(1), NEVER), rig.quick());
    let (ahead, child) = (rig.quick(), rig.quick());
    let parent = rig.task("parent").spawn(move |ctx| {
        ctx.sleep(secs(2))?;
        let in_lane = |name| ctx.scheduler().task(ctx.cancel_token(), name).lane("db");
        in_lane("ahead").spawn(ahead)?;
        assert_eq!(
            [in_lane("child").spawn(child)?.wait(), own.wait()],
            [const { Outcome::Completed }; 2]
        );
        Ok(())
    });
    rig.settle();
    assert!(!rig.scheduler.finish(ZERO));
    rig.advance(10);
    assert_eq!(rig.order(), "child@2 own@2");
    assert_eq!(outcome(&parent.unwrap()), Some(Outcome::Completed));
}

#[test]
fn a_task_that_only_an_outside_thread_still_waits_for_does_not_start() {
    let rig = Rig::new();
    let child = rig.task("child").after(HOUR).spawn(rig.quick()).unwrap();
    let (for_thread, for_run) = (child.clone(), child.clone());
    let outside = std::thread::spawn(move || for_thread.wait());
    let gives_up = move |_: &Context| {
        assert_eq!(for_run.wait_timeout(ms(100)), None);
        Ok(())
    };
    assert_eq!(rig.task("run").spawn(gives_up).unwrap().wait(), Outcome::Completed);
    assert!(rig.scheduler.finish(PATIENCE));
    rig.clock.advance(2 * HOUR);
    rig.scheduler.shutdown();
    assert_eq!(outside.join().unwrap(), Outcome::Cancelled);
}

#[test]
fn from_inside_a_task_it_waits_for_a_run_that_is_waiting_for_its_child() {
    let rig = Rig::new();
    let child = rig.task("child").after(HOUR).spawn(rig.quick()).unwrap();
    let waits = move |_: &Context| {
        child.wait();
        Ok(())
    };
    rig.task("parent").spawn(waits).unwrap();
    rig.settle();
    let finishes = |ctx: &Context| {
        assert!(!ctx.scheduler().finish(ms(10)));
        Ok(())
    };
    assert_eq!(rig.task("finishes").spawn(finishes).unwrap().wait(), Outcome::Completed);
}

#[test]
fn but_not_for_one_that_is_waiting_for_all_other_tasks() {
    let rig = Rig::new();
    let finishes = |ctx: &Context| {
        ctx.sleep(secs(1))?;
        assert!(ctx.scheduler().finish(ZERO));
        Ok(())
    };
    let waits = |ctx: &Context| {
        ctx.scheduler().wait();
        Ok(())
    };
    let tasks = [rig.task("finishes").spawn(finishes), rig.task("waits").spawn(waits)];
    rig.advance(1);
    assert_eq!(tasks.map(|task| task.unwrap().wait()), [const { Outcome::Completed }; 2]);
}

#[test]
fn from_inside_tasks_it_waits_only_for_the_others_and_timeouts_still_apply() {
    let (scheduler, cancel) = (Scheduler::new(), CancelToken::new());
    let barrier = std::sync::Arc::new(std::sync::Barrier::new(3));
    let add = |body: fn(&Context) -> TaskResult, limit| {
        let barrier = barrier.clone();
        let task = scheduler.task(&cancel, "a").timeout(limit).spawn(move |ctx| {
            barrier.wait();
            body(ctx)
        });
        task.unwrap()
    };
    let finishes = |ctx: &Context| {
        assert!(ctx.scheduler().finish(PATIENCE));
        Ok(())
    };
    let tasks =
        [add(finishes, None), add(finishes, None), add(|ctx| Ok(ctx.sleep(NEVER)?), Some(ms(200)))];
    let [first, second, slow] = promptly(|| tasks.map(|task| task.wait()));
    assert_eq!([first, second], [const { Outcome::Completed }; 2]);
    assert!(matches!(slow, Outcome::Failed(_)));
}
