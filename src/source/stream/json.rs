//! Looking at one JSON value without changing it.

use std::fmt;
use std::ops::Range;

use memchr::{memchr, memchr_iter, memchr2};
use serde::de::IgnoredAny;

use super::recognize;
pub use super::recognize::MAX_DEPTH;
use crate::event::skim::{Depth, Strings};

pub const ENDS_TOO_SOON: &str = "it ends too soon";

#[derive(Debug, PartialEq, Eq)]
pub enum Parsed {
    /// A valid value this many bytes long.
    Value(usize),
    /// Valid so far, and it goes on.
    Unfinished,
    Invalid(Flaw),
}

/// Why a value is not accepted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// `line` is the range of the line that has the error. The syntax is valid before it.
    Syntax {
        why: String,
        line: Range<usize>,
    },
    NotUtf8,
    /// The syntax is valid for the first `valid_bytes`.
    TooDeep {
        valid_bytes: usize,
    },
}

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Syntax { why, .. } => f.write_str(why),
            Self::NotUtf8 => f.write_str("it is not UTF-8"),
            Self::TooDeep { .. } => write!(f, "it is nested more than {MAX_DEPTH} deep"),
        }
    }
}

#[inline]
pub fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r' | b'\n')
}

/// Looks at the value that `bytes` begin with. They must not begin with white space.
#[inline]
pub fn parse(bytes: &[u8]) -> Parsed {
    match recognize::value_on_one_line(bytes) {
        Some(len) => Parsed::Value(len),
        None => parse_with_serde(bytes),
    }
}

pub fn parse_with_serde(bytes: &[u8]) -> Parsed {
    let mut values = serde_json::Deserializer::from_slice(bytes).into_iter::<IgnoredAny>();
    let value = match values.next() {
        Some(Ok(_)) => &bytes[..values.byte_offset()],
        Some(Err(error)) if !error.is_eof() => return Parsed::Invalid(syntax_flaw(bytes, &error)),
        // Input that only ever opens brackets must be refused now, not when it reaches the size limit.
        _ if is_too_deep(bytes) => return too_deep(bytes),
        _ => return Parsed::Unfinished,
    };
    if is_too_deep(value) {
        too_deep(value)
    } else if !value.is_ascii() && std::str::from_utf8(value).is_err() {
        Parsed::Invalid(Flaw::NotUtf8)
    } else {
        Parsed::Value(value.len())
    }
}

fn syntax_flaw(bytes: &[u8], error: &serde_json::Error) -> Flaw {
    let mut why = error.to_string();
    if let Some(position) = why.find(" at line ") {
        why.truncate(position);
    }
    let earlier_line_ends = memchr_iter(b'\n', bytes).take(error.line().saturating_sub(1));
    let start = earlier_line_ends.last().map_or(0, |newline| newline + 1);
    let end = memchr(b'\n', &bytes[start..]).map_or(bytes.len(), |len| start + len);
    let at = (start + error.column().saturating_sub(1)).min(end);
    if !why.contains("escape")
        && let Some(cause) = familiar_mistake(&bytes[..at], &bytes[at..end])
    {
        why = format!("{why} ({cause})");
    }
    Flaw::Syntax {
        why,
        line: start..end,
    }
}

/// Names what other languages allow and JSON does not, if that is where the parser stopped.
fn familiar_mistake(before: &[u8], rest: &[u8]) -> Option<&'static str> {
    let begins_with = |words: &[&str]| words.iter().any(|word| rest.starts_with(word.as_bytes()));
    if begins_with(&["NaN", "Infinity"]) {
        Some("JSON has no NaN or Infinity")
    } else if begins_with(&["//", "/*", "#"]) {
        Some("JSON has no comments")
    } else if begins_with(&["'"]) {
        Some("JSON's strings take double quotes")
    } else if begins_with(&["True", "False", "None"]) {
        Some("JSON has true, false and null")
    } else if begins_with(&["```"]) {
        Some("a Markdown fence is not JSON")
    } else if begins_with(&["}", "]"]) && before.trim_ascii_end().ends_with(b",") {
        Some("JSON allows no comma before a closing bracket")
    } else {
        None
    }
}

