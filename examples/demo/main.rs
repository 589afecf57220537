//! A tiny_http server over SQLite sends itself bursts of requests while a reindex is due, and
//! measures what those requests feel. `app.rs` is the part to copy; the rest is traffic and display.
//!
//! With a path as its argument, it also draws the run there as an SVG.

mod app;
mod live;
mod picture;
mod trial;

use std::path::PathBuf;

use offpeak::CancelToken;
use trial::Policy;

fn main() -> anyhow::Result<()> {
    let picture = std::env::args_os().nth(1).map(PathBuf::from);
    let interrupted = CancelToken::new();
    let on_signal = interrupted.clone();
    ctrlc::set_handler(move || on_signal.cancel())?;

    println!("The server and a reindex share one core and one SQLite connection.\n{}", live::KEY);
    let mut trials = Vec::new();
    for policy in [Policy::NoWork, Policy::RunToTheEnd, Policy::Checkpoint] {
        println!("\n{}", policy.label());
        trials.push(trial::run(policy, &interrupted)?);
        if interrupted.is_cancelled() {
            println!("\nInterrupted: the server has stopped and the work is joined.");
            return Ok(());
        }
    }

    println!("\n{:<36}{:>10}{:>11}{:>11}{:>12}", "", "requests", "p50", "p99", "work done");
    for trial in &trials {
        let latencies = trial.requests.latencies();
        let (label, requests, steps) = (trial.policy.label(), latencies.0.len(), trial.steps.len());
        let (p50, p99) = (latencies.median(), latencies.quantile(0.99));
        println!("{label:<36}{requests:>10}{p50:>8.2} ms{p99:>8.2} ms{steps:>6} steps");
    }
    picture.map_or(Ok(()), |path| picture::draw(&trials, &path))
}
