//! Telling what a file holds when no format is given.

use memchr::memrchr;

use super::parser::InputState;
use super::piece::{Piece, Sink};
use super::split::Splitter;
use crate::error::{Error, Result};
use crate::event::Format;

/// How much of a file it is judged by.
pub const HEAD_BYTES: usize = 64 << 10;

/// Whether the name says CSV. What compression and rotation add to it, as in `orders.csv.1.gz`, makes no difference.
pub fn is_table_name(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path).to_ascii_lowercase();
    let extensions = name.split('.').skip(1);
    let words = extensions.filter_map(|it| it.split(|letter: char| !letter.is_alphabetic()).next());
    let formats = words.filter(|word| matches!(*word, "csv" | "tsv") || word.contains("json"));
    matches!(formats.last(), Some("csv" | "tsv"))
}

/// Refuses a file that does not begin with an object or an array, if most of its first lines are not JSON either.
pub fn check_is_json(head: &[u8], state: InputState) -> Result<()> {
    if begins_like_json(head) {
        return Ok(());
    }
    let lines = match state {
        InputState::Open => &head[..memrchr(b'\n', head).map_or(0, |newline| newline + 1)],
        InputState::Ended => head,
    };
    let mut census = Census::default();
    Splitter::new(Format::Json, false).split(lines, InputState::Ended, &mut census);
    if census.text_lines <= census.json_lines {
        return Ok(());
    }
    let mut hint = "give --format lines or --format csv; \
                    with --format json, each line that is not JSON becomes a dead letter"
        .to_owned();
    if head.contains(&0) {
        hint += "; if it is UTF-16, give --encoding utf-16le";
    }
    Err(Error::failed("it does not look like JSON").hint(hint))
}

/// A log's `[2026-01-31 10:00]` or `[INFO]` is no array.
fn begins_like_json(text: &[u8]) -> bool {
    match text.trim_ascii_start() {
        [b'{', ..] => true,
        [b'[', rest @ ..] => matches!(rest.trim_ascii_start().first(), None | Some(b'{' | b'"')),
        _ => false,
    }
}

#[derive(Default)]
struct Census {
    json_lines: usize,
    text_lines: usize,
    /// Whether this line has a number or a word with more after it, as a line of readings has.
    has_loose_value: bool,
}

impl Sink for Census {
    fn push(&mut self, piece: Piece<'_>) {
        if !piece.ends_line {
            self.has_loose_value |= !matches!(piece.payload.first(), Some(b'{' | b'['));
            return;
        }
        let is_json = piece.problem.is_none() || begins_like_json(piece.payload);
        if is_json && !self.has_loose_value {
            self.json_lines += 1;
        } else {
            self.text_lines += 1;
        }
        self.has_loose_value = false;
    }

    fn is_full(&self) -> bool {
        false
    }
}
