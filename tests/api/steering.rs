//! `pause`, `resume` and `run_now`.

use StartReason::{Due, Idle, MaxWait};

use crate::rig::*;

#[test]
fn no_run_starts_while_paused_even_at_max_wait() {
    let rig = Rig::new();
    let _request = rig.scheduler.request();
    let handles = [
        rig.task("plain").after(secs(1)).spawn(rig.quick()).unwrap(),
        rig.task("idle").when_idle(secs(1), secs(5)).spawn(rig.quick()).unwrap(),
        rig.task("series").every(secs(7)).spawn(rig.quick()).unwrap(),
        rig.schedule("thread", (secs(1), secs(5)), rig.quick()),
    ];
    rig.settle();
    assert!(handles.iter().all(TaskHandle::pause));
    rig.advance(30);
    assert!(handles.iter().all(|handle| handle.info().state == TaskState::Paused));
    assert!(handles.iter().all(TaskHandle::resume));
    rig.advance(5);
    assert_eq!(rig.trace(), "idle@30 plain@30 series@30 thread@30 series@35");
    assert_eq!(rig.reasons().iter().filter(|&&reason| reason == MaxWait).count(), 2);
}

#[test]
fn a_resumed_task_waits_for_its_time_and_for_idle_again() {
    let rig = Rig::new();
    let handles = [
        rig.task("plain").after(secs(20)).spawn(rig.quick()).unwrap(),
        rig.task("idle").when_idle(secs(3), NEVER).spawn(rig.quick()).unwrap(),
        rig.schedule("thread", (secs(3), NEVER), rig.quick()),
    ];
    assert!(handles.iter().all(TaskHandle::pause));
    rig.advance(10);
    rig.hit();
    assert!(handles.iter().all(TaskHandle::resume));
    rig.advance(10);
    assert_eq!(rig.trace(), "idle@13 thread@13 plain@20");
}

#[test]
fn a_resumed_run_has_kept_its_place_in_its_lane() {
    let rig = Rig::new();
    let [_, paused, _] =
        ["a", "b", "c"].map(|n| rig.task(n).lane("db").spawn(rig.takes(secs(5))).unwrap());
    rig.advance(1);
    paused.pause();
    rig.advance(1);
    paused.resume();
    rig.advance(20);
    assert_eq!(rig.trace(), "a@0 b@5 c@10");
}

#[test]
fn a_checkpoint_blocks_until_resume_or_cancel() {
    let rig = Rig::new();
    let work = |ctx: &Context| {
        ctx.sleep(secs(1))?;
        assert!(ctx.should_yield());
        Ok(ctx.pacer().checkpoint()?)
    };
    let (resumed, cancelled) =
        (rig.task("a").spawn(work).unwrap(), rig.schedule("b", (ZERO, ZERO), work));
    rig.settle();
    assert!(resumed.pause());
    assert!(cancelled.pause());
    rig.advance(3600);
    assert_eq!([&resumed, &cancelled].map(outcome), [None, None]);
    assert!(resumed.resume());
    assert!(cancelled.cancel());
    rig.settle();
    assert_eq!(
        [&resumed, &cancelled].map(outcome),
        [Some(Outcome::Completed), Some(Outcome::Cancelled)]
    );
}

#[test]
fn a_pause_that_comes_before_the_first_checkpoint_or_during_one_holds_it() {
    let rig = Rig::new();
    let gate = CancelToken::new();
    let late = rig.task("late").spawn({
        let gate = gate.clone();
        move |ctx| {
            gate.wait();
            Ok(ctx.checkpoint()?)
        }
    });
    let request = rig.scheduler.request();
    let handles = [late.unwrap(), rig.task("in").spawn(|ctx| Ok(ctx.checkpoint()?)).unwrap()];
    rig.settle();
    assert!(handles.iter().all(TaskHandle::pause));
    drop(request);
    gate.cancel();
    rig.advance(10);
    assert_eq!(handles.each_ref().map(outcome), [None, None]);
}

#[test]
fn a_pacer_that_outlives_its_paused_task_is_let_go() {
    let rig = Rig::new();
    let (sender, pacers) = crossbeam_channel::bounded(1);
    let handle = rig.schedule("a", (ZERO, ZERO), move |ctx| {
        sender.send(ctx.pacer())?;
        Ok(ctx.sleep(secs(1))?)
    });
    let pacer = pacers.recv().unwrap();
    handle.pause();
    assert!(pacer.should_yield());
    rig.advance(1);
    assert!(!pacer.should_yield());
    assert!(!handle.pause());
    assert!(!handle.resume());
    assert!(!handle.run_now());
}

