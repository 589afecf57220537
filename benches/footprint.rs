//! What pending timers cost while nothing happens: memory, threads and wake-ups. Counting
//! allocations slows them, so this is apart from the timings.

mod common;

use std::alloc::System;
use std::thread;
use std::time::SystemTime;

use common::Target::AtMost;
use common::peers::{Offpeak, Pool, Timer, Timers, Tokio, far_delay, small_job};
use common::{judge_as, row, section};
use offpeak::{CancelToken, Scheduler};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use support::process::{resident, sleeps_of};
use support::secs;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const MILLION: usize = 1_000_000;

/// The bytes that `work` leaves allocated, and the growth of resident memory, for each of a million.
fn growth(work: impl FnOnce()) -> (f64, f64) {
    let (region, before) = (Region::new(ALLOCATOR), resident() as f64);
    work();
    let change = region.change();
    let allocated = change.bytes_allocated as f64 - change.bytes_deallocated as f64;
    (allocated / MILLION as f64, (resident() as f64 - before) / MILLION as f64)
}

/// Prints and returns the bytes for each pending timer, and for each that was added and cancelled.
fn measure<T: Timers>(name: &str) -> [f64; 3] {
    let (mut timers, mut rng) = (T::default(), fastrand::Rng::with_seed(1));
    let mut add = |timers: &mut T| timers.add(far_delay(&mut rng), small_job(1));
    let (allocated, resident) = growth(|| {
        (0..MILLION).for_each(|_| T::detach(add(&mut timers)));
        timers.catch_up(MILLION);
    });
    let (kept, _) = growth(|| {
        for _ in 0..MILLION {
            let handle = add(&mut timers);
            timers.cancel(handle);
        }
        timers.catch_up(MILLION);
    });
    row(
        name,
        format_args!(
            "{allocated:.0} allocated, {resident:.0} resident; {kept:.1} kept for each cancelled"
        ),
    );
    // Never freed, so that the next contender gets fresh pages too.
    std::mem::forget(timers);
    [allocated, resident, kept]
}

fn main() {
    if section("idle", "a million pending and nothing due, for 10 s") {
        for on_wall in [false, true] {
            let (scheduler, cancel, mut rng) =
                (Scheduler::new(), CancelToken::new(), fastrand::Rng::new());
            for _ in 0..MILLION {
                let (task, delay) = (scheduler.task(&cancel, "timer"), far_delay(&mut rng));
                let task =
                    if on_wall { task.at(SystemTime::now() + delay) } else { task.after(delay) };
                task.spawn(|_| Ok(())).unwrap();
            }
            let before = sleeps_of("offpeak-worker");
            thread::sleep(secs(10));
            let (threads, wakes) =
                (scheduler.stats().threads, sleeps_of("offpeak-worker") - before);
            row(
                if on_wall { "at" } else { "after" },
                format_args!("{threads} thread(s), {wakes} wake-ups"),
            );
            // Never freed, so that the next section gets fresh pages.
            std::mem::forget(scheduler);
        }
    }
    if section("memory", "bytes for each of a million pending timers") {
        let [allocated, resident, kept] = measure::<Offpeak>("offpeak");
        measure::<Pool>("scheduled-thread-pool");
        measure::<Timer>("timer");
        measure::<Tokio>("tokio");
        judge_as("allocated", allocated, format!("{allocated:.0}"), AtMost(128.0));
        judge_as("resident", resident, format!("{resident:.0}"), AtMost(128.0));
        judge_as("kept for each cancelled", kept, format!("{kept:.1}"), AtMost(1.0));
    }
}
