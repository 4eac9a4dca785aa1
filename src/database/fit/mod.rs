//! Values as a column's type takes them. What a server would round, cut short or misread without a
//! word is refused here.
//!
//! A client names each column's `Type`, and writes the cells in its own way. It fits by itself only
//! what its database alone has, such as arrays.

pub mod cell;
pub mod decimal;
pub mod number;
pub mod text;
pub mod time;
pub mod value;
pub mod written_time;

use std::ops::RangeInclusive;

use uuid::Uuid;

use self::cell::{Cell, Flaw, Misfit};
use self::number::{Float, Precision};
use self::text::Length;
use self::value::Value;
use self::written_time::WrittenTime;
use super::blame::ValueSource;

#[derive(Clone, Debug, PartialEq)]
pub enum Type {
    Text(Option<Length>),
    /// JSON whose numbers keep every digit.
    Json,
    /// JSON whose numbers are kept as 64-bit integers or doubles.
    BinaryJson,
    /// With its length, if that is fixed.
    Bytes(Option<usize>),
    Boolean,
    /// A type of numbers that also serves for booleans.
    BooleanOr(Box<Type>),
    Integer(RangeInclusive<i128>),
    Year,
    /// With no precision, the server keeps a number as it is written.
    Numeric(Option<Precision>),
    Float(Float, Option<Precision>),
    /// With the digits that it keeps of a second.
    Timestamp(u32),
    Date,
    Time(u32),
    /// A date or time that the server reads from text, in more forms than are known here.
    WrittenTime(WrittenTime),
    /// MySQL's `enum` and `set`, with the declaration that lists the members.
    Choice(String),
    /// The server reads the text as it would a literal.
    Other,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ColumnType {
    pub of: Type,
    /// Whether NULL is refused here, since the server would put something else in its place or not
    /// say which column it minds.
    pub is_required: bool,
}

impl ColumnType {
    pub fn fit<'a>(&self, value: &'a Value<'_>, source: ValueSource) -> Result<Cell<'a>, Misfit> {
        match self.of.fit(value, source)? {
            Cell::Null if self.is_required => Err(Misfit::missing()),
            cell => Ok(cell),
        }
    }
}

impl Type {
    /// Whole numbers of any size, for a column whose range only the server knows.
    pub const ANY_INTEGER: Self = Self::Integer(i128::MIN..=i128::MAX);

    pub fn signed(bits: u32) -> Self {
        Self::Integer(-(1 << (bits - 1))..=(1 << (bits - 1)) - 1)
    }

    pub fn unsigned(bits: u32) -> Self {
        Self::Integer(0..=(1 << bits) - 1)
    }

    pub fn fit<'a>(&self, value: &'a Value<'_>, source: ValueSource) -> Result<Cell<'a>, Misfit> {
        let takes_any_text = matches!(
            self,
            Self::Text(_) | Self::Json | Self::BinaryJson | Self::Bytes(_)
        );
        if !takes_any_text && let Some(scalar) = value.as_scalar() {
            return Ok(self.fit(&scalar, source)?.to_static());
        }
        let text: &str = match (value, self) {
            (Value::Null, _) => return Ok(Cell::Null),
            (Value::Bytes(bytes), Self::Bytes(length)) => return text::bytes(bytes, *length),
            (Value::Bytes(_), _) => {
                return Err(Misfit::new(Flaw::NotText, "give the column a binary type"));
            }
            (Value::Bool(truth), Self::Integer(_) | Self::Numeric(_) | Self::Float(..)) => {
                if *truth { "1" } else { "0" }
            }
            (Value::Bool(true), _) => "true",
            (Value::Bool(false), _) => "false",
            (Value::Text(text), Self::Json | Self::BinaryJson) => {
                let json = serde_json::Value::from(&**text).to_string();
                return Ok(Cell::Text(json.into()));
            }
            (Value::Number(text) | Value::Text(text) | Value::Json(text), _) => text,
        };
        // This is how CSV and forms say that there is no value.
        if text.is_empty() && !takes_any_text && !matches!(self, Self::Choice(_)) {
            return Ok(Cell::Null);
        }
        self.fit_text(text, source)
    }

    fn fit_text<'a>(&self, text: &'a str, source: ValueSource) -> Result<Cell<'a>, Misfit> {
        let unchanged = |()| Cell::Text(text.into());
        match self {
            Self::Text(None) | Self::Json | Self::Other => Ok(Cell::Text(text.into())),
            Self::Text(Some(length)) => text::check_length(text, *length).map(unchanged),
            Self::Choice(declaration) => text::check_choice(text, declaration).map(unchanged),
            Self::BinaryJson => number::check_in_json(text).map(unchanged),
            Self::Bytes(Some(16)) if let Ok(uuid) = Uuid::try_parse(text) => {
                Ok(Cell::Bytes(uuid.as_bytes().to_vec().into()))
            }
            Self::Bytes(length) => text::bytes(text.as_bytes(), *length),
            Self::Boolean => number::boolean(text),
            Self::BooleanOr(other) => {
                number::boolean(text).or_else(|misfit| other.fit_text(text, source).or(Err(misfit)))
            }
            Self::Integer(range) => number::integer(text, range),
            Self::Year => number::year(text),
            Self::Numeric(None) => number::parse(text).map(drop).map(unchanged),
            Self::Numeric(Some(precision)) => number::exact(text, *precision),
            Self::Float(float, precision) => number::approximate(text, *float, *precision),
            Self::Timestamp(digits) => time::timestamp(text, *digits, source),
            Self::Date => time::date(text, source),
            Self::Time(digits) => time::time_of_day(text, *digits),
            Self::WrittenTime(column) => written_time::fit(text, *column, source),
        }
    }
}
