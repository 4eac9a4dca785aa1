//! Finding the events in a stream of bytes. This does no I/O: it is shown what has arrived, and says how much it used.

use memchr::{memchr, memchr_iter, memrchr};

use super::csv::Table;
use super::json::{self, ENDS_TOO_SOON, Parsed};
use super::multiline::Joiner;
use super::parser::{InputState, Parser};
use super::piece::{Piece, Sink, Split};
use super::text::{BOM, count_newlines};
use crate::event::Format;

/// What finds the events, where the format alone does not say.
pub enum Layout {
    Plain,
    Table(Table),
    Multiline(Joiner),
}

/// What the next byte of JSON input is part of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Place {
    TopLevel,
    /// Among several values that share a line. This many more bytes of them have been found valid.
    SharedLine(usize),
    /// In an array that is being split, before its first element.
    ArrayStart,
    AfterComma,
    AfterElement,
}

/// The input that has arrived and is not used yet.
#[derive(Clone, Copy)]
struct Unused<'a> {
    bytes: &'a [u8],
    state: InputState,
    /// How many of the bytes are whole lines.
    whole_lines: usize,
    /// How many of the bytes come before any number or word at their end, which may be incomplete.
    whole_words: usize,
}

impl<'a> Unused<'a> {
    fn has_ended(self) -> bool {
        self.state == InputState::Ended
    }

    #[inline]
    fn after(self, used: usize) -> Self {
        Self {
            bytes: &self.bytes[used..],
            state: self.state,
            whole_lines: self.whole_lines.saturating_sub(used),
            whole_words: self.whole_words.saturating_sub(used),
        }
    }

    /// The first line, with its newline. `None` if the rest of it has yet to arrive.
    #[inline]
    fn first_line(self) -> Option<&'a [u8]> {
        match memchr(b'\n', self.bytes) {
            Some(newline) => Some(&self.bytes[..=newline]),
            None => self.all(),
        }
    }

    /// Everything before the next line that begins with `{` or `[`. `None` if that has yet to arrive.
    fn up_to_next_value(self) -> Option<&'a [u8]> {
        let mut newlines = memchr_iter(b'\n', self.bytes);
        match newlines.find(|newline| begins_with_bracket(&self.bytes[newline + 1..])) {
            Some(newline) => Some(&self.bytes[..=newline]),
            None => self.all(),
        }
    }

    /// The rest of the input. `None` if more may arrive.
    fn all(self) -> Option<&'a [u8]> {
        match self.state {
            InputState::Open => None,
            InputState::Ended => Some(self.bytes),
        }
    }
}

/// Each step returns how many bytes it used, or `None` if it needs more. It gives the sink at most one piece.
pub struct Splitter {
    format: Format,
    splits_arrays: bool,
    pub layout: Layout,
    place: Place,
    /// How many newlines have been used.
    pub lines: u64,
    /// How many bytes have been used.
    position: u64,
    is_at_line_start: bool,
    pub parser: Parser,
    scratch: Vec<u8>,
}

impl Splitter {
    pub fn new(format: Format, splits_arrays: bool) -> Self {
        Self {
            format,
            splits_arrays,
            layout: Layout::Plain,
            place: Place::TopLevel,
            lines: 0,
            position: 0,
            is_at_line_start: true,
            parser: Parser::default(),
            scratch: Vec::new(),
        }
    }

    /// Whether the next lines may be passed over unparsed. Those of a split array must be parsed, or the elements after
    /// them would not be known as elements.
    pub fn can_skip_lines(&self) -> bool {
        match &self.layout {
            Layout::Table(table) => table.can_skip_lines(),
            _ => !self.splits_arrays,
        }
    }

    /// Whether what has been used ends with a newline that is outside any array.
    pub fn is_between_arrays(&self) -> bool {
        self.place == Place::TopLevel && self.is_at_line_start
    }

    pub fn holds_multiline_event(&self) -> bool {
        matches!(&self.layout, Layout::Multiline(joiner) if joiner.holds_event())
    }

    /// Gives `sink` each piece that is complete in `bytes`, until it is full.
    ///
    /// What is not used must be shown again. Once the input has ended, only a full sink leaves anything unused.
    pub fn split(&mut self, bytes: &[u8], state: InputState, sink: &mut impl Sink) -> Split {
        match &mut self.layout {
            Layout::Table(table) => return table.split(bytes, state, &mut self.lines, sink),
            Layout::Multiline(joiner) => return joiner.split(bytes, state, &mut self.lines, sink),
            Layout::Plain if self.format == Format::Raw => return split_raw(bytes, state, sink),
            Layout::Plain => {}
        }
        let mut unused = self.survey(bytes, state);
        while !unused.bytes.is_empty() || (unused.has_ended() && self.place != Place::TopLevel) {
            if sink.is_full() {
                return Split::interrupted(bytes.len() - unused.bytes.len());
            }
            let step = match (self.format, self.place) {
                (Format::Lines, _) => self.text_line(unused, sink),
                (_, Place::TopLevel) => self.top_level(unused, sink),
                (_, Place::SharedLine(len)) => Some(self.shared_line(&unused.bytes[..len], sink)),
                _ => self.in_array(unused, sink),
            };
            let Some(used) = step else { break };
            if used > 0 {
                self.is_at_line_start = unused.bytes[used - 1] == b'\n';
            }
            self.position += used as u64;
            unused = unused.after(used);
        }
        Split::done(bytes.len() - unused.bytes.len())
    }