#[test]
fn run_now_skips_the_wait_for_time_and_for_idle() {
    let rig = Rig::new();
    let _request = rig.scheduler.request();
    let handles = [
        rig.task("a").after(NEVER).spawn(rig.quick()).unwrap(),
        rig.task("b").at(rig.wall_in(99)).when_idle(secs(1), NEVER).spawn(rig.quick()).unwrap(),
        rig.task("c").when_idle(secs(1), NEVER).spawn(rig.quick()).unwrap(),
        rig.schedule("d", (secs(1), NEVER), rig.quick()),
    ];
    rig.advance(5);
    assert!(handles.iter().all(TaskHandle::run_now));
    rig.advance(1000);
    assert_eq!((rig.trace().as_str(), rig.reasons()), ("a@5 b@5 c@5 d@5", vec![Due; 4]));
}

#[test]
fn run_now_counts_toward_times_and_leaves_the_grid_alone() {
    let rig = Rig::new();
    let series = rig.task("a").every(secs(10)).times(3).when_idle(ZERO, NEVER);
    let handle = series.spawn(rig.quick()).unwrap();
    rig.advance(4);
    handle.run_now();
    rig.advance(100);
    assert_eq!((rig.trace().as_str(), rig.reasons()), ("a@4 a@10 a@20", vec![Due, Idle, Idle]));
}

#[test]
fn calls_merge_and_during_a_run_of_a_series_queue_one_more() {
    let rig = Rig::new();
    let series = rig.task("a").every(secs(100)).spawn(rig.takes(secs(5))).unwrap();
    let once = rig.task("b").spawn(rig.takes(secs(5))).unwrap();
    assert!(series.pause());
    assert!(series.run_now());
    assert!(series.run_now());
    rig.advance(1);
    series.resume();
    rig.advance(1);
    assert!(series.run_now());
    assert!(series.run_now());
    assert!(!once.run_now());
    rig.advance(98);
    assert_eq!(rig.trace(), "b@0 a@1 a@6 a@100");
}

#[test]
fn run_now_still_waits_for_its_lane_and_is_never_late() {
    let rig = Rig::new();
    rig.task("a").lane("db").spawn(rig.takes(secs(10))).unwrap();
    let strict = rig.task("b").lane("db").every(secs(3)).times(1).skip_if_late(secs(1));
    let handle = strict.spawn(rig.quick()).unwrap();
    rig.advance(1);
    handle.run_now();
    rig.advance(100);
    assert_eq!((rig.trace().as_str(), rig.scheduler.stats().skipped), ("a@0 b@10", 0));
}

#[test]
fn run_now_brings_a_retry_forward_and_a_queued_run_follows_the_retries() {
    let rig = Rig::new();
    let job = rig.job(|ctx, call| {
        ctx.sleep(secs(1))?;
        if call % 2 == 1 { Err("no".into()) } else { Ok(()) }
    });
    let retry = Retry::attempts(2).backoff(secs(20), secs(20));
    let handle = rig.task("a").after(ZERO).every(HOUR).retry(retry).spawn(job).unwrap();
    rig.settle();
    handle.run_now();
    rig.advance(30);
    handle.run_now();
    rig.advance(100);
    assert_eq!(rig.trace(), "a@0 a@21 a@22 a@30");
}

#[test]
fn run_now_restarts_a_fixed_delay_but_does_not_bring_a_later_start_forward() {
    let rig = Rig::new();
    let series = |name, first| rig.task(name).after(secs(first)).every(secs(10)).fixed_delay();
    let handles =
        [series("soon", 5), series("late", 25)].map(|task| task.spawn(rig.quick()).unwrap());
    rig.advance(2);
    assert!(handles.iter().all(TaskHandle::run_now));
    rig.advance(24);
    assert_eq!(rig.trace(), "late@2 soon@2 soon@12 soon@22 late@25");
}

#[test]
fn a_run_that_pause_blocks_gives_up_its_idle_turn_but_not_its_lane_and_resumes_out_of_turn() {
    for (lane, expected) in [(None, "a@0 b@2 c@12"), (Some("db"), "a@0 c@2 b@12")] {
        let rig = Rig::workers(3); // One of them is for idle runs.
        let idle = |name, lane: Option<&'static str>| {
            lane.into_iter().fold(rig.task(name).when_idle(ZERO, NEVER), TaskBuilder::lane)
        };
        let paused = idle("a", lane).spawn(rig.job(|ctx, _| {
            ctx.sleep(secs(2))?;
            ctx.checkpoint()?;
            Ok(ctx.sleep(secs(1))?)
        }));
        let paused = paused.unwrap();
        rig.settle();
        paused.pause();
        idle("b", lane).spawn(rig.takes(secs(10))).unwrap();
        idle("c", None).spawn(rig.takes(secs(10))).unwrap();
        rig.advance(5);
        paused.resume();
        rig.advance(1);
        assert_eq!(outcome(&paused), Some(Outcome::Completed));
        rig.advance(100);
        assert_eq!(rig.trace(), expected);
    }
}
