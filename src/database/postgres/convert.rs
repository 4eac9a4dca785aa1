//! The types that only PostgreSQL has, and cells as the text that it reads.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::types::ColumnType;
use crate::database::blame::ValueSource;
use crate::database::fit::Type;
use crate::database::fit::cell::{Cell, Flaw, Misfit, hex};
use crate::database::fit::decimal::Decimal;
use crate::database::fit::value::Value;

const MAX_DIMENSIONS: usize = 6;

/// `None` is NULL.
pub type Literal<'a> = Option<Cow<'a, str>>;

pub fn literal<'a>(cell: &'a Cell<'_>) -> Literal<'a> {
    Some(match cell {
        Cell::Null => return None,
        Cell::Text(text) | Cell::Exact(text) => Cow::Borrowed(text),
        Cell::Bytes(bytes) => format!("\\x{}", hex(bytes)).into(),
        Cell::Integer(integer) => integer.to_string().into(),
        Cell::Float(float) => format!("{float:e}").into(),
        Cell::Timestamp(time, _) => time.to_string().into(),
        Cell::Date(date) => date.to_string().into(),
    })
}

pub fn fit<'a>(
    value: &'a Value<'_>,
    column_type: &ColumnType,
    source: ValueSource,
) -> Result<Cell<'a>, Misfit> {
    if let ColumnType::Common(common) = column_type {
        return common.fit(value, source);
    }
    if let Some(scalar) = value.as_scalar() {
        return Ok(fit(&scalar, column_type, source)?.to_static());
    }
    match (column_type, value) {
        (ColumnType::WithNan(_), Value::Text(text)) if is_nan_or_infinity(text) => {}
        (ColumnType::WithNan(common), _) => return common.fit(value, source),
        (_, Value::Json(json)) if let Some(text) = structure(json, column_type)? => {
            return Ok(Cell::Text(text.into()));
        }
        _ => {}
    }
    let cell = Type::Other.fit(value, source)?;
    match (column_type, &cell) {
        (ColumnType::Bits(fewest, most), Cell::Text(text)) => check_bits(text, *fewest, *most)?,
        (ColumnType::PartialInterval, Cell::Text(text)) if Decimal::parse(text).is_some() => {
            let why = "the number has no unit; write it like \"5 days\"";
            return Err(Misfit::new(Flaw::BadTime, why));
        }
        _ => {}
    }
    Ok(cell)
}

fn is_nan_or_infinity(text: &str) -> bool {
    let word = text.trim_ascii().trim_start_matches(['+', '-']);
    let known = ["nan", "inf", "infinity"];
    known.iter().any(|known| word.eq_ignore_ascii_case(known))
}

fn check_bits(text: &str, fewest: usize, most: usize) -> Result<(), Misfit> {
    let bits = match text.strip_prefix(['x', 'X']) {
        Some(hexadecimal) => hexadecimal.len() * 4,
        None => text.strip_prefix(['b', 'B']).unwrap_or(text).len(),
    };
    if (fewest..=most).contains(&bits) {
        return Ok(());
    }
    let flaw = if fewest == most {
        Flaw::WrongLength
    } else {
        Flaw::TooLong
    };
    let why = format!("the value has {bits} bits and the column {most}; change its length");
    Err(Misfit::new(flaw, why))
}

/// The text for a JSON array or object, if the type has a form of its own for it.
fn structure(json: &str, column_type: &ColumnType) -> Result<Option<String>, Misfit> {
    let mut out = String::new();
    match column_type {
        ColumnType::Array(element, delimiter) => {
            write_array(json, element, *delimiter, 1, &mut out)?
        }
        ColumnType::Composite(fields) => write_record(json, fields, &mut out)?,
        ColumnType::Hstore => write_hstore(json, &mut out)?,
        ColumnType::Range(bound) => {
            let (lower, upper): (&RawValue, &RawValue) = read(json, "an array of its two bounds")?;
            out.push('[');
            write_item(lower, bound, "", &mut out)?;
            out.push(',');
            write_item(upper, bound, "", &mut out)?;
            out.push(']');
        }
        ColumnType::Point => {
            let (x, y): (&RawValue, &RawValue) = read(json, "an array of two numbers")?;
            out = format!("({x},{y})");
        }
        _ => return Ok(None),
    }
    Ok(Some(out))
}

