//! Retries, alone and with other options.

use crate::rig::*;

#[test]
fn attempts_counts_all_tries_and_delays_double_from_one_second_to_a_minute() {
    let rig = Rig::new();
    let job = rig.job(|ctx, call| {
        assert_eq!(ctx.attempt(), call);
        Err("no".into())
    });
    let handle = rig.task("a").retry(Retry::attempts(9)).spawn(job).unwrap();
    rig.advance(1000);
    assert_eq!(rig.trace(), "a@0 a@1 a@3 a@7 a@15 a@31 a@63 a@123 a@183");
    let info = handle.info();
    assert_eq!((info.runs, info.retries, info.failures), (1, 8, 9));
    assert_eq!(info.outcome, Some(Outcome::Failed("no".into())));
}

#[test]
fn the_delay_counts_from_the_end_of_the_try_and_a_panic_is_retried() {
    let rig = Rig::new();
    let job = rig.job(|ctx, call| {
        ctx.sleep(secs(10))?;
        assert!(call == 4, "not yet");
        Ok(())
    });
    let handle = rig.task("a").retry(Retry::forever().backoff(secs(2), secs(5))).spawn(job);
    let handle = handle.unwrap();
    rig.advance(12);
    assert_eq!((handle.info().runs, handle.info().retries), (1, 1));
    rig.advance(1000);
    assert_eq!(rig.trace(), "a@0 a@12 a@26 a@41");
    assert_eq!(outcome(&handle), Some(Outcome::Completed));
}

#[test]
fn forever_keeps_its_longest_delay_past_any_overflow() {
    let rig = Rig::new();
    rig.task("a").retry(Retry::forever().backoff(secs(1), secs(1))).spawn(rig.fails()).unwrap();
    rig.advance(300);
    assert_eq!(rig.starts().len(), 301);
}

#[test]
fn each_run_of_a_series_gets_its_own_tries_and_times_counts_runs() {
    let rig = Rig::new();
    rig.task("a").every(secs(10)).times(2).retry(Retry::attempts(3)).spawn(rig.fails()).unwrap();
    rig.advance(100);
    assert_eq!(rig.trace(), "a@10 a@11 a@13 a@20 a@21 a@23");
}

#[test]
fn slots_that_pass_during_retries_merge_into_one_run() {
    let rig = Rig::new();
    let job = rig.job(|_, call| if call == 1 { Err("no".into()) } else { Ok(()) });
    let retry = Retry::attempts(2).backoff(secs(25), secs(25));
    let handle = rig.task("a").every(secs(10)).retry(retry).spawn(job).unwrap();
    rig.advance(40);
    assert_eq!((rig.trace().as_str(), handle.info().runs), ("a@10 a@35 a@35 a@40", 3));
}

#[test]
fn no_retry_starts_after_until() {
    let rig = Rig::new();
    let task = rig.task("a").retry(Retry::forever()).until(rig.wall_in(5));
    let handle = task.spawn(rig.fails()).unwrap();
    rig.advance(3);
    assert_eq!(rig.trace(), "a@0 a@1 a@3");
    assert_eq!(outcome(&handle), Some(Outcome::Failed("failure 3".into())));
}

#[test]
fn each_retry_waits_for_idle_with_a_max_wait_of_its_own_but_not_past_until() {
    let rig = Rig::new();
    let _request = rig.scheduler.request();
    let task = rig.task("a").retry(Retry::forever()).when_idle(secs(1), secs(10));
    let handle = task.until(rig.wall_in(30)).spawn(rig.fails()).unwrap();
    rig.advance(31);
    assert_eq!(rig.trace(), "a@10 a@21");
    assert_eq!(outcome(&handle), Some(Outcome::Failed("failure 2".into())));
}

#[test]
fn a_retry_is_never_late_and_frees_its_lane_while_it_waits() {
    let rig = Rig::new();
    let task = rig.task("a").lane("db").skip_if_late(secs(1)).retry(Retry::attempts(2));
    task.spawn(rig.fails()).unwrap();
    rig.task("b").lane("db").spawn(rig.takes(secs(30))).unwrap();
    rig.advance(100);
    assert_eq!(rig.trace(), "a@0 b@0 a@30");
}

#[test]
fn stop_and_cancel_end_the_retries() {
    let rig = Rig::new();
    let gives_up = rig.job(|ctx, _| {
        ctx.stop();
        Err("hopeless".into())
    });
    let stopped = rig.task("a").retry(Retry::forever()).spawn(gives_up).unwrap();
    let cancelled = rig.task("b").retry(Retry::forever()).spawn(rig.fails()).unwrap();
    rig.advance(1);
    assert!(cancelled.cancel());
    rig.advance(100);
    assert_eq!(rig.trace(), "a@0 b@0 b@1");
    assert_eq!(
        (stopped.wait(), cancelled.wait()),
        (Outcome::Failed("hopeless".into()), Outcome::Cancelled)
    );
}

#[test]
fn a_backoff_that_starts_at_zero_still_grows() {
    let rig = Rig::new();
    rig.task("a").retry(Retry::forever().backoff(ZERO, MINUTE)).spawn(rig.fails()).unwrap();
    rig.advance(200);
    let gaps = Vec::from_iter(rig.starts().windows(2).map(|pair| pair[1].at - pair[0].at));
    assert_eq!(
        (&gaps[..3], &gaps[16..]),
        (&[0, 1, 2].map(ms)[..], &[ms(32_768), MINUTE, MINUTE][..])
    );
}

#[test]
fn no_retry_ends_the_run_and_not_the_series_or_its_later_retries() {
    let rig = Rig::new();
    let job = rig.job(|ctx, call| {
        if call == 2 {
            ctx.no_retry();
        }
        Err("no".into())
    });
    rig.task("a").every(secs(10)).times(2).retry(Retry::attempts(3)).spawn(job).unwrap();
    rig.advance(100);
    assert_eq!(rig.trace(), "a@10 a@11 a@20 a@21 a@23");
}

#[test]
fn jitter_spreads_each_retry_by_up_to_its_delay_or_the_spread() {
    for (spread, most) in [(secs(3), secs(3)), (HOUR, secs(10))] {
        let rig = Rig::new();
        let task =
            rig.task("a").jitter(spread).retry(Retry::attempts(200).backoff(secs(10), secs(10)));
        task.spawn(rig.fails()).unwrap();
        rig.clock.advance(3 * HOUR);
        let mut extra =
            Vec::from_iter(rig.starts().windows(2).map(|pair| pair[1].at - pair[0].at - secs(10)));
        extra.sort();
        assert!(extra[0] < most / 4, "{extra:?}");
        assert!((most * 3 / 4..=most).contains(&extra[198]), "{extra:?}");
    }
}
