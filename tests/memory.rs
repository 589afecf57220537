//! What is allocated, and what is given back. The count is the whole process's, so this is a program
//! of its own that runs one check at a time.

use std::alloc::System;
use std::time::Duration;

use offpeak::{CancelToken, ManualClock, OnDuplicate, Scheduler};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use support::secs;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const HOUR: Duration = secs(3600);

/// The bytes that `call` leaves allocated.
fn growth(call: impl FnOnce()) -> isize {
    let region = Region::new(ALLOCATOR);
    call();
    let change = region.change();
    change.bytes_allocated as isize - change.bytes_deallocated as isize
}

fn manual() -> (Scheduler, CancelToken, ManualClock) {
    let clock = ManualClock::new();
    (Scheduler::builder().clock(clock.clone()).build(), CancelToken::new(), clock)
}

fn tracking_a_request_and_a_quiet_checkpoint_allocate_nothing() {
    let scheduler = Scheduler::builder().resume_after(Duration::ZERO).build();
    let pacer = scheduler.pacer(&CancelToken::new());
    pacer.checkpoint().unwrap(); // A thread's first one registers it.
    let region = Region::new(ALLOCATOR);
    for _ in 0..1000 {
        drop((scheduler.request(), scheduler.light_request()));
        scheduler.request_started();
        scheduler.request_ended();
        pacer.checkpoint().unwrap();
    }
    assert_eq!(region.change().allocations, 0);
}

fn a_pending_timer_takes_under_100_bytes_and_gives_them_back() {
    for (count, on_wall) in [(1_000_000, false), (300_000, true)] {
        let (scheduler, cancel, clock) = manual();
        let held = growth(|| {
            for n in 0..count {
                let (task, delay) = (scheduler.task(&cancel, "a"), HOUR + secs(n % 3600));
                let task = if on_wall { task.at(clock.wall() + delay) } else { task.after(delay) };
                task.spawn(move |_| Err(n.to_string().into())).unwrap();
            }
        });
        assert!(held < 100 * count as isize, "{held} bytes for {count} timers");
        assert_eq!(scheduler.stats().threads, 1);
        let kept = held + growth(|| cancel.cancel());
        assert!(kept < 200_000, "{kept} bytes kept");
    }
}

fn a_crowd_of_tasks_gives_its_memory_back_although_a_few_live_on() {
    const CROWD: usize = 100_000;
    for kind in ["plain", "unique", "when_idle", "lane", "child token"] {
        let (scheduler, cancel, clock) = manual();
        let add = |number: usize| {
            let token = if kind == "child token" { cancel.child() } else { cancel.clone() };
            let task = scheduler.task(&token, number.to_string());
            let task = match kind {
                "unique" => task.after(HOUR).unique(OnDuplicate::Keep),
                "when_idle" => task.when_idle(HOUR, HOUR).until(clock.wall() + HOUR),
                "lane" => task.when_idle(HOUR + secs(number as u64), HOUR).lane(number.to_string()),
                _ => task.after(HOUR),
            };
            task.spawn(|_| Ok(())).unwrap()
        };
        let mut tasks = Vec::with_capacity(CROWD);
        let peak = growth(|| {
            tasks.extend((0..CROWD).map(add));
            clock.advance(secs(1));
        });
        let given_back = growth(|| {
            // The first and the last live on, and some in between.
            for (number, task) in tasks.drain(..).enumerate() {
                assert!(number % 11_111 == 0 || task.cancel());
            }
        });
        let kept = peak + given_back;
        assert!(kept < peak / 20, "{kind}: {kept} bytes kept of {peak}");
    }
}

fn endless_use_of_one_token_and_one_scheduler_keeps_nothing() {
    let (scheduler, root, clock) = manual();
    scheduler.task(&root, "anchor").after(Duration::MAX).spawn(|_| Ok(())).unwrap();
    let mut generation = root.child();
    let mut round = |n: u64| {
        let child = root.child();
        let task = || scheduler.task(&child, n.to_string());
        task().after(HOUR).spawn(|_| Ok(())).unwrap().cancel();
        let held = task().unique(OnDuplicate::Keep).lane(n.to_string()).when_idle(secs(1), HOUR);
        // A sleep makes the run its token and pacer, as a checkpoint would, but does not yield the core.
        held.until(clock.wall() + HOUR).spawn(|ctx| Ok(ctx.sleep(Duration::ZERO)?)).unwrap();
        scheduler.schedule(&root, "a", secs(1), HOUR, |ctx| Ok(ctx.sleep(secs(1))?)).unwrap();
        drop((scheduler.request(), child.receiver(), root.receiver(), scheduler.events()));
        assert!(!root.wait_timeout(Duration::ZERO));
        generation = generation.child();
        clock.advance(secs(2));
    };
    (0..500).for_each(&mut round);
    let kept = growth(|| (500..4500).for_each(&mut round));
    assert!(kept < 30_000, "{kept} bytes kept");
}

fn threads_and_pacers_that_have_gone_leave_nothing_behind() {
    let (scheduler, cancel) = (Scheduler::new(), CancelToken::new());
    let lasting = scheduler.pacer(&cancel);
    let round = |_| {
        let clone = lasting.clone();
        std::thread::spawn(move || clone.checkpoint()).join().unwrap().unwrap();
        scheduler.pacer(&cancel).checkpoint().unwrap();
        Scheduler::new().pacer(&cancel).checkpoint().unwrap();
    };
    (0..10).for_each(round);
    let kept = growth(|| (0..300).for_each(round));
    assert!(kept < 5_000, "{kept} bytes kept");
}

fn a_token_gives_back_what_a_crowd_of_children_took() {
    let root = CancelToken::new();
    let kept = growth(|| drop(Vec::from_iter((0..100_000).map(|_| root.child()))));
    assert!(kept < 10_000, "{kept} bytes kept");
}

fn receivers_that_are_dropped_while_nothing_happens_keep_a_few_megabytes_at_most() {
    let scheduler = Scheduler::new();
    for count in [5000, 100_000] {
        let kept = growth(|| (0..count).for_each(|_| drop(scheduler.events())));
        assert!(kept < 5_000_000, "{kept} bytes kept for {count}");
    }
}

fn main() {
    let checks = [
        receivers_that_are_dropped_while_nothing_happens_keep_a_few_megabytes_at_most,
        tracking_a_request_and_a_quiet_checkpoint_allocate_nothing,
        a_crowd_of_tasks_gives_its_memory_back_although_a_few_live_on,
        a_pending_timer_takes_under_100_bytes_and_gives_them_back,
        endless_use_of_one_token_and_one_scheduler_keeps_nothing,
        threads_and_pacers_that_have_gone_leave_nothing_behind,
        a_token_gives_back_what_a_crowd_of_children_took,
    ];
    checks.iter().for_each(|check| check());
    println!("memory: {} passed, 0 failed", checks.len());
}
