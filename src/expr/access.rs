//! Reading a part of a value: `.[key]` and `.[from:to]`.

use std::ops::Range;

use jaq_core::ValT as _;
use jaq_json::{Map, Val};
use jaq_std::ValT as _;

use super::json::type_of;

pub fn index(value: &Val, key: &Val) -> Result<Val, String> {
    match (value, key) {
        (Val::Obj(fields), Val::TStr(_)) => Ok(fields.get(key).cloned().unwrap_or_default()),
        (Val::Arr(items), Val::Num(_)) => {
            let item = position(key, items.len()).and_then(|position| items.get(position));
            Ok(item.cloned().unwrap_or_default())
        }
        (Val::Null, Val::TStr(_) | Val::Num(_) | Val::Obj(_)) => Ok(Val::Null),
        (Val::Arr(_) | Val::TStr(_), Val::Obj(bounds)) => slice(value, bounds_in(bounds)),
        (Val::Arr(items), Val::Arr(part)) => Ok(occurrences(items, part).map(Val::from).collect()),
        _ => Err(cannot_index(value, key)),
    }
}

pub fn cannot_index(value: &Val, key: &Val) -> String {
    match key {
        Val::TStr(_) => format!("Cannot index {} with string {key}", type_of(value)),
        _ => format!("Cannot index {} with {}", type_of(value), type_of(key)),
    }
}

/// Where a number points in an array. A negative one counts from the end. It may point past the end, but not before the start.
pub fn position(number: &Val, length: usize) -> Option<usize> {
    let number = number.as_f64()?.trunc();
    let from_start = if number < 0.0 {
        number + length as f64
    } else {
        number
    };
    (from_start >= 0.0).then_some(from_start as usize)
}

/// Where `part` begins in `items`. Occurrences may overlap.
pub fn occurrences<'a, T: PartialEq>(items: &'a [T], part: &'a [T]) -> impl Iterator<Item = usize> {
    (0..items.len()).filter(move |start| !part.is_empty() && items[*start..].starts_with(part))
}

/// The ends of a slice, as they were written.
pub type Bounds<'a> = Range<Option<&'a Val>>;

/// In a path, a slice is an object with the keys `start` and `end`.
pub fn bounds_in(key: &Map) -> Bounds<'_> {
    key.get(&Val::utf8_str("start"))..key.get(&Val::utf8_str("end"))
}

pub fn slice(value: &Val, bounds: Bounds<'_>) -> Result<Val, String> {
    match value {
        Val::Null => Ok(Val::Null),
        Val::Arr(items) => Ok(items[span(bounds, items.len())?].iter().cloned().collect()),
        Val::TStr(text) => {
            let Range { start, end } = span(bounds, count_characters(text))?;
            let characters = Some(&Val::from(start))..Some(&Val::from(end));
            let part = value.clone().range(characters);
            part.map_err(|error| error.to_string())
        }
        _ => Err(format!("Cannot index {} with object", type_of(value))),
    }
}

/// The positions that a slice covers. Bounds with fractions widen it.
pub fn span(bounds: Bounds<'_>, length: usize) -> Result<Range<usize>, String> {
    let length = length as f64;
    let place = |bound: Option<&Val>, default: f64| match bound.filter(|bound| **bound != Val::Null)
    {
        None => Ok(default),
        Some(bound) => match bound.as_f64() {
            None => Err("Start and end indices of an array slice must be numbers".to_owned()),
            Some(number) if number.is_nan() => Ok(default),
            Some(number) if number < 0.0 => Ok((number + length).max(0.0)),
            Some(number) => Ok(number.min(length)),
        },
    };
    let start = place(bounds.start, 0.0)?.floor() as usize;
    let end = place(bounds.end, length)?.ceil() as usize;
    Ok(start..end.max(start))
}

pub fn count_characters(text: &[u8]) -> usize {
    let is_first_byte = |byte: &&u8| **byte & 0xC0 != 0x80;
    text.iter().filter(is_first_byte).count()
}
