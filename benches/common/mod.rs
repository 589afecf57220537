//! Choosing what to run, and printing it.

#![allow(dead_code, reason = "each benchmark uses its own part")]

use std::env;
use std::fmt::Display;
use std::process::Command;

pub mod peers;

use support::samples::Samples;

/// Whether to run a section: all are run, unless some are named on the command line.
pub fn section(name: &str, about: &str) -> bool {
    let named: Vec<_> = env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let wanted = named.is_empty() || named.iter().any(|arg| arg == name);
    if wanted {
        println!("\n== {name}: {about}");
    }
    wanted
}

/// Measures the contenders in turn, again and again, so that all meet the same noise. `REPEATS` in
/// the environment overrides `repeats`.
pub fn in_turn<C, T>(
    repeats: usize,
    contenders: &[C],
    mut measure: impl FnMut(&C, u64) -> T,
) -> Vec<Vec<T>> {
    let repeats = env::var("REPEATS").map_or(repeats, |text| text.parse().expect("REPEATS"));
    let mut results: Vec<_> = contenders.iter().map(|_| Vec::new()).collect();
    for repeat in 0..repeats {
        for (contender, results) in contenders.iter().zip(&mut results) {
            results.push(measure(contender, repeat as u64));
        }
    }
    results
}

/// As [`in_turn`], for measurements that are one number each.
pub fn race<const N: usize>(repeats: usize, contenders: [&dyn Fn() -> f64; N]) -> [Samples; N] {
    let mut results = in_turn(repeats, &contenders, |measure, _| measure()).into_iter();
    contenders.map(|_| Samples(results.next().expect("one for each")))
}

/// Runs this benchmark again, with a fresh heap, and returns the list of figures that it prints.
pub fn in_new_process(order: &str) -> Vec<f64> {
    let output = Command::new(env::current_exe().unwrap()).env("MEASURE", order).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

/// What to measure, if this process was started by [`in_new_process`].
pub fn order_from_parent() -> Option<String> {
    env::var("MEASURE").ok()
}

pub fn row(label: &str, figure: impl Display) {
    println!("  {label:<58} {figure}");
}

#[derive(Clone, Copy)]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
    Between(f64, f64),
}

/// Prints a ratio's median and range, and whether the median meets its target.
pub fn judge(label: &str, ratio: &Samples, target: Target) {
    judge_as(label, ratio.median(), ratio, target);
}

/// As [`judge`], where the figure to judge is not the median of what is shown.
pub fn judge_as(label: &str, value: f64, shown: impl Display, target: Target) {
    let (met, target) = match target {
        Target::AtMost(most) => (value <= most, format!("at most {most}")),
        Target::AtLeast(least) => (value >= least, format!("at least {least}")),
        Target::Between(least, most) => {
            ((least..=most).contains(&value), format!("{least} to {most}"))
        }
    };
    row(label, format_args!("{shown:<28} {target}: {}", if met { "met" } else { "MISSED" }));
}
