//! What holds a due run back: idle, lanes and lateness.

use StartReason::{Due, Idle, MaxWait};

use crate::rig::*;

#[test]
fn when_idle_holds_each_run_until_idle_or_its_own_max_wait() {
    let rig = Rig::new();
    rig.task("a").every(secs(100)).when_idle(secs(3), secs(20)).spawn(rig.quick()).unwrap();
    rig.advance(99);
    let request = rig.scheduler.request();
    rig.advance(6);
    drop(request);
    rig.advance(2);
    rig.hit();
    rig.advance(92);
    let request = rig.scheduler.request();
    rig.advance(51);
    drop(request);
    rig.advance(50);
    assert_eq!(
        (rig.trace().as_str(), rig.reasons()),
        ("a@110 a@220 a@300", vec![Idle, MaxWait, Idle])
    );
}

#[test]
fn held_runs_take_no_thread() {
    let rig = Rig::new();
    let _request = rig.scheduler.request();
    for _ in 0..100 {
        rig.task("a").when_idle(secs(1), NEVER).spawn(rig.quick()).unwrap();
    }
    rig.advance(5);
    assert_eq!((rig.scheduler.stats().threads, rig.trace().as_str()), (1, ""));
}

#[test]
fn a_step_of_the_wall_clock_does_not_use_up_max_wait() {
    let rig = Rig::new();
    let _request = rig.scheduler.request();
    rig.task("a").at(rig.wall_in(60)).when_idle(secs(1), secs(20)).spawn(rig.quick()).unwrap();
    rig.advance(30);
    rig.clock.set_wall(rig.wall_in(3600));
    rig.advance(100);
    assert_eq!(rig.trace(), "a@50");
}

#[test]
fn idle_tasks_take_turns_and_look_at_the_traffic_again_for_each() {
    let rig = Rig::new();
    for name in ["c", "b", "a"] {
        rig.task(name).when_idle(secs(2), NEVER).spawn(rig.takes(secs(10))).unwrap();
    }
    rig.advance(21);
    rig.hit();
    rig.advance(100);
    assert_eq!(rig.trace(), "c@2 b@12 a@23");
}

#[test]
fn a_shorter_window_goes_first_and_a_longer_one_blocks_nobody() {
    let rig = Rig::new();
    for (name, quiet) in [("long", 50), ("middle", 4), ("short", 2)] {
        rig.task(name).when_idle(secs(quiet), NEVER).spawn(rig.takes(secs(5))).unwrap();
    }
    rig.advance(100);
    assert_eq!(rig.trace(), "short@2 middle@7 long@50");
}

#[test]
fn an_idle_task_starts_out_of_turn_at_max_wait_and_the_next_waits_for_both() {
    let rig = Rig::new();
    rig.task("a").when_idle(ZERO, NEVER).spawn(rig.takes(secs(10))).unwrap();
    rig.task("b").when_idle(ZERO, secs(5)).spawn(rig.takes(secs(10))).unwrap();
    rig.task("c").when_idle(ZERO, NEVER).spawn(rig.quick()).unwrap();
    rig.task("d").when_idle(ZERO, NEVER).lane("own").spawn(rig.quick()).unwrap();
    rig.advance(100);
    assert_eq!(rig.trace(), "a@0 d@0 b@5 c@15");
}

#[test]
fn runs_in_a_lane_never_overlap_even_at_max_wait_and_the_first_due_goes_first() {
    let rig = Rig::new();
    let _request = rig.scheduler.request();
    rig.task("a").lane("db").spawn(rig.takes(secs(10))).unwrap();
    rig.task("d").lane("db").after(secs(3)).spawn(rig.takes(secs(1))).unwrap();
    rig.task("c").lane(String::from("db")).at(rig.wall_in(2)).spawn(rig.takes(secs(1))).unwrap();
    let impatient = rig.task("b").lane("db").after(secs(1)).when_idle(secs(1), secs(5));
    impatient.spawn(rig.takes(secs(1))).unwrap();
    rig.task("other").lane("mail").after(secs(4)).spawn(rig.quick()).unwrap();
    rig.advance(100);
    assert_eq!(rig.trace(), "a@0 other@4 b@10 c@11 d@12");
}

