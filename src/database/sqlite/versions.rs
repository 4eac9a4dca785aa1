//! The order of an upsert's versions, where SQLite keeps them as text.

use std::cmp::Ordering;

use crate::database::fit::cell::Cell;
use crate::database::fit::decimal::Decimal;
use crate::database::fit::time;

/// SQLite puts any text after any number, and text of no known form has no place in the order at all.
pub fn flaw(cell: &Cell<'_>, is_for_times: bool) -> Option<&'static str> {
    match cell {
        Cell::Integer(_) | Cell::Float(_) if is_for_times => Some(
            "a number cannot be compared with times; write it in ISO 8601, or declare the column INTEGER",
        ),
        Cell::Text(text)
            if !is_for_times && Decimal::parse(text).is_none() && time::read(text).is_err() =>
        {
            Some("it is neither a number nor a time")
        }
        _ => None,
    }
}

/// As text, "9" would follow "10", and a time would go by its zone and by the length of its fraction.
pub fn compare(left: &str, right: &str) -> Ordering {
    let billionths = |text: &str| Decimal::parse(text)?.to_integer(9);
    if let (Some(left), Some(right)) = (billionths(left), billionths(right)) {
        return left.cmp(&right);
    }
    match (time::read(left), time::read(right)) {
        (Ok(left), Ok(right)) => left.time.cmp(&right.time),
        _ => left.cmp(right),
    }
}
