//! Finding the events in a stream of bytes. This does no I/O: it is shown what has arrived, and says how much it used.

use std::ops::Range;

use memchr::{memchr, memchr_iter, memrchr};

use super::json::{self, Parsed};
use crate::event::Format;

const BOM: &[u8] = b"\xEF\xBB\xBF";

/// An event, or input that was meant to be one.
#[derive(Debug)]
pub struct Piece<'a> {
    pub payload: &'a [u8],
    /// Why it is not valid JSON, if it is not.
    pub problem: Option<&'a str>,
    /// The line that it begins on, counting from 1.
    pub first_line: u64,
    pub last_line: u64,
    /// Whether nothing else is on its last line after it.
    pub ends_line: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Place {
    TopLevel,
    /// In an array that is being split, before its first element.
    ArrayStart,
    AfterComma,
    AfterElement,
}

pub struct Splitter {
    format: Format,
    splits_arrays: bool,
    place: Place,
    /// How many newlines have been used.
    pub lines: u64,
    is_at_line_start: bool,
    values: Vec<Range<usize>>,
    scratch: Vec<u8>,
}

fn skip_space(bytes: &[u8], from: usize) -> usize {
    from + bytes[from..]
        .iter()
        .take_while(|byte| json::is_space(**byte))
        .count()
}

fn newlines(bytes: &[u8]) -> u64 {
    memchr_iter(b'\n', bytes).count() as u64
}

/// The length of the first line, with its newline. `None` if the rest of it has yet to arrive.
fn line_len(bytes: &[u8], is_last: bool) -> Option<usize> {
    memchr(b'\n', bytes)
        .map(|at| at + 1)
        .or(is_last.then_some(bytes.len()))
}

/// Where the next line that begins with `{` or `[` is.
fn next_value_line(bytes: &[u8], is_last: bool) -> Option<usize> {
    let begins_value = |at: &usize| matches!(bytes.get(*at), Some(b'{' | b'['));
    memchr_iter(b'\n', bytes)
        .map(|at| at + 1)
        .find(begins_value)
        .or(is_last.then_some(bytes.len()))
}

impl Splitter {
    pub fn new(format: Format, splits_arrays: bool) -> Self {
        Self {
            format,
            splits_arrays,
            place: Place::TopLevel,
            lines: 0,
            is_at_line_start: true,
            values: Vec::new(),
            scratch: Vec::new(),
        }
    }

