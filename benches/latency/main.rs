//! What a client feels while background work runs. The server and the work share one core, and the
//! clients have another.

#[path = "../common/mod.rs"]
mod common;
mod site;

use std::thread;
use std::time::{Duration, Instant};

use common::Target::{self, AtLeast, AtMost};
use common::{in_turn, judge, judge_as, race, row, section};
use offpeak::{CancelToken, Scheduler};
use site::{Connections, Server, Site, Work};
use support::http::Client;
use support::ms;
use support::process::{Side, pin};
use support::samples::Samples;
use support::traffic::{self, Load};

const SERVERS: [Server; 2] = [Server::TinyHttp, Server::Rouille];
const CONNECTIONS: [Connections; 2] = [Connections::Shared, Connections::Each];

/// How fast each of two counters grows, in a second.
fn rates(time: Duration, counters: impl Fn() -> [u64; 2]) -> [f64; 2] {
    let (before, start) = (counters(), Instant::now());
    thread::sleep(time);
    let (after, took) = (counters(), start.elapsed().as_secs_f64());
    [0, 1].map(|index| (after[index] - before[index]) as f64 / took)
}

/// Steps in a second, with no traffic and no checkpoint.
fn full_speed(connections: Connections) -> f64 {
    let site = Site::start(Server::TinyHttp, connections, Work::Unpaced);
    thread::sleep(ms(200));
    rates(ms(700), || [site.steps(), 0])[0]
}

struct Bursts {
    latencies: Samples,
    /// The steps done, for each second that lay between bursts.
    steps: f64,
}

fn bursts(server: Server, connections: Connections, work: Work, seed: u64) -> Bursts {
    let site = Site::start(server, connections, work);
    let count = if matches!(work, Work::Unpaced) { 10 } else { 25 };
    let (start, before) = (Instant::now(), site.steps());
    let record = traffic::bursts(site.address, seed, |sent| sent.0.len() < count * traffic::BURST);
    let gaps = start.elapsed() - record.in_bursts();
    Bursts {
        latencies: record.latencies(),
        steps: (site.steps() - before) as f64 / gaps.as_secs_f64(),
    }
}

fn pooled(runs: &[Bursts], fraction: f64) -> f64 {
    runs.iter().flat_map(|run| run.latencies.0.clone()).collect::<Samples>().quantile(fraction)
}

/// Judges a percentile of all repeats together, and shows how it varies from repeat to repeat.
fn judge_tail(label: &str, fraction: f64, runs: &[Bursts], baseline: &[Bursts], target: Target) {
    let ratio = pooled(runs, fraction) / pooled(baseline, fraction);
    let each = |runs: &[Bursts]| {
        runs.iter().map(|run| run.latencies.quantile(fraction)).collect::<Samples>()
    };
    let spread = each(runs).over(&each(baseline));
    judge_as(label, ratio, format!("{ratio:.2}; by repeat {spread}"), target);
}

fn compare_bursts(server: Server, connections: Connections) {
    println!("{server:?}, {connections:?}");
    let works = [Work::None, Work::Unpaced, Work::Paced(1), Work::ShortSteps, Work::Statement];
    let works = &works[..if connections == Connections::Each { 5 } else { 4 }];
    let mut speeds = Vec::new();
    let runs = in_turn(5, works, |&work, seed| {
        if let Work::Paced(_) = work {
            speeds.push(full_speed(connections));
        }
        bursts(server, connections, work, seed)
    });
    for (work, runs) in works.iter().zip(&runs) {
        let [p50, p99, p999] = [0.5, 0.99, 0.999].map(|fraction| pooled(runs, fraction));
        row(&format!("{work:?}"), format_args!("p50 {p50:.2}, p99 {p99:.2}, p99.9 {p999:.2}"));
    }
    let (none, unpaced, paced) = (&runs[0], &runs[1], &runs[2]);
    judge_tail("p99: checkpoint / no work", 0.99, paced, none, AtMost(1.1));
    judge_tail("p99.9: checkpoint / no work", 0.999, paced, none, AtMost(1.5));
    judge_tail(
        "p99: checkpoint, with steps of 0.1 ms / no work",
        0.99,
        &runs[3],
        none,
        AtMost(1.1),
    );
    let gain = if connections == Connections::Shared { 10.0 } else { 4.0 };
    judge_tail("p99: run to the end / checkpoint", 0.99, unpaced, paced, AtLeast(gain));
    if let Some(statement) = runs.get(4) {
        judge_tail("p99: one long statement / no work", 0.99, statement, none, AtMost(1.25));
    }
    let speeds = Samples(speeds);
    row("steps in a second, at full speed", &speeds);
    let used = paced.iter().map(|run| run.steps * 100.0).collect::<Samples>().over(&speeds);
    judge("percentage of the gaps used", &used, AtLeast(85.0));
}

