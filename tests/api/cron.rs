//! Cron patterns, time zones and steps of the wall clock.

use std::time::SystemTime;

use jiff::Timestamp;

use crate::rig::*;

const NEW_YORK: &str = "America/New_York";

/// Reads `2026-03-08 07:00` as UTC.
fn utc(time: &str) -> SystemTime {
    format!("{time}Z").parse::<Timestamp>().unwrap().try_into().unwrap()
}

fn rig_at(time: &str) -> Rig {
    let rig = Rig::new();
    rig.clock.set_wall(utc(time));
    rig
}

fn walls(rig: &Rig) -> Vec<SystemTime> {
    rig.starts().iter().map(|start| start.wall).collect()
}

#[track_caller]
fn assert_runs(pattern: &str, zone: &str, from: &str, expected: &[&str]) {
    let rig = rig_at(from);
    let series = rig.task("a").cron(pattern).in_zone(zone).times(expected.len() as u32);
    series.spawn(rig.quick()).unwrap();
    rig.clock.advance(YEAR * 10);
    let shown = |time| Timestamp::try_from(time).unwrap().to_string();
    let ran: Vec<_> = walls(&rig).into_iter().map(shown).collect();
    assert_eq!(
        ran,
        expected.iter().map(|time| shown(utc(time))).collect::<Vec<_>>(),
        "{pattern:?}"
    );
}

#[test]
fn a_fixed_time_runs_once_on_daylight_saving_days() {
    let (spring, autumn) = ("2026-03-08 00:00", "2026-11-01 04:10");
    assert_runs("30 2 * * *", NEW_YORK, spring, &["2026-03-08 07:00", "2026-03-09 06:30"]);
    assert_runs("0,30 2,3 * * *", NEW_YORK, spring, &["2026-03-08 07:00", "2026-03-08 07:30"]);
    assert_runs("30 1 * * *", NEW_YORK, autumn, &["2026-11-01 05:30", "2026-11-02 06:30"]);
    assert_runs("0 1,13 * * *", NEW_YORK, autumn, &["2026-11-01 05:00", "2026-11-01 18:00"]);
    assert_runs("0 1-3/2 * * *", NEW_YORK, autumn, &["2026-11-01 05:00", "2026-11-01 08:00"]);
    assert_runs("30 1 * * *", NEW_YORK, "2026-11-01 06:10", &["2026-11-02 06:30"]);
}

#[test]
fn other_patterns_skip_the_gap_and_run_on_both_passes() {
    assert_runs("*/30 2 * * *", NEW_YORK, "2026-03-08 00:00", &["2026-03-09 06:00"]);
    let passes = ["2026-11-01 05:00", "2026-11-01 06:00", "2026-11-01 07:00"];
    assert_runs("0 * * * *", NEW_YORK, "2026-11-01 04:10", &passes);
    assert_runs("@hourly", NEW_YORK, "2026-11-01 04:10", &passes);
}

#[test]
fn the_offset_is_not_frozen_at_creation() {
    let runs = ["2024-10-26 08:00", "2024-10-27 09:00"];
    assert_runs("0 10 * * *", "Europe/Berlin", "2024-10-26 00:00", &runs);
}

#[test]
fn fields_have_crontabs_meaning() {
    let friday = "2022-08-19 13:00";
    assert_runs("0 13 * * 1-5", "UTC", friday, &["2022-08-22 13:00"]);
    // Either day field may match, unless one of them starts with a star.
    assert_runs("0 0 20 * 1", "UTC", friday, &["2022-08-20 00:00", "2022-08-22 00:00"]);
    assert_runs("0 0 */2 * 1", "UTC", friday, &["2022-08-29 00:00"]);
    assert_runs("0 0 20,22 * */2", "UTC", friday, &["2022-08-20 00:00", "2022-09-20 00:00"]);
    assert_runs("*/20 * * * * *", "UTC", friday, &["2022-08-19 13:00:20", "2022-08-19 13:00:40"]);
    assert_runs("5/20 * * * *", "UTC", friday, &["2022-08-19 13:05", "2022-08-19 13:25"]);
    assert_runs("0 0 29 2 *", "UTC", friday, &["2024-02-29 00:00", "2028-02-29 00:00"]);
}

