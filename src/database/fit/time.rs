//! Dates and times. A server guesses at whatever it does not understand, so they are read here.

use std::ops::Range;

use jiff::Timestamp;
use jiff::civil::{DateTime, Time};
use jiff::fmt::rfc2822::DateTimeParser;
use jiff::tz::Offset;

use super::cell::{Cell, Flaw, Misfit};
use super::decimal::{Decimal, is_digits};
use crate::database::blame::ValueSource;

const NANOSECONDS: i128 = 1_000_000_000;
/// From September 2001 to the end of 2099. Within it the number of digits tells the unit, and
/// digits such as 202403051200 are not taken for an epoch time.
const EPOCH_SECONDS: Range<i128> = 1_000_000_000..4_102_444_800;
/// Dates written as YYYYMMDD.
const COMPACT_DATES: Range<i128> = 19_000_000..21_000_000;
/// MySQL keeps no more than microseconds, so no column could be widened to take what lies beyond.
pub const FINEST_DIGITS: u32 = 6;
/// The ways to write a date, besides ISO 8601's, that can be read in only one way.
const DATE_FORMS: [&str; 8] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%d %B %Y",
    "%d %b %Y",
    "%d-%b-%Y",
    "%B %d, %Y",
    "%b %d, %Y",
    "%b %d %Y",
];
const TIME_FORMS: [&str; 4] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p"];

/// A date and time, as it was read.
pub struct Reading {
    pub time: DateTime,
    /// Whether the text had a zone. If not, `time` is as it was written.
    pub is_utc: bool,
}

/// The time with `digits` digits of a second. Only `enqueued_at` may lose any.
pub fn timestamp(text: &str, digits: u32, source: ValueSource) -> Result<Cell<'static>, Misfit> {
    Ok(Cell::Timestamp(
        cut(read(text)?.time, digits, source)?,
        digits,
    ))
}

pub fn cut(time: DateTime, digits: u32, source: ValueSource) -> Result<DateTime, Misfit> {
    let nanoseconds = time.subsec_nanosecond();
    let excess = nanoseconds % 10_i32.pow(9 - digits.min(9));
    if excess != 0 && digits < FINEST_DIGITS && source != ValueSource::ArrivalTime {
        return Err(too_fine(digits));
    }
    let cut = time.with().subsec_nanosecond(nanoseconds - excess).build();
    cut.map_err(|why| Misfit::new(Flaw::BadTime, why.to_string()))
}

pub fn date(text: &str, source: ValueSource) -> Result<Cell<'static>, Misfit> {
    let time = read(text)?.time;
    if time == time.start_of_day() || source == ValueSource::ArrivalTime {
        return Ok(Cell::Date(time.date()));
    }
    Err(drops_time_of_day())
}

pub fn drops_time_of_day() -> Misfit {
    let why = "the time of day would be dropped; send the date alone, or give the column a type with a time";
    Misfit::new(Flaw::TimeOutOfRange, why)
}

/// The hours may be more than 23, since MySQL keeps lengths of time in the same type.
pub fn time_of_day(text: &str, digits: u32) -> Result<Cell<'static>, Misfit> {
    let text = text.trim();
    let mut forms = TIME_FORMS.iter();
    let time = forms.find_map(|form| Time::strptime(form, text).ok());
    let text = time.map_or(text.to_owned(), |time| time.to_string());
    let (whole, fraction) = text.split_once('.').unwrap_or((&text, "0"));
    let fields: Vec<&str> = whole.split(':').collect();
    if !matches!(fields.len(), 2 | 3) || !fields.into_iter().chain([fraction]).all(is_digits) {
        return Err(Misfit::new(
            Flaw::BadTime,
            "write a time of day like 14:30:00",
        ));
    }
    check_fraction(fraction, digits)?;
    let kept = fraction[..fraction.len().min(digits as usize)].trim_end_matches('0');
    let point = if kept.is_empty() { "" } else { "." };
    Ok(Cell::Text(format!("{whole}{point}{kept}").into()))
}

/// `fraction` is the digits after the point of a second.
pub fn check_fraction(fraction: &str, digits: u32) -> Result<(), Misfit> {
    if digits < FINEST_DIGITS && fraction.trim_end_matches('0').len() > digits as usize {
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

pub fn read(text: &str) -> Result<Reading, Misfit> {
    let text = text.trim();
    let spelled = Decimal::parse(text).as_ref().map(spelled_out).transpose()?;
    let text = spelled.as_deref().unwrap_or(text);
    if let Some(instant) = instant(text) {
        return Ok(Reading {
            time: Offset::UTC.to_datetime(instant),
            is_utc: true,
        });
    }
    let before_zone = text.strip_suffix(" UTC").or(text.strip_suffix(" GMT"));
    let Some(time) = civil(before_zone.unwrap_or(text)) else {
        let why = "write a date like 2024-03-05, and a time like 2024-03-05T14:30:00Z";
        return Err(Misfit::new(Flaw::BadTime, why));
    };
    Ok(Reading {
        time,
        is_utc: before_zone.is_some(),
    })
}

/// A date, and perhaps a time of day, with no zone.
fn civil(text: &str) -> Option<DateTime> {
    // A zone in brackets would be passed over.
    if let Ok(time) = text.parse() {
        return Some(time).filter(|_| !text.contains('['));
    }
    let parse = |form: &str| DateTime::strptime(form, text).ok();
    let time = DATE_FORMS.iter().find_map(|date| {
        let mut times = TIME_FORMS.iter();
        parse(date).or_else(|| times.find_map(|time| parse(&format!("{date} {time}"))))
    });
    // In 05/03/24, none of the numbers is surely the year.
    time.filter(|time| time.year() >= 1000)
}

/// Reads RFC 3339 and RFC 2822.
pub fn instant(text: &str) -> Option<Timestamp> {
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

pub fn unknown_number() -> Misfit {
    let why = "a number must be an epoch time from 2001 to 2099, in seconds, milliseconds, microseconds \
               or nanoseconds; write any other time like 1999-12-31T23:00:00Z";
    Misfit::new(Flaw::TimeOutOfRange, why)
}
