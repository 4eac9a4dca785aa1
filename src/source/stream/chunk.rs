//! Encoding pieces of input as events, and noting how far into the input each one reaches.

use std::collections::BTreeMap;

use super::options::{InputPosition, ReadOptions};
use super::piece::{Piece, Sink};
use crate::error::{Error, Kind, Result};
use crate::event::{Fault, Format, Id, Meta, Reason};
use crate::queue::Frames;

/// A chunk needs memory for each event besides its bytes, which matters when events are tiny.
const MAX_CHUNK_EVENTS: usize = 50_000;

/// A sign that input is not what the options say. Each is worth one warning in a run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mismatch {
    Encoding,
    Format,
    LineEndings,
    Multiline,
}

/// The events for one commit.
#[derive(Default)]
pub struct Chunk {
    pub frames: Frames,
    /// For each frame, how far the input is stored once it is.
    pub marks: Vec<InputPosition>,
    /// How far the input is stored once they all are, counting blank lines after them.
    pub end: InputPosition,
    /// The last line after which a reader that knew nothing of the earlier ones could go on splitting arrays.
    pub line_between_arrays: Option<u64>,
    /// The messages of the invalid ones.
    pub problems: Vec<String>,
    /// A warning about the first of each kind.
    pub mismatches: BTreeMap<Mismatch, String>,
    pub input_bytes: u64,
    /// Set on the last chunk: how the input ended.
    pub ending: Option<Result<()>>,
}

/// When a chunk is full. It is checked after each event.
#[derive(Clone, Copy)]
pub enum ChunkLimit {
    /// Once its encoded events take this many bytes, or number [`MAX_CHUNK_EVENTS`].
    Bytes(usize),
    /// Once it has this many events, or an invalid one.
    #[cfg(feature = "serve")]
    ValidEvents(usize),
}

impl Chunk {
    /// Whether it has exactly one event, and that is a JSON array.
    pub fn is_one_array(&self) -> bool {
        if self.frames.len() != 1 {
            return false;
        }
        let event = self.frames.event(0);
        event.meta.format == Format::Json && event.payload.starts_with(b"[")
    }

    pub(super) fn clear(&mut self) {
        self.frames.clear();
        self.marks.clear();
        self.line_between_arrays = None;
        self.problems.clear();
        self.mismatches.clear();
        self.input_bytes = 0;
        self.ending = None;
    }

    #[inline]
    pub(super) fn has_reached(&self, limit: ChunkLimit) -> bool {
        match limit {
            ChunkLimit::Bytes(max) => {
                self.frames.byte_len() >= max || self.frames.len() >= MAX_CHUNK_EVENTS
            }
            #[cfg(feature = "serve")]
            ChunkLimit::ValidEvents(max) => self.frames.len() >= max || !self.problems.is_empty(),
        }
    }
}

/// Adds the pieces of one input to a chunk.
pub struct Encoder<'a> {
    pub chunk: &'a mut Chunk,
    pub limit: ChunkLimit,
    pub options: &'a ReadOptions,
    /// The metadata of the next event, but for its id.
    pub meta: &'a mut Meta,
    pub input_name: &'a str,
    /// The lines of the inputs before this one.
    pub lines_before: u64,
    /// The position after the last piece.
    pub position: InputPosition,
    /// Set if a piece is too large. No more are taken after that.
    pub refusal: Option<Error>,
}

impl Sink for Encoder<'_> {
    #[inline]
    fn push(&mut self, piece: Piece<'_>) {
        if !self.options.splits_arrays && self.position.events == 0 {
            // A resumed run skips lines unparsed, so a position must not name a line in the middle of a value.
            self.position.lines = self.lines_before + piece.first_line - 1;
        }
        let after = self.position_after(&piece);
        if after > self.options.skip {
            if piece.payload.len() > self.options.max_event_bytes {
                self.refusal = Some(too_large(self.input_name, piece.first_line, self.options));
                return;
            }
            self.meta.id = Id::at(self.meta.enqueued_at);
            if self.options.numbers_parts {
                self.meta.part = self.position.lines ^ self.position.events.rotate_left(32);
            }
            match self.flaw_in(&piece) {
                None => self.chunk.frames.push(0, self.meta, piece.payload),
                Some(flaw) => self.push_dead_letter(&piece, &flaw),
            }
            if piece.problem.is_some() || self.options.format == Format::Lines {
                self.look_for_mismatch(&piece);
            }
            self.chunk.marks.push(after);
        }
        self.position = after;
    }

    #[inline]
    fn is_full(&self) -> bool {
        self.refusal.is_some() || self.chunk.has_reached(self.limit)
    }
}

