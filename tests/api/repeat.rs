//! Series: the grid, its ends, and jitter.

use std::collections::HashSet;

use crate::rig::*;

#[test]
fn the_first_run_comes_after_one_period_unless_a_time_is_given() {
    let rig = Rig::new();
    rig.task("a").every(secs(10)).spawn(rig.quick()).unwrap();
    rig.task("b").every(secs(10)).after(ZERO).spawn(rig.quick()).unwrap();
    rig.task("c").at(rig.wall_in(3)).every(secs(10)).spawn(rig.quick()).unwrap();
    rig.task("d").at(rig.clock.wall() - secs(26)).every(secs(10)).spawn(rig.quick()).unwrap();
    rig.advance(14);
    assert_eq!(rig.trace(), "b@0 d@0 c@3 d@4 a@10 b@10 c@13 d@14");
}

#[test]
fn a_step_of_the_wall_clock_does_not_touch_the_grid() {
    let rig = Rig::new();
    rig.task("a").every(MINUTE * 30).spawn(rig.quick()).unwrap();
    rig.task("b").at(rig.wall_in(1)).every(MINUTE * 30).spawn(rig.quick()).unwrap();
    rig.advance(600);
    rig.clock.set_wall(rig.clock.wall() + YEAR * 50);
    rig.advance(1300);
    assert_eq!(rig.trace(), "b@1 a@1800 b@1801");
}

#[test]
fn slots_missed_in_a_stall_merge_into_one_run() {
    let rig = Rig::new();
    rig.task("a").every(secs(5)).spawn(rig.quick()).unwrap();
    rig.clock.jump(secs(3602));
    rig.advance(4);
    assert_eq!(rig.trace(), "a@3602 a@3605");
}

#[test]
fn a_tiny_period_far_behind_is_one_run_and_no_loop() {
    let rig = Rig::new();
    rig.task("a").every(TICK).skip_if_late(secs(1)).spawn(rig.quick()).unwrap();
    let clock = rig.clock.clone();
    promptly(move || clock.jump(HOUR));
    assert_eq!(rig.trace(), "a@3600");
}

#[test]
fn an_overrun_does_not_shift_the_grid() {
    let rig = Rig::new();
    let job = rig.job(|ctx, call| Ok(ctx.sleep(secs(if call == 1 { 12 } else { 1 }))?));
    rig.task("a").every(secs(10)).spawn(job).unwrap();
    rig.advance(10_040);
    let trace = rig.trace();
    assert!(trace.starts_with("a@10 a@22 a@30 a@40 "));
    assert!(trace.ends_with(" a@10040"));
    assert_eq!(rig.starts().len(), 1004);
}

#[test]
fn a_slow_series_never_overlaps_itself_and_builds_no_backlog() {
    let rig = Rig::new();
    let job = rig.job(|ctx, call| Ok(ctx.sleep(secs(if call <= 3 { 5 } else { 0 }))?));
    rig.task("a").every(secs(2)).spawn(job).unwrap();
    rig.advance(20);
    assert_eq!(rig.trace(), "a@2 a@7 a@12 a@17 a@18 a@20");
}

#[test]
fn fixed_delay_counts_from_the_end_of_each_run() {
    let rig = Rig::new();
    rig.task("a").fixed_delay().every(secs(10)).spawn(rig.takes(secs(3))).unwrap();
    rig.advance(40);
    assert_eq!(rig.trace(), "a@10 a@23 a@36");
}

#[test]
fn run_again_in_restarts_the_grid() {
    let rig = Rig::new();
    let job = rig.job(|ctx, call| {
        if call == 1 {
            ctx.run_again_in(HOUR);
            ctx.run_again_in(secs(2));
        }
        Ok(ctx.sleep(secs(1))?)
    });
    let handle = rig.task("a").every(secs(10)).spawn(job).unwrap();
    rig.advance(10);
    assert_eq!(handle.info().next_run, Some(rig.wall_in(2)), "if the run ended now");
    rig.advance(25);
    assert_eq!(rig.trace(), "a@10 a@13 a@23 a@33");
}

#[test]
fn stop_ends_the_series_with_that_runs_outcome() {
    let rig = Rig::new();
    let job = rig.job(|ctx, call| {
        if call == 2 {
            ctx.stop();
            ctx.run_again_in(secs(1));
        }
        Ok(())
    });
    let handle = rig.task("a").every(secs(10)).spawn(job).unwrap();
    rig.advance(20);
    assert_eq!((rig.trace().as_str(), outcome(&handle)), ("a@10 a@20", Some(Outcome::Completed)));
}

#[test]
fn a_task_with_no_period_has_no_next_run_whatever_it_asks() {
    let rig = Rig::new();
    let again = || {
        rig.job(|ctx, _| {
            ctx.run_again_in(secs(1));
            Ok(())
        })
    };
    rig.task("a").spawn(again()).unwrap();
    rig.task("b").retry(Retry::forever()).spawn(again()).unwrap();
    rig.advance(10);
    assert_eq!((rig.trace().as_str(), rig.scheduler.stats().live), ("a@0 b@0", 0));
}

#[test]
fn times_or_until_ends_the_task_whichever_comes_first() {
    let rig = Rig::new();
    let series = |name, times, until| rig.task(name).every(secs(10)).times(times).until(until);
    let counted = series("a", 2, rig.wall_in(100)).spawn(rig.fails()).unwrap();
    let dated = series("b", 9, rig.wall_in(30)).spawn(rig.quick()).unwrap();
    rig.advance(30);
    assert_eq!(rig.trace(), "a@10 b@10 a@20 b@20 b@30");
    assert_eq!(outcome(&counted), Some(Outcome::Failed("failure 2".into())));
    assert_eq!(outcome(&dated), Some(Outcome::Completed));
}

