//! Finding a part of JSON that is known to be valid, by skipping through its text.

use memchr::memmem::{self, Finder};
use memchr::{memchr, memchr3};

use super::json::unquote;
use super::limits::after_string;

#[derive(Debug)]
pub struct Key {
    pub name: String,
    /// Finds the name in its quotes.
    quoted: Finder<'static>,
    /// Whether the name is an identifier. No closing quote has one after it, and only `\u` can spell one differently.
    is_identifier: bool,
}

impl Key {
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
            b'"' => rest = after_string(after),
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
