//! Adding, cancelling and running timers, beside the peers. Each measurement is a new process,
//! because a used heap can halve or double the cost of an add.

mod common;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use common::Target::{AtLeast, AtMost};
use common::peers::{Floor, Offpeak, Pool, Timer, Timers, Tokio, far_delay, small_job};
use common::{in_new_process, in_turn, judge, order_from_parent, row, section};
use support::samples::Samples;
use support::{ms, secs, us};

const MILLION: usize = 1_000_000;

type Measure = fn(&str, usize) -> Vec<f64>;

const CONTENDERS: [(&str, Measure); 5] = [
    ("offpeak", measure::<Offpeak>),
    ("scheduled-thread-pool", measure::<Pool>),
    ("timer", measure::<Timer>),
    ("tokio", measure::<Tokio>),
    ("floor", measure::<Floor>),
];

fn nanos_each(count: usize, work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_nanos() as f64 / count as f64
}

fn measure<T: Timers>(workload: &str, count: usize) -> Vec<f64> {
    let mut timers = T::default();
    // Threads that start on demand have started, as the others' have.
    let anchor = timers.add(secs(9000), small_job(0));
    thread::sleep(ms(20));
    let figures = match workload {
        "add" => add_and_cancel(&mut timers, count),
        "churn" => churn(&mut timers, count),
        "drain" => drain(&mut timers, count),
        _ => lateness(&mut timers, count),
    };
    std::mem::forget((timers, anchor));
    figures
}

/// Adds them all, then cancels them in random order. Small counts are repeated, to take long enough.
fn add_and_cancel<T: Timers>(timers: &mut T, count: usize) -> Vec<f64> {
    let (mut rng, rounds) = (fastrand::Rng::with_seed(1), (MILLION / count).max(1));
    // Filled beforehand, so that its page faults are not timed.
    let mut handles: Vec<Option<T::Handle>> =
        (0..count).map(|_| std::hint::black_box(None)).collect();
    let (mut add, mut cancel) = (0.0, 0.0);
    for _ in 0..rounds {
        add += nanos_each(count * rounds, || {
            for (handle, n) in handles.iter_mut().zip(0..) {
                *handle = Some(timers.add(far_delay(&mut rng), small_job(n)));
            }
            timers.catch_up(count + 1);
        });
        rng.shuffle(&mut handles);
        cancel += nanos_each(count * rounds, || {
            handles.iter_mut().filter_map(Option::take).for_each(|handle| timers.cancel(handle));
            timers.catch_up(1);
        });
    }
    vec![add, cancel, add + cancel]
}

/// With `count` pending, adds a timer and cancels the one from a thousand adds before: a timeout that
/// does not fire.
fn churn<T: Timers>(timers: &mut T, count: usize) -> Vec<f64> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut add = |timers: &mut T| timers.add(far_delay(&mut rng), small_job(1));
    (0..count).for_each(|_| T::detach(add(timers)));
    let mut recent: Vec<_> = (0..1000).map(|_| add(timers)).collect();
    vec![nanos_each(MILLION, || {
        for index in (0..1000).cycle().take(MILLION) {
            let old = std::mem::replace(&mut recent[index], add(timers));
            timers.cancel(old);
        }
    })]
}

/// All come due within one millisecond, in random order. Timed from then to the last run.
fn drain<T: Timers>(timers: &mut T, count: usize) -> Vec<f64> {
    static LEFT: AtomicU64 = AtomicU64::new(0);
    static MAIN: OnceLock<Thread> = OnceLock::new();
    LEFT.store(count as u64, Relaxed);
    let main = MAIN.get_or_init(thread::current);
    let (mut rng, due) = (fastrand::Rng::with_seed(1), Instant::now() + ms(3000));
    for _ in 0..count {
        let delay = due + Duration::from_nanos(rng.u64(..1_000_000)) - Instant::now();
        T::detach(timers.add(delay, move || {
            if LEFT.fetch_sub(1, Relaxed) == 1 {
                main.unpark();
            }
        }));
    }
    timers.catch_up(count + 1);
    assert!(Instant::now() < due, "the timers came due while they were being added");
    while LEFT.load(Relaxed) > 0 {
        thread::park();
    }
    vec![due.elapsed().as_nanos() as f64 / count as f64]
}

