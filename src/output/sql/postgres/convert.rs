//! Values as the text that PostgreSQL reads for a type.
//!
//! The server refuses most of what does not fit. What it would round, cut short or misread without
//! a word is refused here.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::times;
use super::types::ColumnType;
use crate::output::sql::shared::blame::Misfit;
use crate::output::sql::shared::decimal::Decimal;
use crate::output::sql::shared::fit::{
    Float, TOO_LONG, check_float, check_length, check_precision,
};
use crate::output::sql::shared::value::Value;

const BAD_INTERVAL: &str = "22007";
const WRONG_LENGTH: &str = "22026";
const BAD_TEXT: &str = "22P02";
const MAX_DIMENSIONS: usize = 6;

/// `None` is NULL.
pub type Literal<'a> = Option<Cow<'a, [u8]>>;

pub fn convert<'a>(value: &'a Value<'_>, column_type: &ColumnType) -> Result<Literal<'a>, Misfit> {
    let takes_json_text = matches!(
        column_type,
        ColumnType::Json | ColumnType::Text(_) | ColumnType::Bytes
    );
    if !takes_json_text && let Some(scalar) = value.as_scalar() {
        let literal = convert(&scalar, column_type)?;
        return Ok(literal.map(|bytes| bytes.into_owned().into()));
    }
    let text: &str = match (value, column_type) {
        (Value::Null, _) => return Ok(None),
        (Value::Bytes(bytes), ColumnType::Bytes) => return Ok(Some(hex(bytes).into())),
        (Value::Bytes(bytes), _) => return Ok(Some(Cow::Borrowed(bytes))),
        (Value::Bool(true), ColumnType::Integer | ColumnType::Numeric(_)) => "1",
        (Value::Bool(false), ColumnType::Integer | ColumnType::Numeric(_)) => "0",
        (Value::Bool(true), _) => "true",
        (Value::Bool(false), _) => "false",
        (Value::Number(text) | Value::Text(text) | Value::Json(text), _) => text,
    };
    let rewritten = match (value, column_type) {
        (Value::Text(_), ColumnType::Json) => {
            Some(serde_json::Value::from(text).to_string().into())
        }
        (_, ColumnType::Json) => None,
        (_, ColumnType::Bytes) => Some(hex(text.as_bytes())),
        (_, ColumnType::Time(time_type)) => {
            times::convert(text, *time_type)?.map(String::into_bytes)
        }
        (Value::Json(json), _) if !takes_json_text => structure(json, column_type)?,
        _ => scalar(text, column_type)?.map(String::into_bytes),
    };
    Ok(Some(
        rewritten.map_or(Cow::Borrowed(text.as_bytes()), Cow::Owned),
    ))
}

fn hex(bytes: &[u8]) -> Vec<u8> {
    const DIGITS: &[u8; 16] = b"0123456789abcdef";
    let mut text = b"\\x".to_vec();
    for byte in bytes {
        text.push(DIGITS[usize::from(byte >> 4)]);
        text.push(DIGITS[usize::from(byte & 0xf)]);
    }
    text
}

/// The text to send, if that is not `text` itself.
fn scalar(text: &str, column_type: &ColumnType) -> Result<Option<String>, Misfit> {
    match column_type {
        ColumnType::Text(Some(length)) => return check_length(text, *length).map(|()| None),
        ColumnType::Bits(fewest, most) => return check_bits(text, *fewest, *most).map(|()| None),
        ColumnType::Text(None) | ColumnType::Other => return Ok(None),
        _ => {}
    }
    let Some(number) = Decimal::parse(text) else {
        return Ok(None);
    };
    match column_type {
        ColumnType::Integer if number.scale() > 0 => Err(Misfit::new(
            BAD_TEXT,
            "it takes whole numbers; round the value, or make the column numeric",
        )),
        ColumnType::Integer | ColumnType::Boolean => {
            Ok(number.to_integer(0).map(|integer| integer.to_string()))
        }
        ColumnType::Numeric(Some(precision)) => {
            check_precision(text, &number, *precision).map(|()| None)
        }
        ColumnType::Real => check_float(text, &number, Float::Single).map(|()| None),
        ColumnType::Double => check_float(text, &number, Float::Double).map(|()| None),
        ColumnType::PartialInterval => Err(Misfit::new(
            BAD_INTERVAL,
            "the number has no unit; write it like \"5 days\"",
        )),
        _ => Ok(None),
    }
}

