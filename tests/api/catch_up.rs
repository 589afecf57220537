//! Making up for slots that passed while the program was not running.

use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use crate::rig::*;

/// A server that is up from 08:00 to 23:00 for 30 days, and busy for the first ten minutes of each.
fn starts_in_a_month(
    series: fn(TaskBuilder<'_>) -> TaskBuilder<'_, Repeating>,
) -> Vec<StartReason> {
    let (last_run, first_day) = (Arc::new(Mutex::new(None::<SystemTime>)), Rig::new().clock.wall());
    let day = |number: u32| {
        let (rig, stored) = (Rig::new(), last_run.clone());
        rig.clock.set_wall(first_day + HOUR * (24 * number + 8));
        let request = rig.scheduler.request();
        let task = series(rig.task("nightly")).catch_up(*last_run.lock().unwrap());
        let job = rig.job(move |ctx, _| {
            *stored.lock().unwrap() = Some(ctx.wall_time());
            Ok(())
        });
        task.when_idle(MINUTE, HOUR).spawn(job).unwrap();
        rig.clock.advance(10 * MINUTE);
        drop(request);
        rig.clock.advance(15 * HOUR - 10 * MINUTE);
        rig.reasons()
    };
    (0..30).flat_map(day).collect()
}

#[test]
fn a_daily_task_runs_each_day_on_a_server_that_is_off_at_night() {
    assert_eq!(starts_in_a_month(|task| task.every(24 * HOUR)), [StartReason::Idle; 30]);
    #[cfg(feature = "cron")]
    assert_eq!(
        starts_in_a_month(|task| task.cron("0 3 * * *").in_zone("UTC")),
        [StartReason::Idle; 30]
    );
}

#[test]
fn the_first_run_is_now_or_one_period_after_the_last_and_starts_the_grid() {
    let now = Rig::new().clock.wall();
    for (last_run, expected) in [
        (None, "a@0 a@10 a@20"),
        (Some(now - YEAR * 200), "a@0 a@10 a@20"),
        (Some(now - secs(13)), "a@0 a@10 a@20"),
        (Some(now - secs(10)), "a@0 a@10 a@20"),
        (Some(now - secs(4)), "a@6 a@16"),
        (Some(now + YEAR * 9000), "a@10 a@20"),
    ] {
        let rig = Rig::new();
        rig.task("a").catch_up(last_run).every(secs(10)).spawn(rig.quick()).unwrap();
        rig.advance(20);
        assert_eq!(rig.trace(), expected);
    }
}

#[cfg(feature = "cron")]
#[test]
fn a_cron_task_catches_up_only_if_a_slot_has_passed_since_its_last_run() {
    for (ago, expected) in [(ZERO, "a@3600"), (secs(1), "a@0 a@3600"), (YEAR, "a@0 a@3600")] {
        let rig = Rig::new();
        let task = rig.task("a").cron("@hourly").in_zone("UTC").skip_if_late(secs(1));
        task.catch_up(rig.clock.wall() - ago).spawn(rig.quick()).unwrap();
        rig.clock.advance(HOUR);
        assert_eq!(rig.trace(), expected);
    }
}

#[test]
fn a_namesakes_run_in_progress_counts_as_the_last_run() {
    let rig = Rig::new();
    let load = || rig.task("a").unique(OnDuplicate::Replace).every(secs(10)).catch_up(None);
    load().spawn(rig.takes(secs(5))).unwrap();
    rig.advance(2);
    load().spawn(rig.quick()).unwrap();
    rig.advance(10);
    assert_eq!(rig.trace(), "a@0 a@12");
}
