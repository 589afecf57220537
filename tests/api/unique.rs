//! Unique names.

use OnDuplicate::{Keep, Replace};

use crate::rig::*;

/// Triggers a save that is due in 5 s and takes 10.
fn save(rig: &Rig, on_duplicate: OnDuplicate) -> TaskHandle {
    rig.task("save").unique(on_duplicate).after(secs(5)).spawn(rig.takes(secs(10))).unwrap()
}

#[test]
fn keep_merges_triggers_and_replace_debounces_them() {
    let (kept, replaced) = (Rig::new(), Rig::new());
    let twice = |rig: &Rig, on_duplicate| {
        let first = save(rig, on_duplicate);
        rig.advance(3);
        let second = save(rig, on_duplicate);
        let early = outcome(&first);
        rig.advance(100);
        (rig.trace(), first.id() == second.id(), early)
    };
    assert_eq!(twice(&kept, Keep), ("save@5".into(), true, None));
    assert_eq!(twice(&replaced, Replace), ("save@8".into(), false, Some(Outcome::Cancelled)));
}

#[test]
fn a_trigger_during_a_run_leaves_it_alone_and_exactly_one_more_follows() {
    for on_duplicate in [Keep, Replace] {
        let rig = Rig::new();
        let first = save(&rig, on_duplicate);
        rig.advance(6);
        let later = [(); 3].map(|()| save(&rig, on_duplicate));
        rig.advance(100);
        assert_eq!(rig.trace(), "save@5 save@15");
        assert_eq!([&first, &later[2]].map(outcome), [const { Some(Outcome::Completed) }; 2]);
    }
}

#[test]
fn a_replacement_of_a_replacement_waits_for_the_first_run() {
    let rig = Rig::new();
    let add = || rig.task("x").unique(Replace).spawn(rig.takes(secs(10))).unwrap();
    let a = add();
    rig.advance(1);
    let b = add();
    rig.advance(1);
    let c = add();
    rig.advance(100);
    assert_eq!(rig.trace(), "x@0 x@10");
    assert_eq!(
        [a, b, c].map(|h| h.wait()),
        [Outcome::Completed, Outcome::Cancelled, Outcome::Completed]
    );
}

#[test]
fn a_running_series_is_kept_unless_this_is_its_last_run() {
    let rig = Rig::new();
    let series = || rig.task("x").unique(Keep).every(secs(10)).times(2).spawn(rig.takes(secs(5)));
    let first = series().unwrap();
    rig.advance(11);
    assert_eq!(series().unwrap().id(), first.id());
    rig.advance(10);
    assert_ne!(series().unwrap().id(), first.id());
}

#[test]
fn replace_lets_a_running_series_finish_its_run_and_no_more() {
    let rig = Rig::new();
    let series = rig.task("x").unique(Keep).every(secs(10)).spawn(rig.takes(secs(5))).unwrap();
    rig.advance(11);
    let replacement = rig.task("x").unique(Replace).spawn(rig.quick()).unwrap();
    assert!(!series.run_now());
    assert!(series.info().next_run.is_none());
    assert!(replacement.cancel());
    assert_ne!(rig.task("x").unique(Keep).spawn(rig.quick()).unwrap().id(), series.id());
    rig.advance(100);
    assert_eq!(rig.trace(), "x@10 x@15");
    assert_eq!((series.wait(), series.info().last_error), (Outcome::Cancelled, None));
}

#[test]
fn replace_takes_away_a_pending_retry_as_well_as_a_pending_run() {
    let rig = Rig::new();
    let slow_failure = rig.job(|ctx, _| ctx.sleep(secs(2)).map_or(Ok(()), |()| Err("no".into())));
    let retry = Retry::forever().backoff(HOUR, HOUR);
    let retrying = rig.task("save").unique(Keep).retry(retry).spawn(slow_failure).unwrap();
    rig.advance(1);
    let pending = save(&rig, Keep);
    rig.advance(2);
    save(&rig, Replace);
    assert_eq!([&retrying, &pending].map(outcome), [const { Some(Outcome::Cancelled) }; 2]);
}

#[test]
fn a_cancelled_task_is_no_duplicate_but_its_run_is_still_not_overlapped() {
    let rig = Rig::new();
    let gate = CancelToken::new();
    let opened = gate.clone();
    let lingers = rig.job(move |_, _| {
        opened.wait();
        Ok(())
    });
    let old = rig.task("save").unique(Keep).after(ZERO).every(HOUR).spawn(lingers).unwrap();
    rig.settle();
    old.cancel();
    assert_ne!(save(&rig, Keep).id(), old.id());
    rig.advance(20);
    gate.cancel();
    rig.settle();
    assert_eq!(rig.trace(), "save@0 save@20");
}

#[test]
fn only_unique_tasks_are_duplicates_or_found() {
    let rig = Rig::new();
    let plain = rig.task("save").after(HOUR).spawn(rig.quick()).unwrap();
    assert!(rig.scheduler.find("save").is_none());
    let first = save(&rig, Replace);
    rig.advance(6);
    assert_eq!(rig.scheduler.find("save").unwrap().id(), first.id());
    let newest = save(&rig, Keep);
    let found = rig.scheduler.find(String::from("save")).unwrap();
    assert!(found.id() == newest.id());
    assert!(found.cancel());
    rig.advance(100);
    assert!(rig.scheduler.find("save").is_none());
    assert!(outcome(&plain).is_none());
}

#[test]
fn a_unique_task_waits_for_its_namesake_and_then_for_its_lane() {
    let rig = Rig::new();
    rig.task("x").unique(Keep).spawn(rig.takes(secs(5))).unwrap();
    rig.advance(1);
    rig.task("x").unique(Keep).lane("db").spawn(rig.quick()).unwrap();
    rig.task("y").lane("db").spawn(rig.takes(secs(8))).unwrap();
    rig.advance(100);
    assert_eq!(rig.trace(), "x@0 y@1 x@9");
}

#[test]
fn a_refused_trigger_leaves_the_old_task_alone() {
    let rig = Rig::new();
    let old = save(&rig, Keep);
    let cancelled = CancelToken::new();
    cancelled.cancel();
    for on_duplicate in [Keep, Replace] {
        let refused =
            rig.scheduler.task(&cancelled, "save").unique(on_duplicate).spawn(rig.quick());
        assert!(matches!(refused, Err(Error::Cancelled)));
    }
    assert!(rig.task("save").unique(Replace).times(0).spawn(rig.quick()).is_err());
    assert_eq!(outcome(&old), None);
}

#[test]
fn a_run_that_stops_its_series_does_not_lose_a_trigger_from_before_or_after() {
    for (stops_after, triggers) in [(0, 1), (3, 1), (0, 2), (3, 2)] {
        let rig = Rig::new();
        let trigger = || {
            let drain = rig.job(move |ctx, _| {
                ctx.sleep(secs(stops_after))?;
                ctx.stop();
                Ok(ctx.sleep(secs(5 - stops_after))?)
            });
            rig.task("x").unique(Keep).every(secs(10)).spawn(drain).unwrap()
        };
        trigger();
        for _ in 0..triggers {
            rig.advance(if rig.starts().is_empty() { 11 } else { 3 });
            trigger();
        }
        rig.advance(100);
        assert_eq!((rig.starts().len(), rig.scheduler.stats().live), (2, 0));
    }
}
