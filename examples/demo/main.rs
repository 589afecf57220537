//! A tiny_http server over SQLite sends itself requests beside a reindex, and measures how long they
//! take and how much of the reindex gets done. `app.rs` is the part to copy; the rest is traffic, the
//! other ways of pacing that it is compared with, and display.
//!
//! With a path as its argument, it also draws the run there as an SVG.

mod app;
mod live;
#[path = "../../benches/latency/pacing.rs"]
mod pacing;
mod picture;
mod trial;

use std::path::PathBuf;

use offpeak::CancelToken;
use pacing::Pacing::{Checkpoint, DutyCycle, Nice, NoWork, Unpaced, WaitForIdle};
use trial::{Trial, label};

fn main() -> anyhow::Result<()> {
    let picture = std::env::args_os().nth(1).map(PathBuf::from);
    let interrupted = CancelToken::new();
    let on_signal = interrupted.clone();
    ctrlc::set_handler(move || on_signal.cancel())?;

    println!(
        "The server and a reindex share one core and one SQLite connection. Each trial has bursts of"
    );
    println!("requests, and then 200 a second beside a download whose client has stopped reading.");
    println!("{}", live::KEY);
    let mut trials = Vec::new();
    for pacing in [NoWork, Unpaced, Nice, DutyCycle, WaitForIdle, Checkpoint] {
        println!("\n{}", label(pacing));
        trials.push(trial::run(pacing, &interrupted)?);
        if interrupted.is_cancelled() {
            println!("\nInterrupted: the server has stopped and the work is joined.");
            return Ok(());
        }
    }

    let unpaced = &trials[1];
    println!("\n{:<32}{:>22}{:>28}", "", "bursts", "steady, with a download");
    println!("{:<32}{:>11}{:>11}{:>17}{:>11}", "", "p95", "work done", "p95", "work done");
    for trial in &trials {
        let [bursts, steady] = [0, 1].map(|half| figures(trial, half, unpaced));
        println!("{:<32}{bursts:>22}{steady:>28}", label(trial.pacing));
    }
    picture.map_or(Ok(()), |path| picture::draw(&trials, unpaced, &path))
}

fn figures(trial: &Trial, half: u32, unpaced: &Trial) -> String {
    format!("{:.2} ms{:>10.0}%", trial.p95(half), trial.work(half, unpaced))
}
