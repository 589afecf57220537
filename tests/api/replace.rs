//! What `Replace` carries over, and `max_delay`.

use OnDuplicate::Replace;

use crate::rig::*;

fn replacing(rig: &Rig) -> TaskBuilder<'_> {
    rig.task("a").unique(Replace)
}

#[test]
fn a_debounce_under_steady_changes_runs_every_max_delay() {
    let rig = Rig::new();
    for _ in 0..20 {
        replacing(&rig).after(secs(30)).max_delay(secs(65)).spawn(rig.quick()).unwrap();
        rig.advance(10);
    }
    rig.advance(100);
    assert_eq!(rig.trace(), "a@65 a@135 a@205");
}

#[test]
fn max_delay_counts_from_the_oldest_trigger_that_no_run_has_covered() {
    let rig = Rig::new();
    let trigger = || replacing(&rig).after(secs(30)).max_delay(secs(8)).spawn(rig.takes(secs(5)));
    for pause in [3, 6, 2, 100] {
        trigger().unwrap();
        rig.advance(pause);
    }
    assert_eq!(rig.trace(), "a@8 a@17");
}

#[test]
fn max_wait_counts_from_when_the_first_of_a_chain_came_due() {
    let rig = Rig::new();
    let _request = rig.scheduler.request();
    for _ in 0..24 {
        replacing(&rig).when_idle(MINUTE, 4 * HOUR).spawn(rig.quick()).unwrap();
        rig.clock.advance(HOUR);
    }
    assert_eq!(rig.reasons(), [StartReason::MaxWait; 6]);
}

#[test]
fn a_replacement_never_starts_before_it_is_due_but_passes_on_what_it_inherited() {
    let rig = Rig::new();
    let _request = rig.scheduler.request();
    for (delay, pause) in [(0, 1), (50, 1), (20, 100)] {
        let task = replacing(&rig).after(secs(delay)).when_idle(secs(1), secs(10));
        task.spawn(rig.quick()).unwrap();
        rig.advance(pause);
    }
    assert_eq!(rig.trace(), "a@22");
}

#[test]
fn a_series_takes_over_a_slot_that_has_come_and_keeps_its_own_grid() {
    let rig = Rig::new();
    let request = rig.scheduler.request();
    let reload =
        |period| replacing(&rig).every(secs(period)).when_idle(secs(1), NEVER).spawn(rig.quick());
    for (period, pause) in [(10, 12), (100, 1), (30, 1)] {
        reload(period).unwrap();
        rig.advance(pause);
    }
    drop(request);
    rig.advance(40);
    reload(30).unwrap();
    rig.advance(30);
    assert_eq!(rig.trace(), "a@15 a@43 a@84");
}

#[test]
fn a_run_that_is_taken_over_is_still_skipped_when_it_is_late() {
    let rig = Rig::new();
    let request = rig.scheduler.request();
    let series = || replacing(&rig).every(secs(100)).when_idle(ZERO, NEVER).skip_if_late(secs(10));
    for pause in [105, 4, 2] {
        series().spawn(rig.quick()).unwrap();
        rig.advance(pause);
    }
    drop(request);
    rig.advance(100);
    assert_eq!((rig.trace().as_str(), rig.scheduler.stats().skipped), ("a@209", 1));
}

#[test]
fn a_series_takes_over_an_overrun_slot_a_retry_and_a_deferred_run() {
    type Body = fn(&Context) -> TaskResult;
    let fails: Body = |_| Err("no".into());
    let defers: Body = |ctx| {
        ctx.defer(secs(20));
        Ok(())
    };
    // The first run starts at 10, and takes 5 or 12. The second series replaces it at `reload`.
    for (body, takes, reload, expected) in [
        ((|_| Ok(())) as Body, 12, 21, "a@10 a@22"),
        (fails, 5, 12, "a@10 a@35"),
        (fails, 5, 16, "a@10 a@35"),
        (defers, 5, 12, "a@10 a@35"),
        (defers, 5, 16, "a@10 a@35"),
    ] {
        let rig = Rig::new();
        let old = replacing(&rig).every(secs(10)).retry(Retry::forever().backoff(secs(20), HOUR));
        old.spawn(rig.job(move |ctx, _| {
            ctx.sleep(secs(takes))?;
            body(ctx)
        }))
        .unwrap();
        rig.advance(reload);
        replacing(&rig).every(HOUR).spawn(rig.quick()).unwrap();
        rig.advance(100);
        assert_eq!(rig.trace(), expected);
    }
}

#[test]
fn a_retry_or_a_deferred_run_keeps_its_time_along_any_chain_of_replacements() {
    for (defers, period_between) in
        [(false, Some(YEAR)), (true, Some(YEAR)), (false, None), (true, None)]
    {
        let rig = Rig::new();
        let first =
            replacing(&rig).after(ZERO).every(YEAR).retry(Retry::forever().backoff(HOUR, HOUR));
        let job = rig.job(move |ctx, _| {
            if defers {
                ctx.defer(HOUR);
            }
            Err("no".into())
        });
        first.spawn(job).unwrap();
        for period in [period_between, period_between, Some(YEAR)] {
            rig.advance(10);
            replacing(&rig).after(YEAR).every(period).spawn(rig.quick()).unwrap();
        }
        rig.clock.advance(2 * HOUR);
        replacing(&rig).every(YEAR).spawn(rig.quick()).unwrap();
        rig.clock.advance(2 * HOUR);
        assert_eq!(rig.trace(), "a@0 a@3600");
    }
}

#[test]
fn a_paused_tasks_replacement_is_paused_and_resuming_it_resumes_the_run_that_it_replaced() {
    let rig = Rig::new();
    let old = replacing(&rig).spawn(rig.job(|ctx, _| {
        ctx.sleep(secs(1))?;
        Ok(ctx.checkpoint()?)
    }));
    let old = old.unwrap();
    rig.settle();
    old.pause();
    replacing(&rig).spawn(rig.quick()).unwrap();
    let newest = replacing(&rig).spawn(rig.quick()).unwrap();
    rig.advance(5);
    assert_eq!((newest.info().state, outcome(&old)), (TaskState::Paused, None));
    newest.resume();
    rig.settle();
    assert_eq!((rig.trace().as_str(), outcome(&old)), ("a@0 a@5", Some(Outcome::Completed)));
}

#[test]
fn a_run_that_max_delay_brought_forward_is_skipped_as_soon_as_a_clock_step_makes_its_slot_late() {
    let rig = Rig::new();
    let _request = rig.scheduler.request();
    let task = replacing(&rig).at(rig.wall_in(50)).max_delay(secs(4)).when_idle(ZERO, NEVER);
    let task = task.skip_if_late(secs(10)).spawn(rig.quick()).unwrap();
    rig.advance(5);
    assert_eq!(outcome(&task), None);
    rig.clock.set_wall(rig.wall_in(100));
    rig.settle();
    assert_eq!(outcome(&task), Some(Outcome::Skipped));
}