    /// Gives `emit` each piece that is complete in `bytes`, and returns how many bytes that used.
    /// The rest must be shown again with more after it. With `is_last`, everything is used.
    pub fn split(
        &mut self,
        bytes: &[u8],
        is_last: bool,
        emit: &mut impl FnMut(Piece<'_>),
    ) -> usize {
        let whole_lines = if is_last {
            bytes.len()
        } else {
            memrchr(b'\n', bytes).map_or(0, |at| at + 1)
        };
        let mut used = 0;
        while used < bytes.len() || (is_last && self.place != Place::TopLevel) {
            let rest = &bytes[used..];
            let step = match (self.format, self.place) {
                (Format::Raw, _) => None,
                (Format::Lines, _) => self.text_line(rest, is_last, emit),
                (Format::Json, Place::TopLevel) => {
                    self.top_level(rest, whole_lines.saturating_sub(used), is_last, emit)
                }
                (Format::Json, _) => self.in_array(rest, is_last, emit),
            };
            let Some(step) = step else { break };
            used += step;
            self.is_at_line_start = rest[..step]
                .last()
                .map_or(self.is_at_line_start, |byte| *byte == b'\n');
        }
        if self.format == Format::Raw && is_last {
            emit(Piece {
                payload: bytes,
                problem: None,
                first_line: 1,
                last_line: 1,
                ends_line: true,
            });
            return bytes.len();
        }
        used
    }

    fn pass(&mut self, bytes: &[u8]) -> usize {
        self.lines += newlines(bytes);
        bytes.len()
    }

    fn text_line(
        &mut self,
        bytes: &[u8],
        is_last: bool,
        emit: &mut impl FnMut(Piece<'_>),
    ) -> Option<usize> {
        let line = &bytes[..line_len(bytes, is_last)?];
        let text = line.strip_suffix(b"\n").unwrap_or(line);
        let payload = text.strip_suffix(b"\r").unwrap_or(text);
        if !payload.trim_ascii().is_empty() {
            let number = self.lines + 1;
            emit(Piece {
                payload,
                problem: None,
                first_line: number,
                last_line: number,
                ends_line: true,
            });
        }
        self.lines += u64::from(text.len() < line.len());
        Some(line.len())
    }

    /// Takes the values from here to the first end of line that is not inside one. They stand or fall together.
    fn top_level(
        &mut self,
        bytes: &[u8],
        whole_lines: usize,
        is_last: bool,
        emit: &mut impl FnMut(Piece<'_>),
    ) -> Option<usize> {
        match bytes[0] {
            b'\n' | b'\r' | b' ' | b'\t' => return Some(self.pass(&bytes[..skip_space(bytes, 0)])),
            // Files that were joined together each bring their own.
            0xEF if bytes.starts_with(BOM) => return Some(BOM.len()),
            b'[' if self.splits_arrays => {
                self.place = Place::ArrayStart;
                return Some(1);
            }
            _ => {}
        }
        let lines = &bytes[..whole_lines];
        let mut at = 0;
        self.values.clear();
        loop {
            match json::parse(&lines[at..]) {
                Parsed::Value(len) => {
                    self.values.push(at..at + len);
                    at += len;
                }
                Parsed::Unfinished if !is_last => return None,
                Parsed::Unfinished => {
                    return self.broken_value(bytes, is_last, "it ends too soon", emit);
                }
                Parsed::Invalid(why) => return self.broken_value(bytes, is_last, &why, emit),
            }
            at += lines[at..]
                .iter()
                .take_while(|byte| matches!(byte, b' ' | b'\t' | b'\r'))
                .count();
            if lines.get(at).is_none_or(|byte| *byte == b'\n') {
                break;
            }
        }
        for (n, value) in self.values.iter().enumerate() {
            let raw = &lines[value.clone()];
            let first_line = self.lines + 1;
            let payload = json::on_one_line(raw, &mut self.scratch);
            if payload.len() < raw.len() {
                self.lines += newlines(raw);
            }
            let ends_line = n + 1 == self.values.len();
            emit(Piece {
                payload,
                problem: None,
                first_line,
                last_line: self.lines + 1,
                ends_line,
            });
        }
        self.lines += u64::from(at < lines.len());
        Some(lines.len().min(at + 1))
    }

    /// Decides how far the damage goes: one line, or a whole value that was spread over several.
    fn broken_value(
        &mut self,
        bytes: &[u8],
        is_last: bool,
        why: &str,
        emit: &mut impl FnMut(Piece<'_>),
    ) -> Option<usize> {
        let line = &bytes[..line_len(bytes, is_last)?];
        let last_value = self
            .values
            .iter()
            .map(|value| value.end)
            .rfind(|end| *end < line.len())
            .unwrap_or(0);
        let is_spread = match json::parse(&line[skip_space(line, last_value)..]) {
            Parsed::Unfinished if line.ends_with(b"\n") => true,
            _ if !matches!(line[0], b'{' | b'[') || !json::leaves_brackets_open(line) => false,
            // The line is wrong in itself, and may yet be the first of a pretty-printed value.
            _ => match bytes.get(line.len()) {
                Some(next) => matches!(next, b' ' | b'\t' | b'}' | b']'),
                None if is_last => false,
                None => return None,
            },
        };
        let len = if is_spread {
            next_value_line(bytes, is_last)?
        } else {
            line.len()
        };
        // What follows a line that was cut off is no clue to what is wrong with it.
        let is_cut_off = is_spread && bytes[line.len()..len].trim_ascii().is_empty();
        let why = if is_cut_off && json::parse(line) == Parsed::Unfinished {
            "it ends too soon"
        } else {
            why
        };
        Some(self.reject(&bytes[..len], why, emit))
    }

    fn reject(&mut self, bytes: &[u8], why: &str, emit: &mut impl FnMut(Piece<'_>)) -> usize {
        let kept = bytes
            .iter()
            .rposition(|byte| !matches!(byte, b'\r' | b'\n'))
            .map_or(0, |last| last + 1);
        let payload = &bytes[..kept];
        let first_line = self.lines + 1;
        emit(Piece {
            payload,
            problem: Some(why),
            first_line,
            last_line: first_line + newlines(payload),
            ends_line: !bytes.is_empty(),
        });
        self.place = Place::TopLevel;
        self.pass(bytes)
    }

    fn in_array(
        &mut self,
        bytes: &[u8],
        is_last: bool,
        emit: &mut impl FnMut(Piece<'_>),
    ) -> Option<usize> {
        let why = match (self.place, bytes.first()) {
            (_, Some(byte)) if json::is_space(*byte) => {
                return Some(self.pass(&bytes[..skip_space(bytes, 0)]));
            }
            (Place::ArrayStart | Place::AfterElement, Some(b']')) => {
                self.place = Place::TopLevel;
                return Some(1);
            }
            (Place::AfterElement, Some(b',')) => {
                self.place = Place::AfterComma;
                return Some(1);
            }
            (Place::AfterElement, Some(_)) => "expected `,` or `]`".to_owned(),
            _ => {
                // A number or a word at the very end may be only the first part of one.
                let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
                match json::parse(
                    &bytes[..bytes
                        .iter()
                        .rposition(|byte| !is_word(byte))
                        .map_or(0, |at| at + 1)],
                ) {
                    Parsed::Value(len) => return Some(self.element(&bytes[..len], emit)),
                    Parsed::Unfinished if !is_last => return None,
                    Parsed::Unfinished => "it ends too soon".to_owned(),
                    Parsed::Invalid(why) => why,
                }
            }
        };
        // An array that was cut off between elements leaves the next line's value whole.
        let is_next_value =
            self.place == Place::AfterElement && matches!(bytes.first(), Some(b'{' | b'['));
        let len = if is_next_value && self.is_at_line_start {
            0
        } else {
            next_value_line(bytes, is_last)?
        };
        Some(self.reject(&bytes[..len], &format!("the array breaks off: {why}"), emit))
    }

    fn element(&mut self, raw: &[u8], emit: &mut impl FnMut(Piece<'_>)) -> usize {
        let first_line = self.lines + 1;
        self.pass(raw);
        self.place = Place::AfterElement;
        let payload = json::on_one_line(raw, &mut self.scratch);
        emit(Piece {
            payload,
            problem: None,
            first_line,
            last_line: self.lines + 1,
            ends_line: false,
        });
        raw.len()
    }
}