fn read<'a, T: serde::Deserialize<'a>>(json: &'a str, expected: &str) -> Result<T, Misfit> {
    serde_json::from_str(json)
        .map_err(|_| Misfit::new(Flaw::WrongType, format!("it takes {expected}")))
}

/// Appends a value inside another. `null` is how that one spells NULL.
fn write_item(
    json: &RawValue,
    item_type: &ColumnType,
    null: &str,
    out: &mut String,
) -> Result<(), Misfit> {
    let value = Value::from_json(json.get())
        .map_err(|why| Misfit::new(Flaw::WrongType, why.to_string()))?;
    match literal(&fit(&value, item_type, ValueSource::Event)?) {
        Some(text) => write_quoted(&text, out),
        None => out.push_str(null),
    }
    Ok(())
}

fn write_quoted(text: &str, out: &mut String) {
    out.push('"');
    for character in text.chars() {
        if matches!(character, '"' | '\\') {
            out.push('\\');
        }
        out.push(character);
    }
    out.push('"');
}

fn write_array(
    json: &str,
    element: &ColumnType,
    delimiter: u8,
    dimension: usize,
    out: &mut String,
) -> Result<(), Misfit> {
    if dimension > MAX_DIMENSIONS {
        return Err(Misfit::new(
            Flaw::WrongType,
            "an array has at most six dimensions; make the column jsonb",
        ));
    }
    let items: Vec<&RawValue> = read(json, "an array")?;
    let element_takes_arrays = matches!(
        element,
        ColumnType::Common(Type::Json)
            | ColumnType::Array(..)
            | ColumnType::Range(_)
            | ColumnType::Point
    );
    let is_array = |item: &&RawValue| item.get().starts_with('[');
    let has_dimension = !element_takes_arrays && items.iter().any(is_array);
    out.push('{');
    for (index, item) in items.iter().enumerate() {
        if index > 0 {
            out.push(delimiter.into());
        }
        if has_dimension {
            write_array(item.get(), element, delimiter, dimension + 1, out)?;
        } else {
            write_item(item, element, "NULL", out)?;
        }
    }
    out.push('}');
    if has_dimension && dimension == 1 && shape_of(json).is_none() {
        return Err(Misfit::new(
            Flaw::WrongType,
            "its inner arrays must be of one length; make the column jsonb",
        ));
    }
    Ok(())
}

/// The length in each dimension, unless the array is ragged. Some servers pad or regroup those.
fn shape_of(json: &str) -> Option<Vec<usize>> {
    let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(json) else {
        return Some(Vec::new());
    };
    let mut shapes = items.iter().map(|item| shape_of(item.get()));
    let mut shape = shapes.next().unwrap_or(Some(Vec::new()))?;
    if shapes.any(|other| other.as_ref() != Some(&shape)) {
        return None;
    }
    shape.insert(0, items.len());
    Some(shape)
}

fn write_record(
    json: &str,
    fields: &[(String, ColumnType)],
    out: &mut String,
) -> Result<(), Misfit> {
    let mut members: BTreeMap<String, &RawValue> = read(json, "an object")?;
    out.push('(');
    for (index, (name, field_type)) in fields.iter().enumerate() {
        if index > 0 {
            out.push(',');
        }
        if let Some(member) = members.remove(name) {
            write_item(member, field_type, "", out)?;
        }
    }
    out.push(')');
    match members.into_keys().next() {
        Some(name) => {
            let name = Value::Text(name.into()).excerpt();
            Err(Misfit::new(
                Flaw::WrongType,
                format!("its type has no field {name}; add it, or make the column jsonb"),
            ))
        }
        None => Ok(()),
    }
}

fn write_hstore(json: &str, out: &mut String) -> Result<(), Misfit> {
    let members: BTreeMap<String, &RawValue> = read(json, "an object")?;
    for (index, (name, member)) in members.iter().enumerate() {
        if index > 0 {
            out.push(',');
        }
        write_quoted(name, out);
        out.push_str("=>");
        write_item(member, &ColumnType::Common(Type::Text(None)), "NULL", out)?;
    }
    Ok(())
}
