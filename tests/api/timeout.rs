//! Cancelling one try.

use crate::rig::*;

#[test]
fn a_try_that_times_out_has_failed_and_is_retried_and_the_series_goes_on() {
    let rig = Rig::new();
    let series =
        rig.task("a").every(secs(100)).times(2).timeout(secs(10)).retry(Retry::attempts(2));
    let series = series.spawn(rig.takes(NEVER)).unwrap();
    rig.advance(300);
    assert_eq!(rig.trace(), "a@100 a@111 a@200 a@211");
    assert_eq!(outcome(&series), Some(Outcome::Failed("timed out after 10s: cancelled".into())));
    assert_eq!((series.info().failures, rig.scheduler.stats().interrupted), (4, 0));
}

#[test]
fn it_fires_although_every_worker_is_busy_and_the_run_is_paused() {
    let rig = Rig::workers(2);
    let pauses = rig.task("a").timeout(secs(5)).spawn(|ctx| {
        ctx.sleep(secs(1))?;
        Ok(ctx.checkpoint()?)
    });
    let (pauses, sleeps) =
        (pauses.unwrap(), rig.task("b").timeout(secs(7)).spawn(rig.takes(NEVER)));
    rig.task("c").spawn(rig.takes(NEVER)).unwrap();
    rig.settle();
    pauses.pause();
    rig.advance(10);
    assert_eq!(rig.trace(), "b@0 c@5");
    let durations = [pauses, sleeps.unwrap()].map(|task| task.info().last_duration);
    assert_eq!(durations, [Some(secs(5)), Some(secs(7))]);
}

#[test]
fn a_try_that_returns_ok_has_completed_even_if_it_timed_out_or_first_asks_afterwards() {
    let rig = Rig::new();
    let gate = CancelToken::new();
    let opened = gate.clone();
    let task = rig.task("a").timeout(secs(1)).spawn(move |ctx| {
        opened.wait();
        assert!(ctx.is_cancelled());
        Ok(())
    });
    rig.advance(1);
    gate.cancel();
    assert_eq!(task.unwrap().wait(), Outcome::Completed);
}

#[test]
fn the_token_and_the_pacer_belong_to_the_try() {
    let (rig, (sender, signals)) = (Rig::new(), crossbeam_channel::unbounded());
    let series = rig.task("a").every(secs(10)).timeout(secs(2)).spawn(rig.job(move |ctx, call| {
        sender.send((ctx.cancel_token().clone(), ctx.pacer()))?;
        Ok(ctx.sleep(secs(if call == 1 { 5 } else { 1 }))?)
    }));
    rig.advance(25);
    let signals = Vec::from_iter(signals.try_iter());
    let are_cancelled = || {
        Vec::from_iter(
            signals.iter().map(|(token, pacer)| (token.is_cancelled(), pacer.is_cancelled())),
        )
    };
    assert_eq!(are_cancelled(), [(true, true), (false, false)]);
    series.unwrap().cancel();
    assert_eq!(are_cancelled(), [(true, true); 2]);
}

#[test]
fn cancelling_the_trys_token_by_hand_cancels_the_task() {
    let rig = Rig::new();
    let series = rig.task("a").every(secs(1)).timeout(HOUR).spawn(rig.job(|ctx, _| {
        ctx.cancel_token().cancel();
        Ok(ctx.checkpoint()?)
    }));
    rig.advance(5);
    assert_eq!(
        (rig.trace().as_str(), outcome(&series.unwrap())),
        ("a@1", Some(Outcome::Cancelled))
    );
    assert!(!rig.cancel.is_cancelled());
}
