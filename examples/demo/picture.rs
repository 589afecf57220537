//! The README's timeline, drawn from the trials. It has no background, and its colours are mid-tones
//! that show on a light page and on a dark one.

use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

use plotters::coord::Shift;
use plotters::prelude::*;

use crate::trial::{HALF, Trial, label};

const TEXT: RGBColor = RGBColor(125, 133, 144);
const REQUEST: RGBColor = RGBColor(226, 104, 42);
const WORK: RGBColor = RGBColor(56, 139, 253);

const WIDTH: u32 = 860;
const HEADER: u32 = 56;
const ROW: u32 = 92;
/// Where each half of a row starts.
const HALVES: [i32; 2] = [48, 450];
/// The latency at the top of a row, in milliseconds. A longer one is cut off.
const TOP: f64 = 5.0;
/// Of the requests in each stretch of this length, only the slowest is drawn.
const BAR: Duration = Duration::from_millis(10);

/// Work is given as a percentage of that in `unpaced`.
pub fn draw(trials: &[Trial], unpaced: &Trial, path: &Path) -> anyhow::Result<()> {
    let root =
        SVGBackend::new(path, (WIDTH, HEADER + ROW * trials.len() as u32)).into_drawing_area();
    let (header, rows) = root.split_vertically(HEADER);
    header.draw_text("request latency", &font(17, REQUEST), (HALVES[0], 4))?;
    header.draw_text("work is running", &font(17, WORK), (HALVES[0] + 140, 4))?;
    header.draw_text("Bursts of requests", &font(20, TEXT), (HALVES[0], 30))?;
    header.draw_text("200 a second, and a stalled download", &font(20, TEXT), (HALVES[1], 30))?;
    for (trial, area) in trials.iter().zip(rows.split_evenly((trials.len(), 1))) {
        area.draw_text(label(trial.pacing), &font(17, TEXT), (HALVES[0], 8))?;
        for (half, left) in (0..).zip(HALVES) {
            let (p95, work) = (trial.p95(half), trial.work(half, unpaced));
            area.draw_text(&format!("p95 {p95:.1} ms"), &font(16, REQUEST), (left + 222, 9))?;
            area.draw_text(&format!("work {work:.0}%"), &font(16, WORK), (left + 312, 9))?;
        }
        draw_timeline(trial, &area)?;
    }
    Ok(root.present()?)
}

fn font(size: u32, colour: RGBColor) -> TextStyle<'static> {
    ("sans-serif", size).into_font().color(&colour)
}

fn draw_timeline(trial: &Trial, area: &DrawingArea<SVGBackend<'_>, Shift>) -> anyhow::Result<()> {
    let end = 2.0 * HALF.as_secs_f64();
    let mut chart = ChartBuilder::on(area)
        .margin_top(28)
        .margin_bottom(4)
        .margin_right(8)
        .y_label_area_size(HALVES[0])
        .build_cartesian_2d(0.0..end, -0.22 * TOP..TOP)?;
    chart
        .configure_mesh()
        .disable_mesh()
        .y_labels(2)
        .axis_style(TEXT)
        .label_style(font(14, TEXT))
        .y_label_formatter(&|ms| format!("{ms:.0} ms"))
        .draw()?;

    let at = |instant: Instant| (instant - trial.start).as_secs_f64().min(end);
    chart.draw_series(stretches(&trial.steps).into_iter().map(|run| {
        Rectangle::new([(at(run.start), -0.2 * TOP), (at(run.end), -0.07 * TOP)], WORK.filled())
    }))?;
    let bar =
        |request: &Range<Instant>| (request.start - trial.start).as_millis() / BAR.as_millis();
    chart.draw_series(trial.requests.0.chunk_by(|a, b| bar(a) == bar(b)).map(|requests| {
        let slowest = requests.iter().map(|request| request.end - request.start).max();
        let (sent, latency) =
            (at(requests[0].start), slowest.unwrap_or_default().as_secs_f64() * 1e3);
        PathElement::new([(sent, 0.0), (sent, latency.min(TOP))], REQUEST.stroke_width(2))
    }))?;
    Ok(())
}

/// Joins the steps that follow each other without a pause.
fn stretches(steps: &[Range<Instant>]) -> Vec<Range<Instant>> {
    let runs = steps.chunk_by(|step, next| next.start - step.end < Duration::from_millis(5));
    runs.map(|run| run[0].start..run[run.len() - 1].end).collect()
}
