//! Telling the user what is wrong with a pattern, and what to write instead.

use super::pattern::{FIELDS, Field, parse_words, with_fields};

const NICKNAMES: &str = "@hourly, @daily, @midnight, @weekly, @monthly, @yearly and @annually";

/// Refuses what croner would accept, but its author can hardly have meant.
pub(super) fn check_meaning(words: &[&str]) -> Result<(), String> {
    let fault = stray_blank(words)
        .or_else(|| with_fields(words).find_map(|(word, field)| bad_step(word, field)))
        .or_else(|| quartz_weekday(words));
    fault.map_or(Ok(()), Err)
}

/// Why the words could not be parsed. `error` is croner's, which names no field.
pub(super) fn explain(words: &[&str], error: &str) -> String {
    let count = words.len();
    if words.first().is_some_and(|first| first.starts_with('@')) {
        return bad_nickname(words);
    }
    if let Some(reason) = year(words).or_else(|| command(words)) {
        return reason;
    }
    if !matches!(count, 5 | 6) {
        return format!("expected 5 fields, or 6 with seconds first, but found {count}");
    }
    let bad_field = with_fields(words).find_map(|(word, field)| bad_field(word, field));
    bad_field.unwrap_or_else(|| error.to_owned())
}

/// A blank within a field shifts the others, and can make the first the seconds.
fn stray_blank(words: &[&str]) -> Option<String> {
    const JOINERS: [char; 3] = [',', '-', '/'];
    let is_part_of_field = |word: &str| {
        word.split(JOINERS).all(|part| {
            ["", "*"].contains(&part) || FIELDS.iter().any(|it| it.value_of(part).is_some())
        })
    };
    let is_split = |pair: &&[&str]| {
        (pair[0].ends_with(JOINERS) || pair[1].starts_with(JOINERS))
            && pair.iter().all(|word| is_part_of_field(word))
    };
    // With five words, a leading slash is a step that lacks its star. A later word is a command's.
    let pair = words.windows(2).take(6).filter(|_| words.len() > 5).find(is_split)?;
    let (first, second) = (pair[0], pair[1]);
    Some(format!(
        "there is a blank inside a field; write \"{first}{second}\", not \"{first} {second}\""
    ))
}

fn bad_step(word: &str, field: &Field) -> Option<String> {
    let Field { name, least, most, .. } = field;
    word.split(',').find_map(|part| {
        let (range, step) = part.split_once('/')?;
        let step: u64 = step.parse().ok()?;
        if range.is_empty() {
            return Some(format!("the {name}'s step {part:?} has nothing before it; write \"*{part}\""));
        }
        (step > u64::from(most - least + 1)).then(|| {
            format!(
                "the {name}'s step of {step} is beyond its range of {least}-{most}, and cron does not carry it \
                 into the next field; for a period like that, use `every`"
            )
        })
    })
}

/// `?` comes from Quartz, which counts weekdays from Sunday as 1.
fn quartz_weekday(words: &[&str]) -> Option<String> {
    let (weekday, _) = with_fields(words).last().filter(|_| words[words.len() - 3] == "?")?;
    let has_number = weekday.split(',').any(|part| {
        let days = part.split(['/', '#']).next().unwrap_or_default();
        days.contains(|c: char| c.is_ascii_digit())
    });
    has_number.then(|| {
        format!(
            "the weekday {weekday:?} is ambiguous: \"?\" is from Quartz, where Sunday is 1, and in crontab \
             Monday is 1; write the weekday's name, such as \"mon\""
        )
    })
}

fn bad_nickname(words: &[&str]) -> String {
    let nickname = words[0];
    if nickname.eq_ignore_ascii_case("@every") {
        "@every is not crontab's; use `every` with a Duration, or a step such as \"*/5 * * * *\""
            .into()
    } else if nickname.eq_ignore_ascii_case("@reboot") {
        "@reboot is not supported; a task with no `cron` runs once, when it is added".into()
    } else if parse_words(&words[..1]).is_ok() {
        leftover(&words[1..])
    } else {
        format!("{nickname:?} is no nickname; there are {NICKNAMES}")
    }
}

/// Quartz has a year as its seventh field, and AWS as its sixth.
fn year(words: &[&str]) -> Option<String> {
    let last = words.last().filter(|_| matches!(words.len(), 6 | 7))?;
    let is_year = last.split([',', '-', '/']).next()?.parse::<u32>().is_ok_and(|year| year >= 1970);
    let is_any_year = *last == "*" && (words.len() == 7 || words[2] == "?" || words[4] == "?");
    (is_year || is_any_year).then(|| {
        format!(
            "the last field, {last:?}, looks like a year; remove it, and use `until` for an end"
        )
    })
}

/// A whole line of a crontab has a command after its five fields.
fn command(words: &[&str]) -> Option<String> {
    let is_followed =
        |&fields: &usize| words.len() > fields && parse_words(&words[..fields]).is_ok();
    let fields = [6, 5].into_iter().find(is_followed)?;
    let rest = &words[fields..];
    let mut reason = leftover(rest);
    if let ([weekday], 5) = (rest, fields) {
        // It may as well be a weekday, in a pattern with seconds.
        if !weekday.contains(char::is_alphabetic) {
            return None;
        }
        if !weekday.contains(['/', '.']) {
            let as_weekday = bad_field(weekday, &FIELDS[5])?;
            reason = format!("{as_weekday}; if it is a command, remove it");
        }
    }
    Some(reason)
}

fn leftover(rest: &[&str]) -> String {
    format!(
        "it is followed by {:?}; remove the command, since the task's closure is what runs",
        rest.join(" ")
    )
}

/// Tries the field alone.
fn bad_field(word: &str, field: &Field) -> Option<String> {
    let alone = FIELDS.each_ref().map(|other| if other.name == field.name { word } else { "*" });
    let error = parse_words(&alone).err()?;
    let Field { name, least, most, names } = field;
    if let Some(reason) = word.split(',').find_map(|part| backward_range(part, field)) {
        return Some(reason);
    }
    let values = match names {
        [] => format!("{least}-{most}"),
        [first, .., last] => {
            let most = most + u32::from(*name == "weekday"); // Sunday is also 7.
            format!("{least}-{most} or {}-{}", &first[..3], &last[..3])
        }
        [_] => unreachable!("no field has just one name"),
    };
    Some(format!("the {name} is {word:?}, and takes {values} ({error})"))
}

fn backward_range(part: &str, field: &Field) -> Option<String> {
    let Field { name, least, most, names } = field;
    let (from, to) = part.split('/').next()?.split_once('-')?;
    let (start, end) = (field.value_of(from)?, field.value_of(to)?);
    if start <= end || start > *most || end < *least {
        return None;
    }
    let is_named = from.parse::<u32>().is_err();
    let spell = |value: u32| match names.get((value - least) as usize) {
        Some(name) if is_named => name[..3].to_owned(),
        _ => value.to_string(),
    };
    let range =
        |from, to| if from == to { spell(from) } else { format!("{}-{}", spell(from), spell(to)) };
    let (high, low) = (range(start, *most), range(*least, end));
    Some(format!(
        "the {name}'s range \"{from}-{to}\" runs backwards, and ranges do not wrap; write \"{high},{low}\""
    ))
}
