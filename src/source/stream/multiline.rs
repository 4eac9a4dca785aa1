//! Joining lines into events, such as a log message with its stack trace.

use memchr::memchr;

use super::parser::InputState;
use super::piece::{Piece, Sink, Split};
use crate::expr::LazyRegex;

pub struct Joiner {
    /// Matches the lines that begin an event.
    first_line: LazyRegex,
    /// The event so far, with plain newlines. Its input stays unused until the event is whole.
    text: Vec<u8>,
    /// How much of `text` comes before the blank lines at its end.
    kept_bytes: usize,
    joined_bytes: usize,
    joined_lines: u64,
    /// The number of the last line that is not blank.
    last_line: u64,
}

impl Joiner {
    pub fn new(first_line: LazyRegex) -> Self {
        Self {
            first_line,
            text: Vec::new(),
            kept_bytes: 0,
            joined_bytes: 0,
            joined_lines: 0,
            last_line: 0,
        }
    }

    /// Whether an event is waiting to see if the next line continues it.
    pub fn holds_event(&self) -> bool {
        self.joined_bytes > 0
    }

    /// As [`super::split::Splitter::split`]. `lines` counts the newlines that are used.
    pub fn split(
        &mut self,
        bytes: &[u8],
        state: InputState,
        lines: &mut u64,
        sink: &mut impl Sink,
    ) -> Split {
        let mut used = 0;
        while used < bytes.len() {
            if sink.is_full() {
                return Split::interrupted(used);
            }
            let rest = &bytes[used + self.joined_bytes..];
            let line = match memchr(b'\n', rest) {
                Some(newline) => &rest[..=newline],
                None if state == InputState::Ended => rest,
                None => break,
            };
            let text = line.strip_suffix(b"\n").unwrap_or(line);
            let text = text.strip_suffix(b"\r").unwrap_or(text);
            if self.holds_event() && (line.is_empty() || self.first_line.is_match(text)) {
                used += self.give_event(lines, sink);
            } else if self.holds_event() || !text.trim_ascii().is_empty() {
                self.join(line, text, *lines);
            } else {
                used += line.len();
                *lines += u64::from(line.ends_with(b"\n"));
            }
        }
        Split::done(used)
    }

    fn join(&mut self, line: &[u8], text: &[u8], lines_before_event: u64) {
        self.text.extend_from_slice(text);
        if !text.trim_ascii().is_empty() {
            self.kept_bytes = self.text.len();
            self.last_line = lines_before_event + self.joined_lines + 1;
        }
        self.text.push(b'\n');
        self.joined_bytes += line.len();
        self.joined_lines += u64::from(line.ends_with(b"\n"));
    }

    /// Returns how many bytes of input the event took.
    fn give_event(&mut self, lines: &mut u64, sink: &mut impl Sink) -> usize {
        sink.push(Piece {
            payload: &self.text[..self.kept_bytes],
            problem: None,
            first_line: *lines + 1,
            last_line: self.last_line,
            ends_line: true,
        });
        self.text.clear();
        *lines += std::mem::take(&mut self.joined_lines);
        std::mem::take(&mut self.joined_bytes)
    }
}
