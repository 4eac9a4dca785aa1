//! Values as a column's type takes them. What the server would change without a word is refused.

use std::borrow::Cow;

use jiff::civil::{Date, DateTime};
use uuid::Uuid;

use super::times;
use crate::output::sql::shared::blame::{Misfit, Source};
use crate::output::sql::shared::decimal::{Decimal, is_written_whole};
use crate::output::sql::shared::fit::{
    Float, Length, OUT_OF_RANGE, Precision, TOO_LONG, check_float, check_length, check_precision,
};
use crate::output::sql::shared::value::Value;

pub const NOT_NULL: &str = "23502";
pub const WRONG_TYPE: &str = "22018";
/// Beyond what any of these databases keeps in an exact number.
const WIDEST: Precision = Precision {
    digits: 260,
    scale: 130,
};

#[derive(Clone, Debug, PartialEq)]
pub struct ColumnType {
    pub kind: Kind,
    /// Whether NULL is refused here, since the server would put something else in its place or not
    /// say which column it minds.
    pub is_required: bool,
}

#[derive(Clone, Debug, PartialEq)]
#[allow(dead_code, reason = "no one database has them all")]
pub enum Kind {
    Text(Option<Length>),
    /// JSON that is kept as it was written.
    Json,
    /// JSON whose numbers are kept as 64-bit integers or doubles.
    BinaryJson,
    /// With its length, if that is fixed.
    Bytes(Option<usize>),
    Boolean,
    Integer,
    Year,
    Numeric(Option<Precision>),
    Float(Float, Option<Precision>),
    /// With the digits that it keeps of a second.
    Timestamp(u32),
    Date,
    Time(u32),
    /// MySQL's `enum` and `set`, with the declaration that lists the members.
    Choice(String),
    /// The server reads the text as it would a literal.
    Other,
}

#[derive(Debug, PartialEq)]
pub enum Cell<'a> {
    Null,
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    /// Only a sign, digits and a point.
    Exact(String),
    Float(f64),
    /// With the digits of a second that its column keeps.
    Timestamp(DateTime, u32),
    Date(Date),
}

impl Cell<'_> {
    /// The most that it can add to a statement.
    pub fn max_literal_bytes(&self) -> usize {
        let content = match self {
            Self::Text(text) => 2 * text.len(),
            Self::Bytes(bytes) => 2 * bytes.len(),
            Self::Exact(digits) => digits.len(),
            _ => 32,
        };
        content + 8
    }

    fn into_owned(self) -> Cell<'static> {
        match self {
            Self::Null => Cell::Null,
            Self::Text(text) => Cell::Text(text.into_owned().into()),
            Self::Bytes(bytes) => Cell::Bytes(bytes.into_owned().into()),
            Self::Exact(digits) => Cell::Exact(digits),
            Self::Float(float) => Cell::Float(float),
            Self::Timestamp(time, digits) => Cell::Timestamp(time, digits),
            Self::Date(date) => Cell::Date(date),
        }
    }
}

pub fn convert<'a>(
    value: &'a Value<'_>,
    column: &ColumnType,
    source: Source,
) -> Result<Cell<'a>, Misfit> {
    let kind = &column.kind;
    let takes_json_text = matches!(
        kind,
        Kind::Text(_) | Kind::Json | Kind::BinaryJson | Kind::Bytes(_)
    );
    if !takes_json_text && let Some(scalar) = value.as_scalar() {
        return convert(&scalar, column, source).map(Cell::into_owned);
    }
    let text: &str = match (value, kind) {
        (Value::Null, _) if column.is_required => {
            let why = "it needs a value; give the event one, or leave the column out of `columns`";
            return Err(Misfit::new(NOT_NULL, why));
        }
        (Value::Null, _) => return Ok(Cell::Null),
        (Value::Bytes(bytes), Kind::Bytes(length)) => return fixed_bytes(bytes, *length),
        (Value::Bytes(_), _) => {
            return Err(Misfit::new(WRONG_TYPE, "give the column a binary type"));
        }
        (Value::Bool(truth), Kind::Boolean | Kind::Integer | Kind::Numeric(_)) => {
            return Ok(Cell::Exact(u8::from(*truth).to_string()));
        }
        (Value::Bool(true), _) => "true",
        (Value::Bool(false), _) => "false",
        (Value::Text(text), Kind::Json | Kind::BinaryJson) => {
            let json = serde_json::Value::from(&**text).to_string();
            return Ok(Cell::Text(json.into()));
        }
        (Value::Number(text) | Value::Text(text) | Value::Json(text), _) => text,
    };
    match kind {
        Kind::Text(Some(length)) => check_length(text, *length)?,
        Kind::BinaryJson => check_json_numbers(text)?,
        Kind::Choice(declaration) => check_choice(text, declaration)?,
        Kind::Time(digits) => times::check_time_of_day(text, *digits)?,
        Kind::Text(None) | Kind::Json | Kind::Other => {}
        Kind::Bytes(Some(16)) if let Ok(uuid) = Uuid::try_parse(text) => {
            return Ok(Cell::Bytes(uuid.as_bytes().to_vec().into()));
        }
        Kind::Bytes(length) => return fixed_bytes(text.as_bytes(), *length),
        Kind::Timestamp(digits) => {
            let time = times::timestamp(text, *digits, source)?;
            return Ok(Cell::Timestamp(time, *digits));
        }
        Kind::Date => return times::date(text, source).map(Cell::Date),
        Kind::Boolean | Kind::Integer | Kind::Year | Kind::Numeric(_) | Kind::Float(..) => {
            return number(text, kind);
        }
    }
    Ok(Cell::Text(text.into()))
}

