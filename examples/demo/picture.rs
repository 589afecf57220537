//! The README's timeline, drawn from the trials. It has no background, and its colours are mid-tones
//! that show on a light page and on a dark one.

use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

use plotters::prelude::*;

use crate::trial::{Policy, Trial};

const TEXT: RGBColor = RGBColor(125, 133, 144);
const REQUEST: RGBColor = RGBColor(226, 104, 42);
const WORK: RGBColor = RGBColor(56, 139, 253);

/// The first seconds of each trial.
const SHOWN: f64 = 1.6;

pub fn draw(trials: &[Trial], path: &Path) -> anyhow::Result<()> {
    let trials: Vec<_> = trials.iter().filter(|trial| trial.policy != Policy::NoWork).collect();
    let root = SVGBackend::new(path, (860, 420)).into_drawing_area();
    let font = |size| ("sans-serif", size).into_font().color(&TEXT);
    let bars = |trial: &Trial| {
        let bars = trial.requests.0.iter().zip(trial.requests.latencies().0);
        let bars =
            bars.map(|(request, latency)| ((request.start - trial.start).as_secs_f64(), latency));
        bars.filter(|&(sent, _)| sent < SHOWN).collect::<Vec<_>>()
    };
    // One scale for both, or they could not be compared.
    let top =
        trials.iter().flat_map(|trial| bars(trial)).map(|(_, latency)| latency).fold(1.0, f64::max);

    for (trial, area) in trials.iter().zip(root.split_evenly((trials.len(), 1))) {
        let p99 = trial.requests.latencies().quantile(0.99);
        area.draw_text(&format!("{}: p99 {p99:.1} ms", trial.policy.label()), &font(20), (62, 4))?;
        area.draw_text("request latency", &font(17).color(&REQUEST), (590, 6))?;
        area.draw_text("work is running", &font(17).color(&WORK), (725, 6))?;
        let mut chart = ChartBuilder::on(&area)
            .margin_top(30)
            .margin_right(24)
            .x_label_area_size(34)
            .y_label_area_size(62)
            .build_cartesian_2d(0.0..SHOWN, -0.2 * top..top)?;
        chart
            .configure_mesh()
            .disable_mesh()
            .axis_style(TEXT)
            .label_style(font(15))
            .y_labels(4)
            .x_label_formatter(&|seconds| format!("{seconds:.1} s"))
            .y_label_formatter(&|&ms| if ms < 0.0 { String::new() } else { format!("{ms:.0} ms") })
            .draw()?;

        let at = |instant: Instant| (instant - trial.start).as_secs_f64().min(SHOWN);
        let runs = stretches(&trial.steps).into_iter().filter(|run| at(run.start) < SHOWN);
        chart.draw_series(runs.map(|run| {
            Rectangle::new(
                [(at(run.start), -0.16 * top), (at(run.end), -0.06 * top)],
                WORK.filled(),
            )
        }))?;
        chart.draw_series(bars(trial).into_iter().map(|(sent, latency)| {
            PathElement::new([(sent, 0.0), (sent, latency)], REQUEST.stroke_width(2))
        }))?;
    }
    Ok(root.present()?)
}

/// Joins the steps that follow each other without a pause.
fn stretches(steps: &[Range<Instant>]) -> Vec<Range<Instant>> {
    let runs = steps.chunk_by(|step, next| next.start - step.end < Duration::from_millis(5));
    runs.map(|run| run[0].start..run[run.len() - 1].end).collect()
}
