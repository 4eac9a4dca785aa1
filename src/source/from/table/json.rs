//! A row's fields as a JSON object, and its key.

use std::io::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::row::Key;
use crate::database::read::session::{Field, Form};
use crate::database::read::sql::Column;
use crate::event::skim::Strings;
use crate::source::stream::json;

#[derive(Debug, PartialEq, Eq)]
pub enum Flaw {
    TooLarge,
    /// The name of the column.
    NotText(String),
}

/// How long a field may be for its row to fit an event. Hex, and the spaces in JSON, take room that an event does not.
pub fn max_field_bytes(max_event_bytes: usize) -> usize {
    max_event_bytes.saturating_mul(2).min(1 << 30)
}

pub fn write_object(
    columns: &[Column],
    fields: &[Field<'_>],
    max_bytes: usize,
    out: &mut Vec<u8>,
) -> Result<(), Flaw> {
    out.push(b'{');
    for (index, (column, field)) in columns.iter().zip(fields).enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write_serialized(&column.name, out);
        out.push(b':');
        match *field {
            Field::Text(bytes) | Field::Blob(bytes) if bytes.len() > max_field_bytes(max_bytes) => {
                return Err(Flaw::TooLarge);
            }
            Field::Null if column.form == Form::InArray => return Err(Flaw::TooLarge),
            Field::Null => out.extend_from_slice(b"null"),
            Field::Integer(flag @ (0 | 1)) if column.form == Form::Boolean => {
                write_serialized(&(flag == 1), out)
            }
            Field::Integer(integer) => write_serialized(&integer, out),
            Field::Real(real) if real.is_finite() => write_serialized(&real, out),
            Field::Real(real) => {
                write_serialized(if real > 0.0 { "Infinity" } else { "-Infinity" }, out)
            }
            Field::Blob(bytes) => write_serialized(&STANDARD.encode(bytes), out),
            Field::Text(bytes) => {
                let text = str::from_utf8(bytes).map_err(|_| Flaw::NotText(column.name.clone()))?;
                if write_as(column.form, text, out).is_none() {
                    if column.form == Form::Hex {
                        return Err(Flaw::TooLarge);
                    }
                    write_serialized(text, out);
                }
            }
        }
    }
    out.push(b'}');
    if out.len() > max_bytes {
        Err(Flaw::TooLarge)
    } else {
        Ok(())
    }
}

fn write_serialized(value: &(impl serde::Serialize + ?Sized), out: &mut Vec<u8>) {
    serde_json::to_writer(out, value).expect("a vector takes any bytes");
}

/// Writes nothing if JSON has no such value, as for `NaN` or the date `0000-00-00`.
fn write_as(form: Form, text: &str, out: &mut Vec<u8>) -> Option<()> {
    match form {
        Form::Text => write_serialized(text, out),
        Form::Exact | Form::Double => write_number(text, out)?,
        Form::Single => write_serialized(&(text.parse::<f64>().ok()? as f32), out),
        Form::Boolean => match text {
            "true" | "1" => out.extend_from_slice(b"true"),
            "false" | "0" => out.extend_from_slice(b"false"),
            _ => return None,
        },
        Form::Time => write_time(text, out)?,
        Form::Hex => write_serialized(&STANDARD.encode(from_hex(text)?), out),
        Form::Json => write_json(text, out)?,
        Form::InArray => write_json(text.strip_prefix('[')?.strip_suffix(']')?, out)?,
    }
    Some(())
}

/// Databases also write `007`, `.5` and `5.`, which JSON does not have.
fn write_number(text: &str, out: &mut Vec<u8>) -> Option<()> {
    let are_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let (digits, exponent) = unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let is_exponent_sound = exponent.is_empty() || exponent[1..].parse::<i32>().is_ok();
    if whole.len() + fraction.len() == 0
        || !are_digits(whole)
        || !are_digits(fraction)
        || !is_exponent_sound
    {
        return None;
    }
    let sign = &text[..text.len() - unsigned.len()];
    let whole = match whole.trim_start_matches('0') {
        "" => "0",
        whole => whole,
    };
    let point = if fraction.is_empty() { "" } else { "." };
    for part in [sign, whole, point, fraction, exponent] {
        out.extend_from_slice(part.as_bytes());
    }
    Some(())
}

