//! Every other public call, with ten tasks and with a million, to show that none grows with them.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, SystemTime};

use divan::counter::ItemsCount;
use divan::{Bencher, bench};
use offpeak::{
    CancelToken, Context, ManualClock, OnDuplicate, Scheduler, TaskBuilder, TaskHandle, TaskResult,
};
use support::{ms, secs};

const SIZES: [usize; 2] = [10, 1_000_000];
const THREADS: [usize; 2] = [10, 1_000];
const HOUR: Duration = secs(3600);
const ZERO: Duration = Duration::ZERO;

fn main() {
    divan::main();
}

fn nothing(_: &Context) -> TaskResult {
    Ok(())
}

#[derive(Default)]
struct Rig {
    scheduler: Scheduler,
    cancel: CancelToken,
    serial: AtomicU64,
}

/// A kind of task, and its name.
#[derive(Clone, Copy)]
struct Kind(&'static str, fn(&Rig) -> TaskHandle);

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.0)
    }
}

const PLAIN: Kind = Kind("plain", |rig| rig.far().spawn(nothing).unwrap());
const UNIQUE: Kind = Kind("unique", |rig| {
    rig.scheduler
        .task(&rig.cancel, rig.name())
        .after(HOUR)
        .unique(OnDuplicate::Replace)
        .spawn(nothing)
        .unwrap()
});
const CHILD_TOKEN: Kind = Kind("child token", |rig| {
    rig.scheduler.task(&rig.cancel.child(), "a").after(HOUR).spawn(nothing).unwrap()
});
const HELD: Kind =
    Kind("held for idle", |rig| rig.task().when_idle(HOUR, HOUR).spawn(nothing).unwrap());

const PENDING: [Kind; 8] = [
    PLAIN,
    Kind("owned name", |rig| {
        rig.scheduler.task(&rig.cancel, rig.name()).after(HOUR).spawn(nothing).unwrap()
    }),
    Kind("at", |rig| rig.task().at(SystemTime::now() + HOUR).spawn(nothing).unwrap()),
    CHILD_TOKEN,
    Kind("every, until", |rig| {
        rig.task().every(HOUR).until(SystemTime::now() + 9 * HOUR).spawn(nothing).unwrap()
    }),
    Kind("cron", |rig| {
        rig.task().cron("30 2 1 6 *").in_zone("Europe/Berlin").spawn(nothing).unwrap()
    }),
    HELD,
    UNIQUE,
];

const DUE: [Kind; 7] = [
    Kind("plain", |rig| rig.task().spawn(nothing).unwrap()),
    Kind("checkpoint", |rig| rig.task().spawn(|ctx| Ok(ctx.checkpoint()?)).unwrap()),
    Kind("every, twice", |rig| rig.task().every(ms(1)).times(2).spawn(nothing).unwrap()),
    Kind("when_idle", |rig| rig.task().when_idle(ZERO, HOUR).spawn(nothing).unwrap()),
    Kind("when_idle, own window", |rig| {
        rig.task()
            .when_idle(Duration::from_nanos(fastrand::u64(..1_000_000)), HOUR)
            .spawn(nothing)
            .unwrap()
    }),
    Kind("one lane", |rig| rig.task().lane("db").spawn(nothing).unwrap()),
    Kind("own lane", |rig| rig.task().lane(rig.name()).spawn(nothing).unwrap()),
];

impl Rig {
    fn holding(count: usize, kind: Kind) -> Self {
        let rig = Self::default();
        (0..count).for_each(|_| drop(kind.1(&rig)));
        rig
    }

    fn task(&self) -> TaskBuilder<'_> {
        self.scheduler.task(&self.cancel, "a")
    }

    fn far(&self) -> TaskBuilder<'_> {
        self.task().after(HOUR + ms(fastrand::u64(..3_600_000)))
    }

    fn name(&self) -> String {
        format!("task-{}", self.serial.fetch_add(1, Relaxed))
    }

    fn waiting_threads(count: usize) -> Self {
        let rig = Self::default();
        (0..count)
            .for_each(|_| drop(rig.scheduler.schedule(&rig.cancel, "a", HOUR, HOUR, nothing)));
        rig
    }
}

#[bench(consts = SIZES, args = PENDING, threads = [1, 2], sample_size = 1000)]
fn add_and_cancel<const N: usize>(bencher: Bencher, kind: Kind) {
    let rig = Rig::holding(N, kind);
    bencher.bench(|| kind.1(&rig).cancel());
}

/// With no other task, so that each call sets up and takes down all that a token needs.
#[bench(sample_size = 1000)]
fn add_and_cancel_alone(bencher: Bencher) {
    let rig = Rig::default();
    bencher.bench(|| PLAIN.1(&rig).cancel());
}

#[bench(consts = SIZES, args = DUE, sample_count = 3, sample_size = 1)]
fn add_and_run<const N: usize>(bencher: Bencher, kind: Kind) {
    bencher.counter(ItemsCount::new(N)).bench(|| Rig::holding(N, kind).scheduler.wait());
}

#[bench(consts = SIZES, sample_count = 3, sample_size = 1)]
fn add_and_run_with_a_reader<const N: usize>(bencher: Bencher) {
    bencher.counter(ItemsCount::new(N)).bench(|| {
        let rig = Rig::default();
        let events = rig.scheduler.events();
        let reader = thread::spawn(move || events.iter().count());
        (0..N).for_each(|_| drop(DUE[0].1(&rig)));
        rig.scheduler.wait();
        drop(rig);
        reader.join()
    });
}

