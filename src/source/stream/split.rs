//! Finding the events in a stream of bytes. This does no I/O: it is shown what has arrived, and says how much it used.

use memchr::{memchr, memrchr};

use super::broken::{self, ElementEnd};
use super::csv::CsvTable;
use super::json::{self, ENDS_TOO_SOON, Parsed};
use super::multiline::Joiner;
use super::parser::{InputState, Parser};
use super::piece::{Piece, Sink, Split};
use super::text::{BOM, count_newlines};
use crate::event::Format;

/// What finds the events, where the format alone does not say.
pub enum Layout {
    Plain,
    Table(CsvTable),
    Multiline(Joiner),
}

/// What the next byte of JSON input is part of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum SplitState {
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
    place: SplitState,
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
            place: SplitState::TopLevel,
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
        self.place == SplitState::TopLevel && self.is_at_line_start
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
        while !unused.bytes.is_empty() || (unused.has_ended() && self.place != SplitState::TopLevel)
        {
            if sink.is_full() {
                return Split::interrupted(bytes.len() - unused.bytes.len());
            }
            let step = match (self.format, self.place) {
                (Format::Lines, _) => self.text_line(unused, sink),
                (_, SplitState::TopLevel) => self.top_level(unused, sink),
                (_, SplitState::SharedLine(len)) => {
                    Some(self.shared_line(&unused.bytes[..len], sink))
                }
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
                self.place = SplitState::ArrayStart;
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
            self.place = SplitState::SharedLine(end);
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
            0 => SplitState::TopLevel,
            left => SplitState::SharedLine(left),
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
            ends_line: self.place == SplitState::TopLevel,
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
        let broken = &unused.bytes[..broken::value_len(unused.bytes, unused.state)?];
        // For a line that was cut off, the parser's complaint would be about a later line.
        let is_one_line = broken[line.len()..].trim_ascii().is_empty();
        let is_cut_off =
            is_one_line && line.ends_with(b"\n") && json::parse(line) == Parsed::Unfinished;
        self.place = SplitState::TopLevel;
        let why = if is_cut_off { ENDS_TOO_SOON } else { why };
        Some(self.reject(broken, why, !broken.is_empty(), sink))
    }

    fn reject(&mut self, bytes: &[u8], why: &str, ends_line: bool, sink: &mut impl Sink) -> usize {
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
            ends_line,
        });
        self.consume(bytes)
    }

    fn in_array(&mut self, unused: Unused<'_>, sink: &mut impl Sink) -> Option<usize> {
        match (self.place, unused.bytes.first()) {
            (_, Some(byte)) if json::is_space(*byte) => Some(self.consume_space(unused.bytes)),
            (SplitState::ArrayStart | SplitState::AfterElement, Some(b']')) => {
                self.place = SplitState::TopLevel;
                Some(1)
            }
            (SplitState::AfterElement, Some(b',')) => {
                self.place = SplitState::AfterComma;
                Some(1)
            }
            (SplitState::AfterElement, Some(_)) => {
                self.broken_element(unused, "expected `,` or `]`", sink)
            }
            _ => self.element(unused, sink),
        }
    }

    fn element(&mut self, unused: Unused<'_>, sink: &mut impl Sink) -> Option<usize> {
        let bytes = &unused.bytes[..unused.whole_words];
        match self.parser.parse(bytes, self.position, unused.state) {
            Parsed::Value(len) => {
                self.place = SplitState::AfterElement;
                self.push_value(&bytes[..len], sink);
                Some(len)
            }
            Parsed::Unfinished => None,
            Parsed::Invalid(flaw) => self.broken_element(unused, &flaw.to_string(), sink),
        }
    }

    /// Rejects one element. The array goes on after it, unless it was cut off.
    fn broken_element(
        &mut self,
        unused: Unused<'_>,
        why: &str,
        sink: &mut impl Sink,
    ) -> Option<usize> {
        let bytes = unused.bytes;
        let lacks_comma = self.place == SplitState::AfterElement
            && bytes.first().copied().is_some_and(broken::is_bracket);
        let end = if !lacks_comma {
            broken::element_end(bytes, unused.state)?
        } else if self.is_at_line_start && !broken::is_inner(bytes, unused.state)? {
            ElementEnd::BreakOff(0)
        } else {
            ElementEnd::NextElement(0)
        };
        let (len, place) = match end {
            // No element is there, so the mark itself is the mistake.
            ElementEnd::Mark(0) if bytes[0] == b']' => (1, SplitState::TopLevel),
            ElementEnd::Mark(0) => (1, SplitState::AfterComma),
            ElementEnd::Mark(len) => (
                bytes[..len].trim_ascii_end().len().max(1),
                SplitState::AfterElement,
            ),
            ElementEnd::NextElement(len) => (len, SplitState::AfterComma),
            ElementEnd::BreakOff(len) => {
                self.place = SplitState::TopLevel;
                let why = format!("the array breaks off: {why}");
                return Some(self.reject(&bytes[..len], &why, len > 0, sink));
            }
        };
        self.place = place;
        Some(self.reject(&bytes[..len], why, false, sink))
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

/// How much white space, other than newlines, `bytes` begin with.
#[inline]
fn count_blanks(bytes: &[u8]) -> usize {
    let is_blank = |byte: &&u8| matches!(byte, b' ' | b'\t' | b'\r');
    bytes.iter().take_while(is_blank).count()
}
