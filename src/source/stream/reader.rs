//! Reading files and pipes into chunks of encoded events, without ever holding more than a chunk and one event.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use encoding_rs_io::DecodeReaderBytesBuilder;
use rustix::event::{PollFd, PollFlags, Timespec};

use super::split::{Piece, Splitter};
use crate::error::{Error, Kind, Result};
use crate::event::{Fault, Format, Id, Labels, Meta, Reason, Time};
use crate::queue::Frames;

const FIRST_READ_BYTES: usize = 8 << 10;
const MAX_READ_BYTES: usize = 256 << 10;
/// What one commit takes when input comes faster than the disk. Larger saves syncs; smaller saves memory.
pub const CHUNK_BYTES: usize = 8 << 20;

pub enum Source {
    File(PathBuf),
    Stdin(File),
    Bytes { name: &'static str, bytes: Vec<u8> },
}

/// How much of the input has been dealt with: whole lines, and then some events of the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct InputPosition {
    pub lines: u64,
    pub events: u64,
}

#[derive(Clone, Default)]
pub struct ReadOptions {
    pub format: Format,
    pub splits_arrays: bool,
    pub labels: Labels,
    pub periodic: bool,
    pub max_event_bytes: usize,
    /// Where an earlier run stopped.
    pub skip: InputPosition,
}

#[derive(Default)]
pub struct Chunk {
    pub frames: Frames,
    /// For each frame, how far the input is stored once it is.
    pub marks: Vec<InputPosition>,
    /// How far the input is stored once they all are, counting blank lines after them.
    pub end: InputPosition,
    /// The messages of the invalid ones.
    pub problems: Vec<String>,
    pub input_bytes: u64,
    /// Set on the last chunk: how the input ended.
    pub ending: Option<Result<()>>,
}

/// The source that is being read.
struct Stream {
    name: String,
    reader: Box<dyn Read + Send>,
    /// The pipe or terminal under `reader`, if reading may have to wait.
    pipe: Option<Arc<File>>,
    splitter: Splitter,
    /// Whether the last byte read was in the middle of a line.
    is_in_line: bool,
}

impl Stream {
    fn open(source: Source, options: &ReadOptions) -> Result<Self> {
        let of_file = |file: File| -> (Box<dyn Read + Send>, Option<Arc<File>>) {
            let file = Arc::new(file);
            let may_wait = !file.metadata().is_ok_and(|about| about.is_file());
            (Box::new(file.clone()), may_wait.then_some(file))
        };
        let (name, (mut reader, pipe)) = match source {
            Source::File(path) => {
                let file = File::open(&path).map_err(|cause| Error::io("open", &path, cause))?;
                (path.display().to_string(), of_file(file))
            }
            Source::Stdin(file) => ("stdin".to_owned(), of_file(file)),
            Source::Bytes { name, bytes } => (
                name.to_owned(),
                (Box::new(io::Cursor::new(bytes)) as _, None),
            ),
        };
        if options.format != Format::Raw {
            reader = Box::new(text_of(reader));
        }
        Ok(Self {
            name,
            reader,
            pipe,
            splitter: Splitter::new(options.format, options.splits_arrays),
            is_in_line: false,
        })
    }

    fn has_more_within(&self, wait: Duration) -> bool {
        let wait: Timespec = Timespec {
            tv_sec: 0,
            tv_nsec: wait.subsec_nanos().into(),
        };
        let poll = |pipe: &Arc<File>| {
            rustix::event::poll(&mut [PollFd::new(pipe, PollFlags::IN)], Some(&wait))
        };
        self.pipe
            .as_ref()
            .is_none_or(|pipe| poll(pipe).is_ok_and(|ready| ready > 0))
    }
}

/// UTF-16 with a byte order mark becomes UTF-8. Anything else passes untouched, so that bad UTF-8 is seen, not replaced.
pub fn text_of(reader: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(reader)
}

pub struct Reader {
    sources: VecDeque<Source>,
    stream: Option<Stream>,
    options: ReadOptions,
    template: Meta,
    buffer: Vec<u8>,
    /// How much of `buffer` holds input that is not used yet.
    filled: usize,
    read_bytes: usize,
    /// The lines of the sources before this one.
    lines_before: u64,
    mark: InputPosition,
}