#[test]
fn a_run_that_something_else_holds_does_not_block_its_lane() {
    let rig = Rig::new();
    let _request = rig.scheduler.request();
    rig.task("a").lane("db").spawn(rig.takes(secs(5))).unwrap();
    rig.task("idle").lane("db").when_idle(secs(1), secs(50)).spawn(rig.quick()).unwrap();
    let paused = rig.task("paused").lane("db").after(secs(1)).spawn(rig.quick()).unwrap();
    let gone = rig.task("gone").lane("db").after(secs(1)).spawn(rig.quick()).unwrap();
    rig.task("b").lane("db").after(secs(2)).spawn(rig.quick()).unwrap();
    rig.advance(3);
    assert!(paused.pause());
    assert!(gone.cancel());
    rig.advance(100);
    assert_eq!(rig.trace(), "a@0 b@5 idle@50");
}

#[test]
fn a_run_keeps_its_lane_while_it_pauses() {
    let rig = Rig::new();
    let _request = rig.scheduler.request();
    rig.task("a").lane("db").spawn(rig.job(|ctx, _| Ok(ctx.checkpoint()?))).unwrap();
    rig.task("b").lane("db").spawn(rig.quick()).unwrap();
    rig.advance(5);
    assert_eq!(rig.trace(), "a@0 b@1");
}

#[test]
fn idle_runs_take_at_most_half_of_the_workers() {
    for (workers, expected) in [(1, "a@0 b@5 c@10"), (3, "a@0 b@5 c@10"), (4, "a@0 b@0 c@5")] {
        let rig = Rig::workers(workers);
        for name in ["a", "b", "c"] {
            rig.task(name).when_idle(ZERO, ZERO).lane(name).spawn(rig.takes(secs(5))).unwrap();
        }
        rig.advance(100);
        assert_eq!(rig.trace(), expected);
    }
}

#[test]
fn a_plain_timer_stays_on_time_while_a_crowd_of_idle_tasks_passes_its_caps() {
    let rig = Rig::new();
    let _request = rig.scheduler.request();
    let work = |ctx: &Context| {
        ctx.checkpoint()?;
        Ok(ctx.sleep(ms(100))?)
    };
    for _ in 0..100_000 {
        rig.task("idle").when_idle(secs(1), secs(1)).spawn(work).unwrap();
    }
    rig.task("plain").every(secs(1)).spawn(rig.quick()).unwrap();
    rig.advance(4);
    assert_eq!(rig.trace(), "plain@1 plain@2 plain@3 plain@4");
    assert_eq!((rig.scheduler.stats().running, rig.reasons()[0]), (32, Due));
}

#[test]
fn a_late_run_is_skipped_whatever_held_it() {
    let rig = Rig::workers(2);
    let _request = rig.scheduler.request();
    let strict = |name| rig.task(name).after(secs(1)).skip_if_late(secs(2));
    rig.task("a").lane("db").spawn(rig.takes(secs(10))).unwrap();
    let held = [
        strict("lane").lane("db").spawn(rig.quick()).unwrap(),
        strict("idle").when_idle(secs(1), secs(5)).spawn(rig.quick()).unwrap(),
        strict("pause").spawn(rig.quick()).unwrap(),
    ];
    held[2].pause();
    rig.advance(3);
    assert_eq!(held.each_ref().map(outcome), [None, None, None]);
    rig.clock.advance(TICK);
    assert_eq!(held.each_ref().map(outcome), [const { Some(Outcome::Skipped) }; 3]);

    rig.task("b").spawn(rig.takes(secs(5))).unwrap();
    let worker = strict("worker").spawn(rig.quick()).unwrap();
    let past = rig.task("past").at(rig.clock.wall() - HOUR).skip_if_late(MINUTE).spawn(rig.quick());
    rig.advance(10);
    assert_eq!([&worker, &past.unwrap()].map(outcome), [const { Some(Outcome::Skipped) }; 2]);
}

