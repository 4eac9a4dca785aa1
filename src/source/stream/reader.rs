//! Reading files and pipes into chunks of encoded events, without ever holding more than a chunk and one event.

use std::collections::VecDeque;
use std::time::Duration;

use memchr::{memchr, memchr_iter, memrchr};

use super::chunk::{Chunk, ChunkLimit, Encoder, too_large};
use super::csv::{CsvTable, Wait};
use super::format::{HEAD_BYTES, check_is_json};
use super::input::{End, Input, Source};
use super::multiline::Joiner;
use super::options::{InputPosition, ReadOptions};
use super::parser::InputState;
use super::split::{Layout, Splitter};
use crate::error::Result;
use crate::event::{Format, Meta};
use crate::sys::pipes;

const FIRST_READ_BYTES: usize = 8 << 10;
const MAX_READ_BYTES: usize = 256 << 10;
/// How long to wait for more of a large value before trying to parse what has come.
const WAIT_FOR_REST: Duration = Duration::from_millis(20);
/// A multi-line event is taken as whole when nothing has followed it for this long.
pub const MULTILINE_WAIT: Duration = Duration::from_secs(5);
/// How far an unfinished event may be over the limit, for what surrounds it on its line.
const SLACK_BYTES: usize = 4 << 10;
/// A pretty-printed value may be this many times larger than the limit, because its indentation is not stored.
const INDENTATION_FACTOR: usize = 4;

/// The source that is being read.
struct Stream {
    input: Input,
    state: InputState,
    splitter: Splitter,
    /// Whether the last byte read was in the middle of a line.
    is_in_line: bool,
    /// Whether the buffer may hold events that did not fit in the last chunk.
    has_backlog: bool,
    /// Whether all that a growing file holds so far has been read.
    is_drained: bool,
    /// Whether the writer has been silent for [`MULTILINE_WAIT`].
    is_quiet: bool,
    /// Whether it is a file whose start has yet to show that it is JSON.
    may_be_text: bool,
}

pub struct Reader {
    sources: VecDeque<Source>,
    stream: Option<Stream>,
    options: ReadOptions,
    meta: Meta,
    /// `buffer[start..end]` is the input that has been read and not used yet.
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    /// How much the last read asked for.
    read_bytes: usize,
    /// The lines of the sources before this one.
    lines_before: u64,
    position: InputPosition,
}

impl Reader {
    pub fn new(sources: Vec<Source>, options: ReadOptions) -> Self {
        let mut meta = Meta::new(options.format, options.labels.clone());
        meta.periodic = options.periodic;
        Self {
            sources: sources.into(),
            stream: None,
            options,
            meta,
            buffer: Vec::new(),
            start: 0,
            end: 0,
            read_bytes: 0,
            lines_before: 0,
            position: InputPosition::default(),
        }
    }

    /// Fills `chunk` until it reaches `limit`, the input ends, or there are events and reading on would mean waiting.
    pub fn fill(&mut self, chunk: &mut Chunk, limit: ChunkLimit) {
        chunk.clear();
        while chunk.ending.is_none() && !chunk.has_reached(limit) {
            if !chunk.frames.is_empty() && self.may_have_to_wait() {
                break;
            }
            if self.stream.is_none() && self.sources.is_empty() {
                chunk.ending = Some(Ok(()));
            } else if let Err(error) = self.advance(chunk, limit) {
                chunk.ending = Some(Err(error));
            }
        }
        chunk.end = match chunk.ending {
            // The input may have had fewer lines than were to be skipped.
            Some(Ok(())) => self.position,
            _ => self.position.max(self.options.skip),
        };
    }

    fn may_have_to_wait(&self) -> bool {
        match (&self.stream, self.sources.front()) {
            (Some(stream), _) => {
                !stream.has_backlog && !stream.input.is_readable_within(Duration::ZERO)
            }
            // Opening a named pipe waits for its writer.
            (None, Some(Source::File(path))) => !path.is_file(),
            (None, Some(Source::Stdin(file))) => !pipes::is_readable_within(file, Duration::ZERO),
            (None, _) => false,
        }
    }

