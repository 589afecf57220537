//! What a client feels while background work runs, and how much of that work gets done. The server and
//! the work share one core, and the clients have another. It needs Linux.
//!
//! `CASES=0,7` in the environment runs only those cases of a section, and `PEERS=no` leaves out the
//! peers.

mod cases;
mod client;
#[path = "../common/mod.rs"]
mod common;
mod http;
mod jobs;
mod pacing;
mod site;

use std::env;
use std::time::{Duration, Instant};

use cases::{Backend, Case, Job, Open, Server, Traffic};
use client::{Process, Run};
use common::Target::{AtLeast, AtMost, Between};
use common::{in_turn, judge, judge_as, race, row, section};
use pacing::Pacing;
use site::Site;
use support::disk::ColdFile;
use support::samples::Samples;
use support::{ms, secs};

const PEERS: [Pacing; 4] = [Pacing::Unpaced, Pacing::Nice, Pacing::DutyCycle, Pacing::WaitForIdle];

fn measure(case: Case, pacing: Pacing, chunks: u32, seed: u64, length: Duration) -> Run {
    Process::start(Site::Working { case, pacing, chunks }).measure(case, seed, length)
}

/// Steps in a second, with no traffic and no checkpoint.
fn full_speed(case: Case, chunks: u32) -> f64 {
    if case.job == Job::Steps && matches!(case.backend, Backend::NoLock | Backend::Lock) {
        return case.step.as_secs_f64().recip();
    }
    let alone = Case { traffic: Traffic::None, open: Open::None, ..case };
    let run = measure(alone, Pacing::Unpaced, chunks, 0, ms(700));
    run.steps / run.length
}

/// How many chunks the disk gives in 300 ms.
fn chunks_for_a_long_request() -> u32 {
    let mut file = ColdFile::create(env!("CARGO_TARGET_TMPDIR"));
    let (start, mut chunks) = (Instant::now(), 0);
    while start.elapsed() < ms(900) {
        file.read_chunk();
        chunks += 1;
    }
    chunks / 3
}

/// The runs of each contender, and the full speed beside each repeat.
fn contest(case: Case, contenders: &[Pacing], length: Duration) -> (Vec<Vec<Run>>, Samples) {
    let chunks = if case.backend == Backend::Disk { chunks_for_a_long_request() } else { 0 };
    let mut speeds = Samples::default();
    let repeats = if matches!(case.job, Job::Purge { .. }) { 9 } else { 3 };
    let runs = in_turn(repeats, contenders, |&pacing, seed| {
        if pacing == case.judged {
            speeds.0.push(full_speed(case, chunks));
        }
        measure(case, pacing, chunks, seed, length)
    });
    (runs, speeds)
}

fn each(runs: &[Run], figure: impl Fn(&Run) -> f64) -> Samples {
    runs.iter().map(figure).collect()
}

