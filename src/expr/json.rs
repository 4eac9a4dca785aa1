//! Writing a value as compact JSON. It is spelled the same whether or not jaq made it.

use std::borrow::Cow;
use std::io::{self, Write};

use jaq_json::{Num, Val};

use super::number::{digits_of, respelled};
use crate::event::skim::{leading_value, unquote};

/// jq's errors quote a value whole up to this size. Of a longer one they quote the start.
const MAX_QUOTED_BYTES: usize = 14;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Style {
    /// Numbers keep their spelling. NaN, infinity and bytes that are not UTF-8 are errors.
    Exact,
    /// As jq writes it.
    Jq,
}

/// Writes an expression's result.
pub fn write_value(value: &Val, out: &mut Vec<u8>) -> Result<(), String> {
    write(value, Style::Exact, out).map_err(|why| why.to_string())
}

/// What `tojson` gives.
pub fn to_text(value: &Val) -> String {
    let mut text = Vec::new();
    write(value, Style::Jq, &mut text).expect("a Vec takes every write");
    String::from_utf8(text).expect("JSON is UTF-8")
}

/// A value as jq's errors name it, such as `number (5)`.
pub fn describe(value: &Val) -> String {
    let mut buffer = [0; MAX_QUOTED_BYTES];
    let mut cursor = io::Cursor::new(&mut buffer[..]);
    let (length, ellipsis) = match write(value, Style::Jq, &mut cursor) {
        Ok(()) => (cursor.position() as usize, ""),
        Err(_) => (MAX_QUOTED_BYTES - "...".len(), "..."),
    };
    let whole_characters = buffer[..length].utf8_chunks().next();
    let quoted = whole_characters.map_or("", |chunk| chunk.valid());
    format!("{} ({quoted}{ellipsis})", type_of(value))
}

pub fn type_of(value: &Val) -> &'static str {
    match value {
        Val::Null => "null",
        Val::Bool(_) => "boolean",
        Val::Num(_) => "number",
        Val::TStr(_) | Val::BStr(_) => "string",
        Val::Arr(_) => "array",
        Val::Obj(_) => "object",
    }
}

fn write(value: &Val, style: Style, out: &mut impl Write) -> io::Result<()> {
    match value {
        Val::Null => out.write_all(b"null"),
        Val::Bool(true) => out.write_all(b"true"),
        Val::Bool(false) => out.write_all(b"false"),
        Val::Num(Num::Float(float)) if !float.is_finite() && style == Style::Exact => {
            let message = format!("it gave {value}, which JSON cannot hold");
            Err(io::Error::other(message))
        }
        Val::Num(Num::Dec(digits)) if style == Style::Jq => {
            out.write_all(respelled(digits).as_deref().unwrap_or(digits).as_bytes())
        }
        Val::Num(number) => out.write_all(digits_of(number).as_bytes()),
        Val::TStr(bytes) | Val::BStr(bytes) => {
            let text = match (str::from_utf8(bytes), style) {
                (Ok(text), _) => Cow::Borrowed(text),
                (Err(_), Style::Jq) => String::from_utf8_lossy(bytes),
                (Err(_), Style::Exact) => {
                    return Err(io::Error::other("it gave a string that is not UTF-8"));
                }
            };
            Ok(serde_json::to_writer(out, &text)?)
        }
        Val::Arr(items) => {
            out.write_all(b"[")?;
            for (index, item) in items.iter().enumerate() {
                if index > 0 {
                    out.write_all(b",")?;
                }
                write(item, style, out)?;
            }
            out.write_all(b"]")
        }
        Val::Obj(entries) => {
            out.write_all(b"{")?;
            for (index, (key, item)) in entries.iter().enumerate() {
                if index > 0 {
                    out.write_all(b",")?;
                }
                write(key, style, out)?;
                out.write_all(b":")?;
                write(item, style, out)?;
            }
            out.write_all(b"}")
        }
    }
}

pub fn write_string(text: &str, out: &mut Vec<u8>) {
    serde_json::to_writer(out, text).expect("a Vec takes every write");
}

/// Copies valid JSON without its spaces and needless escapes.
pub fn write_compact(json: &str, out: &mut Vec<u8>) -> Result<(), String> {
    let mut rest = json;
    while let Some(quote) = rest.find('"') {
        write_without_spaces(&rest[..quote], out);
        let end = quote + leading_value(&rest.as_bytes()[quote..]).len();
        let string = &rest[quote..end];
        if string.contains('\\') {
            write_string(&unquote(string)?, out);
        } else {
            out.extend_from_slice(string.as_bytes());
        }
        rest = &rest[end..];
    }
    write_without_spaces(rest, out);
    Ok(())
}

fn write_without_spaces(text: &str, out: &mut Vec<u8>) {
    out.extend(text.bytes().filter(|byte| !byte.is_ascii_whitespace()));
}