    /// Opens the next source, or takes events from the open one, reading from it first if need be.
    fn advance(&mut self, chunk: &mut Chunk, limit: ChunkLimit) -> Result<()> {
        let Some(mut stream) = self.stream.take() else {
            return self.open_next();
        };
        if !stream.has_backlog {
            stream.is_quiet = stream.splitter.holds_multiline_event()
                && stream.input.stays_quiet_for(MULTILINE_WAIT);
            if !stream.is_quiet {
                let before = stream.input.progress_bytes();
                self.read_more(&mut stream)?;
                chunk.input_bytes += stream.input.progress_bytes() - before;
            }
            if std::mem::take(&mut stream.may_be_text) {
                check_is_json(self.unused(), stream.state)
                    .map_err(|refusal| refusal.context(&stream.input.name))?;
            }
            self.skip_lines(&mut stream);
        }
        self.split(&mut stream, chunk, limit)?;
        stream.has_backlog = stream.has_backlog || self.gives_up_on_quote(&mut stream)?;
        if stream.has_backlog {
            self.stream = Some(stream);
            return Ok(());
        }
        let lines = self.lines_before + self.lines_used(&stream);
        self.position = self.position.max(InputPosition { lines, events: 0 });
        if stream.state == InputState::Ended || stream.splitter.is_between_arrays() {
            chunk.line_between_arrays = Some(lines);
        }
        if stream.state == InputState::Ended {
            self.lines_before = lines;
            return Ok(());
        }
        if self.is_unfinished_event_too_large() {
            let line = stream.splitter.lines + 1;
            return Err(too_large(&stream.input.name, line, &self.options));
        }
        if !stream.is_drained {
            self.stream = Some(stream);
        }
        Ok(())
    }

    /// Asks a table about a quote that is still open, once there is no more to read or no room for it.
    fn gives_up_on_quote(&self, stream: &mut Stream) -> Result<bool> {
        let Layout::Table(table) = &mut stream.splitter.layout else {
            return Ok(false);
        };
        let wait = if self.is_unfinished_event_too_large() {
            Wait::Overfull
        } else if stream.is_quiet {
            Wait::Paused
        } else if stream.is_drained {
            Wait::Brief
        } else {
            return Ok(false);
        };
        let outcome = table.gives_up_on_quote(self.unused(), stream.splitter.lines, wait);
        outcome.map_err(|refusal| refusal.context(&stream.input.name))
    }

    fn open_next(&mut self) -> Result<()> {
        let Some(mut source) = self.sources.pop_front() else {
            return Ok(());
        };
        if let Some(name) = &self.options.file_label {
            self.meta.labels = self.options.labels.clone();
            if let Source::File(path) = &source {
                let path = std::path::absolute(path).unwrap_or_else(|_| path.clone());
                self.meta
                    .labels
                    .insert(name.clone(), path.display().to_string());
            }
        }
        let mut splitter = Splitter::new(self.options.format, self.options.splits_arrays);
        let mut header = None;
        let is_remainder = matches!(source, Source::Remainder(_));
        let mut is_new_file = !matches!(source, Source::Bytes { .. });
        if let Source::Remainder(remainder) = &mut source {
            splitter.lines = remainder.lines_before;
            self.position.lines = remainder.lines_before;
            header = remainder.header.take();
            is_new_file =
                remainder.lines_before == 0 && self.options.skip == InputPosition::default();
        }
        let input = Input::open(source, &self.options)?;
        self.options.choose_format(&input.name);
        let is_assumed_json = self.options.is_format_assumed && self.options.csv.is_none();
        if let Some(options) = &self.options.csv {
            splitter.layout = Layout::Table(CsvTable::new(options.clone(), header, is_remainder));
        } else if let Some(first_line) = &self.options.multiline {
            splitter.layout = Layout::Multiline(Joiner::new(first_line.clone()));
        }
        self.stream = Some(Stream {
            may_be_text: is_assumed_json && is_new_file && !input.is_pipe(),
            input,
            state: InputState::Open,
            splitter,
            is_in_line: false,
            has_backlog: false,
            is_drained: false,
            is_quiet: false,
        });
        Ok(())
    }

    /// A raw source counts as one line, and so does a last line with no newline.
    fn lines_used(&self, stream: &Stream) -> u64 {
        match stream.state {
            InputState::Ended if self.options.format == Format::Raw => 1,
            InputState::Ended if stream.is_in_line => stream.splitter.lines + 1,
            _ => stream.splitter.lines,
        }
    }

