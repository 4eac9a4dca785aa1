//! Numbers and booleans.

use std::ops::RangeInclusive;

use super::cell::{Cell, Flaw, Misfit};
use super::decimal::{Decimal, is_written_whole};
use super::value::Value;

/// The digits that survive arithmetic on doubles.
const DOUBLE_DIGITS: i64 = 15;
const TRUE_WORDS: [&str; 5] = ["true", "t", "yes", "y", "on"];
const FALSE_WORDS: [&str; 5] = ["false", "f", "no", "n", "off"];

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

pub fn parse(text: &str) -> Result<Decimal, Misfit> {
    let why = "it takes only numbers; send one, or give the column a text type";
    Decimal::parse(text).ok_or_else(|| Misfit::new(Flaw::WrongType, why))
}

pub fn boolean(text: &str) -> Result<Cell<'static>, Misfit> {
    let is_text = |word: &&str| text.trim_ascii().eq_ignore_ascii_case(word);
    if TRUE_WORDS.iter().any(is_text) {
        return Ok(Cell::Integer(1));
    }
    if FALSE_WORDS.iter().any(is_text) {
        return Ok(Cell::Integer(0));
    }
    let why = "it takes true, false, 1 and 0";
    integer(text, &(0..=1)).map_err(|_| Misfit::new(Flaw::WrongType, why))
}

pub fn year(text: &str) -> Result<Cell<'static>, Misfit> {
    let why = "it takes the years from 1901 to 2155, written in full";
    integer(text, &(1901..=2155)).map_err(|misfit| Misfit::new(misfit.flaw, why))
}

pub fn integer(text: &str, range: &RangeInclusive<i128>) -> Result<Cell<'static>, Misfit> {
    let integer = match text.parse::<i64>() {
        Ok(integer) => Some(integer.into()),
        Err(_) => {
            let number = parse(text)?;
            if number.scale() > 0 {
                let why = "it takes whole numbers; round the value, or make the column decimal";
                return Err(Misfit::new(Flaw::Fraction, why));
            }
            number.to_integer(0)
        }
    };
    let Some(integer) = integer.filter(|integer| range.contains(integer)) else {
        return Err(Misfit::new(
            Flaw::OutOfRange,
            "it is out of range; widen the column",
        ));
    };
    Ok(match i64::try_from(integer) {
        Ok(small) => Cell::Integer(small),
        Err(_) => Cell::Exact(integer.to_string().into()),
    })
}

pub fn exact(text: &str, precision: Precision) -> Result<Cell<'_>, Misfit> {
    let number = parse(text)?;
    check_precision(text, &number, precision)?;
    let text = text.trim_ascii();
    let scale = precision.scale.max(0) as usize;
    let (_, fraction) = text.split_once('.').unwrap_or_default();
    let digits = if fraction.len() <= scale && !text.contains(['e', 'E']) {
        text.into()
    } else if number.scale() > precision.scale
        && let Ok(noisy) = text.parse::<f64>()
    {
        // The check has passed, so there is only noise beyond the scale.
        format!("{noisy:.scale$}").into()
    } else {
        number.written_out().into()
    };
    Ok(Cell::Exact(digits))
}

pub fn approximate(
    text: &str,
    float: Float,
    precision: Option<Precision>,
) -> Result<Cell<'static>, Misfit> {
    let number = parse(text)?;
    if let Some(precision) = precision {
        check_precision(text, &number, precision)?;
    }
    check_float(text, &number, float)?;
    let double: f64 = text.trim().parse().unwrap_or(f64::NAN);
    let kept = match float {
        Float::Single => f64::from(double as f32),
        Float::Double => double,
    };
    if kept.is_finite() && (kept != 0.0 || number.to_integer(0) == Some(0)) {
        return Ok(Cell::Float(double));
    }
    let why = "it is too large or too small for a floating-point number of that size";
    Err(Misfit::new(Flaw::OutOfRange, why))
}

fn check_precision(text: &str, number: &Decimal, precision: Precision) -> Result<(), Misfit> {
    if number.to_integer(0) == Some(0) {
        return Ok(());
    }
    let Precision { digits, scale } = precision;
    if number.whole_digits() > digits - scale {
        let why = format!(
            "it keeps {} digits before the point; widen the column",
            digits - scale
        );
        return Err(Misfit::new(Flaw::OutOfRange, why));
    }
    if number.scale() <= scale || is_float_noise(text, number, scale) {
        return Ok(());
    }
    let why = format!(
        "it keeps {scale} digits after the point; round the value, or give the column a larger scale"
    );
    Err(Misfit::new(Flaw::OutOfRange, why))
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
fn check_float(text: &str, number: &Decimal, float: Float) -> Result<(), Misfit> {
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
        Flaw::OutOfRange,
        "it would be rounded; make the column bigint or numeric",
    ))
}

/// Refuses JSON with a number that neither a 64-bit integer nor a double keeps.
pub fn check_in_json(json: &str) -> Result<(), Misfit> {
    let unescaped = json.replace("\\\\", "").replace("\\\"", "");
    // Every second piece is the inside of a string.
    let outside_strings = unescaped.split('"').step_by(2);
    for word in outside_strings.flat_map(|piece| piece.split([',', ':', '[', ']', '{', '}'])) {
        let word = word.trim();
        let Some(number) = Decimal::parse(word) else {
            continue;
        };
        let is_integer = word.parse::<i64>().is_ok() || word.parse::<u64>().is_ok();
        let double: f64 = word.parse().unwrap_or(f64::NAN);
        // Some programs print a double with more digits than it needs, but never more than 17.
        let is_printed_double = !is_written_whole(word)
            && number.whole_digits() + number.scale() <= 17
            && double.is_normal();
        if !is_integer && !is_printed_double && !number.is_shown_by(double) {
            let number = Value::Number(word.into()).excerpt();
            let why = format!("{number} would be rounded; make the column longtext");
            return Err(Misfit::new(Flaw::OutOfRange, why));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_number_that_a_double_would_change_is_refused_in_binary_json() {
        for (json, is_kept) in [
            (r#"{"a":[18446744073709551615,-1.10,1e300,true]}"#, true),
            (r#"["\\","1e-999","\",1e-999,\""]"#, true),
            ("0.10000000000000001", true),
            (r#"["\\",18446744073709551617]"#, false),
            (r#"{"a":1.000000000000000001}"#, false),
            ("1e-999", false),
        ] {
            assert_eq!(super::check_in_json(json).is_ok(), is_kept, "{json}");
        }
    }
}
