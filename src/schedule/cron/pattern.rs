//! From a pattern as people type it to the fields that croner parses.

use croner::parser::{CronParser, Year};

use super::diagnosis;

/// No real pattern is longer, even one that lists every value.
const LONGEST: usize = 4096;

/// One of a pattern's fields.
pub(super) struct Field {
    pub(super) name: &'static str,
    pub(super) least: u32,
    pub(super) most: u32,
    /// The names of its values, from the least.
    pub(super) names: &'static [&'static str],
}

#[rustfmt::skip]
pub(super) const FIELDS: [Field; 6] = [
    Field { name: "second", least: 0, most: 59, names: &[] },
    Field { name: "minute", least: 0, most: 59, names: &[] },
    Field { name: "hour", least: 0, most: 23, names: &[] },
    Field { name: "day", least: 1, most: 31, names: &[] },
    Field { name: "month", least: 1, most: 12, names: &[
        "january", "february", "march", "april", "may", "june",
        "july", "august", "september", "october", "november", "december",
    ] },
    Field { name: "weekday", least: 0, most: 6, names: &[
        "sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday",
    ] },
];

pub(super) struct Pattern<'a> {
    pub(super) calendar: croner::Cron,
    /// Whether no time field has a `*`.
    pub(super) is_fixed_time: bool,
    /// From a `CRON_TZ=` in front.
    pub(super) zone: Option<&'a str>,
}

impl<'a> Pattern<'a> {
    /// An error says what is wrong, and what to write instead.
    pub(super) fn parse(text: &'a str) -> Result<Self, String> {
        if text.len() > LONGEST {
            return Err(format!("it is over {LONGEST} bytes long"));
        }
        let mut words = words_of(unquote(text.trim_start_matches('\u{feff}').trim()))?;
        let zone = words.first().and_then(|first| zone_setting(first));
        if zone.is_some() {
            words.remove(0);
        }
        diagnosis::check_meaning(&words)?;
        let calendar = parse_words(&words).map_err(|error| diagnosis::explain(&words, &error))?;
        let is_fixed_time = match words[..] {
            [ref time @ .., _day, _month, _weekday] => {
                !time.iter().any(|field| field.contains('*'))
            }
            _ => !words[0].eq_ignore_ascii_case("@hourly"),
        };
        Ok(Self { calendar, is_fixed_time, zone })
    }
}

/// Each word with its field. There are none unless the number of words is right.
pub(super) fn with_fields<'a>(
    words: &[&'a str],
) -> impl Iterator<Item = (&'a str, &'static Field)> {
    let first =
        if matches!(words.len(), 5 | 6) { FIELDS.len() - words.len() } else { FIELDS.len() };
    words.iter().copied().zip(&FIELDS[first..])
}

/// Has croner parse a nickname, or five or six fields.
pub(super) fn parse_words(words: &[&str]) -> Result<croner::Cron, String> {
    let parser = CronParser::builder().year(Year::Disallowed).sloppy_ranges(true);
    let parsed = match *words {
        [nickname] => parser.build().parse(nickname),
        [.., day, _month, weekday] if matches!(words.len(), 5 | 6) => {
            // croner would let either day field match when one is `*/2`. crontab wants both.
            let parser = parser.dom_and_dow(day.starts_with('*') || weekday.starts_with('*'));
            let fields =
                Vec::from_iter(with_fields(words).map(|(word, field)| field.shorten_names(word)));
            parser.build().parse(&fields.join(" "))
        }
        _ => return Err(String::new()),
    };
    parsed.map_err(|error| error.to_string())
}

impl Field {
    /// The value that a number or a name stands for.
    pub(super) fn value_of(&self, word: &str) -> Option<u32> {
        let lower = word.to_ascii_lowercase();
        let named = self.names.iter().position(|name| word.len() >= 3 && name.starts_with(&lower));
        named.map(|index| self.least + index as u32).or_else(|| word.parse().ok())
    }

    /// Cuts each name to the three letters that croner knows.
    fn shorten_names(&self, word: &str) -> String {
        let pieces = word.split_inclusive(|c: char| !c.is_ascii_alphabetic());
        let shorten = |piece: &str| {
            let name = piece.trim_end_matches(|c: char| !c.is_ascii_alphabetic());
            match self.value_of(name) {
                Some(_) => [&name[..3], &piece[name.len()..]].concat(),
                None => piece.to_owned(),
            }
        };
        pieces.map(shorten).collect()
    }
}

/// Leaves out comments. A `#` begins one only at the start of a word.
fn words_of(text: &str) -> Result<Vec<&str>, String> {
    let mut words = Vec::new();
    for line in text.lines() {
        let is_comment = |word: &&str| word.starts_with('#');
        words.extend(line.split_whitespace().take_while(|word| !is_comment(word)));
        let first_of_comment = line.split_whitespace().find(is_comment);
        if let Some(word @ ("#1" | "#2" | "#3" | "#4" | "#5" | "#L")) = first_of_comment {
            return Err(format!(
                "{word:?} could be a comment or a part of the weekday; remove the blank before it, or add \
                 one after the #"
            ));
        }
    }
    Ok(words)
}

fn zone_setting(word: &str) -> Option<&str> {
    let (variable, zone) = word.split_once('=')?;
    ["CRON_TZ", "TZ"]
        .iter()
        .any(|known| variable.eq_ignore_ascii_case(known))
        .then(|| unquote(zone))
}

fn unquote(text: &str) -> &str {
    let inside = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or_else(|| inside('\'')).unwrap_or(text)
}