fn compare_with_peers(case: Case) {
    let mut contenders = vec![Pacing::NoWork, Pacing::Checkpoint];
    if case.job == Job::Steps && case.backend == Backend::NoLock {
        contenders.push(Pacing::Lowered);
    }
    if env::var_os("PEERS").is_none() {
        // The last two need a loop to put their pauses in.
        contenders.extend(if case.job == Job::Steps { &PEERS[..] } else { &PEERS[..2] });
    }
    let length = match case {
        Case { percentile: 99, .. } => secs(8),
        // The rows last no longer.
        Case { job: Job::Purge { .. }, .. } => ms(700),
        _ => secs(3),
    };
    let (runs, speeds) = contest(case, &contenders, length);

    let fraction = f64::from(case.percentile) / 100.0;
    let pooled =
        |runs: &[Run]| runs.iter().flat_map(|run| run.latencies.0.clone()).collect::<Samples>();
    let by_repeat = |runs: &[Run]| each(runs, |run| run.latencies.quantile(fraction));
    let (baseline, requests) = (pooled(&runs[0]).quantile(fraction), pooled(&runs[0]).0.len());
    row("no work", format_args!("p{} {baseline:.2} ms, of {requests} requests", case.percentile));
    if case.job == Job::Steps && case.backend == Backend::Sqlite {
        // These steps are a fixed number of rows, so their length depends on the machine.
        row("a step, with no traffic", format_args!("{:.2} ms", 1000.0 / speeds.median()));
    }

    let server_load = each(&runs[0], |run| run.server_cpu / run.length).median();
    let free_time = |run: &Run| match case.traffic {
        Traffic::Random(_) => run.length * (1.0 - server_load),
        _ => run.gaps,
    };
    let mut figures = Vec::new();
    for (&pacing, own) in contenders.iter().zip(&runs).skip(1) {
        let latency = pooled(own).quantile(fraction) / baseline;
        let spread = by_repeat(own).over(&by_repeat(&runs[0]));
        let work = each(own, |run| run.steps / free_time(run)).over(&speeds);
        row(
            &format!("{pacing:?}"),
            format_args!("{latency:.2} / {:.2}; by repeat {spread} / {work}", work.median()),
        );
        if pacing == case.judged {
            judge_as(
                "  latency over no work",
                latency,
                format!("{latency:.2}"),
                AtMost(case.most_latency),
            );
            judge("  free time used", &work, AtLeast(case.least_work));
        }
        figures.push((pacing, latency, work.median()));
    }
    let (peers, ours): (Vec<_>, Vec<_>) =
        figures.into_iter().partition(|(pacing, ..)| PEERS.contains(pacing));
    for (peer, latency, work) in peers {
        if ours.iter().all(|&(_, our_latency, our_work)| latency < our_latency && work > our_work) {
            row(&format!("{peer:?}"), "is better on both figures: MISSED");
        }
    }
}

fn compare_saturated(case: Case) {
    let (runs, speeds) =
        contest(case, &[Pacing::NoWork, Pacing::Checkpoint, Pacing::Unpaced], secs(2));
    let throughput = |runs: &[Run]| each(runs, |run| run.responses / run.length);
    let work = |runs: &[Run]| each(runs, |run| 100.0 * run.steps / run.length).over(&speeds);
    row("unpaced work, as a percentage of the time", work(&runs[2]));
    judge("work, as a percentage of the time", &work(&runs[1]), Between(7.0, 15.0));
    judge(
        "throughput / that with no work",
        &throughput(&runs[1]).over(&throughput(&runs[0])),
        AtLeast(0.85),
    );
}

fn compare_adapter(server: Server) {
    let throughput = |adapted| Process::start(Site::Empty { server, adapted }).throughput();
    let [bare, adapted] = race(15, [&|| throughput(false), &|| throughput(true)]);
    row(&format!("{server:?}: bare"), &bare);
    judge(&format!("{server:?}: with the adapter / bare"), &adapted.over(&bare), AtLeast(0.97));
}

fn for_each_chosen(cases: Vec<Case>, compare: fn(Case)) {
    let chosen = env::var("CASES").ok();
    for (number, case) in cases.into_iter().enumerate() {
        if chosen
            .as_ref()
            .is_none_or(|list| list.split(',').any(|it| it.trim() == number.to_string()))
        {
            println!("{number}: {case}");
            compare(case);
        }
    }
}

fn main() {
    if let Ok(site) = env::var(client::SITE) {
        return serde_json::from_str::<Site>(&site).unwrap().run();
    }
    if section("peers", "latency over that with no work / the part of the free time used") {
        for_each_chosen(cases::with_peers(), compare_with_peers);
    }
    if section("helpers", "the same, for work with no loop of its own") {
        for_each_chosen(cases::helpers(), compare_with_peers);
    }
    if section("saturated", "four clients that never pause") {
        for_each_chosen(cases::saturated(), compare_saturated);
    }
    if section("adapters", "responses in a second, at saturation") {
        compare_adapter(Server::TinyHttp);
        compare_adapter(Server::Rouille);
    }
}
