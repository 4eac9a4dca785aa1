//! Whether a value fits a column unchanged. The codes are SQLSTATEs.

use std::ops::Range;

use jiff::Timestamp;

use super::blame::Misfit;
use super::decimal::{Decimal, is_written_whole};

pub const TOO_LONG: &str = "22001";
pub const OUT_OF_RANGE: &str = "22003";
pub const BAD_TIME: &str = "22007";
pub const TIME_OUT_OF_RANGE: &str = "22008";
/// The digits that survive arithmetic on doubles.
const DOUBLE_DIGITS: i64 = 15;
const NANOSECONDS: i128 = 1_000_000_000;
/// From September 2001 to the end of 2099. Within it the number of digits tells the unit, and
/// digits such as 202403051200 are not taken for an epoch time.
const EPOCH_SECONDS: Range<i128> = 1_000_000_000..4_102_444_800;
/// Dates written as YYYYMMDD.
const COMPACT_DATES: Range<i128> = 19_000_000..21_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Length {
    Chars(usize),
    /// `char(n)`, to which spaces at the end mean nothing.
    PaddedChars(usize),
    Bytes(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Precision {
    pub digits: i64,
    pub scale: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Float {
    Single,
    Double,
}

pub fn check_length(text: &str, length: Length) -> Result<(), Misfit> {
    let (size, limit, unit) = match length {
        Length::Chars(limit) => (text.chars().count(), limit, "characters"),
        Length::PaddedChars(limit) => (
            text.trim_end_matches(' ').chars().count(),
            limit,
            "characters",
        ),
        Length::Bytes(limit) => (text.len(), limit, "bytes"),
    };
    if size <= limit {
        return Ok(());
    }
    let why =
        format!("the value is too long, with {size} {unit} where {limit} fit; widen the column");
    Err(Misfit::new(TOO_LONG, why))
}

pub fn check_precision(text: &str, number: &Decimal, precision: Precision) -> Result<(), Misfit> {
    if number.to_integer(0) == Some(0) {
        return Ok(());
    }
    let Precision { digits, scale } = precision;
    if number.whole_digits() > digits - scale {
        let why = format!(
            "it keeps {} digits before the point; widen the column",
            digits - scale
        );
        return Err(Misfit::new(OUT_OF_RANGE, why));
    }
    if number.scale() <= scale || is_float_noise(text, number, scale) {
        return Ok(());
    }
    let why = format!(
        "it keeps {scale} digits after the point; round the value, or give the column a larger scale"
    );
    Err(Misfit::new(OUT_OF_RANGE, why))
}

/// Whether only the error of binary arithmetic would be rounded off, as from 0.30000000000000004.
fn is_float_noise(text: &str, number: &Decimal, scale: i64) -> bool {
    let Ok(double) = text.trim().parse::<f64>() else {
        return false;
    };
    let rounded = Decimal::parse(&format!("{double:.*e}", DOUBLE_DIGITS as usize - 1));
    number.is_shown_by(double)
        && number.whole_digits() + scale < DOUBLE_DIGITS
        && rounded.is_some_and(|rounded| rounded.scale() <= scale)
}

/// A fraction is expected to be approximate in a float. A count or an identifier is not.
pub fn check_float(text: &str, number: &Decimal, float: Float) -> Result<(), Misfit> {
    let Some(integer) = number.to_integer(0).filter(|_| is_written_whole(text)) else {
        return Ok(());
    };
    let is_kept = match float {
        Float::Single => integer as f32 as i128 == integer || number.is_shown_by(integer as f32),
        Float::Double => integer as f64 as i128 == integer || number.is_shown_by(integer as f64),
    };
    if is_kept {
        return Ok(());
    }
    Err(Misfit::new(
        OUT_OF_RANGE,
        "it would be rounded; make the column bigint or numeric",
    ))
}

pub fn unknown_number() -> Misfit {
    let why = "a number must be an epoch time from 2001 to 2099, in seconds, milliseconds, microseconds \
               or nanoseconds; write any other time like 1999-12-31T23:00:00Z";
    Misfit::new(TIME_OUT_OF_RANGE, why)
}

/// The number's digits, if they are a date written as YYYYMMDD.
pub fn compact_date(number: &Decimal) -> Option<String> {
    let date = number.to_integer(0)?;
    COMPACT_DATES.contains(&date).then(|| date.to_string())
}

pub fn epoch_time(number: &Decimal) -> Result<Timestamp, Misfit> {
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
