//! Skipping through the text of JSON without parsing it. Nothing here checks that it is valid.
//!
//! [`Strings`] and [`Depth`] take a byte at a time, for text that comes in pieces. The rest take it whole.

use std::borrow::Cow;

use memchr::memmem::{self, Finder};
use memchr::{memchr, memchr2, memchr3};

/// Follows JSON a byte at a time, to tell which bytes are inside strings.
#[derive(Clone, Copy, Default)]
pub struct Strings {
    is_inside: bool,
    is_escaped: bool,
}

impl Strings {
    /// Takes the next byte. An opening quote counts as outside its string, and a closing quote as inside.
    #[inline]
    pub fn is_outside(&mut self, byte: u8) -> bool {
        let was_outside = !self.is_inside;
        if byte == b'"' && !self.is_escaped {
            self.is_inside = !self.is_inside;
        }
        self.is_escaped = self.is_inside && byte == b'\\' && !self.is_escaped;
        was_outside
    }
}

/// Follows JSON a byte at a time, to count the brackets that are open.
#[derive(Default)]
pub struct Depth {
    strings: Strings,
    open: usize,
}

impl Depth {
    /// Takes the next byte, and returns how many brackets are open after it.
    #[inline]
    pub fn after(&mut self, byte: u8) -> usize {
        if self.strings.is_outside(byte) {
            match byte {
                b'{' | b'[' => self.open += 1,
                b'}' | b']' => self.open = self.open.saturating_sub(1),
                _ => {}
            }
        }
        self.open
    }
}

/// What follows the closing quote of the string that `text` is the inside of. `None` if it is not closed.
#[inline]
pub fn after_string(mut text: &[u8]) -> Option<&[u8]> {
    loop {
        let found = memchr2(b'"', b'\\', text)?;
        if text[found] == b'"' {
            return Some(&text[found + 1..]);
        }
        text = text.get(found + 2..)?;
    }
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

/// The name of a member, ready to be looked for in valid JSON.
#[derive(Debug)]
pub struct JsonKey {
    pub name: String,
    /// Finds the name in its quotes.
    quoted: Finder<'static>,
    /// Whether the name is an identifier. No closing quote has one after it, and only `\u` can spell one differently.
    is_identifier: bool,
}

impl JsonKey {
    pub fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            quoted: Finder::new(&format!("\"{name}\"")).into_owned(),
            is_identifier: name.starts_with(|first: char| first.is_ascii_alphabetic())
                && name
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'),
        }
    }

    /// The text from this key's value on. Of several values, the last counts.
    pub fn find_in<'a>(&self, object: &'a [u8]) -> Option<&'a [u8]> {
        if let Some(value) = self.jump_to_value(object) {
            return Some(value);
        }
        let mut found = None;
        let mut rest = after_mark(object);
        while rest.first() == Some(&b'"') {
            let key = leading_value(rest);
            let value = after_mark(&rest[key.len()..]);
            if self.is_spelled(key) {
                if found.is_none() && !self.may_be_in(value) {
                    return Some(value);
                }
                found = Some(value);
            }
            rest = next_item(value).unwrap_or_default();
        }
        found
    }

    /// Finds the value by searching for the name, if nothing around it leaves a doubt.
    fn jump_to_value<'a>(&self, object: &'a [u8]) -> Option<&'a [u8]> {
        if !self.is_identifier {
            return None;
        }
        let members = object.get(1..)?;
        let (before, from_name) = members.split_at(self.quoted.find(members)?);
        // With no brace before it, it is in this object. With no escape, its first quote opens a string.
        if memchr3(b'{', b'}', b'\\', before).is_some() {
            return None;
        }
        let after_name = from_name[self.quoted.needle().len()..].trim_ascii_start();
        let value = after_name.strip_prefix(b":")?.trim_ascii_start();
        (!self.may_be_in(value)).then_some(value)
    }

    fn is_spelled(&self, key: &[u8]) -> bool {
        let plain = self.quoted.needle();
        // An escape makes a spelling longer.
        if key.len() < plain.len() || !key.contains(&b'\\') {
            return key == plain;
        }
        unquote(&String::from_utf8_lossy(key)).is_ok_and(|name| name == self.name)
    }

    fn may_be_in(&self, text: &[u8]) -> bool {
        if self.quoted.find(text).is_some() {
            return true;
        }
        match memchr(b'\\', text) {
            Some(escape) if self.is_identifier => memmem::find(&text[escape..], b"\\u00").is_some(),
            escape => escape.is_some(),
        }
    }
}

/// The text from an array's element on.
pub fn element(array: &[u8], index: usize) -> Option<&[u8]> {
    let mut rest = after_mark(array);
    if rest.first() == Some(&b']') {
        return None;
    }
    for _ in 0..index {
        rest = next_item(rest)?;
    }
    Some(rest)
}

/// Skips a bracket, colon or comma, and the spaces around it.
fn after_mark(text: &[u8]) -> &[u8] {
    let rest = text.trim_ascii_start().get(1..).unwrap_or_default();
    rest.trim_ascii_start()
}

/// Skips a value and its comma. `None` if it is the last of its object or array.
fn next_item(text: &[u8]) -> Option<&[u8]> {
    let rest = text[leading_value(text).len()..].trim_ascii_start();
    Some(rest.strip_prefix(b",")?.trim_ascii_start())
}

/// The value that `text` begins with.
pub fn leading_value(text: &[u8]) -> &[u8] {
    let mut depth: usize = 0;
    let mut rest = text;
    while let [byte, after @ ..] = rest {
        match byte {
            b',' | b']' | b'}' | ..=b' ' if depth == 0 => break,
            b'"' => rest = after_string(after).unwrap_or_default(),
            b'[' | b'{' => (depth, rest) = (depth + 1, after),
            b']' | b'}' => (depth, rest) = (depth - 1, after),
            _ => rest = after,
        }
        if depth == 0 && matches!(byte, b'"' | b']' | b'}') {
            break;
        }
    }
    &text[..text.len() - rest.len()]
}
