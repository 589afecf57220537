//! Tasks, destructors and errors that panic, or call back in.

use std::cell::Cell;
use std::fmt;
use std::panic::panic_any;
use std::sync::{Arc, Barrier};

use crate::rig::*;

type Job = Box<dyn FnOnce(&Context) -> TaskResult + Send>;
type Add = fn(&Scheduler, &CancelToken, std::time::Duration, Job) -> TaskHandle;

/// The two ways to add a task, with the delay before it runs.
const KINDS: [Add; 2] = [
    |scheduler, cancel, delay, job| scheduler.schedule(cancel, "t", delay, delay, job).unwrap(),
    |scheduler, cancel, delay, job| scheduler.task(cancel, "t").after(delay).spawn(job).unwrap(),
];

fn calling(call: impl FnOnce(&Context) + Send + 'static) -> Job {
    Box::new(|ctx| {
        call(ctx);
        Ok(())
    })
}

#[test]
fn a_task_can_shut_down_and_that_waits_for_the_others() {
    for add in KINDS {
        let rig = Rig::workers(2);
        let other = add(&rig.scheduler, &rig.cancel, ZERO, Box::new(rig.takes(NEVER)));
        let stopper = calling(move |ctx| {
            ctx.scheduler().shutdown();
            assert_eq!((outcome(&other), ctx.is_cancelled()), (Some(Outcome::Cancelled), true));
        });
        let stopper = add(&rig.scheduler, &rig.cancel, secs(1), stopper);
        rig.advance(1);
        assert_eq!(outcome(&stopper), Some(Outcome::Completed));
    }
}

#[test]
fn a_task_can_drop_the_last_clone() {
    for add in KINDS {
        let Rig { scheduler, cancel, clock, .. } = Rig::new();
        let other = add(&scheduler, &cancel, HOUR, Box::new(|_| Ok(())));
        let last = add(&scheduler, &cancel, secs(1), Box::new(holding(scheduler.clone())));
        drop(scheduler);
        clock.advance(secs(1));
        assert_eq!(
            [&last, &other].map(outcome),
            [Some(Outcome::Completed), Some(Outcome::Cancelled)]
        );
    }
}

#[test]
fn cancelling_can_drop_the_last_clone() {
    for (add, by_token) in KINDS.into_iter().flat_map(|add| [(add, false), (add, true)]) {
        let (scheduler, cancel) = (Scheduler::new(), CancelToken::new());
        let plain = |token: &CancelToken| add(&scheduler, token, HOUR, Box::new(|_| Ok(())));
        let before = plain(&cancel);
        let last = add(&scheduler, &cancel, HOUR, Box::new(holding(scheduler.clone())));
        let tasks = [last.clone(), before, plain(&cancel), plain(&cancel.child())];
        drop(scheduler);
        promptly(move || if by_token { cancel.cancel() } else { assert!(last.cancel()) });
        assert_eq!(tasks.each_ref().map(outcome), [const { Some(Outcome::Cancelled) }; 4]);
    }
}

#[test]
fn a_thread_local_of_ours_can_hold_the_last_clone() {
    thread_local!(static LOCAL: Cell<Option<Box<dyn Send>>> = const { Cell::new(None) });
    for add in KINDS {
        let Rig { scheduler, cancel, clock, .. } = Rig::new();
        let (alive, gone) = crossbeam_channel::bounded::<()>(0);
        let keep = calling(|ctx| LOCAL.set(Some(Box::new((ctx.scheduler().clone(), alive)))));
        add(&scheduler, &cancel, secs(1), keep);
        drop(scheduler);
        clock.advance(HOUR);
        assert!(promptly(move || gone.recv()).is_err());
    }
}

#[test]
fn tasks_that_wait_or_shut_down_together_do_not_wait_for_each_other() {
    let calls: [fn(&Scheduler); 2] = [Scheduler::wait, Scheduler::shutdown];
    for call in calls {
        let (scheduler, cancel) = (Scheduler::new(), CancelToken::new());
        let barrier = Arc::new(Barrier::new(4));
        let tasks = [KINDS, KINDS].concat().into_iter().map(|add| {
            let barrier = barrier.clone();
            let job = calling(move |ctx| {
                barrier.wait();
                call(ctx.scheduler());
            });
            add(&scheduler, &cancel, ZERO, job)
        });
        for task in tasks.collect::<Vec<_>>() {
            assert_eq!(task.wait_timeout(PATIENCE), Some(Outcome::Completed));
        }
    }
}

#[test]
fn a_task_can_shut_down_while_its_parent_waits_for_it() {
    let rig = Rig::workers(1);
    let parent = rig.task("parent").spawn(|ctx| {
        let child = ctx.scheduler().task(ctx.cancel_token(), "child");
        assert_eq!(
            child.spawn(calling(|ctx| ctx.scheduler().shutdown()))?.wait(),
            Outcome::Completed
        );
        Ok(())
    });
    assert_eq!(parent.unwrap().wait_timeout(PATIENCE), Some(Outcome::Completed));
}