impl Reader {
    pub fn new(sources: Vec<Source>, options: ReadOptions) -> Self {
        let template = Meta {
            periodic: options.periodic,
            ..Meta::new(options.format, options.labels.clone())
        };
        let (buffer, mark) = Default::default();
        let sources: VecDeque<Source> = sources.into();
        Self {
            sources,
            stream: None,
            options,
            template,
            buffer,
            filled: 0,
            read_bytes: 0,
            lines_before: 0,
            mark,
        }
    }

    /// Fills `chunk` until it has `max_bytes`, the input ends, or there are events and reading on would mean waiting.
    pub fn fill(&mut self, chunk: &mut Chunk, max_bytes: usize) {
        chunk.frames.clear();
        chunk.marks.clear();
        chunk.problems.clear();
        chunk.input_bytes = 0;
        chunk.ending = None;
        while chunk.ending.is_none() && chunk.frames.byte_len() < max_bytes {
            // Opening the next source may wait too, if it is a named pipe.
            let is_ready = match (&self.stream, self.sources.front()) {
                (Some(stream), _) => {
                    chunk.frames.is_empty() || stream.has_more_within(Duration::ZERO)
                }
                (None, Some(Source::File(path))) => chunk.frames.is_empty() || Path::is_file(path),
                (None, _) => true,
            };
            if !is_ready {
                break;
            }
            chunk.ending = self.advance(chunk).transpose();
        }
        chunk.end = self.mark.max(self.options.skip);
    }

    /// Opens the next source, or reads once from the open one. `Some` when there is nothing left.
    fn advance(&mut self, chunk: &mut Chunk) -> Result<Option<()>> {
        let Some(mut stream) = self.stream.take() else {
            let Some(source) = self.sources.pop_front() else {
                return Ok(Some(()));
            };
            self.stream = Some(Stream::open(source, &self.options)?);
            return Ok(None);
        };
        let is_last = self.read_more(&mut stream, chunk)?;
        let skipped = self.skip_lines(&mut stream, is_last);
        let used = skipped + self.split(&mut stream, skipped, is_last, chunk)?;
        self.buffer.copy_within(used..self.filled, 0);
        self.filled -= used;
        let lines = match (is_last, self.options.format) {
            (true, Format::Raw) => 1,
            _ => stream.splitter.lines + u64::from(is_last && stream.is_in_line),
        };
        self.mark = self.mark.max(InputPosition {
            lines: self.lines_before + lines,
            events: 0,
        });
        if is_last {
            self.lines_before += lines;
            return Ok(None);
        }
        if self.is_past_saving() {
            return Err(too_large(
                &stream.name,
                stream.splitter.lines + 1,
                &self.options,
            ));
        }
        self.stream = Some(stream);
        Ok(None)
    }

    /// Whether what is waiting for its end is too large already. Indentation that will be dropped is allowed for.
    fn is_past_saving(&self) -> bool {
        const SLACK_BYTES: usize = 4 << 10;
        let waiting = &self.buffer[..self.filled];
        let max = self.options.max_event_bytes + SLACK_BYTES;
        let is_indented =
            || self.options.format == Format::Json && memchr::memchr(b'\n', waiting).is_some();
        let tokens = || {
            waiting
                .iter()
                .filter(|byte| !byte.is_ascii_whitespace())
                .count()
        };
        waiting.len() > max && (!is_indented() || waiting.len() > 4 * max || tokens() > max)
    }

    /// Returns whether the source has ended.
    fn read_more(&mut self, stream: &mut Stream, chunk: &mut Chunk) -> Result<bool> {
        // An unfinished value is parsed from its start each time, so a large one gets half as much again between tries.
        let enough = (self.filled + self.filled / 2)
            .min(self.options.max_event_bytes.max(self.filled) + MAX_READ_BYTES);
        loop {
            self.read_bytes = (self.read_bytes * 2).clamp(FIRST_READ_BYTES, MAX_READ_BYTES);
            if self.buffer.len() < self.filled + self.read_bytes {
                self.buffer.resize(self.filled + self.read_bytes, 0);
            }
            let read = match stream
                .reader
                .read(&mut self.buffer[self.filled..][..self.read_bytes])
            {
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => continue,
                other => {
                    other.map_err(|cause| Error::io("read", Path::new(&stream.name), cause))?
                }
            };
            if read == 0 {
                return Ok(true);
            }
            self.filled += read;
            chunk.input_bytes += read as u64;
            stream.is_in_line = self.buffer[self.filled - 1] != b'\n';
            if self.filled >= enough
                || self.filled < MAX_READ_BYTES
                || !stream.has_more_within(Duration::from_millis(20))
            {
                return Ok(false);
            }
        }
    }

