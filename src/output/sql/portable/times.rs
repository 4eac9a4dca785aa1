//! Dates and times. They are read here, since a server guesses at whatever it does not understand.

use jiff::Timestamp;
use jiff::civil::{Date, DateTime};
use jiff::fmt::rfc2822::DateTimeParser;
use jiff::tz::Offset;

use crate::output::sql::shared::blame::{Misfit, Source};
use crate::output::sql::shared::decimal::{Decimal, is_digits};
use crate::output::sql::shared::fit::{BAD_TIME, TIME_OUT_OF_RANGE, compact_date, epoch_time};

/// MySQL keeps no more than microseconds, so no column could be widened to take what lies beyond.
const FINEST_DIGITS: u32 = 6;

/// In UTC if the text has an offset, and else as it is written.
fn parse(text: &str) -> Result<DateTime, Misfit> {
    let mut text = text.trim();
    if let Ok(instant) = text.parse::<Timestamp>() {
        return Ok(Offset::UTC.to_datetime(instant));
    }
    let date;
    if let Some(number) = Decimal::parse(text) {
        date = match compact_date(&number) {
            Some(date) => date,
            None => return Ok(Offset::UTC.to_datetime(epoch_time(&number)?)),
        };
        text = &date;
    }
    if let Ok(instant) = DateTimeParser::new().parse_timestamp(text) {
        return Ok(Offset::UTC.to_datetime(instant));
    }
    // A zone in brackets would be passed over.
    let time = text
        .parse::<DateTime>()
        .ok()
        .filter(|_| !text.contains('['));
    time.ok_or_else(|| Misfit::new(BAD_TIME, "write a time like 2024-03-05T14:30:00Z"))
}

/// The time with `digits` digits of a second. Only `enqueued_at` may lose any.
pub fn timestamp(text: &str, digits: u32, source: Source) -> Result<DateTime, Misfit> {
    let time = parse(text)?;
    let nanoseconds = time.subsec_nanosecond();
    let excess = nanoseconds % 10_i32.pow(9 - digits.min(9));
    if excess != 0 && digits < FINEST_DIGITS && source != Source::ArrivalTime {
        return Err(too_fine(digits));
    }
    let cut = time.with().subsec_nanosecond(nanoseconds - excess).build();
    cut.map_err(|why| Misfit::new(BAD_TIME, why.to_string()))
}

pub fn date(text: &str, source: Source) -> Result<Date, Misfit> {
    let time = parse(text)?;
    if time == time.start_of_day() || source == Source::ArrivalTime {
        return Ok(time.date());
    }
    let why = "the time of day would be dropped; send the date alone, or give the column a type with a time";
    Err(Misfit::new(TIME_OUT_OF_RANGE, why))
}

pub fn check_time_of_day(text: &str, digits: u32) -> Result<(), Misfit> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
    let fields: Vec<&str> = whole.split(':').collect();
    if !matches!(fields.len(), 2 | 3) || !fields.into_iter().chain([fraction]).all(is_digits) {
        return Err(Misfit::new(BAD_TIME, "write a time of day like 14:30:00"));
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
    Misfit::new(TIME_OUT_OF_RANGE, why)
}
