//! The order of an upsert's versions, where SQLite keeps them as text.

use std::cmp::Ordering;

use crate::database::fit::decimal::Decimal;
use crate::database::fit::time;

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