    /// Passes over stored lines unparsed, so that one too large to store can be skipped too. In a split array they
    /// must be parsed, or the elements after them would not be known for elements.
    fn skip_lines(&mut self, stream: &mut Stream, is_last: bool) -> usize {
        let wanted = self
            .options
            .skip
            .lines
            .saturating_sub(self.lines_before + stream.splitter.lines);
        if wanted == 0
            || self.options.splits_arrays
            || (self.options.format == Format::Raw && is_last)
        {
            return 0;
        }
        if self.options.format == Format::Raw {
            return self.filled;
        }
        let line_ends =
            memchr::memchr_iter(b'\n', &self.buffer[..self.filled]).take(wanted as usize);
        let (passed, last_end) = line_ends.fold((0, 0), |(passed, _), at| (passed + 1, at + 1));
        stream.splitter.lines += passed;
        if passed == wanted {
            last_end
        } else {
            self.filled
        }
    }

    fn split(
        &mut self,
        stream: &mut Stream,
        from: usize,
        is_last: bool,
        chunk: &mut Chunk,
    ) -> Result<usize> {
        let Self {
            options,
            template,
            mark,
            lines_before,
            ..
        } = self;
        let mut refusal: Option<Error> = None;
        template.enqueued_at = Time::now();
        let mut emit = |piece: Piece<'_>| {
            if refusal.is_some() {
                return;
            }
            let line = *lines_before + piece.last_line;
            if !options.splits_arrays && mark.events == 0 {
                // Lines are then skipped unparsed, so a mark's line is never one in the middle of a value.
                mark.lines = *lines_before + piece.first_line - 1;
            }
            let after = match piece.ends_line {
                true => InputPosition {
                    lines: line,
                    events: 0,
                },
                false if mark.lines == line - 1 || !options.splits_arrays => InputPosition {
                    events: mark.events + 1,
                    ..*mark
                },
                false => InputPosition {
                    lines: line - 1,
                    events: 1,
                },
            };
            if after > options.skip {
                if piece.payload.len() > options.max_event_bytes {
                    refusal = Some(too_large(&stream.name, piece.first_line, options));
                    return;
                }
                template.id = Id::at(template.enqueued_at);
                match piece.problem {
                    None => chunk.frames.push(0, template, piece.payload),
                    Some(why) => {
                        let message = format!(
                            "{} line {} is not valid JSON: {why}",
                            stream.name, piece.first_line
                        );
                        let mut meta = Meta {
                            format: Format::Lines,
                            ..template.clone()
                        };
                        meta.die(Fault::new(Reason::Invalid, &message));
                        chunk.frames.push(0, &meta, piece.payload);
                        chunk.problems.push(message);
                    }
                }
                chunk.marks.push(after);
            }
            *mark = after;
        };
        let used = stream
            .splitter
            .split(&self.buffer[from..self.filled], is_last, &mut emit);
        refusal.map_or(Ok(used), Err)
    }
}

fn too_large(name: &str, line: u64, options: &ReadOptions) -> Error {
    let place = if options.format == Format::Raw {
        name.to_owned()
    } else {
        format!("{name} line {line}")
    };
    let max = bytesize::ByteSize(options.max_event_bytes as u64);
    let hint = if options.format == Format::Json && !options.splits_arrays {
        "raise max_event_size in spool.toml, or use --split-arrays if it is an array of events"
    } else {
        "raise max_event_size in spool.toml"
    };
    Error::new(
        Kind::TooLarge,
        format!("{place}: the event is larger than max_event_size ({max})"),
    )
    .hint(hint)
}