    fn unused(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    fn is_unfinished_event_too_large(&self) -> bool {
        let unused = self.unused();
        let max = self.options.max_event_bytes + SLACK_BYTES;
        if unused.len() <= max {
            return false;
        }
        let is_json = self.options.format == Format::Json && self.options.csv.is_none();
        let is_indented = is_json && memchr(b'\n', unused).is_some();
        if !is_indented || unused.len() > INDENTATION_FACTOR * max {
            return true;
        }
        let without_space = unused.iter().filter(|byte| !byte.is_ascii_whitespace());
        without_space.count() > max
    }

    /// How much the buffer should hold before the next try at splitting it.
    ///
    /// An unfinished value is parsed from its start each time. Growing it by half between tries keeps that linear.
    fn wanted_bytes(&self) -> usize {
        let unused = self.unused().len();
        let max = self.options.max_event_bytes + SLACK_BYTES;
        let next_limit = if unused <= max {
            max
        } else {
            INDENTATION_FACTOR * max
        };
        (unused + unused / 2).min(next_limit + 1)
    }

    fn read_more(&mut self, stream: &mut Stream) -> Result<()> {
        self.buffer.copy_within(self.start..self.end, 0);
        self.end -= self.start;
        self.start = 0;
        let wanted = self.wanted_bytes();
        loop {
            self.read_bytes = (self.read_bytes * 2).clamp(FIRST_READ_BYTES, MAX_READ_BYTES);
            let room = self.end..self.end + self.read_bytes;
            if self.buffer.len() < room.end {
                self.buffer.resize(room.end, 0);
            }
            let count = stream.input.read(&mut self.buffer[room])?;
            if count == 0 {
                match stream.input.end {
                    End::Final => stream.state = InputState::Ended,
                    End::Growing | End::Quiet => stream.is_drained = true,
                }
                stream.is_quiet = stream.input.end == End::Quiet;
                return Ok(());
            }
            self.end += count;
            stream.is_in_line = self.buffer[self.end - 1] != b'\n';
            if stream.may_be_text && self.end < HEAD_BYTES {
                continue;
            }
            if self.end >= wanted
                || self.end < MAX_READ_BYTES
                || !stream.input.is_readable_within(WAIT_FOR_REST)
            {
                return Ok(());
            }
        }
    }

    /// Passes over stored lines without parsing them, so that one too large to store can be skipped too.
    fn skip_lines(&mut self, stream: &mut Stream) {
        let lines_used = self.lines_before + stream.splitter.lines;
        let wanted = self.options.skip.lines.saturating_sub(lines_used);
        if wanted == 0 || !stream.splitter.can_skip_lines() {
            return;
        }
        let mut skipped_bytes = self.unused().len();
        if self.options.format != Format::Raw {
            for (count, newline) in (1..).zip(memchr_iter(b'\n', self.unused())) {
                stream.splitter.lines += 1;
                if count == wanted {
                    skipped_bytes = newline + 1;
                    break;
                }
            }
        }
        if let Layout::Table(table) = &mut stream.splitter.layout {
            // A line that is short enough to be a header is skipped only once it is whole.
            let skipped = &self.unused()[..skipped_bytes];
            let whole_lines = memrchr(b'\n', skipped).map_or(0, |newline| newline + 1);
            table.skip(&skipped[..whole_lines]);
            if skipped_bytes - whole_lines < SLACK_BYTES {
                skipped_bytes = whole_lines;
            }
        }
        self.start += skipped_bytes;
    }

    fn split(&mut self, stream: &mut Stream, chunk: &mut Chunk, limit: ChunkLimit) -> Result<()> {
        self.meta.arrive(self.options.schedule);
        let mut encoder = Encoder {
            chunk,
            limit,
            options: &self.options,
            meta: &mut self.meta,
            input_name: &stream.input.name,
            lines_before: self.lines_before,
            position: self.position,
            refusal: None,
        };
        let mut unused = &self.buffer[self.start..self.end];
        let mut state = stream.state;
        if stream.is_quiet && self.options.multiline.is_some() {
            unused = &unused[..memrchr(b'\n', unused).map_or(0, |newline| newline + 1)];
            state = InputState::Ended;
        }
        let split = stream.splitter.split(unused, state, &mut encoder);
        self.start += split.used_bytes;
        self.position = encoder.position;
        if let Some(refusal) = split.refusal {
            return Err(refusal.context(&stream.input.name));
        }
        stream.has_backlog = split.was_interrupted;
        match encoder.refusal {
            Some(refusal) => Err(refusal),
            None => Ok(()),
        }
    }
}
