//! Dates and times that PostgreSQL would misread.
//!
//! It takes any run of digits for a date, so that 1709600101 is 1 January 170960. It drops a zone
//! that the column has no room for, and it takes "now" for the time of the insert.

use jiff::Timestamp;

use super::types::TimeType;
use crate::output::sql::shared::blame::Misfit;
use crate::output::sql::shared::decimal::{Decimal, is_digits};
use crate::output::sql::shared::fit::{BAD_TIME, compact_date, epoch_time, unknown_number};

const RELATIVE_WORDS: [&str; 4] = ["now", "today", "tomorrow", "yesterday"];
/// The words that may follow a time of day without moving it away from UTC.
const NEUTRAL_WORDS: [&str; 9] = ["", "am", "pm", "ad", "bc", "z", "ut", "utc", "gmt"];

/// The text to send, if that is not `text` itself.
pub fn convert(text: &str, time_type: TimeType) -> Result<Option<String>, Misfit> {
    if is_plain_utc(text) {
        return Ok(None);
    }
    if let Some(number) = Decimal::parse(text) {
        return from_number(&number, time_type).map(Some);
    }
    let mut digit_runs = text.split(|c: char| !c.is_ascii_digit() && c != '.');
    if digit_runs.any(|run| run.split('.').next().is_some_and(|whole| whole.len() > 8)) {
        return Err(unknown_number());
    }
    let is_relative = |word: &str| {
        RELATIVE_WORDS
            .iter()
            .any(|known| word.eq_ignore_ascii_case(known))
    };
    if words(text).any(is_relative) {
        let why = "it would mean the time of delivery; write the time out, or map the column to /enqueued_at";
        return Err(Misfit::new(BAD_TIME, why));
    }
    match time_type {
        TimeType::Timestamp | TimeType::Time if has_zone(text) => in_utc(text).map(Some),
        _ => Ok(None),
    }
}

/// A quick test for the usual form, such as 2024-03-05T01:00:00.123Z.
fn is_plain_utc(text: &str) -> bool {
    matches!(
        text.as_bytes(),
        [
            _,
            _,
            _,
            _,
            b'-',
            _,
            _,
            b'-',
            _,
            _,
            b'T',
            _,
            _,
            b':',
            ..,
            b'0'..=b'9',
            b'Z'
        ]
    )
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphabetic())
}

fn from_number(number: &Decimal, time_type: TimeType) -> Result<String, Misfit> {
    if matches!(time_type, TimeType::Time | TimeType::Timetz) {
        return Err(Misfit::new(
            BAD_TIME,
            "a number is no time of day; write it like 14:30:00",
        ));
    }
    match compact_date(number) {
        Some(date) => Ok(date),
        None => Ok(epoch_time(number)?.to_string()),
    }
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

fn in_utc(text: &str) -> Result<String, Misfit> {
    let mail_form = jiff::fmt::rfc2822::DateTimeParser::new();
    match text
        .trim()
        .parse::<Timestamp>()
        .or_else(|_| mail_form.parse_timestamp(text.trim()))
    {
        Ok(instant) => Ok(instant.to_string()),
        Err(_) => {
            let why = "its zone would be dropped; give the column a type with a time zone, or send the time in UTC";
            Err(Misfit::new(BAD_TIME, why))
        }
    }
}
