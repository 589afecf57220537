//! The cost on a request's path, beside the least that counting can cost, and beside a mutex that
//! broadcasts on every end.

mod common;

use std::hint::black_box;
use std::sync::Barrier;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use common::Target::AtMost;
use common::{judge, judge_as, race, row, section};
use offpeak::{CancelToken, Scheduler};
use parking_lot::{Condvar, Mutex};
use support::process::cpu_time;
use support::samples::Samples;
use support::{ms, secs};

const WAITERS: usize = 256;
const QUIET: Duration = secs(5);

/// Two atomics and a clock read.
struct Floor {
    count: AtomicU64,
    last_end: AtomicU64,
    origin: Instant,
}

impl Floor {
    fn new() -> Self {
        Self { count: AtomicU64::new(0), last_end: AtomicU64::new(0), origin: Instant::now() }
    }

    fn request(&self) {
        self.count.fetch_add(1, AcqRel);
        self.last_end.store(self.origin.elapsed().as_nanos() as u64, Relaxed);
        self.count.fetch_sub(1, AcqRel);
    }
}

/// The plain design: every end wakes every waiter.
struct Broadcast {
    /// The count, and the last end. `None` tells the waiters to leave.
    state: Mutex<(u64, Option<Instant>)>,
    ended: Condvar,
}

impl Broadcast {
    fn new() -> Self {
        Self { state: Mutex::new((0, Some(Instant::now()))), ended: Condvar::new() }
    }

    fn request(&self) {
        self.state.lock().0 += 1;
        self.end(Some(Instant::now()));
    }

    fn end(&self, at: Option<Instant>) {
        let mut state = self.state.lock();
        *state = (state.0.saturating_sub(1), at);
        self.ended.notify_all();
    }

    fn wait(&self) {
        let mut state = self.state.lock();
        while let Some(last_end) = state.1 {
            self.ended.wait_until(&mut state, last_end + QUIET);
        }
    }
}

/// Nanoseconds for each call, while `threads` threads all make it.
fn each_call(threads: usize, call: impl Fn() + Sync) -> f64 {
    const CALLS: u32 = 2_000_000;
    let barrier = Barrier::new(threads);
    let start = Instant::now();
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                barrier.wait();
                (0..CALLS).for_each(|_| black_box(&call)());
            });
        }
    });
    start.elapsed().as_nanos() as f64 / f64::from(CALLS)
}

/// Microseconds of the whole process's CPU for each request, at about 1,000 a second.
fn cpu_for_each(request: impl Fn()) -> f64 {
    let paced = |requests| {
        (0..requests).for_each(|_| {
            request();
            thread::sleep(ms(1));
        })
    };
    paced(1100); // Past `max_pause`, so that a paused task is getting its share.
    let before = cpu_time();
    paced(2000);
    (cpu_time() - before).as_secs_f64() * 1e6 / 2000.0
}

fn with_waiters(count: usize) -> (Scheduler, CancelToken) {
    let (scheduler, cancel) = (Scheduler::new(), CancelToken::new());
    for _ in 0..count {
        scheduler.schedule(&cancel, "waits", QUIET, Duration::MAX, |_| Ok(())).unwrap();
    }
    (scheduler, cancel)
}

/// The median, in microseconds, of how much more than 2 ms a wait of 2 ms takes.
fn lateness(wait: impl Fn(Duration)) -> f64 {
    let late = |_| {
        let start = Instant::now();
        wait(ms(2));
        (start.elapsed() - ms(2)).as_secs_f64() * 1e6
    };
    (0..200).map(late).collect::<Samples>().median()
}

