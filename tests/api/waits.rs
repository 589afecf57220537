//! Crowds of runs that wait for other tasks, and the threads that they take.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use crate::rig::*;

const WORKERS: usize = 4;
const PARENTS: usize = 300;

/// Runs parents that are all due together, on the manual clock and on the real one. `setup` gives what each
/// of them does. `depth` is that of the longest chain of waits.
fn assert_bounded<F>(depth: usize, setup: impl Fn(&Scheduler, &Scheduler, &CancelToken) -> F)
where
    F: Fn(&Context) -> TaskResult + Send + Sync + 'static,
{
    for clock in [Some(ManualClock::new()), None] {
        let builder = Scheduler::builder().max_workers(WORKERS);
        let builder = clock.iter().cloned().fold(builder, SchedulerBuilder::clock);
        let (scheduler, other) = (builder.clone().build(), builder.build());
        let cancel = CancelToken::new();
        let body = Arc::new(setup(&scheduler, &other, &cancel));
        let most_threads = Arc::new(AtomicUsize::new(0));
        let add = |_| {
            let (body, most_threads) = (body.clone(), most_threads.clone());
            let parent = move |ctx: &Context| {
                body(ctx)?;
                most_threads.fetch_max(ctx.scheduler().stats().threads, Relaxed);
                Ok(())
            };
            scheduler.task(&cancel, "parent").after(ms(20)).spawn(parent).unwrap()
        };
        let parents = Vec::from_iter((0..PARENTS).map(add));
        if let Some(clock) = clock {
            clock.advance(secs(5));
            assert!(parents.iter().all(|parent| outcome(parent).is_some()));
        }
        for parent in parents {
            assert_eq!(parent.wait_timeout(PATIENCE), Some(Outcome::Completed));
        }
        let most_threads = most_threads.load(Relaxed);
        assert!(most_threads <= 4 * WORKERS + depth, "{most_threads} threads");
    }
}

fn child(ctx: &Context) -> TaskBuilder<'_> {
    ctx.scheduler().task(ctx.cancel_token(), "child")
}

fn completes(task: Result<TaskHandle, Error>) -> TaskResult {
    assert_eq!(task?.wait(), Outcome::Completed);
    Ok(())
}

/// Waits for a chain of `depth` tasks, each due 1 ms after the last has started.
fn chain(ctx: &Context, depth: usize) -> TaskResult {
    match depth {
        0 => Ok(()),
        _ => completes(child(ctx).after(ms(1)).spawn(move |ctx| chain(ctx, depth - 1))),
    }
}

#[test]
fn runs_that_each_wait_for_a_child_do_not_get_a_thread_each() {
    assert_bounded(1, |_, _, _| |ctx| completes(child(ctx).spawn(|_| Ok(()))));
}

#[test]
fn nor_do_they_if_the_child_is_due_later_or_waits_in_turn() {
    for depth in [1, 2, 7] {
        assert_bounded(depth, |_, _, _| move |ctx| chain(ctx, depth));
    }
}

#[test]
fn nor_if_some_begin_to_wait_while_a_chain_is_under_way() {
    assert_bounded(7, |_, _, _| {
        let started = AtomicUsize::new(0);
        move |ctx| {
            if let number @ ..3 = started.fetch_add(1, Relaxed) {
                ctx.sleep(ms(5) * (number as u32 + 1) + ms(1) / 2)?;
            }
            chain(ctx, 7)
        }
    });
}

#[test]
fn nor_if_the_children_are_in_a_lane_or_wait_for_idle() {
    assert_bounded(1, |_, _, _| |ctx| completes(child(ctx).lane("db").spawn(|_| Ok(()))));
    assert_bounded(2, |_, _, _| |ctx| completes(child(ctx).lane("db").spawn(|ctx| chain(ctx, 1))));
    assert_bounded(1, |_, _, _| {
        |ctx| completes(child(ctx).when_idle(ms(50), NEVER).spawn(|_| Ok(())))
    });
}

#[test]
fn nor_if_they_share_one_child() {
    assert_bounded(1, |scheduler, _, cancel| {
        let shared = scheduler.task(cancel, "shared").after(ms(200));
        let shared = shared.spawn(|ctx| Ok(ctx.sleep(ms(50))?)).unwrap();
        move |_| completes(Ok(shared.clone()))
    });
}

#[test]
fn nor_if_the_child_is_on_another_scheduler_and_even_waits_for_a_task_of_this_one() {
    assert_bounded(2, |_, other, _| {
        let other = other.clone();
        move |ctx| {
            let home = ctx.scheduler().clone();
            let there = other.task(ctx.cancel_token(), "there").after(ms(1));
            completes(there.spawn(move |ctx| {
                completes(home.task(ctx.cancel_token(), "back").spawn(|_| Ok(())))
            }))
        }
    });
}

#[test]
fn past_the_limit_a_lane_keeps_its_order_even_for_tasks_that_nobody_waits_for() {
    let rig = Rig::workers(1);
    let order = Arc::new(Mutex::new(Vec::new()));
    for parent in 0..20 {
        let order = order.clone();
        let adds_two = move |ctx: &Context| {
            let [_unawaited, awaited] = [2 * parent, 2 * parent + 1].map(|number| {
                let order = order.clone();
                child(ctx).lane("db").spawn(move |_| {
                    order.lock().unwrap().push(number);
                    Ok(())
                })
            });
            completes(awaited)
        };
        rig.task("parent").after(secs(1)).spawn(adds_two).unwrap();
    }
    rig.advance(1);
    assert_eq!(*order.lock().unwrap(), Vec::from_iter(0..40));
}

#[test]
fn past_the_limit_only_awaited_tasks_start_until_a_waiter_has_finished() {
    let rig = Rig::workers(1);
    let awaited = rig.task("awaited").after(secs(5)).spawn(rig.quick()).unwrap();
    for _ in 0..3 {
        let awaited = awaited.clone();
        rig.task("parent").spawn(move |_| completes(Ok(awaited))).unwrap();
    }
    rig.task("plain").after(secs(1)).spawn(rig.quick()).unwrap();
    let wanted = rig.task("wanted").after(secs(2)).spawn(rig.quick()).unwrap();
    rig.advance(3);
    assert_eq!(wanted.wait_timeout(PATIENCE), Some(Outcome::Completed));
    rig.advance(3);
    assert_eq!(rig.order(), "wanted@3 awaited@5 plain@5");
}

#[test]
fn a_chain_of_waits_that_has_stopped_does_not_keep_an_awaited_task_from_starting() {
    let rig = Rig::workers(1);
    let far = rig.task("far").after(HOUR).spawn(rig.quick());
    let waits_for = |task, _| rig.task("link").after(secs(1)).spawn(move |_| completes(task));
    let head = (0..6).fold(far, waits_for).unwrap();
    rig.advance(1);
    assert_eq!(head.wait_timeout(ms(50)), None);
    let wanted = rig.task("wanted").spawn(rig.quick()).unwrap();
    assert_eq!(wanted.wait_timeout(PATIENCE), Some(Outcome::Completed));
}

#[test]
fn runs_that_each_wait_for_all_the_others_all_start() {
    let rig = Rig::workers(1);
    let waits = |ctx: &Context| {
        ctx.scheduler().wait();
        Ok(())
    };
    (0..20).for_each(|_| drop(rig.task("a").after(secs(1)).spawn(waits)));
    rig.advance(1);
    assert_eq!(rig.scheduler.stats().completed, 20);
}