#[test]
fn a_run_that_waits_gives_up_its_worker_and_its_idle_turn() {
    let waits: [fn(&Context, &TaskHandle); 3] = [
        |_, child| drop(child.wait()),
        |_, child| drop(child.wait_timeout(NEVER)),
        |ctx, _| ctx.scheduler().wait(),
    ];
    for wait in waits {
        let rig = Rig::workers(1);
        let child = rig.takes(secs(5));
        let parent = rig.task("parent").when_idle(ZERO, NEVER).spawn(move |ctx| {
            let task = ctx.scheduler().task(ctx.cancel_token(), "child");
            wait(ctx, &task.when_idle(ZERO, NEVER).spawn(child)?);
            Ok(ctx.sleep(secs(5))?)
        });
        rig.advance(6);
        // It has taken both back.
        rig.task("plain").spawn(rig.quick()).unwrap();
        rig.advance(4);
        assert_eq!(rig.trace(), "child@0 plain@10");
        assert_eq!(outcome(&parent.unwrap()), Some(Outcome::Completed));
    }
}

#[test]
fn a_run_that_waits_keeps_its_lane_and_takes_back_its_idle_turn() {
    let rig = Rig::new();
    let awaited = rig.task("awaited").after(secs(5)).spawn(rig.quick()).unwrap();
    let waits = move |ctx: &Context| {
        awaited.wait();
        Ok(ctx.sleep(secs(5))?)
    };
    rig.task("a").lane("db").spawn(waits.clone()).unwrap();
    rig.task("b").when_idle(ZERO, NEVER).spawn(waits).unwrap();
    rig.task("lane").lane("db").spawn(rig.quick()).unwrap();
    rig.task("turn").after(secs(6)).when_idle(ZERO, NEVER).spawn(rig.quick()).unwrap();
    rig.advance(20);
    assert_eq!(rig.trace(), "awaited@5 lane@10 turn@10");
}

#[test]
fn waiting_on_its_own_handle_panics() {
    let rig = Rig::new();
    let wait = calling(|ctx| drop(ctx.scheduler().find("me").unwrap().wait()));
    let task = rig.task("me").unique(OnDuplicate::Keep).spawn(wait).unwrap();
    let outcome = task.wait_timeout(PATIENCE);
    assert!(matches!(outcome, Some(Outcome::Panicked(message)) if message.contains("own handle")));
}

/// Calls everything that takes a lock.
fn call_everything(scheduler: &Scheduler, cancel: &CancelToken) {
    drop((scheduler.request(), scheduler.tasks(), scheduler.stats(), scheduler.events()));
    drop((scheduler.find("t"), cancel.child().receiver(), scheduler.pacer(cancel).should_yield()));
    if let Ok(task) = scheduler.task(&CancelToken::new(), "inner").after(HOUR).spawn(|_| Ok(())) {
        assert!(task.pause());
        assert!(task.cancel());
    }
}

#[test]
fn a_destructor_can_call_in_however_its_task_ends() {
    let rig = Rig::new();
    let (sender, dropped) = crossbeam_channel::unbounded();
    let job = || {
        let (scheduler, cancel, sender) =
            (rig.scheduler.clone(), rig.cancel.clone(), sender.clone());
        holding(on_drop(move || {
            call_everything(&scheduler, &cancel);
            sender.send(()).unwrap();
        }))
    };
    let unique = |on_duplicate| rig.task("t").after(HOUR).unique(on_duplicate).spawn(job());
    rig.task("once").spawn(job()).unwrap();
    rig.task("series").every(secs(1)).times(1).spawn(job()).unwrap();
    rig.task("skipped").when_idle(HOUR, HOUR).skip_if_late(ZERO).spawn(job()).unwrap();
    rig.task("cancelled").after(HOUR).spawn(job()).unwrap().cancel();
    rig.task("impossible").times(0).spawn(job()).unwrap_err();
    [OnDuplicate::Keep, OnDuplicate::Keep, OnDuplicate::Replace]
        .map(unique)
        .into_iter()
        .for_each(drop);
    rig.advance(1);
    rig.cancel.cancel();
    rig.task("refused").spawn(job()).unwrap_err();
    rig.scheduler.schedule(&rig.cancel, "refused", ZERO, ZERO, job()).unwrap_err();
    assert_eq!(dropped.len(), 10);
}