fn check_bits(text: &str, fewest: usize, most: usize) -> Result<(), Misfit> {
    let bits = match text.strip_prefix(['x', 'X']) {
        Some(hexadecimal) => hexadecimal.len() * 4,
        None => text.strip_prefix(['b', 'B']).unwrap_or(text).len(),
    };
    if (fewest..=most).contains(&bits) {
        return Ok(());
    }
    let code = if fewest == most {
        WRONG_LENGTH
    } else {
        TOO_LONG
    };
    let why = format!("the value has {bits} bits and the column {most}; change its length");
    Err(Misfit::new(code, why))
}

/// The text for a JSON array or object, if the type has a form of its own for it.
fn structure(json: &str, column_type: &ColumnType) -> Result<Option<Vec<u8>>, Misfit> {
    let mut out = Vec::new();
    match column_type {
        ColumnType::Array(element, delimiter) => {
            write_array(json, element, *delimiter, 1, &mut out)?
        }
        ColumnType::Composite(fields) => write_record(json, fields, &mut out)?,
        ColumnType::Hstore => write_hstore(json, &mut out)?,
        ColumnType::Range(bound) => {
            let (lower, upper): (&RawValue, &RawValue) = read(json, "an array of its two bounds")?;
            out.push(b'[');
            write_item(lower, bound, "", &mut out)?;
            out.push(b',');
            write_item(upper, bound, "", &mut out)?;
            out.push(b']');
        }
        ColumnType::Point => {
            let (x, y): (&RawValue, &RawValue) = read(json, "an array of two numbers")?;
            out = format!("({x},{y})").into();
        }
        _ => return Ok(None),
    }
    Ok(Some(out))
}

fn read<'a, T: serde::Deserialize<'a>>(json: &'a str, expected: &str) -> Result<T, Misfit> {
    serde_json::from_str(json).map_err(|_| Misfit::new(BAD_TEXT, format!("it takes {expected}")))
}

/// Appends a value inside another. `null` is how that one spells NULL.
fn write_item(
    json: &RawValue,
    item_type: &ColumnType,
    null: &str,
    out: &mut Vec<u8>,
) -> Result<(), Misfit> {
    let value =
        Value::from_json(json.get()).map_err(|why| Misfit::new(BAD_TEXT, why.to_string()))?;
    match convert(&value, item_type)? {
        Some(text) => write_quoted(&text, out),
        None => out.extend_from_slice(null.as_bytes()),
    }
    Ok(())
}

fn write_quoted(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    for byte in text {
        if matches!(byte, b'"' | b'\\') {
            out.push(b'\\');
        }
        out.push(*byte);
    }
    out.push(b'"');
}

fn write_array(
    json: &str,
    element: &ColumnType,
    delimiter: u8,
    dimension: usize,
    out: &mut Vec<u8>,
) -> Result<(), Misfit> {
    if dimension > MAX_DIMENSIONS {
        return Err(Misfit::new(
            BAD_TEXT,
            "an array has at most six dimensions; make the column jsonb",
        ));
    }
    let items: Vec<&RawValue> = read(json, "an array")?;
    let element_takes_arrays = matches!(
        element,
        ColumnType::Json | ColumnType::Array(..) | ColumnType::Range(_) | ColumnType::Point
    );
    let is_array = |item: &&RawValue| item.get().starts_with('[');
    let has_dimension = !element_takes_arrays && items.iter().any(is_array);
    out.push(b'{');
    for (index, item) in items.iter().enumerate() {
        if index > 0 {
            out.push(delimiter);
        }
        if has_dimension {
            write_array(item.get(), element, delimiter, dimension + 1, out)?;
        } else {
            write_item(item, element, "NULL", out)?;
        }
    }
    out.push(b'}');
    if has_dimension && dimension == 1 && shape_of(json).is_none() {
        return Err(Misfit::new(
            BAD_TEXT,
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
    out: &mut Vec<u8>,
) -> Result<(), Misfit> {
    let mut members: BTreeMap<String, &RawValue> = read(json, "an object")?;
    out.push(b'(');
    for (index, (name, field_type)) in fields.iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        if let Some(member) = members.remove(name) {
            write_item(member, field_type, "", out)?;
        }
    }
    out.push(b')');
    match members.into_keys().next() {
        Some(name) => {
            let name = Value::Text(name.into()).excerpt();
            Err(Misfit::new(
                BAD_TEXT,
                format!("its type has no field {name}; add it, or make the column jsonb"),
            ))
        }
        None => Ok(()),
    }
}

fn write_hstore(json: &str, out: &mut Vec<u8>) -> Result<(), Misfit> {
    let members: BTreeMap<String, &RawValue> = read(json, "an object")?;
    for (index, (name, member)) in members.iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write_quoted(name.as_bytes(), out);
        out.extend_from_slice(b"=>");
        write_item(member, &ColumnType::Text(None), "NULL", out)?;
    }
    Ok(())
}
