//! Numbers, times and users' text, as the page writes them.

use std::borrow::Borrow;
use std::time::Duration;

use crate::util::contain::one_line;

const MINUTE: u64 = 60;
const HOUR: u64 = 60 * MINUTE;
const DAY: u64 = 24 * HOUR;

/// A length of time, in at most two units.
pub(super) fn span(time: impl Borrow<Duration>) -> String {
    let time = time.borrow();
    let seconds = time.as_secs();
    let ((large, large_unit), (small, small_unit)) = match seconds {
        0 if time.as_millis() < 10 => return format!("{:.1} ms", time.as_secs_f64() * 1e3),
        0 => return format!("{} ms", time.as_millis()),
        1..MINUTE => return format!("{seconds} s"),
        MINUTE..HOUR => ((seconds / MINUTE, "min"), (seconds % MINUTE, "s")),
        HOUR..DAY => ((seconds / HOUR, "h"), (seconds % HOUR / MINUTE, "min")),
        DAY.. => ((seconds / DAY, "d"), (seconds % DAY / HOUR, "h")),
    };
    match small {
        0 => format!("{large} {large_unit}"),
        _ => format!("{large} {large_unit} {small} {small_unit}"),
    }
}

/// A number with commas between its thousands.
pub(super) fn number(value: impl Borrow<u64>) -> String {
    match (value.borrow() / 1000, value.borrow() % 1000) {
        (0, units) => units.to_string(),
        (thousands, units) => format!("{},{units:03}", number(thousands)),
    }
}

/// So many of a noun that takes an `s` in the plural.
pub(super) fn count(value: impl Borrow<u64>, noun: &str) -> String {
    match *value.borrow() {
        1 => format!("1 {noun}"),
        value => format!("{} {noun}s", number(value)),
    }
}

/// Keeps the line ends, and spells out the other control characters, which HTML does not allow.
pub(super) fn printable_lines(text: &str) -> String {
    Vec::from_iter(text.lines().map(one_line)).join("\n")
}

#[cfg(all(test, not(offpeak_loom)))]
mod tests {
    use support::{ms, secs, us};

    use super::*;

    #[test]
    fn a_span_has_its_two_largest_units() {
        let spans =
            [us(140), ms(10), ms(999), ms(1999), secs(60), secs(3599), secs(3660), secs(90_000)];
        assert_eq!(
            spans.map(span),
            ["0.1 ms", "10 ms", "999 ms", "1 s", "1 min", "59 min 59 s", "1 h 1 min", "1 d 1 h"]
        );
    }

    #[test]
    fn a_count_has_commas_and_a_plural() {
        let counts = [0, 1, 1000, 12_034_005].map(|runs| count(runs, "run"));
        assert_eq!(counts, ["0 runs", "1 run", "1,000 runs", "12,034,005 runs"]);
    }
}