#[test]
fn lateness_counts_from_the_latest_slot_and_skips_do_not_count_as_runs() {
    let rig = Rig::new();
    let series = rig.task("a").every(secs(10)).times(3).skip_if_late(secs(2));
    series.spawn(rig.quick()).unwrap();
    rig.clock.jump(secs(32));
    rig.clock.jump(secs(21));
    rig.advance(100);
    assert_eq!((rig.trace().as_str(), rig.scheduler.stats().skipped), ("a@32 a@60 a@70", 1));
}

#[test]
fn the_shortest_jump_of_a_manual_clock_makes_a_run_late() {
    let rig = Rig::new();
    let task = rig.task("a").after(secs(1)).skip_if_late(ZERO).spawn(rig.quick()).unwrap();
    rig.clock.jump(secs(1) + TICK);
    assert_eq!(outcome(&task), Some(Outcome::Skipped));
}

#[test]
fn lateness_counts_from_the_jittered_slot() {
    let rig = Rig::new();
    let series = rig.task("a").every(secs(10)).jitter(secs(9)).skip_if_late(ZERO);
    series.spawn(rig.quick()).unwrap();
    rig.advance(209);
    assert_eq!(rig.starts().len(), 20);
}

#[test]
fn a_skipped_fixed_delay_goes_on_from_the_skip() {
    let rig = Rig::new();
    let series = rig.task("a").every(secs(10)).fixed_delay().skip_if_late(secs(1));
    series.spawn(rig.quick()).unwrap();
    rig.clock.jump(secs(15));
    rig.advance(10);
    assert_eq!(rig.trace(), "a@25");
}

#[test]
fn nothing_starts_after_until_even_at_max_wait() {
    let rig = Rig::new();
    let _request = rig.scheduler.request();
    let impatient =
        |name, max_wait| rig.task(name).when_idle(secs(1), secs(max_wait)).until(rig.wall_in(5));
    let late = impatient("late", 6).spawn(rig.quick()).unwrap();
    impatient("just", 5).spawn(rig.quick()).unwrap();
    rig.clock.advance(secs(5) + TICK);
    assert_eq!((rig.trace().as_str(), outcome(&late)), ("just@5", Some(Outcome::Skipped)));
}

#[test]
fn nor_does_a_run_whose_slot_a_small_step_of_the_wall_clock_has_put_after_until() {
    let rig = Rig::new();
    let task = rig.task("a").after(secs(10)).until(rig.wall_in(10)).spawn(rig.quick()).unwrap();
    rig.clock.set_wall(rig.clock.wall() + ms(50));
    rig.advance(10);
    assert_eq!(outcome(&task), Some(Outcome::Skipped));
}

#[test]
fn a_held_run_is_skipped_as_soon_as_a_step_of_the_wall_clock_makes_it_late() {
    let rig = Rig::new();
    let _request = rig.scheduler.request();
    let task = rig.task("a").at(rig.wall_in(1)).when_idle(ZERO, NEVER).skip_if_late(HOUR);
    let handle = task.spawn(rig.quick()).unwrap();
    rig.advance(1);
    rig.clock.set_wall(rig.wall_in(3600));
    assert_eq!(outcome(&handle), None);
    rig.clock.set_wall(rig.wall_in(1));
    assert_eq!(outcome(&handle), Some(Outcome::Skipped));
}

#[test]
fn a_late_wake_up_is_forgiven_for_100_ms_after_until_but_a_wait_for_a_worker_is_not() {
    for (late, is_worker_taken, runs) in
        [(ms(100), false, 1), (ms(101), false, 0), (ms(50), true, 0)]
    {
        let rig = Rig::workers(1);
        if is_worker_taken {
            rig.task("other").spawn(rig.takes(secs(5) + late)).unwrap();
        }
        let task =
            rig.task("a").at(rig.wall_in(5)).until(rig.wall_in(5)).spawn(rig.quick()).unwrap();
        rig.clock.jump(secs(5) + late);
        assert_eq!((task.info().runs, task.info().state), (runs, TaskState::Finished));
    }
}