fn too_deep(valid: &[u8]) -> Parsed {
    Parsed::Invalid(Flaw::TooDeep {
        valid_bytes: valid.len(),
    })
}

#[inline]
fn is_too_deep(bytes: &[u8]) -> bool {
    // Counting brackets is much quicker than following strings, and nearly every value has few.
    if count_opening_brackets(bytes) <= MAX_DEPTH {
        return false;
    }
    let mut depth = Depth::default();
    bytes.iter().any(|byte| depth.after(*byte) > MAX_DEPTH)
}

/// Those inside strings count too.
#[inline]
fn count_opening_brackets(bytes: &[u8]) -> usize {
    let mut total = 0;
    // A count that fits in a byte lets the compiler use vector instructions.
    for part in bytes.chunks(128) {
        // `[` and `{` differ only in the bit 0x20.
        let count = part
            .iter()
            .fold(0_u8, |count, byte| count + u8::from(byte | 0x20 == b'{'));
        total += usize::from(count);
    }
    total
}

/// The numbers, `true`, `false`, `null` and any other words that stand outside strings.
pub fn bare_words(text: &str) -> impl Iterator<Item = &str> {
    let mut strings = Strings::default();
    let is_separator = move |character: char| {
        let byte = u8::try_from(character).unwrap_or(u8::MAX);
        let is_in_word = byte.is_ascii_alphanumeric() || b"+-.".contains(&byte);
        !(strings.is_outside(byte) && is_in_word)
    };
    text.split(is_separator).filter(|word| !word.is_empty())
}

/// A valid value as it is stored: untouched if it is on one line, else without the white space between its tokens.
#[inline]
pub fn on_one_line<'a>(value: &'a [u8], scratch: &'a mut Vec<u8>) -> &'a [u8] {
    if memchr2(b'\n', b'\r', value).is_none() {
        return value;
    }
    scratch.clear();
    let mut strings = Strings::default();
    for &byte in value {
        if !(strings.is_outside(byte) && is_space(byte)) {
            scratch.push(byte);
        }
    }
    scratch
}

/// The one value that `text` holds, as it would be stored.
pub fn exactly_one(text: &[u8]) -> Result<Vec<u8>, String> {
    let text = text.trim_ascii();
    match parse(text) {
        Parsed::Value(len) if len == text.len() => Ok(on_one_line(text, &mut Vec::new()).to_vec()),
        Parsed::Value(_) => Err("there is more after the first value".to_owned()),
        Parsed::Unfinished => Err(ENDS_TOO_SOON.to_owned()),
        Parsed::Invalid(flaw) => Err(flaw.to_string()),
    }
}

/// A valid value laid out for reading. Only white space changes, so numbers and escapes stay as they were written.
pub fn indented(value: &[u8]) -> Vec<u8> {
    let mut text = Vec::with_capacity(2 * value.len());
    let mut strings = Strings::default();
    let mut depth: usize = 0;
    let mut has_just_opened = false;
    for &byte in value {
        if !strings.is_outside(byte) {
            text.push(byte);
            continue;
        }
        if is_space(byte) {
            continue;
        }
        let is_closing = matches!(byte, b'}' | b']');
        if is_closing {
            depth = depth.saturating_sub(1);
        }
        // An empty object or array stays on one line.
        if is_closing != has_just_opened {
            start_line(&mut text, depth);
        }
        text.push(byte);
        has_just_opened = matches!(byte, b'{' | b'[');
        match byte {
            b'{' | b'[' => depth += 1,
            b',' => start_line(&mut text, depth),
            b':' => text.push(b' '),
            _ => {}
        }
    }
    text
}

fn start_line(text: &mut Vec<u8>, depth: usize) {
    text.push(b'\n');
    text.resize(text.len() + 2 * depth, b' ');
}
