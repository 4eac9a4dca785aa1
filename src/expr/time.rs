//! jq's filters for times. A time is seconds since 1970, or an array of its fields: the year, the month from 0, the day,
//! the hour, the minute, the second, the weekday from Sunday and the day of the year from 0.

use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use jaq_json::Val;
use jaq_std::ValT as _;

use super::functions::text_in;
use super::number::from_float;

/// The year of a time whose text has none.
const DEFAULT_YEAR: i16 = 1900;
const NAMES_OF_UTC: [&str; 4] = ["UTC", "GMT", "UT", "Z"];

pub fn mktime(fields: Val) -> Result<Val, String> {
    let time = from_fields(&fields).ok_or("mktime requires parsed datetime inputs")?;
    let since_1970 = time.duration_since(jiff::civil::date(1970, 1, 1).at(0, 0, 0, 0));
    Ok(from_float(since_1970.as_secs_f64().floor()))
}

pub fn strftime(time: Val, format: Val) -> Result<Val, String> {
    format_in(TimeZone::UTC, &time, &format, "strftime/1")
}

pub fn strflocaltime(time: Val, format: Val) -> Result<Val, String> {
    format_in(TimeZone::system(), &time, &format, "strflocaltime/1")
}

fn format_in(zone: TimeZone, time: &Val, format: &Val, filter: &str) -> Result<Val, String> {
    let zoned = match time.as_f64().filter(|seconds| seconds.is_finite()) {
        Some(seconds) => Timestamp::from_microsecond((seconds * 1e6).round() as i64)
            .map(|instant| instant.to_zoned_datetime(zone)),
        None => from_fields(time)
            .ok_or_else(|| format!("{filter} requires parsed datetime inputs"))?
            .to_zoned_datetime(zone),
    };
    let format: String = pieces_of(text_in(format)?).collect();
    let text = zoned.and_then(|zoned| jiff::fmt::strtime::format(format, &zoned));
    text.map(Val::from).map_err(|why| why.to_string())
}

/// A field that is out of range carries over, so that `.[2] += 30` is thirty days later.
fn from_fields(fields: &Val) -> Option<DateTime> {
    let Val::Arr(fields) = fields else {
        return None;
    };
    let field = |index: usize| {
        fields
            .get(index)?
            .as_f64()
            .filter(|number| number.abs() < 1e12)
    };
    let whole = |index: usize| field(index).map(|number| number as i64);
    let months = whole(0)? * 12 + whole(1)?;
    let year = months.div_euclid(12).try_into().ok()?;
    let first_day = Date::new(year, months.rem_euclid(12) as i8 + 1, 1).ok()?;
    let minutes = ((whole(2)? - 1) * 24 + whole(3)?) * 60 + whole(4)?;
    let elapsed = SignedDuration::from_mins(minutes) + SignedDuration::from_secs_f64(field(5)?);
    first_day.at(0, 0, 0, 0).checked_add(elapsed).ok()
}

fn fields_of(time: DateTime) -> [Val; 8] {
    let seconds = f64::from(time.second()) + f64::from(time.subsec_nanosecond()) / 1e9;
    let fields: [f64; 8] = [
        time.year().into(),
        (time.month() - 1).into(),
        time.day().into(),
        time.hour().into(),
        time.minute().into(),
        seconds,
        time.weekday().to_sunday_zero_offset().into(),
        (time.day_of_year() - 1).into(),
    ];
    fields.map(from_float)
}

/// A format's directives and other characters, with those that depend on the locale spelled out as in C's.
fn pieces_of(mut format: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let mut characters = format.chars();
        if characters.next()? == '%' {
            characters.find(|character| *character != ':');
        }
        let piece = &format[..format.len() - characters.as_str().len()];
        format = characters.as_str();
        Some(match piece {
            "%c" => "%a %b %e %H:%M:%S %Y",
            "%r" => "%I:%M:%S %p",
            "%x" | "%D" => "%m/%d/%y",
            "%X" => "%H:%M:%S",
            other => other,
        })
    })
}

/// A time with an offset is given in UTC, so that `mktime` and `todate` have the right instant.
pub fn strptime(text: Val, format: Val) -> Result<Val, String> {
    let fields = parse(text_in(&text)?, text_in(&format)?);
    fields.map_err(|why| format!("date {text} does not match format {format}: {why}"))
}