impl Encoder<'_> {
    #[inline]
    fn position_after(&self, piece: &Piece<'_>) -> InputPosition {
        let line = self.lines_before + piece.last_line;
        let (lines, events) = if piece.ends_line {
            (line, 0)
        } else if self.options.splits_arrays && self.position.lines != line - 1 {
            (line - 1, 1)
        } else {
            (self.position.lines, self.position.events + 1)
        };
        InputPosition { lines, events }
    }

    /// For a line of text, or a piece that is invalid.
    fn look_for_mismatch(&mut self, piece: &Piece<'_>) {
        let Some((mismatch, advice)) = self.mismatch_in(piece) else {
            return;
        };
        let warning = || format!("{} line {} {advice}", self.input_name, piece.first_line);
        self.chunk
            .mismatches
            .entry(mismatch)
            .or_insert_with(warning);
    }

    fn mismatch_in(&self, piece: &Piece<'_>) -> Option<(Mismatch, &'static str)> {
        let payload = piece.payload;
        if self.options.encoding.is_none()
            && (memchr::memchr(0, payload).is_some() || str::from_utf8(payload).is_err())
        {
            let advice = "has NULs or is not UTF-8; if it is text, name its encoding, \
                          as in --encoding windows-1252 or --encoding utf-16le";
            return Some((Mismatch::Encoding, advice));
        }
        if let Some(pattern) = &self.options.multiline
            && self.chunk.marks.is_empty()
            && piece.last_line > piece.first_line
            && let Some(line) = payload.split(|byte| *byte == b'\n').next()
            && !pattern.is_match(line)
        {
            let advice = "begins an event of several lines, but does not match --multiline; \
                          check that the pattern matches the first line of each event";
            return Some((Mismatch::Multiline, advice));
        }
        // A file with no newline is all on its first line, and one in another format is wrong from there on.
        if piece.first_line > 1 || self.options.csv.is_some() {
            return None;
        }
        if piece.last_line == 1 && payload.trim_ascii().contains(&b'\r') {
            let advice = "has carriage returns that end no line; \
                          if they should, pass it through tr '\\r' '\\n'";
            return Some((Mismatch::LineEndings, advice));
        }
        if piece.problem.is_some() && !matches!(payload.first(), Some(b'{' | b'[')) {
            let advice =
                "does not look like JSON; for other input, give --format lines or --format csv";
            return Some((Mismatch::Format, advice));
        }
        None
    }

    /// Why the piece is no event, as the end of a sentence about its line.
    #[inline]
    fn flaw_in(&self, piece: &Piece<'_>) -> Option<String> {
        if let Some(why) = piece.problem {
            let expected = match self.options.csv {
                Some(_) => "a valid row",
                None => "valid JSON",
            };
            return Some(format!("is not {expected}: {why}"));
        }
        // The decoder puts U+FFFD for what it cannot read. UTF-8 does not pass through it.
        let encoding = self
            .options
            .encoding
            .filter(|it| *it != encoding_rs::UTF_8)?;
        memchr::memmem::find(piece.payload, "\u{fffd}".as_bytes())?;
        let name = encoding.name();
        Some(format!(
            "is not {name}: it has bytes that stand for no character"
        ))
    }

    fn push_dead_letter(&mut self, piece: &Piece<'_>, flaw: &str) {
        let message = format!("{} line {} {flaw}", self.input_name, piece.first_line);
        let mut meta = self.meta.clone();
        meta.format = Format::Lines;
        meta.die(Fault::new(Reason::Invalid, &message));
        self.chunk.frames.push(0, &meta, piece.payload);
        self.chunk.problems.push(message);
    }
}

pub fn too_large(input_name: &str, line: u64, options: &ReadOptions) -> Error {
    let place = if options.format == Format::Raw {
        input_name.to_owned()
    } else {
        format!("{input_name} line {line}")
    };
    let max = bytesize::ByteSize(options.max_event_bytes as u64);
    let hint = if options.csv.is_some() {
        "look for a quote that is never closed, or raise max_event_size in spool.toml"
    } else if options.multiline.is_some() {
        "check that --multiline matches the first line of each event, or raise max_event_size"
    } else if options.format == Format::Json && !options.splits_arrays {
        "raise max_event_size in spool.toml, or use --split-arrays if it is an array of events"
    } else {
        "raise max_event_size in spool.toml"
    };
    let message = format!("{place}: the event is larger than max_event_size ({max})");
    Error::new(Kind::TooLarge, message).hint(hint)
}
