//! The two lines that show, as it happens, when requests arrive and what the work does.

use std::io::{IsTerminal, Write, stdout};
use std::ops::Range;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use offpeak::CancelToken;
use support::traffic::Record;

use crate::trial::{HALF, Steps};

pub const KEY: &str =
    "▲ requests   █ work runs   ▒ runs part of the time   · is held back   (one column is 25 ms)";

const COLUMN: Duration = Duration::from_millis(25);
/// One line for each half of a trial.
const COLUMNS: u32 = (HALF.as_millis() / COLUMN.as_millis()) as u32;

/// Draws until the trial is over or `done`. A terminal is redrawn for each column; anything else gets whole lines.
pub fn show(
    start: Instant,
    has_work: bool,
    record: &Mutex<Record>,
    steps: &Steps,
    done: &CancelToken,
) {
    let live = stdout().is_terminal();
    for first in [0, COLUMNS] {
        for last in first..first + COLUMNS {
            let until = start + COLUMN * (last + 1);
            let ended = done.wait_timeout(until.saturating_duration_since(Instant::now()));
            let whole = ended || last + 1 == first + COLUMNS;
            if live || whole {
                let columns = || {
                    (first..=last)
                        .map(|column| start + COLUMN * column..start + COLUMN * (column + 1))
                };
                let requests = draw(columns(), &record.lock().unwrap().0, |share| {
                    if share > 0.0 { '▲' } else { ' ' }
                });
                let work = draw(columns(), &steps.lock().unwrap(), |share| match share {
                    _ if !has_work => ' ',
                    0.7.. => '█',
                    0.2.. => '▒',
                    _ => '·',
                });
                let end = if whole { "\n" } else { "\r\x1b[A" };
                // One write, so that the cursor is never left halfway.
                let _ = stdout()
                    .write_all(format!("  requests {requests}\n  work     {work}{end}").as_bytes());
                let _ = stdout().flush();
            }
            if ended {
                return;
            }
        }
    }
}

/// A mark for each column, from the share of it that the spans cover.
fn draw(
    columns: impl Iterator<Item = Range<Instant>>,
    spans: &[Range<Instant>],
    mark: impl Fn(f64) -> char,
) -> String {
    let column = |column: Range<Instant>| {
        let later = &spans[spans.partition_point(|span| span.end < column.start)..];
        let within = later.iter().take_while(|span| span.start < column.end);
        let covered: Duration =
            within.map(|span| span.end.min(column.end) - span.start.max(column.start)).sum();
        mark(covered.div_duration_f64(COLUMN))
    };
    columns.map(column).collect()
}
