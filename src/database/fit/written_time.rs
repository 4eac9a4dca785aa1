//! Dates and times for a server that reads more forms than `time` does, as PostgreSQL does the names of zones.
//!
//! What `time` can read is fitted as for any database. The rest goes as it is written, unless the server would guess.

use super::cell::{Cell, Flaw, Misfit};
use super::decimal::{Decimal, is_digits};
use super::time;
use crate::database::blame::ValueSource;

const RELATIVE_WORDS: [&str; 4] = ["now", "today", "tomorrow", "yesterday"];
/// The words that may follow a time of day without moving it away from UTC.
const NEUTRAL_WORDS: [&str; 9] = ["", "am", "pm", "ad", "bc", "z", "ut", "utc", "gmt"];
const MONTHS: [&str; 12] = [
    "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WrittenTime {
    pub parts: Parts,
    /// The digits that it keeps of a second.
    pub digits: u32,
    /// Whether the server would keep the time of day and pass over its zone.
    pub drops_zone: bool,
    /// Whether the user has said what a date such as 05/03/2024 means.
    pub knows_date_order: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Parts {
    Date,
    TimeOfDay,
    Both,
}

pub fn fit(text: &str, column: WrittenTime, source: ValueSource) -> Result<Cell<'_>, Misfit> {
    let is_number = || Decimal::parse(text).is_some();
    match column.parts {
        Parts::Both if is_plain_utc(text) && fraction_of(text).len() <= column.digits as usize => {
            Ok(Cell::Text(text.into()))
        }
        Parts::TimeOfDay if is_number() => {
            let why = "a number is no time of day; write it like 14:30:00";
            Err(Misfit::new(Flaw::BadTime, why))
        }
        Parts::TimeOfDay => {
            time::time_of_day(text, column.digits).or_else(|_| as_written(text, column, source))
        }
        parts => match time::read(text) {
            Ok(_) if parts == Parts::Date => time::date(text, source),
            Ok(reading) => {
                let time = time::cut(reading.time, column.digits, source)?;
                let zone = if reading.is_utc { "Z" } else { "" };
                Ok(Cell::Text(format!("{time}{zone}").into()))
            }
            Err(misfit) if is_number() => Err(misfit),
            Err(_) => as_written(text, column, source),
        },
    }
}

fn as_written(text: &str, column: WrittenTime, source: ValueSource) -> Result<Cell<'_>, Misfit> {
    check_is_clear(text, column)?;
    if source != ValueSource::ArrivalTime {
        time::check_fraction(fraction_of(text), column.digits)?;
    }
    if column.parts == Parts::Date && is_past_midnight(text) {
        return Err(time::drops_time_of_day());
    }
    if !column.drops_zone || !has_zone(text) {
        return Ok(Cell::Text(text.into()));
    }
    let why = "its zone would be dropped; give the column a type with a time zone, or send the time in UTC";
    let instant = time::instant(text.trim()).ok_or_else(|| Misfit::new(Flaw::BadTime, why))?;
    Ok(Cell::Text(instant.to_string().into()))
}

/// The digits after the point of the seconds.
fn fraction_of(text: &str) -> &str {
    let (_, minutes) = text.split_once(':').unwrap_or_default();
    let (_, fraction) = minutes.split_once('.').unwrap_or_default();
    let mut runs = fraction.split(|c: char| !c.is_ascii_digit());
    runs.next().unwrap_or_default()
}

fn is_past_midnight(text: &str) -> bool {
    let mut runs = text.split(|c: char| !c.is_ascii_digit() && c != ':');
    let clock = runs.find(|run| run.contains(':'));
    clock.is_some_and(|clock| clock.contains(|c: char| matches!(c, '1'..='9')))
}

/// Refuses what PostgreSQL would guess at.
fn check_is_clear(text: &str, column: WrittenTime) -> Result<(), Misfit> {
    // It takes any run of digits for a date, so that 1709600101 is 1 January 170960.
    let mut digit_runs = text.split(|c: char| !c.is_ascii_digit() && c != '.');
    if digit_runs.any(|run| run.split('.').next().is_some_and(|whole| whole.len() > 8)) {
        return Err(time::unknown_number());
    }
    let text = text.to_ascii_lowercase();
    let why = if words(&text).any(|word| RELATIVE_WORDS.contains(&word)) {
        "it would mean the time of delivery; write the time out, or map the column to /enqueued_at"
    } else if column.parts != Parts::TimeOfDay
        && !column.knows_date_order
        && may_swap_day_and_month(&text)
    {
        "the day cannot be told from the month; write it like 2024-03-05, or set PGDATESTYLE to DMY or MDY"
    } else if has_offset_after_gmt(&text) {
        "a zone like GMT+2 would be read as west of Greenwich; write the offset alone, like +02:00"
    } else {
        return Ok(());
    };
    Err(Misfit::new(Flaw::BadTime, why))
}

/// Whether text in lower case neither begins with the year nor names the month.
fn may_swap_day_and_month(text: &str) -> bool {
    let mut numbers = text.split(|c: char| !c.is_ascii_digit());
    let first = numbers.find(|digits| !digits.is_empty());
    let is_month = |word: &str| MONTHS.iter().any(|month| word.starts_with(month));
    first.is_some_and(|digits| digits.len() <= 2) && !words(text).any(is_month)
}

/// For text in lower case. `Etc/GMT+2` is the name of a zone, and is read as that.
fn has_offset_after_gmt(text: &str) -> bool {
    text.match_indices(['+', '-']).any(|(at, _)| {
        let (before, after) = text.split_at(at);
        let offset = after.split(' ').next().unwrap_or_default();
        ["gmt", "utc", "ut"]
            .iter()
            .any(|name| before.ends_with(name))
            && !before.ends_with("etc/gmt")
            && offset.contains(|c: char| matches!(c, '1'..='9'))
    })
}

/// A quick test for the usual form, such as 2024-03-05T01:00:00.123Z.
fn is_plain_utc(text: &str) -> bool {
    let has = |at: usize, byte: u8| text.as_bytes().get(at) == Some(&byte);
    let ends_in_utc = matches!(text.as_bytes(), [.., b'0'..=b'9', b'Z']);
    has(4, b'-') && has(7, b'-') && has(10, b'T') && has(13, b':') && ends_in_utc
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphabetic())
}

/// Whether a zone other than UTC follows the time of day.
fn has_zone(text: &str) -> bool {
    let after_t = text.match_indices(['T', 't']).map(|(at, _)| at + 1);
    let mut starts = text
        .find(':')
        .into_iter()
        .chain(after_t.filter(|at| text.get(*at..at + 1).is_some_and(is_digits)));
    let Some(start) = starts.next() else {
        return false;
    };
    let rest =
        text[start..].trim_start_matches(|c: char| c.is_ascii_digit() || c == ':' || c == '.');
    let offset = rest
        .find(['+', '-'])
        .and_then(|sign| rest[sign..].split(' ').next());
    let is_neutral = |word: &str| {
        NEUTRAL_WORDS
            .iter()
            .any(|known| word.eq_ignore_ascii_case(known))
    };
    offset.is_some_and(|offset| offset.contains(|c: char| matches!(c, '1'..='9')))
        || !words(rest).all(is_neutral)
}