#[test]
fn until_follows_the_wall_clock() {
    let rig = Rig::new();
    let start = rig.clock.wall();
    let series = rig.task("a").every(secs(10)).until(start + secs(25)).spawn(rig.quick()).unwrap();
    let once = rig.task("b").after(HOUR).until(start + HOUR * 2).spawn(rig.quick()).unwrap();
    rig.clock.set_wall(start - secs(20));
    rig.advance(35);
    assert_eq!((rig.trace().as_str(), outcome(&series)), ("a@10 a@20 a@30", None));
    rig.clock.set_wall(start + HOUR * 3);
    assert_eq!([&series, &once].map(outcome), [Some(Outcome::Completed), Some(Outcome::Skipped)]);
}

#[test]
fn a_catch_up_run_does_not_start_after_until() {
    let rig = Rig::new();
    let series = rig.task("a").every(secs(10)).until(rig.wall_in(25));
    let handle = series.spawn(rig.takes(secs(16))).unwrap();
    rig.advance(26);
    assert_eq!((rig.trace().as_str(), outcome(&handle)), ("a@10", Some(Outcome::Completed)));
}

#[test]
fn a_series_that_is_cut_short_is_cancelled_but_one_on_its_last_run_is_not() {
    let rig = Rig::new();
    let lingers = || {
        rig.job(|ctx, _| {
            ctx.cancel_token().wait();
            Ok(())
        })
    };
    let cut = rig.task("a").every(secs(1)).times(2).spawn(lingers()).unwrap();
    let last = rig.task("b").every(secs(1)).times(1).spawn(lingers()).unwrap();
    rig.advance(5);
    rig.cancel.cancel();
    assert_eq!((cut.wait(), last.wait()), (Outcome::Cancelled, Outcome::Completed));
    assert_eq!(rig.trace(), "a@1 b@1");
}

#[test]
fn jitter_gives_one_run_for_each_slot_within_its_room() {
    for (spread, room) in [(secs(5), secs(5)), (HOUR, secs(10) - TICK), (NEVER, secs(10) - TICK)] {
        let rig = Rig::new();
        let series = rig.task("a").every(secs(10)).jitter(spread).until(rig.wall_in(10_001));
        let handle = series.spawn(rig.quick()).unwrap();
        rig.advance(10_001);
        let slots = (1..).map(|slot| secs(slot * 10));
        let delays: Vec<_> =
            rig.starts().iter().zip(slots).map(|(run, slot)| run.at - slot).collect();
        assert_eq!((delays.len(), outcome(&handle)), (1000, Some(Outcome::Completed)));
        assert!(delays.iter().all(|&delay| delay <= room));
        assert!(delays[999] <= secs(1));
        assert!(delays.iter().any(|&delay| delay > room / 2));
        assert!(delays.iter().collect::<HashSet<_>>().len() > 900);
    }
}

#[test]
fn jitter_spreads_one_shots_and_fixed_delays_too() {
    let rig = Rig::new();
    for _ in 0..50 {
        rig.task("a").after(secs(10)).jitter(secs(5)).spawn(rig.quick()).unwrap();
        let delayed = rig.task("b").every(secs(10)).fixed_delay().times(1);
        delayed.jitter(secs(5)).spawn(rig.quick()).unwrap();
    }
    rig.advance(15);
    let times: HashSet<_> = rig.starts().iter().map(|run| run.at).collect();
    assert!(
        rig.starts().len() == 100 && times.len() > 90 && times.iter().all(|&at| at >= secs(10))
    );
}

#[test]
fn a_schedule_can_be_built_from_optional_values() {
    for given in 0..16 {
        let rig = Rig::new();
        let [at, every, times, until] = [1, 2, 4, 8].map(|bit| given & bit != 0);
        let spawned = rig
            .task("a")
            .until(until.then(|| rig.wall_in(25)))
            .times(times.then_some(if every { 4 } else { 1 }))
            .every(every.then_some(secs(10)))
            .at(at.then(|| rig.wall_in(3)))
            .spawn(rig.quick());
        rig.advance(55);
        let runs = match (every, until, times) {
            (false, _, _) => 1,
            (true, true, _) => 2 + u64::from(at),
            (true, false, true) => 4,
            (true, false, false) => 5 + u64::from(at),
        };
        assert_eq!(spawned.unwrap().info().runs, runs, "combination {given}");
    }
}

#[test]
fn a_step_back_behind_a_held_first_run_keeps_the_phase_that_at_set() {
    let rig = Rig::new();
    let handle = rig.task("a").at(rig.wall_in(3)).every(secs(10)).spawn(rig.quick()).unwrap();
    handle.pause();
    rig.advance(5);
    rig.clock.set_wall(rig.clock.wall() - HOUR);
    handle.resume();
    rig.advance(20);
    assert_eq!(rig.trace(), "a@5 a@13 a@23");
}

#[test]
fn jitter_neither_follows_nor_shifts_the_applications_random_numbers() {
    let rig = Rig::new();
    let jittered = || {
        fastrand::seed(7);
        let task = rig.task("a").after(HOUR).jitter(YEAR).spawn(rig.quick()).unwrap();
        assert_eq!(fastrand::u64(..), fastrand::Rng::with_seed(7).u64(..));
        task.info().next_run
    };
    assert_ne!(jittered(), jittered());
}