fn fixed_bytes(bytes: &[u8], length: Option<usize>) -> Result<Cell<'_>, Misfit> {
    match length {
        Some(length) if length != bytes.len() => {
            let why = format!("it takes exactly {length} bytes; make the column varbinary");
            Err(Misfit::new(TOO_LONG, why))
        }
        _ => Ok(Cell::Bytes(bytes.into())),
    }
}

fn number(text: &str, kind: &Kind) -> Result<Cell<'static>, Misfit> {
    let Some(number) = Decimal::parse(text) else {
        let why = "it takes only numbers; send one, or give the column a text type";
        return Err(Misfit::new(WRONG_TYPE, why));
    };
    let integer = number.to_integer(0);
    let refuse = |why: &str| Err(Misfit::new(OUT_OF_RANGE, why));
    match (kind, integer) {
        (Kind::Float(float, precision), _) => {
            if let Some(precision) = precision {
                check_precision(text, &number, *precision)?;
            }
            approximate(text, &number, *float)
        }
        (Kind::Numeric(precision), _) => {
            let precision = precision.unwrap_or(WIDEST);
            check_precision(text, &number, precision)?;
            Ok(Cell::Exact(exact_digits(text, &number, precision.scale)))
        }
        (Kind::Boolean, Some(integer @ 0..=1))
        | (Kind::Year, Some(integer @ 1901..=2155))
        | (Kind::Integer, Some(integer)) => Ok(Cell::Exact(integer.to_string())),
        (Kind::Boolean, _) => refuse("it takes true, false, 1 and 0"),
        (Kind::Year, _) => refuse("it takes the years from 1901 to 2155, written in full"),
        _ if number.scale() > 0 => {
            refuse("it takes whole numbers; round the value, or make the column decimal")
        }
        _ => refuse("the number is too large"),
    }
}

/// For a number that `check_precision` has passed, and so has only noise beyond `scale`.
fn exact_digits(text: &str, number: &Decimal, scale: i64) -> String {
    match text.trim().parse::<f64>() {
        Ok(noisy) if number.scale() > scale => format!("{noisy:.*}", scale.max(0) as usize),
        _ => number.written_out(),
    }
}

fn approximate(text: &str, number: &Decimal, float: Float) -> Result<Cell<'static>, Misfit> {
    check_float(text, number, float)?;
    let double: f64 = text.trim().parse().unwrap_or(f64::NAN);
    let is_in_range = match float {
        Float::Single => (double as f32).is_normal(),
        Float::Double => double.is_normal(),
    };
    if is_in_range || number.to_integer(0) == Some(0) {
        return Ok(Cell::Float(double));
    }
    let why = "it is too large or too small for a floating-point number of that size";
    Err(Misfit::new(OUT_OF_RANGE, why))
}

/// MySQL takes a number that is no member for a member's position.
fn check_choice(text: &str, declaration: &str) -> Result<(), Misfit> {
    if Decimal::parse(text).is_none() || declaration.contains(&format!("'{text}'")) {
        return Ok(());
    }
    Err(Misfit::new(
        WRONG_TYPE,
        "it is not one of the column's members",
    ))
}

fn check_json_numbers(json: &str) -> Result<(), Misfit> {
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
            return Err(Misfit::new(OUT_OF_RANGE, why));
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
            assert_eq!(super::check_json_numbers(json).is_ok(), is_kept, "{json}");
        }
    }
}
