//! Text and bytes.

use super::cell::{Cell, Flaw, Misfit};
use super::decimal::Decimal;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Length {
    Chars(usize),
    /// `char(n)`, to which spaces at the end mean nothing.
    PaddedChars(usize),
    Bytes(usize),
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
    Err(Misfit::new(Flaw::TooLong, why))
}

pub fn bytes(bytes: &[u8], length: Option<usize>) -> Result<Cell<'_>, Misfit> {
    match length {
        Some(length) if length != bytes.len() => {
            let why = format!("it takes exactly {length} bytes; make the column varbinary");
            Err(Misfit::new(Flaw::TooLong, why))
        }
        _ => Ok(Cell::Bytes(bytes.into())),
    }
}

/// MySQL takes a number that is no member for a member's position.
pub fn check_choice(text: &str, declaration: &str) -> Result<(), Misfit> {
    if Decimal::parse(text).is_none() || declaration.contains(&format!("'{text}'")) {
        return Ok(());
    }
    Err(Misfit::new(
        Flaw::WrongType,
        "it is not one of the column's members",
    ))
}
