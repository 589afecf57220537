//! How work fares beside requests that wait for it, at saturation, and beside other threads.

mod common;
#[path = "../tests/pacing/scenarios.rs"]
mod scenarios;

use std::time::Duration;

use common::Target::{AtLeast, AtMost, Between};
use common::{in_turn, judge, race, row, section};
use offpeak::Scheduler;
use scenarios::Step::{Block, Compute, FanOut};
use scenarios::Work::{Children, Parent, ParentOnChannel, Pipeline, Pool, Tasks};
use scenarios::*;
use support::process::{Side, pin};
use support::samples::Samples;
use support::{ms, secs, us};

/// In milliseconds, with no checkpoints and with them.
fn with_and_without(measure: impl Fn(Paced) -> Duration) -> [Samples; 2] {
    let millis = |paced| measure(paced).as_secs_f64() * 1e3;
    race(3, [&|| millis(Paced::No), &|| millis(Paced::Yes)])
}

fn compare_waits() {
    use Awaited::*;
    for awaited in [Mutex, MutexInACrowd, Transaction, ThreadPool, Result, Itself] {
        let [without, with] = with_and_without(|paced| request_that_waits(awaited, paced));
        row(&format!("{awaited:?}: no checkpoints"), &without);
        judge(
            &format!("{awaited:?}: checkpoints"),
            &with,
            AtMost((1.25 * without.median() + 100.0).floor()),
        );
    }
}

/// Every request does `request`.
fn compare_shares(request: Step) {
    let short = Compute(us(100));
    let cases: [&[Work]; 16] = [
        &[],
        &[Tasks(1, short)],
        &[Tasks(1, Compute(ms(150)))],
        &[Tasks(1, Block(ms(5)))],
        &[Tasks(1, FanOut(ms(5)))],
        &[Tasks(64, Compute(ms(10)))],
        &[Tasks(64, Block(ms(50)))],
        &[Parent(Compute(ms(1)))],
        &[ParentOnChannel(Compute(ms(1)))],
        &[Children(Compute(ms(10)))],
        &[Pool(Compute(ms(1)))],
        &[Pipeline(short)],
        &[Pipeline(Compute(ms(5)))],
        &[Tasks(1, short), Tasks(1, Compute(ms(50)))],
        &[Tasks(1, short), Tasks(1, Compute(ms(150)))],
        &[Tasks(1, short), Tasks(1, Block(ms(200)))],
    ];
    let runs = in_turn(2, &cases, |works, _| saturate(Scheduler::new(), request, works, secs(6)));
    let throughput =
        |runs: &[Saturated]| runs.iter().map(|run| run.throughput).collect::<Samples>();
    for (works, case) in cases.iter().zip(&runs).skip(1) {
        for (index, work) in works.iter().enumerate() {
            let target = match (work, works.len()) {
                (Pipeline(_), _) => Between(2.0, 15.0),
                (_, 1) => Between(7.0, 15.0),
                _ => Between(3.0, 15.0),
            };
            let label = format!("{}{work:?}", if index == 0 { "" } else { "  beside " });
            judge(&label, &case.iter().map(|run| 100.0 * run.shares[index]).collect(), target);
        }
        judge("  throughput kept", &throughput(case).over(&throughput(&runs[0])), AtLeast(0.85));
    }
}

fn main() {
    pin(Side::Server);
    if section("waits", "a request waits for 0.4 s of work, on one core; ms") {
        compare_waits();
    }
    if section("computing", "percentage of the time that work gets, beside requests of 0.3 ms") {
        compare_shares(Compute(us(300)));
    }
    if section("remote", "the same, beside requests that wait 3 ms for something remote") {
        compare_shares(Block(ms(3)));
    }
    if section("throttle", "the time that work gets under a throttle, over its share") {
        let short = Compute(us(100));
        for work in [
            Tasks(1, short),
            Tasks(16, short),
            Tasks(1, Compute(ms(20))),
            Tasks(16, Compute(ms(20))),
            Tasks(16, Block(ms(5))),
            Pool(Compute(ms(1))),
            Parent(Compute(ms(1))),
            Pipeline(Compute(ms(1))),
        ] {
            for share in [0.05, 0.25, 0.8] {
                let [got] = race(2, [&|| throttled(share, work, secs(3)) / share]);
                judge(&format!("{work:?}, at {share}"), &got, Between(0.8, 1.2));
            }
        }
    }
    if section("neighbour", "speed beside a busy thread on the core, over that with no checkpoints")
    {
        for step in [us(10), us(100), ms(1), ms(10)] {
            let work = |paced| {
                beside_a_busy_thread(|| half_a_second_of_work(&Scheduler::new(), step, paced))
            };
            let [without, with] = with_and_without(work);
            judge(&format!("steps of {step:?}"), &without.over(&with), AtLeast(0.7));
        }
    }
    if section(
        "timer",
        "the longest gap of a timer behind 300 tasks, over that with no checkpoints",
    ) {
        for steps in [1, 5, 10, 50] {
            let [without, with] = with_and_without(|paced| timer_gap(steps, paced));
            judge(&format!("{steps} steps each"), &with.over(&without), AtMost(1.5));
        }
    }
}
