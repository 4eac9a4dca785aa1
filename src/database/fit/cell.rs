//! What fitting a value gives: a cell, or the reason why there is none.

use std::borrow::Cow;

use jiff::civil::{Date, DateTime};

/// A value that its column takes unchanged.
#[derive(Debug, PartialEq)]
pub enum Cell<'a> {
    Null,
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    Integer(i64),
    /// Only a sign, digits and a point.
    Exact(Cow<'a, str>),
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

    pub fn to_static(&self) -> Cell<'static> {
        match self {
            Self::Null => Cell::Null,
            Self::Text(text) => Cell::Text(text.to_string().into()),
            Self::Bytes(bytes) => Cell::Bytes(bytes.to_vec().into()),
            Self::Integer(integer) => Cell::Integer(*integer),
            Self::Exact(digits) => Cell::Exact(digits.to_string().into()),
            Self::Float(float) => Cell::Float(*float),
            Self::Timestamp(time, digits) => Cell::Timestamp(*time, *digits),
            Self::Date(date) => Cell::Date(*date),
        }
    }
}

/// Two digits for each byte, as SQL writes them.
pub fn hex(bytes: &[u8]) -> String {
    const DIGITS: &[u8; 16] = b"0123456789abcdef";
    let halves = bytes.iter().flat_map(|byte| [byte >> 4, byte & 0xf]);
    halves
        .map(|half| char::from(DIGITS[usize::from(half)]))
        .collect()
}

/// A value that the database would refuse, or would store as something else.
#[derive(Debug, PartialEq, Eq)]
pub struct Misfit {
    pub flaw: Flaw,
    /// What is wrong, and the cure.
    pub why: String,
}

/// The kinds of misfit that some database has a code of its own for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    Null,
    WrongType,
    /// Bytes that are not UTF-8, for a column that is not binary.
    NotText,
    /// For a column of whole numbers.
    Fraction,
    OutOfRange,
    TooLong,
    /// For a column of bits with a fixed length.
    WrongLength,
    BadTime,
    TimeOutOfRange,
    /// A value of another type, for a column of a STRICT table in SQLite.
    NotStrict,
}

impl Misfit {
    pub fn new(flaw: Flaw, why: impl Into<String>) -> Self {
        Self {
            flaw,
            why: why.into(),
        }
    }

    pub fn missing() -> Self {
        let why = "it needs a value; give the event one, or leave the column out of `columns`";
        Self::new(Flaw::Null, why)
    }
}

impl Flaw {
    /// The code of standard SQL.
    #[cfg(any(feature = "odbc", feature = "postgres"))]
    pub fn sqlstate(self) -> &'static str {
        match self {
            Self::Null => "23502",
            Self::WrongType | Self::NotText | Self::NotStrict => "22018",
            Self::Fraction | Self::OutOfRange => "22003",
            Self::TooLong => "22001",
            Self::WrongLength => "22026",
            Self::BadTime => "22007",
            Self::TimeOutOfRange => "22008",
        }
    }
}
