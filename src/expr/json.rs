//! Writing an expression's result as compact JSON. A value is spelled the same whether or not jaq made it.

use std::borrow::Cow;

use jaq_json::{Num, Val};
use serde::de::IgnoredAny;

use super::builtins::as_integer_if_whole;
use super::limits::after_string;

/// jaq's own printing is not used, since it has values that JSON lacks.
pub fn write_value(value: &Val, out: &mut Vec<u8>) -> Result<(), String> {
    match value {
        Val::Null => out.extend_from_slice(b"null"),
        Val::Bool(true) => out.extend_from_slice(b"true"),
        Val::Bool(false) => out.extend_from_slice(b"false"),
        Val::Num(number) => out.extend_from_slice(digits_of(number)?.as_bytes()),
        Val::TStr(text) | Val::BStr(text) => {
            let text = str::from_utf8(text).map_err(|_| "it gave a string that is not UTF-8")?;
            write_string(text, out);
        }
        Val::Arr(items) => {
            out.push(b'[');
            for (index, item) in items.iter().enumerate() {
                if index > 0 {
                    out.push(b',');
                }
                write_value(item, out)?;
            }
            out.push(b']');
        }
        Val::Obj(entries) => {
            out.push(b'{');
            for (index, (key, item)) in entries.iter().enumerate() {
                if !matches!(key, Val::TStr(_)) {
                    return Err("it gave an object with a key that is not a string".to_owned());
                }
                if index > 0 {
                    out.push(b',');
                }
                write_value(key, out)?;
                out.push(b':');
                write_value(item, out)?;
            }
            out.push(b'}');
        }
    }
    Ok(())
}

fn digits_of(number: &Num) -> Result<String, String> {
    match number {
        // jaq reads spellings that JSON forbids, such as `+1.5`.
        Num::Dec(digits) if serde_json::from_str::<IgnoredAny>(digits).is_err() => {
            digits_of(&Num::from_dec_str(digits))
        }
        Num::Float(float) if !float.is_finite() => {
            Err(format!("it gave {number}, which JSON cannot hold"))
        }
        _ => Ok(as_integer_if_whole(Val::Num(number.clone())).to_string()),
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
        let end = rest.len() - after_string(&rest.as_bytes()[quote + 1..]).len();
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

/// The text of a JSON string.
pub fn unquote(string: &str) -> Result<Cow<'_, str>, String> {
    match string.get(1..string.len() - 1) {
        Some(text) if !text.contains('\\') => Ok(text.into()),
        _ => serde_json::from_str::<String>(string)
            .map(Cow::Owned)
            .map_err(|why| format!("a string is not Unicode: {why}")),
    }
}