#[test]
fn destructors_can_wait_for_tasks_that_the_same_cancel_has_yet_to_reach() {
    let (scheduler, cancel) = (Scheduler::new(), CancelToken::new());
    let add = |token: &CancelToken, job: Job| KINDS[1](&scheduler, token, HOUR, job);
    let sibling = add(&cancel, Box::new(|_| Ok(())));
    let clone = scheduler.clone();
    // The newest task of a token is dropped first.
    add(&cancel, Box::new(holding(on_drop(move || clone.wait()))));
    add(&cancel, Box::new(holding(on_drop(move || drop(sibling.wait())))));
    add(&cancel.child(), Box::new(|_| Ok(())));
    promptly(move || cancel.cancel());
    assert_eq!(scheduler.stats().live, 0);
}

#[test]
fn thousands_of_destructors_that_each_shut_down_do_not_overflow_the_stack() {
    let (scheduler, cancel) = (Scheduler::new(), CancelToken::new());
    for _ in 0..20_000 {
        let clone = scheduler.clone();
        let job = holding(on_drop(move || {
            clone.wait();
            clone.shutdown();
        }));
        scheduler.task(&cancel.child(), "t").after(HOUR).spawn(job).unwrap();
    }
    promptly(move || cancel.cancel());
    assert_eq!(scheduler.stats().live, 0);
}

#[test]
fn shutdown_tells_every_run_before_it_drops_a_closure() {
    let rig = Rig::new();
    let (alive, gone) = crossbeam_channel::bounded::<()>(0);
    let waits_for_the_run = holding(on_drop(move || assert!(gone.recv().is_err())));
    rig.task("waiting").after(HOUR).spawn(waits_for_the_run).unwrap();
    let run = calling(move |ctx| {
        ctx.cancel_token().wait();
        drop(alive);
    });
    rig.task("running").spawn(run).unwrap();
    rig.settle();
    promptly(move || rig.scheduler.shutdown());
}

#[test]
fn a_destructor_that_blocks_holds_up_neither_its_lane_nor_other_timers() {
    let rig = Rig::new();
    let gate = CancelToken::new();
    let opened = gate.clone();
    let slow_drop = holding(on_drop(move || opened.wait()));
    let first = rig.task("a").lane("db").every(secs(1)).times(1).spawn(slow_drop).unwrap();
    rig.task("b").lane("db").after(secs(1)).spawn(rig.quick()).unwrap();
    rig.advance(5);
    assert_eq!((rig.trace().as_str(), outcome(&first)), ("b@1", None));
    gate.cancel();
}

#[test]
fn a_destructor_that_panics_harms_nobody() {
    let rig = Rig::workers(1);
    let bomb = || holding(on_drop(|| panic!("in drop")));
    let tasks = [
        rig.task("once").spawn(bomb()),
        rig.task("series").every(secs(1)).times(1).spawn(bomb()),
        rig.task("swept").after(HOUR).spawn(bomb()),
        rig.task("swept too").after(HOUR).spawn(bomb()),
    ];
    rig.advance(1);
    rig.cancel.cancel();
    let ends = [
        Outcome::Panicked("in drop".into()),
        Outcome::Completed,
        Outcome::Cancelled,
        Outcome::Cancelled,
    ];
    assert_eq!(tasks.map(|task| task.unwrap().wait()), ends);
}

/// An error, or a panic's payload, that misbehaves in one way.
#[derive(Debug)]
enum Nasty {
    PanicsWhenShown,
    PanicsWhenDropped,
    IsItsOwnSource,
    CallsIn(Scheduler),
}

impl fmt::Display for Nasty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PanicsWhenShown => panic!("in display"),
            Self::CallsIn(scheduler) => scheduler.wait(),
            _ => {}
        }
        f.write_str("nasty")
    }
}

impl std::error::Error for Nasty {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        matches!(self, Self::IsItsOwnSource).then_some(self)
    }
}

impl Drop for Nasty {
    fn drop(&mut self) {
        match self {
            Self::PanicsWhenDropped => panic_any(Self::PanicsWhenDropped),
            Self::CallsIn(scheduler) => {
                call_everything(scheduler, &CancelToken::new());
                scheduler.wait();
            }
            _ => {}
        }
    }
}

#[test]
fn errors_and_payloads_that_misbehave_are_still_recorded() {
    let rig = Rig::workers(1);
    let all = || {
        let calls_in = Nasty::CallsIn(rig.scheduler.clone());
        [Nasty::PanicsWhenShown, Nasty::PanicsWhenDropped, Nasty::IsItsOwnSource, calls_in]
    };
    for (error, payload) in all().into_iter().zip(all()) {
        let failed = rig.task("a").spawn(|_| Err(error.into())).unwrap();
        assert!(
            matches!(failed.wait_timeout(PATIENCE), Some(Outcome::Failed(text)) if !text.is_empty())
        );
        let panicked = rig.task("b").spawn(|_| panic_any(payload)).unwrap();
        assert!(matches!(panicked.wait_timeout(PATIENCE), Some(Outcome::Panicked(_))));
    }
}
