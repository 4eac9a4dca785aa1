//! Values as SQLite's columns take them.
//!
//! SQLite converts what looks like a number to the column's "affinity", and rounds it if it must.
//! A value that it would change is refused here.

use std::borrow::Cow;

use rusqlite::ToSql;
use rusqlite::types::{Assign, ValueRef};

use crate::output::sql::shared::blame::Misfit;
use crate::output::sql::shared::decimal::{Decimal, is_written_whole};
use crate::output::sql::shared::value::Value;

const CONSTRAINT: &str = "19";
const MISMATCH: &str = "20";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Affinity {
    /// Everything is stored as it comes.
    None,
    Text,
    Blob,
    Integer,
    Real,
    /// Declared as NUMERIC, DECIMAL and the like.
    Numeric,
    /// A type that SQLite does not know, such as STRING or DATETIME. It treats those as numeric.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Typing {
    Flexible,
    Strict,
    /// An INTEGER PRIMARY KEY. It is strict, and makes up a number in place of NULL.
    Rowid,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ColumnType {
    affinity: Affinity,
    typing: Typing,
}

#[derive(Debug, PartialEq)]
pub enum Cell<'a> {
    Null,
    Integer(i64),
    Real(f64),
    Text(Cow<'a, str>),
    Blob(Cow<'a, [u8]>),
}

impl ColumnType {
    pub const ROWID: Self = Self {
        affinity: Affinity::Integer,
        typing: Typing::Rowid,
    };

    /// SQLite goes by the first of these fragments that the type's name contains.
    pub fn ordinary(declared: &str) -> Self {
        let declared = declared.to_ascii_uppercase();
        let has = |fragments: &[&str]| fragments.iter().any(|fragment| declared.contains(fragment));
        let affinity = if has(&["INT"]) {
            Affinity::Integer
        } else if has(&["CHAR", "CLOB", "TEXT"]) {
            Affinity::Text
        } else if has(&["BLOB"]) || declared.is_empty() {
            Affinity::None
        } else if has(&["REAL", "FLOA", "DOUB"]) {
            Affinity::Real
        } else if has(&["NUM", "DEC", "MONEY", "BOOL"]) {
            Affinity::Numeric
        } else {
            Affinity::Unknown
        };
        Self {
            affinity,
            typing: Typing::Flexible,
        }
    }

    /// A column of a STRICT table.
    pub fn strict(declared: &str) -> Self {
        let affinity = match declared.to_ascii_uppercase().as_str() {
            "ANY" => Affinity::None,
            "BLOB" => Affinity::Blob,
            _ => Self::ordinary(declared).affinity,
        };
        Self {
            affinity,
            typing: Typing::Strict,
        }
    }
}

impl Cell<'_> {
    fn into_owned(self) -> Cell<'static> {
        match self {
            Self::Null => Cell::Null,
            Self::Integer(integer) => Cell::Integer(integer),
            Self::Real(real) => Cell::Real(real),
            Self::Text(text) => Cell::Text(text.into_owned().into()),
            Self::Blob(bytes) => Cell::Blob(bytes.into_owned().into()),
        }
    }
}

impl ToSql for Cell<'_> {
    fn to_sql(&self, parameter: Assign<'_>) -> rusqlite::Result<()> {
        let value = match self {
            Self::Null => ValueRef::Null,
            Self::Integer(integer) => ValueRef::Integer(*integer),
            Self::Real(real) => ValueRef::Real(*real),
            Self::Text(text) => ValueRef::Text(text.as_bytes()),
            Self::Blob(bytes) => ValueRef::Blob(bytes),
        };
        value.to_sql(parameter)
    }
}

