//! Parsing the values of one input in turn, in linear time even when many of them are broken.
//!
//! A line that is cut off, like `{"id":7,"data":`, makes the lines after it look like part of its value, so parsing it
//! may read far ahead before it fails. Reading goes on at the next line, which may be cut off too. To avoid reading the
//! same bytes once for each such line, the parser remembers its last failure. For a value that begins inside the failed
//! one, it follows the brackets alone, and goes on from where it got to for the value before.
//!
//! A value that is valid itself, but has something invalid after it on its line, is still parsed whole before it is
//! rejected. Such values can nest, so at worst a byte is parsed once for each of the `MAX_DEPTH` levels around it.

use std::collections::VecDeque;

use super::json::{self, ENDS_TOO_SOON, Flaw, MAX_DEPTH, Parsed};
use crate::event::skim::Strings;

/// Whether more of the input may follow the bytes that are shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputState {
    Open,
    Ended,
}

/// Every position is an offset in the whole input.
#[derive(Default)]
pub struct Parser {
    /// The failed value had valid syntax up to here.
    valid_end: u64,
    /// Its syntax error, if it had one, is between `valid_end` and here.
    error_end: u64,
    syntax_error: Option<String>,
    /// How far brackets have been followed, and where those that are open there are.
    scanned: u64,
    open_brackets: VecDeque<u64>,
    strings: Strings,
    /// How many bytes were read by parses that failed, and by following brackets.
    pub wasted_bytes: usize,
}

impl Parser {
    /// Looks at the value that `bytes` begin with, at `position`. Once the input has ended, none is unfinished.
    #[inline]
    pub fn parse(&mut self, bytes: &[u8], position: u64, state: InputState) -> Parsed {
        if position < self.valid_end
            && let Some(flaw) = self.known_flaw(bytes, position)
        {
            return Parsed::Invalid(flaw);
        }
        let flaw = match json::parse(bytes) {
            Parsed::Invalid(flaw) => flaw,
            Parsed::Unfinished if state == InputState::Ended => Flaw::Syntax {
                why: ENDS_TOO_SOON.to_owned(),
                line: bytes.len()..bytes.len(),
            },
            parsed => return parsed,
        };
        self.remember(&flaw, position);
        Parsed::Invalid(flaw)
    }

    fn remember(&mut self, flaw: &Flaw, position: u64) {
        let (valid_bytes, read_bytes, syntax_error) = match flaw {
            Flaw::Syntax { why, line } => (line.start, line.end, Some(why)),
            Flaw::TooDeep { valid_bytes } => (*valid_bytes, *valid_bytes, None),
            Flaw::NotUtf8 => return,
        };
        self.wasted_bytes += read_bytes;
        let valid_end = position + valid_bytes as u64;
        if valid_bytes == 0 || valid_end < self.valid_end {
            return;
        }
        self.valid_end = valid_end;
        self.error_end = position + read_bytes as u64;
        self.syntax_error = syntax_error.cloned();
        self.scanned = position;
        self.open_brackets.clear();
    }

    /// The flaw of a value that begins inside the failed one, if its brackets show that it has one.
    fn known_flaw(&mut self, bytes: &[u8], position: u64) -> Option<Flaw> {
        if !matches!(bytes.first(), Some(b'{' | b'[')) {
            return None;
        }
        if position >= self.scanned {
            self.scanned = position + 1;
            self.open_brackets.clear();
            self.open_brackets.push_back(position);
            self.strings = Strings::default();
        }
        while self.open_brackets.front()? < &position {
            self.open_brackets.pop_front();
        }
        if self.open_brackets.front()? != &position {
            return None;
        }
        while self.open_brackets.len() <= MAX_DEPTH {
            let scanned_bytes = (self.scanned - position) as usize;
            if self.scanned >= self.error_end {
                // The value is still open at the error, so the error is its own too.
                return Some(Flaw::Syntax {
                    why: self.syntax_error.clone()?,
                    line: (self.valid_end - position) as usize..scanned_bytes,
                });
            }
            self.scan(*bytes.get(scanned_bytes)?);
            if self.open_brackets.is_empty() {
                return None;
            }
        }
        let valid_bytes = (self.scanned.min(self.valid_end) - position) as usize;
        Some(Flaw::TooDeep { valid_bytes })
    }

    fn scan(&mut self, byte: u8) {
        if self.strings.is_outside(byte) {
            if matches!(byte, b'{' | b'[') {
                self.open_brackets.push_back(self.scanned);
            } else if matches!(byte, b'}' | b']') {
                self.open_brackets.pop_back();
            }
        }
        self.scanned += 1;
        self.wasted_bytes += 1;
    }
}