/// Timers 1 to 3 ms apart. Gives the median, the 99th percentile and the least, in microseconds.
fn lateness<T: Timers>(timers: &mut T, count: usize) -> Vec<f64> {
    static LATE: Mutex<Vec<f64>> = Mutex::new(Vec::new());
    let (mut rng, mut delay) = (fastrand::Rng::with_seed(1), ms(20));
    for _ in 0..count {
        delay += us(rng.u64(1000..3000));
        let start = Instant::now();
        T::detach(timers.add(delay, move || {
            let late = start.elapsed().as_secs_f64() - delay.as_secs_f64();
            LATE.lock().unwrap().push(late * 1e6);
        }));
    }
    thread::sleep(delay + ms(100));
    let late = Samples(LATE.lock().unwrap().clone());
    assert_eq!(late.0.len(), count);
    [0.5, 0.99, 0.0].map(|fraction| late.quantile(fraction)).into()
}

/// Runs each `(contender, count)` in new processes, and prints and returns `[entry][figure]`.
fn compare(
    workload: &str,
    repeats: usize,
    entries: &[(usize, usize)],
    figures: &[&str],
) -> Vec<Vec<Samples>> {
    let runs = in_turn(repeats, entries, |&(contender, count), _| {
        in_new_process(&format!("{workload} {contender} {count}"))
    });
    let by_figure = |(runs, &(contender, count)): (&Vec<Vec<f64>>, &(usize, usize))| {
        let column = |(index, figure)| {
            let samples: Samples = runs.iter().map(|run| run[index]).collect();
            row(&format!("{}, {count}: {figure}", CONTENDERS[contender].0), &samples);
            samples
        };
        figures.iter().enumerate().map(column).collect()
    };
    runs.iter().zip(entries).map(by_figure).collect()
}

fn main() {
    if let Some(order) = order_from_parent() {
        let [workload, contender, count] = order.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{order}")
        };
        let measure = CONTENDERS[contender.parse::<usize>().unwrap()].1;
        return println!("{:?}", measure(workload, count.parse().unwrap()));
    }
    let (ours, pool, timer, tokio, floor) = (0, 1, 2, 3, 4);
    let each = |last, count| Vec::from_iter((0..=last).map(|contender| (contender, count)));
    let steps = ["add", "cancel", "both"];

    if section("add", "due in 1 to 2 h, then cancelled in random order; ns each") {
        let took = compare("add", 7, &each(floor, MILLION), &steps);
        judge(
            "add: scheduled-thread-pool / offpeak",
            &took[pool][0].over(&took[ours][0]),
            AtLeast(2.0),
        );
        judge("add: or else offpeak / floor", &took[ours][0].over(&took[floor][0]), AtMost(1.3));
        judge("add + cancel: tokio / offpeak", &took[tokio][2].over(&took[ours][2]), AtLeast(2.0));
    }
    if section("drain", "due within 1 ms; ns for each run") {
        let took = compare("drain", 5, &each(tokio, MILLION), &["run"]);
        let peers = [pool, timer, tokio].map(|peer| &took[peer][0]);
        let best = peers.into_iter().min_by(|a, b| a.median().total_cmp(&b.median())).unwrap();
        judge("best peer / offpeak", &best.over(&took[ours][0]), AtLeast(2.0));
    }
    if section("lateness", "timers 1 to 3 ms apart; µs") {
        let late = compare("lateness", 5, &each(tokio, 500), &["p50", "p99", "least"]);
        judge(
            "p50: offpeak / scheduled-thread-pool",
            &late[ours][0].over(&late[pool][0]),
            AtMost(1.25),
        );
        judge("least lateness", &Samples(vec![late[ours][2].quantile(0.0)]), AtLeast(0.0));
    }
    if section("scale", "from 10,000 to 10 million pending; ns each") {
        let sizes = [(ours, 10_000), (ours, 10 * MILLION)];
        let took = compare("add", 3, &sizes, &steps);
        for (index, step) in steps.iter().enumerate() {
            judge(&format!("growth: {step}"), &took[1][index].over(&took[0][index]), AtMost(3.0));
        }
        let took = compare("churn", 3, &sizes, &["add one, cancel a recent one"]);
        judge("growth: add one, cancel a recent one", &took[1][0].over(&took[0][0]), AtMost(3.0));
    }
}
