//! Putting a run off.

use std::time::Duration;

use crate::rig::*;

/// Its first calls defer by these delays, and return errors. Later ones succeed.
fn defers(rig: &Rig, delays: &[u64]) -> impl FnMut(&Context) -> TaskResult + Send + use<> {
    let delays = delays.to_vec();
    rig.job(move |ctx, call| match delays.get(call as usize - 1) {
        Some(&delay) => {
            ctx.defer(secs(delay));
            Err("not now".into())
        }
        None => Ok(()),
    })
}

fn once(rig: &Rig) -> TaskBuilder<'_, Repeating> {
    rig.task("a").retry(Retry::attempts(1))
}

#[test]
fn a_deferred_try_is_no_success_and_no_failure_and_the_run_comes_again() {
    let rig = Rig::new();
    let events = rig.scheduler.events();
    let task = once(&rig).spawn(defers(&rig, &[5, 7])).unwrap();
    rig.advance(6);
    let info = task.info();
    assert_eq!((info.runs, info.failures, info.last_error, info.last_success), (0, 0, None, None));
    assert_eq!((info.state, info.next_run), (TaskState::Waiting, Some(rig.wall_in(6))));
    rig.advance(6);
    assert_eq!(rig.trace(), "a@0 a@5 a@12");
    assert_eq!((outcome(&task), task.info().runs), (Some(Outcome::Completed), 1));
    let Stats { starts, deferred, failed, completed, .. } = rig.scheduler.stats();
    assert_eq!((starts, deferred, failed, completed), (3, 2, 0, 1));
    let ends = events.try_iter().filter_map(|event| match event {
        Event::Deferred { delay, .. } => Some(Some(delay)),
        Event::Finished { .. } => Some(None),
        _ => None,
    });
    assert_eq!(Vec::from_iter(ends), [Some(secs(5)), Some(secs(7)), None]);
}

#[test]
fn it_uses_up_nothing_of_times_and_slots_merge_into_it() {
    let rig = Rig::new();
    rig.task("a").every(secs(10)).times(2).spawn(defers(&rig, &[25])).unwrap();
    rig.advance(100);
    assert_eq!(rig.trace(), "a@10 a@35 a@40");
}

#[test]
fn it_uses_up_no_attempt_and_keeps_the_backoff_where_it_was() {
    let rig = Rig::new();
    let job = rig.job(|ctx, call| {
        assert_eq!(ctx.attempt(), [1, 2, 2, 3][call as usize - 1]);
        if call == 2 {
            ctx.defer(HOUR);
        }
        Err("no".into())
    });
    let task = rig.task("a").retry(Retry::attempts(3)).spawn(job).unwrap();
    rig.clock.advance(2 * HOUR);
    assert_eq!(rig.trace(), "a@0 a@1 a@3601 a@3603");
    assert_eq!((task.info().retries, task.info().failures), (2, 3));
}

#[test]
fn it_waits_for_idle_again_and_max_wait_counts_from_the_first_time() {
    let rig = Rig::new();
    once(&rig).when_idle(secs(2), secs(20)).spawn(defers(&rig, &[1, 30])).unwrap();
    rig.advance(2);
    let _request = rig.scheduler.request();
    rig.advance(100);
    assert_eq!(rig.trace(), "a@2 a@20 a@50");
    assert_eq!(rig.reasons(), [StartReason::Idle, StartReason::MaxWait, StartReason::MaxWait]);
}

#[test]
fn skip_if_late_and_until_count_from_the_first_time() {
    let rig = Rig::new();
    let late = once(&rig).skip_if_late(secs(10)).spawn(defers(&rig, &[6, 6])).unwrap();
    let ended = once(&rig).until(rig.wall_in(10)).spawn(defers(&rig, &[6, 6])).unwrap();
    let series = rig.task("b").every(secs(20)).skip_if_late(secs(10));
    series.spawn(defers(&rig, &[11])).unwrap();
    rig.advance(40);
    assert_eq!(rig.trace(), "a@0 a@0 a@6 a@6 b@20 b@40");
    assert_eq!([&late, &ended].map(outcome), [const { Some(Outcome::Skipped) }; 2]);
    assert_eq!(rig.scheduler.stats().skipped, 3);
}

#[test]
fn keep_triggers_merge_into_it_and_run_now_ends_the_delay() {
    let rig = Rig::new();
    let task = once(&rig).unique(OnDuplicate::Keep).spawn(defers(&rig, &[50])).unwrap();
    rig.advance(1);
    assert_eq!(once(&rig).unique(OnDuplicate::Keep).spawn(rig.quick()).unwrap().id(), task.id());
    rig.advance(1);
    assert!(task.run_now());
    rig.advance(100);
    assert_eq!(rig.trace(), "a@0 a@2");
}

#[test]
fn a_run_from_run_now_that_is_deferred_still_leaves_the_grid_alone() {
    let rig = Rig::new();
    let series = rig.task("a").every(secs(10)).skip_if_late(ZERO).spawn(defers(&rig, &[2]));
    series.unwrap().run_now();
    rig.advance(20);
    assert_eq!(rig.trace(), "a@0 a@2 a@10 a@20");
}

#[test]
fn a_panic_a_cancel_or_stop_wins_whichever_comes_first() {
    type Action = fn(&Context);
    let actions: [(Action, Outcome); 3] = [
        (|_| panic!("no"), Outcome::Panicked("no".into())),
        (|ctx| ctx.cancel_token().cancel(), Outcome::Cancelled),
        (Context::stop, Outcome::Completed),
    ];
    for ((action, expected), defers_first) in
        actions.iter().flat_map(|it| [(it, true), (it, false)])
    {
        let (rig, action) = (Rig::new(), *action);
        let task = once(&rig).spawn(rig.job(move |ctx, _| {
            if defers_first {
                ctx.defer(secs(1));
            }
            action(ctx);
            ctx.defer(secs(1));
            Ok(())
        }));
        rig.advance(10);
        assert_eq!(
            (rig.trace().as_str(), outcome(&task.unwrap())),
            ("a@0", Some(expected.clone()))
        );
        assert_eq!(rig.scheduler.stats().deferred, 0);
    }
}

#[test]
fn repeated_zero_delays_do_not_spin() {
    for (delay, starts) in [(ZERO, 17), (Duration::from_micros(1), 17), (ms(1), 1001)] {
        let rig = Rig::new();
        let always = rig.job(move |ctx, _| {
            ctx.defer(delay);
            Ok(())
        });
        rig.task("a").every(None).spawn(always).unwrap();
        rig.advance(1);
        assert_eq!(rig.starts().len(), starts);
    }
}

#[test]
fn a_closure_that_cannot_be_called_again_fails_and_says_why() {
    let rig = Rig::new();
    let tasks = [
        rig.task("a").spawn(defers(&rig, &[1])).unwrap(),
        rig.schedule("b", (ZERO, ZERO), defers(&rig, &[1])),
    ];
    for task in tasks {
        assert!(matches!(task.wait(), Outcome::Failed(text) if text.contains("FnOnce")));
    }
}
