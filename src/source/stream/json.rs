//! Looking at one JSON value without changing it.

use serde::de::IgnoredAny;

/// Deeper than this, common parsers refuse a value or run out of stack.
pub const MAX_DEPTH: usize = 128;

#[derive(Debug, PartialEq, Eq)]
pub enum Parsed {
    /// A valid value this many bytes long.
    Value(usize),
    /// Valid so far, and it goes on.
    Unfinished,
    Invalid(String),
}

#[inline]
pub fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r' | b'\n')
}

/// Looks at the value that `bytes` begin with. They must not begin with white space.
#[inline]
pub fn parse(bytes: &[u8]) -> Parsed {
    let mut values = serde_json::Deserializer::from_slice(bytes).into_iter::<IgnoredAny>();
    let value = match values.next() {
        Some(Ok(_)) => &bytes[..values.byte_offset()],
        Some(Err(why)) if !why.is_eof() => {
            let text = why.to_string();
            return Parsed::Invalid(
                text.split(" at line ")
                    .next()
                    .unwrap_or_default()
                    .to_owned(),
            );
        }
        // Input that only ever opens brackets must be refused now, not when it reaches the size limit.
        _ => {
            return if is_too_deep(bytes) {
                too_deep()
            } else {
                Parsed::Unfinished
            };
        }
    };
    if !value.is_ascii() && std::str::from_utf8(value).is_err() {
        return Parsed::Invalid("it is not UTF-8".to_owned());
    }
    if is_too_deep(value) {
        too_deep()
    } else {
        Parsed::Value(value.len())
    }
}

fn too_deep() -> Parsed {
    Parsed::Invalid(format!("it is nested more than {MAX_DEPTH} deep"))
}

/// Each byte, and whether it is outside every string.
fn outside_strings(bytes: &[u8]) -> impl Iterator<Item = (u8, bool)> {
    let mut in_string = false;
    let mut is_escaped = false;
    bytes.iter().map(move |&byte| {
        let is_outside = !in_string;
        in_string ^= byte == b'"' && !is_escaped;
        is_escaped = in_string && byte == b'\\' && !is_escaped;
        (byte, is_outside)
    })
}

/// How many brackets are open after each byte.
fn depths(bytes: &[u8]) -> impl Iterator<Item = usize> {
    outside_strings(bytes).scan(0_usize, |depth, (byte, is_outside)| {
        match byte {
            b'{' | b'[' if is_outside => *depth += 1,
            b'}' | b']' if is_outside => *depth = depth.saturating_sub(1),
            _ => {}
        }
        Some(*depth)
    })
}

#[inline]
fn is_too_deep(bytes: &[u8]) -> bool {
    // Counting brackets is much quicker than following strings, and nearly always settles it. `[` is `{` less a bit.
    let openings = |part: &[u8]| {
        usize::from(
            part.iter()
                .fold(0_u8, |count, byte| count + u8::from(byte | 0x20 == b'{')),
        )
    };
    bytes.chunks(128).map(openings).sum::<usize>() > MAX_DEPTH
        && depths(bytes).any(|depth| depth > MAX_DEPTH)
}

pub fn leaves_brackets_open(bytes: &[u8]) -> bool {
    depths(bytes).last().is_some_and(|depth| depth > 0)
}

/// A valid value as it is stored: untouched if it is on one line, else without the white space between its tokens.
#[inline]
pub fn on_one_line<'a>(value: &'a [u8], scratch: &'a mut Vec<u8>) -> &'a [u8] {
    if memchr::memchr(b'\n', value).is_none() {
        return value;
    }
    scratch.clear();
    scratch.extend(
        outside_strings(value)
            .filter(|(byte, is_outside)| !(*is_outside && is_space(*byte)))
            .map(|b| b.0),
    );
    scratch
}

/// The one value that `text` holds, as it would be stored.
pub fn exactly_one(text: &[u8]) -> Result<Vec<u8>, String> {
    let text = text.trim_ascii();
    match parse(text) {
        Parsed::Value(len) if len == text.len() => Ok(on_one_line(text, &mut Vec::new()).to_vec()),
        Parsed::Value(_) => Err("there is more after the first value".to_owned()),
        Parsed::Unfinished => Err("it ends too soon".to_owned()),
        Parsed::Invalid(why) => Err(why),
    }
}

/// A valid value laid out for reading. Only white space changes, so numbers and escapes stay as they were written.
pub fn indented(value: &[u8]) -> Vec<u8> {
    let mut tokens = outside_strings(value)
        .filter(|(byte, is_outside)| !(*is_outside && is_space(*byte)))
        .peekable();
    let mut text = Vec::with_capacity(2 * value.len());
    let mut depth: usize = 0;
    let new_line = |text: &mut Vec<u8>, depth: usize| {
        text.extend(
            [b'\n']
                .into_iter()
                .chain(std::iter::repeat_n(b' ', 2 * depth)),
        )
    };
    while let Some((byte, is_outside)) = tokens.next() {
        if is_outside && matches!(byte, b'}' | b']') {
            depth = depth.saturating_sub(1);
            new_line(&mut text, depth);
        }
        text.push(byte);
        match byte {
            _ if !is_outside => {}
            b'{' | b'[' => match tokens.next_if(|(next, _)| matches!(next, b'}' | b']')) {
                Some((closing, _)) => text.push(closing),
                None => {
                    depth += 1;
                    new_line(&mut text, depth);
                }
            },
            b',' => new_line(&mut text, depth),
            b':' => text.push(b' '),
            _ => {}
        }
    }
    text
}
