//! The two lines that show, as it happens, when requests arrive and what the work does.

use std::io::{IsTerminal, Write, stdout};
use std::ops::Range;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use offpeak::CancelToken;
use support::traffic::Record;

use crate::trial::Steps;

pub const KEY: &str =
    "▲ requests   · work waits for idle   █ runs   ░ gives way   (one column is 25 ms)";

const COLUMN: Duration = Duration::from_millis(25);
const COLUMNS: u32 = 68;

/// Draws until `done`. A terminal is redrawn for each column; anything else gets whole lines.
pub fn show(
    start: Instant,
    has_work: bool,
    record: &Mutex<Record>,
    steps: &Steps,
    done: &CancelToken,
) {
    let live = stdout().is_terminal();
    for first in (0..).step_by(COLUMNS as usize) {
        for last in first..first + COLUMNS {
            let until = start + COLUMN * (last + 1);
            let ended = done.wait_timeout(until.saturating_duration_since(Instant::now()));
            let whole = ended || last + 1 == first + COLUMNS;
            if live || whole {
                let columns = || {
                    (first..=last)
                        .map(|column| start + COLUMN * column..start + COLUMN * (column + 1))
                };
                let requests = draw(columns(), &record.lock().unwrap().0, |share, _| {
                    if share > 0.0 { '▲' } else { ' ' }
                });
                let work = draw(columns(), &steps.lock().unwrap(), |share, begun| match begun {
                    _ if !has_work => ' ',
                    false => '·',
                    true if share > 0.5 => '█',
                    true => '░',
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

/// A mark for each column, from the share of it that the spans cover and whether they have begun.
fn draw(
    columns: impl Iterator<Item = Range<Instant>>,
    spans: &[Range<Instant>],
    mark: impl Fn(f64, bool) -> char,
) -> String {
    let column = |column: Range<Instant>| {
        let later = &spans[spans.partition_point(|span| span.end < column.start)..];
        let within = later.iter().take_while(|span| span.start < column.end);
        let covered: Duration =
            within.map(|span| span.end.min(column.end) - span.start.max(column.start)).sum();
        mark(
            covered.div_duration_f64(COLUMN),
            spans.first().is_some_and(|span| span.start < column.end),
        )
    };
    columns.map(column).collect()
}
