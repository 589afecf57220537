//! `schedule`, and how a run's result becomes an outcome.

use std::sync::Arc;
use std::thread;

use anyhow::Context as _;

use crate::rig::*;

#[test]
fn it_runs_once_the_server_is_idle() {
    let rig = Rig::new();
    let handle = rig.schedule("a", (secs(3), MINUTE), rig.quick());
    rig.advance(2);
    rig.hit();
    rig.advance(100);
    assert_eq!((rig.trace().as_str(), rig.reasons()), ("a@5", vec![StartReason::Idle]));
    assert_eq!(handle.wait(), Outcome::Completed);
}

#[test]
fn under_constant_load_it_runs_at_max_wait_and_is_told_so() {
    let rig = Rig::new();
    let _request = rig.scheduler.request();
    rig.schedule("a", (secs(1), secs(5)), rig.quick());
    rig.advance(100);
    assert_eq!((rig.trace().as_str(), rig.reasons()), ("a@5", vec![StartReason::MaxWait]));
}

#[test]
fn it_never_runs_if_it_is_cancelled_first() {
    let rig = Rig::new();
    let by_handle = rig.schedule("a", (secs(3), MINUTE), rig.quick());
    let by_token = rig.schedule("b", (secs(3), MINUTE), rig.quick());
    assert!(by_handle.cancel());
    rig.cancel.cancel();
    assert_eq!([&by_handle, &by_token].map(outcome), [const { Some(Outcome::Cancelled) }; 2]);
    rig.advance(100);
    assert_eq!((rig.trace().as_str(), rig.scheduler.stats().threads), ("", 0));
}

#[test]
fn such_tasks_do_not_wait_for_each_other_or_for_a_worker() {
    let rig = Rig::workers(1);
    for name in ["a", "b", "c"] {
        rig.schedule(name, (secs(1), MINUTE), rig.takes(HOUR));
    }
    rig.advance(1);
    assert_eq!(rig.trace(), "a@1 b@1 c@1");
}

#[test]
fn the_thread_carries_any_name() {
    let rig = Rig::new();
    let long = "ü".repeat(10_000);
    for (name, shown) in [("warm", "warm"), ("", ""), ("a\0b\n", "a\\0b\n"), (&long, &long)] {
        let expected = (name.to_owned(), shown.to_owned());
        let check = move |ctx: &Context| {
            assert_eq!((ctx.name().into(), thread::current().name().unwrap().into()), expected);
            Ok(())
        };
        let handle = rig.scheduler.schedule(&rig.cancel, name.to_owned(), ZERO, ZERO, check);
        assert_eq!(handle.unwrap().wait(), Outcome::Completed);
    }
}

#[test]
fn an_error_is_recorded_with_its_chain_of_sources() {
    let rig = Rig::new();
    let handle = rig.schedule("a", (ZERO, ZERO), |_| {
        Ok(Err(std::io::Error::other("disk full")).context("writing").context("backup")?)
    });
    assert_eq!(handle.wait(), Outcome::Failed("backup: writing: disk full".into()));
    assert_eq!(handle.wait().to_string(), "failed: backup: writing: disk full");
}

#[test]
fn a_panic_is_recorded_with_its_message() {
    let rig = Rig::new();
    let literal = rig.schedule("a", (ZERO, ZERO), |_| panic!("boom"));
    let formatted = rig.schedule("b", (ZERO, ZERO), |ctx| panic!("boom in {}", ctx.name()));
    assert_eq!(literal.wait(), Outcome::Panicked("boom".into()));
    assert_eq!(formatted.wait(), Outcome::Panicked("boom in b".into()));
}

#[test]
fn a_cancelled_run_is_completed_if_it_returns_ok() {
    let rig = Rig::new();
    let handle = rig.schedule("a", (ZERO, ZERO), |ctx| {
        ctx.cancel_token().wait();
        Ok(())
    });
    rig.settle();
    assert!(handle.cancel());
    assert_eq!(handle.wait(), Outcome::Completed);
}

