//! `lower_priority`, and the threads that must not inherit it.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use offpeak::{CancelToken, Context, Outcome, Retry, Scheduler, TaskResult};
use rustix::process::{getpriority_process, setpriority_process};
use rustix::thread::gettid;
use support::process::assert_gone;
use support::{PATIENCE, ms};

use crate::alone;

const ZERO: Duration = Duration::ZERO;

fn nice() -> i32 {
    getpriority_process(Some(gettid())).unwrap()
}

fn on_a_new_thread<T: Send>(call: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(call).join().unwrap())
}

/// The nice values of a timer's worker, and of a thread from `schedule`.
fn nice_of_new_tasks(scheduler: &Scheduler) -> [i32; 2] {
    let (cancel, (sender, values)) = (CancelToken::new(), mpsc::channel());
    let report = move |_: &Context| -> TaskResult { Ok(sender.send(nice())?) };
    scheduler.task(&cancel, "timer").spawn(report.clone()).unwrap().wait();
    scheduler.schedule(&cancel, "own", ZERO, ZERO, report).unwrap().wait();
    [(); 2].map(|()| values.recv().unwrap())
}

#[test]
fn it_lowers_the_calling_thread_and_those_that_it_starts_but_raises_none() {
    let _alone = alone();
    let (normal, scheduler) = (nice(), Scheduler::new());
    let pacer = scheduler.pacer(&CancelToken::new());
    let lowered_from = |start| {
        on_a_new_thread(|| {
            setpriority_process(Some(gettid()), start).unwrap();
            pacer.lower_priority();
            [nice(), on_a_new_thread(nice)]
        })
    };
    assert_eq!([normal, 19].map(lowered_from), [[normal.max(10); 2], [19; 2]]);
    assert_eq!(nice(), normal);
}

#[test]
fn a_lowered_worker_retires_after_its_try_and_strands_nothing() {
    let _alone = alone();
    let (normal, cancel, (sender, values)) = (nice(), CancelToken::new(), mpsc::channel());
    let scheduler = Scheduler::builder().max_workers(1).build();
    let retry = Retry::attempts(2).backoff(ms(1), ms(1));
    let series =
        scheduler.task(&cancel, "a").every(ms(1)).times(10).retry(retry).spawn(move |ctx| {
            let before = nice();
            ctx.lower_priority();
            sender.send((before, nice()))?;
            if ctx.attempt() == 1 { Err("once more".into()) } else { Ok(()) }
        });
    assert_eq!(series.unwrap().wait_timeout(PATIENCE), Some(Outcome::Completed));
    assert_eq!(Vec::from_iter(values), [(normal, normal.max(10)); 20]);
}

#[test]
fn tasks_that_a_lowered_thread_adds_run_at_the_normal_priority() {
    let _alone = alone();
    let (normal, scheduler, other) = (nice(), Scheduler::new(), Scheduler::new());
    // Through another scheduler's pacer too, and from a thread that has only inherited the priority.
    for pacer in [&scheduler, &other].map(|it| it.pacer(&CancelToken::new())) {
        let task = scheduler.schedule(&CancelToken::new(), "lowered", ZERO, ZERO, move |ctx| {
            pacer.lower_priority();
            assert_eq!(on_a_new_thread(|| nice_of_new_tasks(ctx.scheduler())), [normal; 2]);
            Ok(())
        });
        assert_eq!(task.unwrap().wait(), Outcome::Completed);
        scheduler.wait();
    }
}

#[test]
fn a_thread_that_inherited_its_priority_and_asks_for_it_again_passes_it_to_no_task() {
    let _alone = alone();
    let (normal, scheduler, (go, may_go)) = (nice(), Scheduler::new(), mpsc::channel());
    let pacer = scheduler.pacer(&CancelToken::new());
    let heir = on_a_new_thread(|| {
        pacer.lower_priority();
        let (scheduler, pacer) = (scheduler.clone(), pacer.clone());
        thread::spawn(move || {
            pacer.lower_priority();
            may_go.recv().unwrap();
            scheduler.wait();
            nice_of_new_tasks(&scheduler)
        })
    });
    go.send(()).unwrap();
    assert_eq!(heir.join().unwrap(), [normal; 2]);
}

#[test]
fn the_thread_that_starts_the_others_is_joined_once_no_lowered_thread_can_need_it() {
    let _alone = alone();
    let (normal, scheduler) = (nice(), Scheduler::new());
    let pacer = scheduler.pacer(&CancelToken::new());
    on_a_new_thread(|| {
        pacer.lower_priority();
        scheduler.wait();
        assert_eq!(scheduler.stats().threads, usize::from(normal < 10));
        assert_eq!(nice_of_new_tasks(&scheduler), [normal; 2]);
    });
    scheduler.wait();
    assert_eq!(scheduler.stats().threads, 0);

    on_a_new_thread(|| {
        pacer.lower_priority();
        scheduler.shutdown();
        assert_eq!(scheduler.stats().threads, 0);
    });
    assert_gone("offpeak-spawner");
}