pub fn convert<'a>(value: &'a Value<'_>, column: ColumnType) -> Result<Cell<'a>, Misfit> {
    let affinity = column.affinity;
    if matches!(
        affinity,
        Affinity::Integer | Affinity::Real | Affinity::Numeric
    ) && let Some(scalar) = value.as_scalar()
    {
        return convert(&scalar, column).map(Cell::into_owned);
    }
    let cell = match (value, affinity) {
        (Value::Null, _) => Cell::Null,
        (Value::Bool(truth), _) => Cell::Integer(i64::from(*truth)),
        (Value::Bytes(bytes), _) => Cell::Blob(Cow::Borrowed(bytes)),
        (Value::Text(text) | Value::Json(text), Affinity::Blob) => {
            Cell::Blob(text.as_bytes().into())
        }
        (Value::Number(text), Affinity::None) => untyped_number(text),
        (
            Value::Number(text) | Value::Text(text) | Value::Json(text),
            Affinity::None | Affinity::Text | Affinity::Blob,
        ) => Cell::Text(Cow::Borrowed(text)),
        (Value::Text(text), Affinity::Unknown) => text_among_numbers(text)?,
        (Value::Number(text) | Value::Text(text) | Value::Json(text), _) => {
            typed_number(text, affinity)?
        }
    };
    check_typing(&cell, column)?;
    Ok(cell)
}

/// A number that SQLite cannot hold exactly goes as text.
fn untyped_number(digits: &str) -> Cell<'_> {
    if let Ok(integer) = digits.parse() {
        return Cell::Integer(integer);
    }
    match (Decimal::parse(digits), digits.parse::<f64>()) {
        (Some(number), Ok(real)) if number.is_shown_by(real) => Cell::Real(real),
        _ => Cell::Text(digits.into()),
    }
}

/// For a column that turns whatever looks like a number into one.
fn typed_number(text: &str, affinity: Affinity) -> Result<Cell<'_>, Misfit> {
    let (Some(number), Ok(real)) = (Decimal::parse(text), text.trim_ascii().parse::<f64>()) else {
        return Ok(Cell::Text(text.into()));
    };
    let integer = number.to_integer(0);
    if affinity != Affinity::Real
        && let Some(integer) = integer.and_then(|integer| i64::try_from(integer).ok())
    {
        return Ok(Cell::Integer(integer));
    }
    let is_exact = number.is_shown_by(real) || (integer.is_some() && integer == Some(real as i128));
    // A fraction is expected to be approximate in a REAL column, and in any column if it has no
    // more digits than programs print for a double.
    let is_double = number.scale() > 0 && number.whole_digits() + number.scale() <= 17;
    let may_round = is_double || (affinity == Affinity::Real && !is_written_whole(text));
    if is_exact || (may_round && real.is_normal()) {
        return Ok(Cell::Real(real));
    }
    let why = "SQLite would round it; declare the column as TEXT to keep every digit";
    Err(Misfit::new(MISMATCH, why))
}

/// Text such as "007" must not become 7 in a column that was never meant for numbers.
fn text_among_numbers(text: &str) -> Result<Cell<'_>, Misfit> {
    let cell = typed_number(text, Affinity::Unknown)?;
    let shown = match &cell {
        Cell::Integer(integer) => integer.to_string(),
        Cell::Real(real) => real.to_string(),
        _ => return Ok(cell),
    };
    if shown == text {
        return Ok(cell);
    }
    let why = format!("SQLite would store it as the number {shown}; declare the column as TEXT");
    Err(Misfit::new(MISMATCH, why))
}

fn check_typing(cell: &Cell<'_>, column: ColumnType) -> Result<(), Misfit> {
    let code = match column.typing {
        Typing::Flexible => return Ok(()),
        Typing::Strict => CONSTRAINT,
        Typing::Rowid => MISMATCH,
    };
    let why = match (column.affinity, cell) {
        (_, Cell::Null) if column.typing == Typing::Rowid => {
            "SQLite would make up a number for it; give the event a value, or leave the column out of `columns`"
        }
        (Affinity::Integer, Cell::Real(_) | Cell::Text(_) | Cell::Blob(_)) => {
            "it takes only whole numbers; send one, or declare the column as REAL or TEXT"
        }
        (Affinity::Real, Cell::Text(_) | Cell::Blob(_)) => {
            "it takes only numbers; send one, or declare the column as TEXT"
        }
        (Affinity::Text, Cell::Blob(_)) => "it takes only text; declare the column as BLOB",
        (Affinity::Blob, Cell::Integer(_) | Cell::Text(_)) => {
            "it takes only bytes; send a string, or declare the column as ANY"
        }
        _ => return Ok(()),
    };
    Err(Misfit::new(code, why))
}