#[test]
fn a_cancelled_run_is_cancelled_whatever_error_it_returns() {
    fn helper(ctx: &Context) -> anyhow::Result<()> {
        ctx.cancel_token().wait();
        ctx.checkpoint().context("indexing")
    }
    let rig = Rig::new();
    let idle = rig.schedule("a", (ZERO, ZERO), |ctx| Ok(helper(ctx)?));
    let timed = rig.task("b").spawn(|ctx| Ok(helper(ctx)?)).unwrap();
    rig.settle();
    rig.cancel.cancel();
    for handle in [idle, timed] {
        assert_eq!(handle.wait(), Outcome::Cancelled);
        assert_eq!(handle.info().last_error.as_deref(), Some("indexing: cancelled"));
    }
}

#[test]
fn our_error_from_a_run_that_was_not_cancelled_is_a_failure() {
    let rig = Rig::new();
    let handle = rig.schedule("a", (ZERO, ZERO), |_| Err(Cancelled.into()));
    assert_eq!(handle.wait(), Outcome::Failed("cancelled".into()));
}

#[test]
fn wait_returns_on_every_clone_once_the_closure_is_dropped() {
    let rig = Rig::new();
    let resource = Arc::new(());
    let handle = rig.schedule("a", (secs(1), MINUTE), holding(resource.clone()));
    assert_eq!(handle.wait_timeout(ms(1)), None);
    thread::scope(|scope| {
        for handle in [handle.clone(), handle] {
            let resource = &resource;
            scope.spawn(move || {
                assert_eq!(handle.wait(), Outcome::Completed);
                assert_eq!(Arc::strong_count(resource), 1);
            });
        }
        rig.advance(1);
    });
}

#[test]
fn the_context_knows_its_task_and_scheduler() {
    let rig = Rig::new();
    let (sender, seen) = crossbeam_channel::bounded(1);
    let _request = rig.scheduler.request();
    let handle = rig.schedule("a", (ZERO, ZERO), move |ctx| {
        let in_flight = ctx.scheduler().in_flight();
        Ok(sender.send((ctx.id(), ctx.attempt(), ctx.is_cancelled(), in_flight))?)
    });
    assert_eq!(seen.recv(), Ok((handle.id(), 1, false, 1)));
}

#[test]
fn sleep_follows_the_schedulers_clock_and_wakes_on_cancel() {
    let rig = Rig::new();
    let timed = rig.schedule("a", (ZERO, ZERO), rig.takes(HOUR));
    let endless = rig.schedule("b", (ZERO, ZERO), rig.takes(NEVER));
    rig.clock.advance(HOUR - TICK);
    assert_eq!(outcome(&timed), None);
    rig.clock.advance(TICK);
    assert_eq!((outcome(&timed), outcome(&endless)), (Some(Outcome::Completed), None));
    endless.cancel();
    assert_eq!(endless.wait_timeout(PATIENCE), Some(Outcome::Cancelled));
}

#[test]
fn a_tasks_own_token_is_a_child_that_cancels_the_task() {
    let rig = Rig::new();
    let (sender, tokens) = crossbeam_channel::unbounded();
    let share = move |ctx: &Context| Ok(sender.send(ctx.cancel_token().clone())?);
    let by_handle = rig.task("a").every(secs(1)).spawn(share.clone()).unwrap();
    let by_token = rig.task("b").every(secs(2)).spawn(share).unwrap();
    rig.advance(1);
    by_handle.cancel();
    assert!(tokens.recv().unwrap().is_cancelled());
    rig.advance(1);
    tokens.recv().unwrap().cancel();
    assert_eq!(outcome(&by_token), Some(Outcome::Cancelled));
    assert!(!rig.cancel.is_cancelled());
}

#[test]
fn a_run_that_first_asks_after_the_cancel_sees_it() {
    for by_token in [false, true] {
        let (scheduler, cancel) = (Scheduler::new(), CancelToken::new());
        let (mut block, started, release) = stuck();
        let task = scheduler.task(&cancel, "a").spawn(move |ctx| {
            block(ctx)?;
            assert!(ctx.cancel_token().is_cancelled());
            Ok(ctx.checkpoint()?)
        });
        let handle = task.unwrap();
        started.recv().unwrap();
        if by_token {
            cancel.cancel()
        } else {
            assert!(handle.cancel())
        }
        assert!(!handle.cancel());
        drop(release);
        assert_eq!(handle.wait(), Outcome::Cancelled);
    }
}