    fn survey<'a>(&self, bytes: &'a [u8], state: InputState) -> Unused<'a> {
        let whole_lines = match state {
            InputState::Open => memrchr(b'\n', bytes).map_or(0, |newline| newline + 1),
            InputState::Ended => bytes.len(),
        };
        let mut whole_words = bytes.len();
        if self.splits_arrays {
            let is_in_word = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
            whole_words -= bytes.iter().rev().take_while(is_in_word).count();
        }
        Unused {
            bytes,
            state,
            whole_lines,
            whole_words,
        }
    }

    /// Counts the lines in `bytes`, and returns their length.
    fn consume(&mut self, bytes: &[u8]) -> usize {
        self.lines += count_newlines(bytes);
        bytes.len()
    }

    fn consume_space(&mut self, bytes: &[u8]) -> usize {
        let spaces = bytes.iter().take_while(|byte| json::is_space(**byte));
        self.consume(&bytes[..spaces.count()])
    }

    fn text_line(&mut self, unused: Unused<'_>, sink: &mut impl Sink) -> Option<usize> {
        let line = unused.first_line()?;
        let text = line.strip_suffix(b"\n").unwrap_or(line);
        let payload = text.strip_suffix(b"\r").unwrap_or(text);
        if !payload.trim_ascii().is_empty() {
            sink.push(Piece {
                payload,
                problem: None,
                first_line: self.lines + 1,
                last_line: self.lines + 1,
                ends_line: true,
            });
        }
        if text.len() < line.len() {
            self.lines += 1;
        }
        Some(line.len())
    }

    /// Checks the values up to the first end of line that is not inside one. If any is invalid, none is an event.
    fn top_level(&mut self, unused: Unused<'_>, sink: &mut impl Sink) -> Option<usize> {
        match unused.bytes[0] {
            b'\n' | b'\r' | b' ' | b'\t' => return Some(self.consume_space(unused.bytes)),
            // Files that were joined together may each begin with a byte order mark.
            0xEF if unused.bytes.starts_with(BOM) => return Some(BOM.len()),
            b'[' if self.splits_arrays => {
                self.place = Place::ArrayStart;
                return Some(1);
            }
            _ => {}
        }
        let lines = &unused.bytes[..unused.whole_lines];
        let mut start = 0;
        let (end, line_end) = loop {
            let position = self.position + start as u64;
            let end = match self.parser.parse(&lines[start..], position, unused.state) {
                Parsed::Value(len) => start + len,
                Parsed::Unfinished => return None,
                Parsed::Invalid(flaw) => return self.broken_value(unused, &flaw.to_string(), sink),
            };
            let next = end + count_blanks(&lines[end..]);
            if lines.get(next).is_none_or(|byte| *byte == b'\n') {
                break (end, next);
            }
            start = next;
        };
        if start > 0 {
            // A line may hold millions of values, so they are given out in steps of their own.
            self.place = Place::SharedLine(end);
            return Some(0);
        }
        self.push_value(&lines[..end], sink);
        if line_end == lines.len() {
            return Some(line_end);
        }
        self.lines += 1;
        Some(line_end + 1)
    }

    /// Takes the first of `values`, which are all valid.
    fn shared_line(&mut self, values: &[u8], sink: &mut impl Sink) -> usize {
        let Parsed::Value(len) = json::parse(values) else {
            unreachable!("the values on this line were found valid");
        };
        let used = len + count_blanks(&values[len..]);
        self.place = match values.len() - used {
            0 => Place::TopLevel,
            left => Place::SharedLine(left),
        };
        self.push_value(&values[..len], sink);
        used
    }

    /// `self.place` must already be the place after the value.
    #[inline]
    fn push_value(&mut self, value: &[u8], sink: &mut impl Sink) {
        let first_line = self.lines + 1;
        let payload = json::on_one_line(value, &mut self.scratch);
        if payload.len() < value.len() {
            self.lines += count_newlines(value);
        }
        sink.push(Piece {
            payload,
            problem: None,
            first_line,
            last_line: self.lines + 1,
            ends_line: self.place == Place::TopLevel,
        });
    }

    /// Rejects one line, or a whole value that was spread over several.
    fn broken_value(
        &mut self,
        unused: Unused<'_>,
        why: &str,
        sink: &mut impl Sink,
    ) -> Option<usize> {
        let line = unused.first_line()?;
        if !continues_on_next_line(line, unused)? {
            return Some(self.reject(line, why, sink));
        }
        let broken = unused.up_to_next_value()?;
        // For a line that was cut off, the parser's complaint would be about a later line.
        let is_one_line = broken[line.len()..].trim_ascii().is_empty();
        if is_one_line && json::parse(line) == Parsed::Unfinished {
            return Some(self.reject(broken, ENDS_TOO_SOON, sink));
        }
        Some(self.reject(broken, why, sink))
    }

    fn reject(&mut self, bytes: &[u8], why: &str, sink: &mut impl Sink) -> usize {
        let mut payload = bytes;
        while let [rest @ .., b'\r' | b'\n'] = payload {
            payload = rest;
        }
        let first_line = self.lines + 1;
        sink.push(Piece {
            payload,
            problem: Some(why),
            first_line,
            last_line: first_line + count_newlines(payload),
            ends_line: !bytes.is_empty(),
        });
        self.place = Place::TopLevel;
        self.consume(bytes)
    }

    fn in_array(&mut self, unused: Unused<'_>, sink: &mut impl Sink) -> Option<usize> {
        match (self.place, unused.bytes.first()) {
            (_, Some(byte)) if json::is_space(*byte) => Some(self.consume_space(unused.bytes)),
            (Place::ArrayStart | Place::AfterElement, Some(b']')) => {
                self.place = Place::TopLevel;
                Some(1)
            }
            (Place::AfterElement, Some(b',')) => {
                self.place = Place::AfterComma;
                Some(1)
            }
            (Place::AfterElement, Some(_)) => {
                self.broken_array(unused, "expected `,` or `]`", sink)
            }
            _ => self.element(unused, sink),
        }
    }

    fn element(&mut self, unused: Unused<'_>, sink: &mut impl Sink) -> Option<usize> {
        let bytes = &unused.bytes[..unused.whole_words];
        match self.parser.parse(bytes, self.position, unused.state) {
            Parsed::Value(len) => {
                self.place = Place::AfterElement;
                self.push_value(&bytes[..len], sink);
                Some(len)
            }
            Parsed::Unfinished => None,
            Parsed::Invalid(flaw) => self.broken_array(unused, &flaw.to_string(), sink),
        }
    }

    fn broken_array(
        &mut self,
        unused: Unused<'_>,
        why: &str,
        sink: &mut impl Sink,
    ) -> Option<usize> {
        // If the array was cut off between elements, the value on the next line is kept whole.
        let is_at_next_value = self.place == Place::AfterElement
            && self.is_at_line_start
            && begins_with_bracket(unused.bytes);
        let broken = if is_at_next_value {
            &[]
        } else {
            unused.up_to_next_value()?
        };
        Some(self.reject(broken, &format!("the array breaks off: {why}"), sink))
    }
}