fn write_time(text: &str, out: &mut Vec<u8>) -> Option<()> {
    let text = text.strip_suffix("+00").unwrap_or(text);
    let (date, time) = text.split_once([' ', 'T'])?;
    let is_plain =
        date.len() == 10 && time.len() >= 8 && time.bytes().all(|it| b"0123456789:.".contains(&it));
    let written = if is_plain {
        date.parse::<jiff::civil::Date>().ok()?;
        write!(out, "\"{date}T{time}Z\"")
    } else {
        write!(out, "\"{}\"", text.parse::<jiff::Timestamp>().ok()?)
    };
    written.ok()
}

fn write_json(text: &str, out: &mut Vec<u8>) -> Option<()> {
    let mut strings = Strings::default();
    let value = json::exactly_one(text.as_bytes()).ok()?.into_iter();
    out.extend(value.filter(|byte| !(strings.is_outside(*byte) && json::is_space(*byte))));
    Some(())
}

fn from_hex(text: &str) -> Option<Vec<u8>> {
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    let pairs = text.as_bytes().chunks(2);
    pairs
        .map(|pair| Some((digit(&pair[0])? * 16 + digit(pair.get(1)?)?) as u8))
        .collect()
}

/// `None` for a value that a statement could not name exactly.
pub fn key_of(form: Form, field: Field<'_>) -> Option<Key> {
    let text = match field {
        Field::Null | Field::Real(_) => return None,
        Field::Integer(integer) => return Some(Key::Integer(integer)),
        Field::Blob(bytes) => return Some(Key::Bytes(bytes.to_vec())),
        Field::Text(bytes) => str::from_utf8(bytes).ok()?,
    };
    match form {
        Form::Exact => Some(
            text.parse()
                .map_or_else(|_| Key::Text(text.to_owned()), Key::Integer),
        ),
        Form::Text | Form::Time if !text.contains('\0') => Some(Key::Text(text.to_owned())),
        Form::Hex => from_hex(text).map(Key::Bytes),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(form: Form, text: &str) -> Result<String, Flaw> {
        let column = Column {
            name: "a".to_owned(),
            expression: String::new(),
            form,
        };
        let mut out = Vec::new();
        write_object(&[column], &[Field::Text(text.as_bytes())], 50, &mut out)?;
        Ok(String::from_utf8_lossy(&out[5..out.len() - 1]).into_owned())
    }

    #[test]
    fn each_form_becomes_json_and_what_json_lacks_stays_text() {
        for (form, text, json) in [
            (
                Form::Exact,
                "-12345678901234567890.120",
                "-12345678901234567890.120",
            ),
            (Form::Exact, "007", "7"),
            (Form::Exact, "-.5", "-0.5"),
            (Form::Exact, ".", r#"".""#),
            (Form::Double, "1.E+20", "1E+20"),
            (Form::Double, "NaN", r#""NaN""#),
            (Form::Single, "0.10000000149011612", "0.1"),
            (
                Form::Time,
                "2024-03-05 01:02:03.456789+00",
                r#""2024-03-05T01:02:03.456789Z""#,
            ),
            (
                Form::Time,
                "2024-03-05 10:02:03+09:00",
                r#""2024-03-05T01:02:03Z""#,
            ),
            (
                Form::Time,
                "0000-00-00 00:00:00",
                r#""0000-00-00 00:00:00""#,
            ),
            (Form::Time, "infinity", r#""infinity""#),
            (Form::Hex, "00fF", r#""AP8=""#),
            (Form::Json, "{\"a b\": [1.0,\n 2]}", r#"{"a b":[1.0,2]}"#),
            (Form::Json, "1,\"b\":2", r#""1,\"b\":2""#),
            (Form::InArray, r#"["[1]"]"#, r#""[1]""#),
        ] {
            assert_eq!(value(form, text).as_deref(), Ok(json));
        }
    }

    #[test]
    fn a_value_that_the_server_cut_short_is_never_stored() {
        assert_eq!(
            value(Form::Json, &format!("1{}", " ".repeat(100))),
            Err(Flaw::TooLarge)
        );
        assert_eq!(value(Form::Text, &"x".repeat(43)), Err(Flaw::TooLarge));
    }
}
