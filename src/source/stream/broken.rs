//! Finding where broken JSON ends, so that no part of it becomes an event and no good value goes with it.
//!
//! A line that begins with a bracket begins the next value, unless what is around it shows that it is an inner one.
//! Each function returns `None` if its answer depends on input that has yet to arrive.

use memchr::memchr;

use super::json::{self, Parsed};
use super::parser::InputState;
use crate::event::skim::Strings;

/// Follows the brackets of text that need not be valid. A string ends with its line.
#[derive(Default)]
struct Brackets {
    open: Vec<u8>,
    strings: Strings,
    /// The last byte outside a string that is not white space.
    last: u8,
}

impl Brackets {
    fn of(text: &[u8]) -> Self {
        let mut brackets = Self::default();
        for byte in text {
            brackets.take(*byte);
        }
        brackets
    }

    /// Returns whether the byte is outside every string and bracket.
    fn take(&mut self, byte: u8) -> bool {
        if byte == b'\n' {
            self.strings = Strings::default();
        }
        if !self.strings.is_outside(byte) || json::is_space(byte) {
            return false;
        }
        let is_outside = self.open.is_empty();
        self.last = byte;
        match byte {
            b'{' | b'[' => self.open.push(byte),
            b'}' | b']' => drop(self.open.pop()),
            _ => {}
        }
        is_outside
    }

    /// Whether the line that `rest` begins with is a value inside these brackets.
    fn hold(&self, rest: &[u8], state: InputState) -> Option<bool> {
        match (self.open.last(), self.last) {
            (Some(b'['), b'[' | b',') | (Some(b'{'), b':') => is_inner(rest, state),
            _ => Some(false),
        }
    }
}

/// The length of the broken value that `bytes` begin with: its first line, or all the lines that it is spread over.
pub fn value_len(bytes: &[u8], state: InputState) -> Option<usize> {
    let first = first_line(bytes, state)?;
    let mut brackets = Brackets::of(first);
    let mut end = first.len();
    if !is_unfinished(first) && !goes_on_after_error(first, &brackets, &bytes[end..], state)? {
        return Some(end);
    }
    // In a document with no indentation, nothing but the brackets shows where it ends.
    let is_flat_document = matches!(
        (first.trim_ascii(), first_byte(&bytes[end..], state)?),
        (b"{", b'"') | (b"[", b'{')
    );
    loop {
        let rest = &bytes[end..];
        if is_bracket(first_byte(rest, state)?) {
            let is_in_document = is_flat_document && !brackets.open.is_empty();
            if !is_in_document && !brackets.hold(rest, state)? {
                return Some(end);
            }
        } else if rest.is_empty() {
            return Some(end);
        }
        let line = first_line(rest, state)?;
        for byte in line {
            brackets.take(*byte);
        }
        end += line.len();
    }
}

/// Where a broken element of an array ends.
pub enum ElementEnd {
    /// At this comma, or at the array's closing bracket.
    Mark(usize),
    /// At this line, which has the next element.
    NextElement(usize),
    /// The array breaks off here too.
    BreakOff(usize),
}

pub fn element_end(bytes: &[u8], state: InputState) -> Option<ElementEnd> {
    let mut brackets = Brackets::default();
    for (at, &byte) in bytes.iter().enumerate() {
        let rest = &bytes[at..];
        if is_bracket(byte) && bytes[..at].ends_with(b"\n") && !brackets.hold(rest, state)? {
            return Some(match is_inner(rest, state)? {
                true => ElementEnd::NextElement(at),
                false => ElementEnd::BreakOff(at),
            });
        }
        if brackets.take(byte) && matches!(byte, b',' | b']') {
            return Some(ElementEnd::Mark(at));
        }
    }
    (state == InputState::Ended).then_some(ElementEnd::BreakOff(bytes.len()))
}

/// Whether the line that `bytes` begin with, at a bracket, looks like a part of a larger value.
pub fn is_inner(bytes: &[u8], state: InputState) -> Option<bool> {
    let line = first_line(bytes, state)?;
    let after = &bytes[line.len()..];
    let mut brackets = Brackets::default();
    if line
        .iter()
        .any(|byte| brackets.take(*byte) && is_after_value(*byte))
    {
        return Some(true);
    }
    if brackets.open.is_empty() {
        return first_byte(after.trim_ascii_start(), state).map(is_after_value);
    }
    Some(line.trim_ascii() == b"[" || first_byte(after, state)? == b'"')
}

/// Whether the line is valid so far, and ends inside a value.
fn is_unfinished(line: &[u8]) -> bool {
    let mut rest = line;
    while let Parsed::Value(len) = json::parse(rest) {
        rest = rest[len..].trim_ascii_start();
    }
    line.ends_with(b"\n") && json::parse(rest) == Parsed::Unfinished
}

/// A line with an error of its own may still be the first of several.
fn goes_on_after_error(
    line: &[u8],
    brackets: &Brackets,
    rest: &[u8],
    state: InputState,
) -> Option<bool> {
    if !line.first().copied().is_some_and(is_bracket) || brackets.open.is_empty() {
        return Some(false);
    }
    match first_byte(rest, state)? {
        b' ' | b'\t' | b'}' | b']' => Some(true),
        b'"' => Some(matches!(brackets.last, b',' | b'{' | b'[')),
        b'{' | b'[' => brackets.hold(rest, state),
        _ => Some(false),
    }
}

/// With its newline.
fn first_line(bytes: &[u8], state: InputState) -> Option<&[u8]> {
    match memchr(b'\n', bytes) {
        Some(newline) => Some(&bytes[..=newline]),
        None => (state == InputState::Ended).then_some(bytes),
    }
}

/// The end of the input counts as a newline.
fn first_byte(bytes: &[u8], state: InputState) -> Option<u8> {
    let at_end = (state == InputState::Ended).then_some(b'\n');
    bytes.first().copied().or(at_end)
}

pub fn is_bracket(byte: u8) -> bool {
    matches!(byte, b'{' | b'[')
}

fn is_after_value(byte: u8) -> bool {
    matches!(byte, b',' | b']' | b'}')
}