/// The whole input is one event.
fn split_raw(bytes: &[u8], state: InputState, sink: &mut impl Sink) -> Split {
    let mut used_bytes = 0;
    if state == InputState::Ended {
        sink.push(Piece {
            payload: bytes,
            problem: None,
            first_line: 1,
            last_line: 1,
            ends_line: true,
        });
        used_bytes = bytes.len();
    }
    Split::done(used_bytes)
}

/// Whether the broken value on the first line goes on after it. `None` if that depends on input yet to arrive.
fn continues_on_next_line(line: &[u8], unused: Unused<'_>) -> Option<bool> {
    let mut rest = line;
    loop {
        match json::parse(rest) {
            Parsed::Value(len) => rest = &rest[len + count_blanks(&rest[len..])..],
            Parsed::Unfinished if line.ends_with(b"\n") => return Some(true),
            _ => break,
        }
    }
    if !begins_with_bracket(line) || !json::leaves_brackets_open(line) {
        return Some(false);
    }
    // The line has an error of its own, and may still be the first of a pretty-printed value.
    match unused.bytes.get(line.len()) {
        Some(next) => Some(matches!(next, b' ' | b'\t' | b'}' | b']')),
        None if unused.has_ended() => Some(false),
        None => None,
    }
}

fn begins_with_bracket(bytes: &[u8]) -> bool {
    matches!(bytes.first(), Some(b'{' | b'['))
}

/// How much white space, other than newlines, `bytes` begin with.
#[inline]
fn count_blanks(bytes: &[u8]) -> usize {
    let is_blank = |byte: &&u8| matches!(byte, b' ' | b'\t' | b'\r');
    bytes.iter().take_while(is_blank).count()
}
