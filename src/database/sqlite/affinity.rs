//! Values as SQLite's columns take them.
//!
//! SQLite converts what looks like a number to the column's "affinity", and rounds it if it must.
//! A value that it would change is refused here.

use std::borrow::Cow;

use rusqlite::ToSql;
use rusqlite::types::{Assign, ValueRef};

use crate::database::blame::ValueSource;
use crate::database::fit::Type;
use crate::database::fit::cell::{Cell, Flaw, Misfit};
use crate::database::fit::decimal::{Decimal, is_written_whole};
use crate::database::fit::number::Precision;
use crate::database::fit::value::Value;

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
    /// SQLite does not know the rest, such as BOOLEAN, DATETIME or STRING. It treats them as numeric.
    Boolean,
    Date,
    TimeOfDay,
    Timestamp,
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
    /// The numbers in a name such as DECIMAL(10,2). SQLite itself ignores them.
    sizes: [Option<u32>; 2],
}

impl ColumnType {
    pub const ROWID: Self = Self {
        affinity: Affinity::Integer,
        typing: Typing::Rowid,
        sizes: [None; 2],
    };

    /// SQLite goes by the first of these fragments that the type's name contains.
    pub fn ordinary(declared: &str) -> Self {
        let declared = declared.to_ascii_uppercase();
        let has = |fragments: &[&str]| fragments.iter().any(|fragment| declared.contains(fragment));
        let affinity = if has(&["POINT", "INTERVAL"]) {
            // These have INT in them by chance. That affinity converts as the numeric one does.
            Affinity::Unknown
        } else if has(&["INT"]) {
            Affinity::Integer
        } else if has(&["CHAR", "CLOB", "TEXT"]) {
            Affinity::Text
        } else if has(&["BLOB"]) || declared.is_empty() {
            Affinity::None
        } else if has(&["REAL", "FLOA", "DOUB"]) {
            Affinity::Real
        } else if has(&["NUM", "DEC", "MONEY"]) {
            Affinity::Numeric
        } else if has(&["BOOL"]) {
            Affinity::Boolean
        } else if has(&["DATETIME", "TIMESTAMP"]) {
            Affinity::Timestamp
        } else if has(&["DATE"]) {
            Affinity::Date
        } else if has(&["TIME"]) {
            Affinity::TimeOfDay
        } else {
            Affinity::Unknown
        };
        let words = declared.split(['(', ',', ')']);
        let mut sizes = words.filter_map(|word| word.trim().parse().ok());
        Self {
            affinity,
            typing: Typing::Flexible,
            sizes: [sizes.next(), sizes.next()],
        }
    }

    /// The type that other databases mean by the name of a column of numbers.
    fn number_type(self) -> Type {
        match (self.affinity, self.sizes) {
            (Affinity::Integer, _) => Type::signed(64),
            (Affinity::Numeric, [Some(digits), scale]) => Type::Numeric(Some(Precision {
                digits: digits.into(),
                scale: scale.unwrap_or(0).into(),
            })),
            _ => Type::Numeric(None),
        }
    }

    pub fn is_for_times(self) -> bool {
        matches!(
            self.affinity,
            Affinity::Date | Affinity::TimeOfDay | Affinity::Timestamp
        )
    }

    fn flaw(self) -> Flaw {
        match self.typing {
            Typing::Strict => Flaw::NotStrict,
            Typing::Flexible | Typing::Rowid => Flaw::WrongType,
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
            sizes: [None; 2],
        }
    }
}

impl ToSql for Cell<'_> {
    fn to_sql(&self, parameter: Assign<'_>) -> rusqlite::Result<()> {
        let value = match self {
            Self::Null => ValueRef::Null,
            Self::Integer(integer) => ValueRef::Integer(*integer),
            Self::Float(real) => ValueRef::Real(*real),
            Self::Text(text) | Self::Exact(text) => ValueRef::Text(text.as_bytes()),
            Self::Bytes(bytes) => ValueRef::Blob(bytes),
            Self::Timestamp(time, _) => return time.to_string().to_sql(parameter),
            Self::Date(date) => return date.to_string().to_sql(parameter),
        };
        value.to_sql(parameter)
    }
}