fn parse(text: &str, format: &str) -> Result<Val, Box<dyn std::error::Error>> {
    // The library reads an offset in only one spelling, so the offset is taken out of the text first.
    let mut text = text.trim_end().to_owned();
    let mut plain_format = String::new();
    let mut offset = None;
    for piece in pieces_of(format) {
        if matches!(piece, "%z" | "%:z" | "%Z") {
            let (_, start) = BrokenDownTime::parse_prefix(&plain_format, &text)?;
            let (found, rest) = leading_offset(text[start..].trim_start())
                .ok_or("the zone must be UTC, GMT, Z, or an offset such as +02:00")?;
            offset = offset.or(Some(found));
            text = format!("{} {rest}", &text[..start]);
            plain_format.push(' ');
        } else {
            plain_format.push_str(piece);
        }
    }
    let mut parsed = BrokenDownTime::parse(&plain_format, &text)?;
    let instant = match parsed.iana_time_zone() {
        Some(_) => Some(parsed.to_zoned_datetime()?.timestamp()),
        None if parsed.offset().is_some() => Some(parsed.to_timestamp()?),
        None => parsed.timestamp(),
    };
    if let Some(instant) = instant {
        return Ok(Val::from_iter(fields_of(
            TimeZone::UTC.to_datetime(instant),
        )));
    }
    // The default year has no 29 February, but the year that the expression goes on to put in may.
    let is_leap_day = (parsed.year(), parsed.month(), parsed.day()) == (None, Some(2), Some(29));
    if is_leap_day {
        parsed.set_year(Some(DEFAULT_YEAR + 4))?;
    }
    let local = date_in(&parsed)?.to_datetime(time_in(&parsed)?);
    let mut fields = fields_of(local.checked_sub(offset.unwrap_or_default())?);
    if is_leap_day {
        fields[0] = from_float(DEFAULT_YEAR.into());
    }
    Ok(Val::from_iter(fields))
}

fn date_in(parsed: &BrokenDownTime) -> Result<Date, jiff::Error> {
    let year = parsed.year().unwrap_or(DEFAULT_YEAR);
    if let (None, Some(day)) = (parsed.month(), parsed.day_of_year()) {
        return Date::new(year, 1, 1)?.with().day_of_year(day).build();
    }
    let week = parsed
        .iso_week()
        .or(parsed.sunday_based_week())
        .or(parsed.monday_based_week());
    if parsed.month().is_none() && week.is_some() {
        return parsed.to_date();
    }
    Date::new(year, parsed.month().unwrap_or(1), parsed.day().unwrap_or(1))
}

fn time_in(parsed: &BrokenDownTime) -> Result<Time, jiff::Error> {
    if parsed.hour().is_some() {
        return parsed.to_time();
    }
    let (minute, second) = (parsed.minute().unwrap_or(0), parsed.second().unwrap_or(0));
    Time::new(0, minute, second, parsed.subsec_nanosecond().unwrap_or(0))
}

/// Reads a name of UTC, `+02`, `+0200` or `+02:00`, and gives what follows too.
fn leading_offset(text: &str) -> Option<(SignedDuration, &str)> {
    if let Some(rest) = NAMES_OF_UTC.iter().find_map(|name| text.strip_prefix(name)) {
        return Some((SignedDuration::ZERO, rest));
    }
    let (hours, rest) = two_digits(text.strip_prefix(['+', '-'])?)?;
    let (minutes, rest) = two_digits(rest.strip_prefix(':').unwrap_or(rest)).unwrap_or((0, rest));
    let sign = if text.starts_with('-') { -1 } else { 1 };
    let offset = SignedDuration::from_mins(sign * (hours * 60 + minutes));
    (hours < 24 && minutes < 60).then_some((offset, rest))
}

fn two_digits(text: &str) -> Option<(i64, &str)> {
    let (digits, rest) = text.split_at_checked(2)?;
    let number = digits.parse().ok()?;
    digits
        .bytes()
        .all(|byte| byte.is_ascii_digit())
        .then_some((number, rest))
}
