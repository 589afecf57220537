//! Numbers, times and users' text, as the page writes them.

use std::borrow::Borrow;
use std::time::Duration;

use crate::util::contain::one_line;
use crate::util::time::in_words;

/// Templates pass their values by reference.
pub(super) fn span(time: impl Borrow<Duration>) -> String {
    in_words(*time.borrow())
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
    use super::*;

    #[test]
    fn a_count_has_commas_and_a_plural() {
        let counts = [0, 1, 1000, 12_034_005].map(|runs| count(runs, "run"));
        assert_eq!(counts, ["0 runs", "1 run", "1,000 runs", "12,034,005 runs"]);
    }
}