pub fn fit<'a>(
    value: &'a Value<'_>,
    column: ColumnType,
    source: ValueSource,
) -> Result<Cell<'a>, Misfit> {
    let affinity = column.affinity;
    let cell = match (value, affinity) {
        (_, Affinity::Boolean) => Type::Boolean.fit(value, source)?,
        (Value::Null, _) => Cell::Null,
        (_, Affinity::Date | Affinity::TimeOfDay | Affinity::Timestamp) => {
            time_cell(value, column, source)?
        }
        (Value::Bool(truth), _) => Cell::Integer(i64::from(*truth)),
        // SQLite would keep anything else as text, which sums and comparisons then misread.
        (_, Affinity::Integer | Affinity::Real | Affinity::Numeric) => {
            match column.number_type().fit(value, source) {
                Ok(Cell::Text(text) | Cell::Exact(text)) => {
                    typed_number(&text, affinity)?.to_static()
                }
                Ok(other) => other,
                Err(misfit) => return Err(Misfit::new(column.flaw(), misfit.why)),
            }
        }
        (Value::Bytes(bytes), _) => Cell::Bytes(Cow::Borrowed(bytes)),
        (Value::Text(text) | Value::Json(text), Affinity::Blob) => {
            Cell::Bytes(text.as_bytes().into())
        }
        (Value::Number(text), Affinity::None) => untyped_number(text),
        (Value::Text(text), Affinity::Unknown) => text_among_numbers(text)?,
        (Value::Number(text) | Value::Json(text), Affinity::Unknown) => {
            typed_number(text, affinity)?
        }
        (Value::Number(text) | Value::Text(text) | Value::Json(text), _) => {
            Cell::Text(Cow::Borrowed(text))
        }
    };
    check_typing(&cell, column)?;
    Ok(cell)
}

/// What SQLite's date functions read is stored as it comes, and any other time in ISO 8601.
fn time_cell<'a>(
    value: &'a Value<'_>,
    column: ColumnType,
    source: ValueSource,
) -> Result<Cell<'a>, Misfit> {
    let digits = column.sizes[0].unwrap_or(9);
    let declared = match column.affinity {
        Affinity::Date => Type::Date,
        Affinity::TimeOfDay if source != ValueSource::ArrivalTime => Type::Time(digits),
        _ => Type::Timestamp(digits),
    };
    let text = match value {
        Value::Number(text) | Value::Text(text) | Value::Json(text) => text,
        _ => return declared.fit(value, source),
    };
    // Tables count in seconds, milliseconds or Julian days, as their authors choose.
    // In a string, digits of any other length are more likely a date, such as 20240305.
    let whole_digits = text.split('.').next().map_or(0, str::len);
    let is_count = matches!(value, Value::Number(_)) || matches!(whole_digits, 7 | 9 | 10 | 13);
    if is_count && Decimal::parse(text).is_some() {
        return typed_number(text, column.affinity);
    }
    match declared.fit(value, source)? {
        Cell::Timestamp(..) if is_in_sqlites_form(text) => Ok(Cell::Text(Cow::Borrowed(text))),
        cell => Ok(cell),
    }
}

/// For a valid time: whether it is like 2024-03-05 01:00, with no zone, Z, or an offset like +02:00.
fn is_in_sqlites_form(time: &str) -> bool {
    let shape = time.replace(|c: char| c.is_ascii_digit(), "0");
    let local = ["Z", "+00:00", "-00:00"]
        .iter()
        .find_map(|zone| shape.strip_suffix(zone));
    let local = local.unwrap_or(&shape).replace('T', " ");
    "0000-00-00 00:00:00.000000000".starts_with(&local) && matches!(local.len(), 10 | 16 | 19..)
}

/// A number that SQLite cannot hold exactly goes as text.
fn untyped_number(digits: &str) -> Cell<'_> {
    if let Ok(integer) = digits.parse() {
        return Cell::Integer(integer);
    }
    match (Decimal::parse(digits), digits.parse::<f64>()) {
        (Some(number), Ok(real)) if number.is_shown_by(real) => Cell::Float(real),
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
        return Ok(Cell::Float(real));
    }
    let why = "SQLite would round it; declare the column as TEXT to keep every digit";
    Err(Misfit::new(Flaw::WrongType, why))
}

/// Text such as "007" must not become 7 in a column that was never meant for numbers.
fn text_among_numbers(text: &str) -> Result<Cell<'_>, Misfit> {
    let cell = typed_number(text, Affinity::Unknown)?;
    let shown = match &cell {
        Cell::Integer(integer) => integer.to_string(),
        Cell::Float(real) => real.to_string(),
        _ => return Ok(cell),
    };
    if shown == text {
        return Ok(cell);
    }
    let why = format!("SQLite would store it as the number {shown}; declare the column as TEXT");
    Err(Misfit::new(Flaw::WrongType, why))
}

fn check_typing(cell: &Cell<'_>, column: ColumnType) -> Result<(), Misfit> {
    if column.typing == Typing::Flexible {
        return Ok(());
    }
    let why = match (column.affinity, cell) {
        (_, Cell::Null) if column.typing == Typing::Rowid => {
            "SQLite would make up a number for it; give the event a value, or leave the column out of `columns`"
        }
        (Affinity::Text, Cell::Bytes(_)) => "it takes only text; declare the column as BLOB",
        (Affinity::Blob, Cell::Integer(_) | Cell::Text(_)) => {
            "it takes only bytes; send a string, or declare the column as ANY"
        }
        _ => return Ok(()),
    };
    Err(Misfit::new(column.flaw(), why))
}