#[test]
fn a_pattern_as_people_type_it_means_the_same_as_a_clean_one() {
    let typed = [
        "0 0 * * 0",
        "0 0 * * 7",
        "00 00 * * 07",
        "0 0 * AuG sUn",
        " 0\t0  * *\u{a0}Sun\r\n",
        "0 0 0 * * 7-7",
        "@weekly",
        " @Weekly\n",
        "0 0 * August Sunday",
        "0 0 * aug-SEPT sund,SUNDAY-sunday",
        "0 0 0 ? * SUN",
        "0 0 * * 0 # weekly, #1 on the list",
        "# weekly\r\n0 0 * * 0\r\n",
        "\u{feff}\"0 0 * * 0\"",
        "CRON_TZ=UTC 0 0 * * 0",
        "tz='utc'\n@weekly",
        &format!("{:4096}", "@weekly"),
    ];
    for pattern in typed {
        assert_runs(
            pattern,
            " utc\n",
            "2022-08-19 13:00:00.5",
            &["2022-08-21 00:00", "2022-08-28 00:00"],
        );
    }
    assert_runs("0 10 * * *", "europe/berlin", "2024-10-26 00:00", &["2024-10-26 08:00"]);
}

#[test]
fn what_goes_beyond_crontab_means_what_the_docs_say() {
    let from = "2022-08-19 13:00";
    for (pattern, next) in [
        ("*/60 * * * *", "2022-08-19 14:00"),
        ("0 0 L * *", "2022-08-31 00:00"),
        ("0 0 20W * ?", "2022-09-20 00:00"),
        ("0 0 LW 12 *", "2022-12-30 00:00"),
        ("0 0 * * Friday#2", "2022-09-09 00:00"),
        ("0 0 * * friL", "2022-08-26 00:00"),
        ("0 0 13 * +fri", "2023-01-13 00:00"),
    ] {
        assert_runs(pattern, "UTC", from, &[next]);
    }
    let rig = rig_at(from);
    let task = rig.task("a").cron("CRON_TZ=Europe/Berlin 0 3 * * *").spawn(rig.quick()).unwrap();
    assert_eq!(task.info().next_run, Some(utc("2022-08-20 01:00")));
}