fn main() {
    if section("pair", "a request's start and end, while 256 tasks wait; ns") {
        for threads in [1, 2] {
            let (floor, broadcast, (scheduler, _)) =
                (Floor::new(), Broadcast::new(), with_waiters(WAITERS));
            let [floor, mutex, pair, guard] = race(
                11,
                [
                    &|| each_call(threads, || floor.request()),
                    &|| each_call(threads, || broadcast.request()),
                    &|| {
                        each_call(threads, || {
                            scheduler.request_started();
                            scheduler.request_ended();
                        })
                    },
                    &|| each_call(threads, || drop(scheduler.request())),
                ],
            );
            for (name, took) in [
                ("floor", &floor),
                ("mutex, no waiters", &mutex),
                ("pair", &pair),
                ("guard", &guard),
            ] {
                row(&format!("{threads} thread(s): {name}"), took);
            }
            judge(&format!("{threads} thread(s): pair / floor"), &pair.over(&floor), AtMost(1.3));
            judge(&format!("{threads} thread(s): guard / floor"), &guard.over(&floor), AtMost(1.6));
        }
    }
    if section("waiters", "256 tasks wait, one of them in a checkpoint; µs of CPU for each request")
    {
        let [floor, broadcast, ours] = race(
            3,
            [
                &|| {
                    let floor = Floor::new();
                    cpu_for_each(|| floor.request())
                },
                &|| {
                    let broadcast = Broadcast::new();
                    thread::scope(|scope| {
                        (0..WAITERS).for_each(|_| _ = scope.spawn(|| broadcast.wait()));
                        let cpu = cpu_for_each(|| broadcast.request());
                        broadcast.end(None);
                        cpu
                    })
                },
                &|| {
                    let (scheduler, cancel) = with_waiters(WAITERS - 1);
                    // Its steps sleep, so that the CPU counted is the library's and not the work's.
                    let work = |ctx: &offpeak::Context| loop {
                        ctx.checkpoint()?;
                        thread::sleep(ms(1));
                    };
                    scheduler
                        .schedule(&cancel, "paused", Duration::ZERO, Duration::ZERO, work)
                        .unwrap();
                    cpu_for_each(|| drop(scheduler.request()))
                },
            ],
        );
        let extra = |all: &Samples| {
            all.0.iter().zip(&floor.0).map(|(all, floor)| all - floor).collect::<Samples>()
        };
        let (broadcast, ours) = (extra(&broadcast), extra(&ours));
        row("floor, with the sleep between requests", &floor);
        row("extra: broadcast", &broadcast);
        row("extra: offpeak", &ours);
        // This way up, because our extra cost can be lost in the noise and come out below zero.
        let share: Samples = ours.over(&broadcast).0.iter().map(|share| share * 100.0).collect();
        judge_as("offpeak as a percentage of broadcast", share.median(), &share, AtMost(1.0));
    }
    if section("wake", "median lateness of a 2 ms wait; µs") {
        let (scheduler, cancel, broadcast) =
            (Scheduler::new(), CancelToken::new(), Broadcast::new());
        let [bare, ours] = race(
            5,
            [
                &|| {
                    lateness(|quiet| {
                        _ = broadcast.ended.wait_for(&mut broadcast.state.lock(), quiet)
                    })
                },
                &|| {
                    lateness(|quiet| {
                        drop(scheduler.request());
                        scheduler.wait_for_idle(&cancel, quiet, Duration::MAX).unwrap();
                    })
                },
            ],
        );
        row("Condvar", &bare);
        row("wait_for_idle", &ours);
        judge("wait_for_idle / Condvar", &ours.over(&bare), AtMost(1.5));
    }
    if section("checkpoint", "on a quiet server that has had a request; ns") {
        let (floor, scheduler) = (Floor::new(), Scheduler::new());
        let pacer = scheduler.pacer(&CancelToken::new());
        drop(scheduler.request());
        pacer.checkpoint().unwrap();
        let [floor, ours] = race(
            11,
            [&|| each_call(1, || floor.request()), &|| {
                each_call(1, || pacer.checkpoint().unwrap())
            }],
        );
        row("checkpoint", &ours);
        judge("checkpoint / floor", &ours.over(&floor), AtMost(2.0));
    }
}