/// Steps and responses in a second, once `max_pause` has passed. With no rate, four clients saturate
/// the server.
fn steady(server: Server, connections: Connections, work: Work, rate: Option<f64>) -> [f64; 2] {
    let site = Site::start(server, connections, work);
    let (stop, load) =
        (CancelToken::new(), rate.is_none().then(|| Load::start(site.address, "/", 4)));
    thread::scope(|scope| {
        if let Some(rate) = rate {
            let (mut client, mut rng, stop) =
                (Client::connect(site.address).unwrap(), fastrand::Rng::new(), &stop);
            let mut next = Instant::now();
            scope.spawn(move || {
                while !stop.wait_timeout(next.saturating_duration_since(Instant::now())) {
                    client.get("/").unwrap();
                    next += Duration::from_secs_f64(-(1.0 - rng.f64()).ln() / rate);
                }
            });
        }
        thread::sleep(ms(1200));
        (rates(ms(1500), || [site.steps(), load.as_ref().map_or(0, Load::answered)]), stop.cancel())
            .0
    })
}

fn compare_steady(server: Server, connections: Connections) {
    println!("{server:?}, {connections:?}");
    let rates = [Some(100.0), Some(500.0), Some(1500.0), None];
    let mut cases = vec![(Work::None, None), (Work::Unpaced, None)];
    cases
        .extend([1, 16].into_iter().flat_map(|tasks| rates.map(|rate| (Work::Paced(tasks), rate))));
    let mut speeds = Vec::new();
    let runs = in_turn(2, &cases, |&(work, rate), _| {
        if let Work::None = work {
            speeds.push(full_speed(connections));
        }
        steady(server, connections, work, rate)
    });
    let column = |runs: &[[f64; 2]], index: usize, scale: f64| {
        runs.iter().map(|run| run[index] * scale).collect::<Samples>()
    };
    row(
        "Unpaced, saturated: work (all that the kernel gives)",
        column(&runs[1], 0, 100.0).over(&Samples(speeds.clone())),
    );
    for ((work, rate), case) in cases.iter().zip(&runs).skip(2) {
        let label =
            format!("{work:?}, {}", rate.map_or("saturated".into(), |rate| format!("{rate}/s")));
        judge(
            &format!("{label}: work"),
            &column(case, 0, 100.0).over(&Samples(speeds.clone())),
            AtLeast(7.0),
        );
        if rate.is_none() {
            judge(
                &format!("{label}: requests"),
                &column(case, 1, 100.0).over(&column(&runs[0], 1, 1.0)),
                AtLeast(85.0),
            );
        }
    }
}

/// Responses in a second, from a handler that does nothing, so that the adapter's cost shows most.
fn throughput(server: Server, scheduler: Option<&Scheduler>) -> f64 {
    let cancel = CancelToken::new();
    pin(Side::Server);
    let (address, thread) = site::serve(server, scheduler, &cancel, String::new);
    pin(Side::Client);
    let load = Load::start(address, "/", 8);
    load.expect(1000);
    let [rate, _] = rates(ms(600), || [load.answered(), 0]);
    drop(load);
    cancel.cancel();
    thread.join().unwrap();
    rate
}

fn main() {
    let all = || {
        SERVERS.into_iter().flat_map(|server| CONNECTIONS.map(|connections| (server, connections)))
    };
    if section("bursts", "latency in ms, under bursts of 20 requests") {
        all().for_each(|(server, connections)| compare_bursts(server, connections));
    }
    if section("steady", "percentage of full speed that is kept under steady traffic") {
        all().for_each(|(server, connections)| compare_steady(server, connections));
    }
    if section("adapters", "responses in a second, at saturation") {
        for server in SERVERS {
            let [bare, wrapped] = race(
                15,
                [&|| throughput(server, None), &|| throughput(server, Some(&Scheduler::new()))],
            );
            row(&format!("{server:?}: bare"), &bare);
            judge(
                &format!("{server:?}: with the adapter / bare"),
                &wrapped.over(&bare),
                AtLeast(0.97),
            );
        }
    }
}
