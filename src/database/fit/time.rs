//! Dates and times. A server guesses at whatever it does not understand, so they are read here.

use std::borrow::Cow;
use std::ops::Range;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::fmt::rfc2822::DateTimeParser;
use jiff::tz::Offset;

use super::cell::{Cell, Flaw, Misfit};
use super::decimal::{Decimal, is_digits};
use crate::database::blame::Source;

const NANOSECONDS: i128 = 1_000_000_000;
/// From September 2001 to the end of 2099. Within it the number of digits tells the unit, and
/// digits such as 202403051200 are not taken for an epoch time.
const EPOCH_SECONDS: Range<i128> = 1_000_000_000..4_102_444_800;
/// Dates written as YYYYMMDD.
const COMPACT_DATES: Range<i128> = 19_000_000..21_000_000;
/// MySQL keeps no more than microseconds, so no column could be widened to take what lies beyond.
const FINEST_DIGITS: u32 = 6;
const RELATIVE_WORDS: [&str; 4] = ["now", "today", "tomorrow", "yesterday"];
/// The words that may follow a time of day without moving it away from UTC.
const NEUTRAL_WORDS: [&str; 9] = ["", "am", "pm", "ad", "bc", "z", "ut", "utc", "gmt"];
const MONTHS: [&str; 12] = [
    "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec",
];

/// A column whose server reads the time from text, and rounds it to fit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WrittenTime {
    pub has_date: bool,
    /// Whether the server would keep the time of day and pass over its zone.
    pub drops_zone: bool,
    /// Whether the user has said what a date such as 05/03/2024 means.
    pub knows_date_order: bool,
}

/// The time with `digits` digits of a second. Only `enqueued_at` may lose any.
pub fn timestamp(text: &str, digits: u32, source: Source) -> Result<Cell<'static>, Misfit> {
    let time = parse(text)?;
    let nanoseconds = time.subsec_nanosecond();
    let excess = nanoseconds % 10_i32.pow(9 - digits.min(9));
    if excess != 0 && digits < FINEST_DIGITS && source != Source::ArrivalTime {
        return Err(too_fine(digits));
    }
    match time.with().subsec_nanosecond(nanoseconds - excess).build() {
        Ok(cut) => Ok(Cell::Timestamp(cut, digits)),
        Err(why) => Err(Misfit::new(Flaw::BadTime, why.to_string())),
    }
}

pub fn date(text: &str, source: Source) -> Result<Cell<'static>, Misfit> {
    let time = parse(text)?;
    if time == time.start_of_day() || source == Source::ArrivalTime {
        return Ok(Cell::Date(time.date()));
    }
    let why = "the time of day would be dropped; send the date alone, or give the column a type with a time";
    Err(Misfit::new(Flaw::TimeOutOfRange, why))
}

pub fn check_time_of_day(text: &str, digits: u32) -> Result<(), Misfit> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
    let fields: Vec<&str> = whole.split(':').collect();
    if !matches!(fields.len(), 2 | 3) || !fields.into_iter().chain([fraction]).all(is_digits) {
        return Err(Misfit::new(
            Flaw::BadTime,
            "write a time of day like 14:30:00",
        ));
    }
    if fraction.trim_end_matches('0').len() > digits as usize {
        return Err(too_fine(digits));
    }
    Ok(())
}

fn too_fine(digits: u32) -> Misfit {
    let why = format!(
        "it keeps {digits} digits of a second; round the value, or give the column a larger precision"
    );
    Misfit::new(Flaw::TimeOutOfRange, why)
}

/// The text for the server to read, unless it would misread it.
pub fn written(text: &str, column: WrittenTime) -> Result<Cow<'_, str>, Misfit> {
    if is_plain_utc(text) {
        return Ok(text.into());
    }
    if let Some(number) = Decimal::parse(text) {
        if !column.has_date {
            return Err(Misfit::new(
                Flaw::BadTime,
                "a number is no time of day; write it like 14:30:00",
            ));
        }
        return spelled_out(&number).map(Cow::Owned);
    }
    check_is_clear(text, column)?;
    if !column.drops_zone || !has_zone(text) {
        return Ok(text.into());
    }
    let why = "its zone would be dropped; give the column a type with a time zone, or send the time in UTC";
    let instant = instant(text.trim()).ok_or_else(|| Misfit::new(Flaw::BadTime, why))?;
    Ok(instant.to_string().into())
}

/// In UTC if the text has an offset, and else as it is written.
fn parse(text: &str) -> Result<DateTime, Misfit> {
    let text = text.trim();
    if let Some(instant) = instant(text) {
        return Ok(Offset::UTC.to_datetime(instant));
    }
    let spelled = Decimal::parse(text).as_ref().map(spelled_out).transpose()?;
    let text = spelled.as_deref().unwrap_or(text);
    let time = match instant(text) {
        Some(instant) => Some(Offset::UTC.to_datetime(instant)),
        // A zone in brackets would be passed over.
        None => text.parse().ok().filter(|_| !text.contains('[')),
    };
    time.ok_or_else(|| Misfit::new(Flaw::BadTime, "write a time like 2024-03-05T14:30:00Z"))
}

/// Reads RFC 3339 and RFC 2822.
fn instant(text: &str) -> Option<Timestamp> {
    let instant = text
        .parse()
        .or_else(|_| DateTimeParser::new().parse_timestamp(text));
    instant.ok()
}

/// A date written as YYYYMMDD, or an epoch time in the form of RFC 3339.
fn spelled_out(number: &Decimal) -> Result<String, Misfit> {
    match number.to_integer(0) {
        Some(date) if COMPACT_DATES.contains(&date) => Ok(date.to_string()),
        _ => Ok(epoch_time(number)?.to_string()),
    }
}

fn epoch_time(number: &Decimal) -> Result<Timestamp, Misfit> {
    let digits_to_nanoseconds = match number.whole_digits() {
        10 => 9,
        13 => 6,
        16 => 3,
        19 => 0,
        _ => return Err(unknown_number()),
    };
    // Digits beyond the nanosecond are dropped.
    let extra_digits = (number.scale() - digits_to_nanoseconds).max(0);
    let scaled = number
        .to_integer(digits_to_nanoseconds + extra_digits)
        .ok_or_else(unknown_number)?;
    let nanoseconds = scaled / 10_i128.pow(extra_digits as u32);
    if !EPOCH_SECONDS.contains(&(nanoseconds / NANOSECONDS)) {
        return Err(unknown_number());
    }
    Timestamp::from_nanosecond(nanoseconds).map_err(|_| unknown_number())
}

fn unknown_number() -> Misfit {
    let why = "a number must be an epoch time from 2001 to 2099, in seconds, milliseconds, microseconds \
               or nanoseconds; write any other time like 1999-12-31T23:00:00Z";
    Misfit::new(Flaw::TimeOutOfRange, why)
}

/// Refuses what PostgreSQL would guess at.
fn check_is_clear(text: &str, column: WrittenTime) -> Result<(), Misfit> {
    // It takes any run of digits for a date, so that 1709600101 is 1 January 170960.
    let mut digit_runs = text.split(|c: char| !c.is_ascii_digit() && c != '.');
    if digit_runs.any(|run| run.split('.').next().is_some_and(|whole| whole.len() > 8)) {
        return Err(unknown_number());
    }
    let text = text.to_ascii_lowercase();
    let why = if words(&text).any(|word| RELATIVE_WORDS.contains(&word)) {
        "it would mean the time of delivery; write the time out, or map the column to /enqueued_at"
    } else if column.has_date && !column.knows_date_order && may_swap_day_and_month(&text) {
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