#[test]
fn a_pattern_that_can_hardly_be_meant_is_an_error_with_the_cause_and_the_remedy() {
    let rig = Rig::new();
    for (pattern, reason) in [
        ("* /15 * * * *", r#"a blank inside a field; write "*/15""#),
        ("0 3, 15 * * *", r#"write "3,15", not "3, 15""#),
        ("0 9 * * mon - fri", "a blank inside a field"),
        ("/15 * * * *", r#"has nothing before it; write "*/15""#),
        ("0 /2 * * *", r#"the hour's step "/2" has nothing before it"#),
        ("0 0 */32 * *", "the day's step of 32 is beyond its range of 1-31"),
        ("*/90 * * * *", "the minute's step of 90 is beyond its range of 0-59"),
        ("0 0-23/25 * * *", "use `every`"),
        ("0 0 3 ? * 2", "where Sunday is 1, and in crontab Monday is 1; write the weekday's name"),
        ("0 3 ? * 6#2", "is ambiguous"),
        ("0 3 * * 5 #2", "could be a comment or a part of the weekday"),
        ("0 22-2 * * *", r#"runs backwards, and ranges do not wrap; write "22-23,0-2""#),
        ("0 22-0 * * *", r#"write "22-23,0""#),
        ("0 3 * 11-2 *", r#"write "11-12,1-2""#),
        ("0 25-2 * * *", r#"the hour is "25-2", and takes 0-23"#),
        ("0 3 5-0 * *", r#"the day is "5-0", and takes 1-31"#),
        ("0 3 * * fri-mon", r#"write "fri-sat,sun-mon""#),
        ("0 3 * December-February *", r#"write "dec,jan-feb""#),
        ("@every 5m", "use `every`"),
        ("@nightly", "is no nickname; there are @hourly"),
        ("0 3 * * * /usr/bin/backup", r#"followed by "/usr/bin/backup"; remove the command"#),
        ("0 3 * * * root backup --all", r#"followed by "root backup --all""#),
        ("0 3 * * * backup", "if it is a command, remove it"),
        ("@daily backup.sh", r#"followed by "backup.sh""#),
        ("0 0 0 * * mondy", r#"the weekday is "mondy", and takes 0-7 or sun-sat"#),
        ("0 0 3 * * * 2031", "looks like a year"),
        ("0 12 * * ? *", "looks like a year"),
        ("0 12 ? * MON *", "looks like a year"),
        ("0 0 3 * * * *", "looks like a year"),
        ("0 61 * * * *", r#"the minute is "61""#),
        ("CRON_TZ=Asia/Tokyo 0 3 * * *", r#"names the zone "Asia/Tokyo", but in_zone has "UTC""#),
        ("# only a comment", "but found 0"),
        (&"1,".repeat(9999), "over 4096 bytes"),
    ] {
        let error = rig.task("a").cron(pattern).in_zone("UTC").spawn(|_| Ok(())).unwrap_err();
        assert!(error.to_string().contains(reason), "{error}");
    }
}

proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config { cases: 3000, ..support::seeded() })]

    #[test]
    fn no_text_makes_the_parser_panic(
        pattern in r"((\*|\?|[0-9]{1,3}|[-,/#+@=\x22é]|L|W|mon|Sunday|jan|TZ|daily){1,3} ){0,8}",
    ) {
        let rig = Rig::with(Scheduler::builder().max_tasks(0));
        let result = rig.task("a").cron(pattern).in_zone("UTC").spawn(|_| Ok(()));
        assert!(matches!(result, Err(Error::Schedule(_) | Error::TooManyTasks { .. })));
    }
}

#[test]
fn a_fixed_time_in_a_gap_that_ends_the_next_day_runs_at_its_end() {
    let runs = ["2027-03-28 01:00", "2027-04-04 00:30"];
    assert_runs("30 23 * * 6", "America/Nuuk", "2027-03-27 12:00", &runs);
    assert_runs("30 2 * * *", NEW_YORK, "2026-03-08 06:59:59", &["2026-03-08 07:00"]);
    // Samoa left out the whole of 30 December.
    assert_runs("0 12 30 12 *", "Pacific/Apia", "2011-12-01 00:00", &["2011-12-30 10:00"]);
}

#[test]
fn a_pattern_that_matches_only_in_gaps_never_matches_and_one_that_is_rare_does() {
    let rig = Rig::new();
    let in_gaps = rig.task("a").cron("* * 2 8-14 3 */7").in_zone(NEW_YORK).spawn(|_| Ok(()));
    assert!(matches!(in_gaps, Err(Error::Schedule(ScheduleError::NeverMatches(_)))));
    let rare = rig.task("a").cron("0 0 29 2 +sun").in_zone(NEW_YORK);
    rig.clock.set_wall(utc("2088-03-01 00:00"));
    assert_eq!(rare.spawn(|_| Ok(())).unwrap().info().next_run, Some(utc("2128-02-29 05:00")));
}

#[test]
fn the_default_zone_is_the_systems() {
    let rig = rig_at("2026-06-01 12:34");
    let next = rig.task("a").cron("0 9 * * *").spawn(rig.quick()).unwrap().info().next_run.unwrap();
    let local = jiff::tz::TimeZone::system().to_datetime(next.try_into().unwrap());
    assert_eq!((local.hour(), local.minute()), (9, 0));
}

#[test]
fn a_bad_schedule_is_an_error_that_names_the_value_and_the_cause() {
    let rig = Rig::new();
    let refused =
        |task: TaskBuilder<'_, Repeating>| task.spawn(|_| Ok(())).unwrap_err().to_string();
    let cron = |pattern: &str| rig.task("a").cron(pattern);
    assert_eq!(refused(cron("0 0 30 2 *")), r#"cron("0 0 30 2 *") never matches"#);
    assert!(
        refused(cron("* * *")).ends_with("expected 5 fields, or 6 with seconds first, but found 3")
    );
    assert!(refused(cron("0 25 * * *")).contains(r#"the hour is "25", and takes 0-23"#));
    assert!(refused(cron("daily")).ends_with("but found 1"));
    assert!(refused(cron("@reboot")).contains("@reboot is not supported"));
    for bad in ["", "61 * * * *", "*/0 * * * *", "0 9, 17 * * *", "@reboot", "@often", "0 0 * * é"]
    {
        assert!(refused(cron(bad)).starts_with(&format!("cron({bad:?}) is not a valid pattern: ")));
    }
    assert!(
        refused(cron("@daily").in_zone("Mars/Base"))
            .starts_with(r#"in_zone("Mars/Base"): unknown"#)
    );
    assert_eq!(refused(cron("@daily").every(HOUR)), "`cron` cannot be combined with `every`");
    assert_eq!(refused(cron("@daily").after(HOUR)), "`cron` cannot be combined with `after`");
    assert_eq!(refused(cron("@daily").at(rig.wall_in(1))), "`cron` cannot be combined with `at`");
    assert_eq!(refused(cron("@daily").fixed_delay()), "`fixed_delay` needs `every`");
    assert_eq!(refused(rig.task("a").every(HOUR).in_zone("UTC")), "`in_zone` needs `cron`");
    assert!(refused(cron("0 9 1 6 *").until(rig.wall_in(60))).contains("before the first run"));
}

fn daily(rig: &Rig) -> TaskBuilder<'_, Repeating> {
    rig.task("a").cron("0 12 * * *").in_zone("UTC")
}

#[test]
fn no_slot_runs_twice_after_a_step_back_of_up_to_three_hours() {
    for (step, runs) in [(HOUR * 3, 1), (HOUR * 3 + secs(1), 2)] {
        let rig = rig_at("2026-06-01 11:00");
        daily(&rig).spawn(rig.quick()).unwrap();
        rig.clock.advance(HOUR * 2);
        rig.clock.set_wall(rig.clock.wall() - step);
        rig.clock.advance(HOUR * 6);
        assert_eq!(walls(&rig), vec![utc("2026-06-01 12:00"); runs]);
    }
}

#[test]
fn a_correction_during_a_run_starts_no_run_beside_it_and_leaves_other_held_runs_alone() {
    let rig = rig_at("2026-06-01 11:00");
    let series = daily(&rig).spawn(rig.takes(9 * HOUR)).unwrap();
    rig.clock.advance(HOUR);
    let _request = rig.scheduler.request();
    let held =
        rig.task("held").at(rig.wall_in(1)).when_idle(ZERO, HOUR).spawn(rig.quick()).unwrap();
    rig.advance(1);
    rig.clock.set_wall(rig.clock.wall() - 4 * HOUR);
    rig.clock.advance(HOUR);
    assert_eq!(outcome(&held), Some(Outcome::Completed));
    rig.clock.advance(7 * HOUR);
    assert_eq!((series.info().state, series.info().runs), (TaskState::Running, 1));
}

#[test]
fn it_recovers_from_a_step_far_ahead_and_back_whether_it_was_waiting_running_or_held() {
    for (takes, paused) in [(ZERO, false), (MINUTE, false), (ZERO, true)] {
        let rig = rig_at("2026-06-01 13:00");
        let handle = daily(&rig).spawn(rig.takes(takes)).unwrap();
        let far =
            rig.task("far").at(utc("2090-01-01 00:00")).every(HOUR).spawn(rig.quick()).unwrap();
        rig.clock.set_wall(utc("2077-01-01 00:00"));
        if paused {
            handle.pause();
            rig.clock.advance(HOUR * 13);
        }
        rig.clock.set_wall(utc("2026-06-01 13:00"));
        handle.resume();
        rig.clock.advance(HOUR * 24);
        assert_eq!(walls(&rig), [utc("2077-01-01 00:00"), utc("2026-06-02 12:00")]);
        assert_eq!(far.info().next_run, Some(utc("2090-01-01 00:00")));
    }
}

#[test]
fn slots_missed_in_a_suspend_merge_and_lateness_counts_from_the_latest() {
    for (woke, runs) in [("2026-06-09 12:00:30", 1), ("2026-06-09 15:00", 0)] {
        let rig = rig_at("2026-06-01 11:00");
        let handle = daily(&rig).skip_if_late(MINUTE).spawn(rig.quick()).unwrap();
        rig.clock.set_wall(utc(woke));
        assert_eq!(
            (handle.info().runs, handle.info().next_run),
            (runs, Some(utc("2026-06-10 12:00")))
        );
    }
}

#[test]
fn jitter_run_now_and_run_again_in_leave_the_pattern_alone() {
    let rig = rig_at("2026-06-01 11:00");
    let job = rig.job(|ctx, call| {
        if call == 2 {
            ctx.run_again_in(HOUR);
        }
        Ok(())
    });
    daily(&rig).spawn(job).unwrap().run_now();
    rig.clock.advance(HOUR * 25);
    let expected = ["2026-06-01 11:00", "2026-06-01 12:00", "2026-06-01 13:00", "2026-06-02 12:00"];
    assert_eq!(walls(&rig), expected.map(utc));

    let rig = rig_at("2026-06-01 00:00");
    rig.task("a").cron("* * * * *").jitter(HOUR).skip_if_late(ZERO).spawn(rig.quick()).unwrap();
    rig.clock.advance(MINUTE * 101 - TICK);
    let minutes: Vec<_> = rig.starts().iter().map(|start| start.at.as_secs() / 60).collect();
    assert_eq!(minutes, Vec::from_iter(1..=100));
}

#[test]
fn the_end_of_the_calendar_is_no_fault() {
    let rig = Rig::new();
    let handle = daily(&rig).jitter(secs(5)).skip_if_late(NEVER).spawn(rig.quick()).unwrap();
    rig.clock.jump(NEVER);
    assert_eq!((handle.info().runs, handle.info().next_run), (1, None));
    assert_eq!(rig.scheduler.shutdown_timeout(PATIENCE), Ok(()));
}