#[bench(consts = SIZES, args = [PLAIN, CHILD_TOKEN, HELD], sample_count = 3, sample_size = 1)]
fn cancel_the_root<const N: usize>(bencher: Bencher, kind: Kind) {
    bencher
        .counter(ItemsCount::new(N))
        .with_inputs(|| Rig::holding(N, kind))
        .bench_refs(|rig| rig.cancel.cancel());
}

#[bench(consts = SIZES, sample_count = 3, sample_size = 1)]
fn shutdown<const N: usize>(bencher: Bencher) {
    bencher
        .counter(ItemsCount::new(N))
        .with_inputs(|| Rig::holding(N, PLAIN))
        .bench_refs(|rig| rig.scheduler.shutdown());
}

#[bench(consts = SIZES, threads = [1, 2])]
fn find<const N: usize>(bencher: Bencher) {
    let rig = Rig::holding(N, UNIQUE);
    let name = || format!("task-{}", fastrand::usize(..N));
    bencher.with_inputs(name).bench_refs(|name| drop(rig.scheduler.find(name).unwrap()));
}

#[bench(consts = SIZES)]
fn info_pause_and_resume<const N: usize>(bencher: Bencher) {
    let rig = Rig::holding(N, HELD);
    let task = HELD.1(&rig);
    bencher.bench(|| (task.info(), task.pause(), task.resume()));
}

#[bench(consts = SIZES, threads = [1, 2])]
fn stats<const N: usize>(bencher: Bencher) {
    let rig = Rig::holding(N, PLAIN);
    bencher.bench(|| rig.scheduler.stats());
}

#[bench(consts = SIZES, sample_count = 5)]
fn tasks<const N: usize>(bencher: Bencher) {
    let rig = Rig::holding(N, PLAIN);
    bencher.counter(ItemsCount::new(N)).bench(|| rig.scheduler.tasks());
}

#[bench(consts = SIZES, sample_count = 5)]
fn status_html<const N: usize>(bencher: Bencher) {
    let rig = Rig::holding(N, PLAIN);
    bencher.bench(|| rig.scheduler.status_html());
}

#[bench(consts = SIZES)]
fn handle<const N: usize>(bencher: Bencher) {
    let rig = Rig::holding(N, PLAIN);
    let tasks = Vec::from_iter(rig.scheduler.tasks().iter().map(|task| task.id));
    let id = || tasks[fastrand::usize(..N)];
    bencher.with_inputs(id).bench_values(|id| drop(rig.scheduler.handle(id).unwrap()));
}

/// In one run.
#[bench(sample_count = 5)]
fn a_million_calls_of_progress(bencher: Bencher) {
    let report = |ctx: &Context| {
        (0..1_000_000).for_each(|done| ctx.progress(done, 1_000_000));
        Ok(())
    };
    let rig = Rig::default();
    bencher.bench(|| rig.task().spawn(report).unwrap().wait());
}

#[bench(args = ["0 0 30 2 *", "* * 2 8-14 3 */7"], sample_count = 5)]
fn refuse_a_pattern_that_never_matches(bencher: Bencher, pattern: &str) {
    let rig = Rig::default();
    bencher
        .bench(|| rig.task().cron(pattern).in_zone("America/New_York").spawn(nothing).unwrap_err());
}

#[bench(sample_size = 20)]
fn bare_thread_spawn_and_join() {
    thread::spawn(|| ()).join().unwrap();
}

#[bench(consts = THREADS, sample_size = 20)]
fn schedule_and_wait<const N: usize>(bencher: Bencher) {
    let rig = Rig::waiting_threads(N);
    bencher.bench(|| rig.scheduler.schedule(&rig.cancel, "a", ZERO, ZERO, nothing).unwrap().wait());
}

/// Behind a request that never ends, each time until the task's thread has gone.
#[bench(consts = THREADS, sample_count = 3, sample_size = 1)]
fn cancel_each_scheduled_while_busy<const N: usize>(bencher: Bencher) {
    let inputs = || {
        let rig = Rig::default();
        let request = rig.scheduler.request();
        let add = |_| rig.scheduler.schedule(&rig.cancel, "a", ZERO, HOUR, nothing).unwrap();
        let tasks = Vec::from_iter((0..N).map(add));
        thread::sleep(ms(50));
        (tasks, request, rig)
    };
    bencher.counter(ItemsCount::new(N)).with_inputs(inputs).bench_refs(|(tasks, _, rig)| {
        for (cancelled, task) in tasks.iter().enumerate() {
            task.cancel();
            while rig.scheduler.stats().threads >= N - cancelled {
                thread::yield_now();
            }
        }
    });
}

#[bench(consts = THREADS, sample_count = 5, sample_size = 1)]
fn shutdown_of_scheduled<const N: usize>(bencher: Bencher) {
    bencher
        .counter(ItemsCount::new(N))
        .with_inputs(|| Rig::waiting_threads(N))
        .bench_refs(|rig| rig.scheduler.shutdown());
}

#[bench(consts = SIZES, threads = [1, 2])]
fn child_token<const N: usize>(bencher: Bencher) {
    let root = CancelToken::new();
    let _siblings = Vec::from_iter((0..N).map(|_| root.child()));
    bencher.bench(|| drop(root.child()));
}

/// An hourly task, beside the pending ones.
#[bench(consts = SIZES, sample_count = 3, sample_size = 1)]
fn advance_a_year<const N: usize>(bencher: Bencher) {
    let clock = ManualClock::new();
    let rig =
        Rig { scheduler: Scheduler::builder().clock(clock.clone()).build(), ..Rig::default() };
    rig.task().every(HOUR).spawn(nothing).unwrap();
    (0..N).for_each(|_| drop(rig.task().after(HOUR * 900_000).spawn(nothing)));
    bencher.counter(ItemsCount::new(8760usize)).bench(|| clock.advance(HOUR * 8760));
}
