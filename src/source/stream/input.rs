//! Opening one file, pipe or piece of text for reading.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::archive::unpack;
use super::csv::Header;
use super::options::ReadOptions;
use crate::error::{Error, Result};
use crate::event::Format;
use crate::sys::pipes;

/// The first read of any input gives no more than the bytes that were checked for a byte order mark.
const PEEKED_BYTES: usize = 3;

pub enum Source {
    File(PathBuf),
    Stdin(File),
    Bytes { name: &'static str, bytes: Bytes },
    Opened { name: String, file: File },
    Remainder(Box<Remainder>),
}

/// The rest of a file, from the start of one of its lines.
pub struct Remainder {
    pub name: String,
    /// Already decompressed.
    pub content: Box<dyn Read + Send>,
    pub lines_before: u64,
    /// The header of a table, if it is among the lines before.
    pub header: Option<Header>,
    pub end: End,
}

/// What the end of an input means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Final,
    /// More may be written, so an unfinished event is left.
    Growing,
    /// The same, but nothing has been written for long enough to take a multi-line event as whole.
    Quiet,
}

/// A source that has been opened.
pub struct Input {
    pub name: String,
    pub end: End,
    reader: Box<dyn Read + Send>,
    /// The pipe or terminal under `reader`, if reading may have to wait.
    pipe: Option<Arc<File>>,
    /// For compressed input, how much of it has been read.
    packed_bytes: Option<Arc<AtomicU64>>,
    text_bytes: u64,
    /// Whether the decoder may have text left from what it has read.
    may_hold_text: bool,
}

impl Input {
    pub fn open(source: Source, options: &ReadOptions) -> Result<Self> {
        let mut input = match source {
            Source::File(path) => {
                let file = File::open(&path).map_err(|cause| Error::io("open", &path, cause))?;
                Self::of_file(path.display().to_string(), file, options.format)?
            }
            Source::Stdin(file) => Self::of_file("stdin".to_owned(), file, options.format)?,
            Source::Opened { name, file } => Self::of_file(name, file, options.format)?,
            Source::Bytes { name, bytes } => {
                Self::new(name.to_owned(), Box::new(io::Cursor::new(bytes)))
            }
            Source::Remainder(remainder) => Self {
                end: remainder.end,
                ..Self::new(remainder.name, remainder.content)
            },
        };
        if options.format != Format::Raw {
            input.reader = Box::new(text_in(options.encoding, input.reader));
        }
        Ok(input)
    }

    fn new(name: String, reader: Box<dyn Read + Send>) -> Self {
        Self {
            name,
            end: End::Final,
            reader,
            pipe: None,
            packed_bytes: None,
            text_bytes: 0,
            may_hold_text: true,
        }
    }

    fn of_file(name: String, file: File, format: Format) -> Result<Self> {
        let file = Arc::new(file);
        let mut input = Self::new(name, Box::new(file.clone()));
        if !file.metadata().is_ok_and(|metadata| metadata.is_file()) {
            input.pipe = Some(file.clone());
        }
        if format != Format::Raw {
            if !input.is_pipe() {
                input.check_archive(&file)?;
            }
            let unpacked = unpack(file).map_err(|cause| input.cannot_read(cause))?;
            input.reader = unpacked.content;
            input.packed_bytes = unpacked.packed_bytes;
        }
        Ok(input)
    }

    /// An archive's checksum is at its end, so a file is read through once before any of it is believed.
    fn check_archive(&self, file: &Arc<File>) -> Result<()> {
        let cannot_read = |cause| self.cannot_read(cause);
        let start = file.as_ref().stream_position().map_err(cannot_read)?;
        let mut unpacked = unpack(file.clone()).map_err(cannot_read)?;
        if unpacked.packed_bytes.is_some() {
            let hint =
                "get a sound copy, or decompress it into a pipe to store what it still gives";
            io::copy(&mut unpacked.content, &mut io::sink())
                .map_err(|cause| cannot_read(cause).hint(hint))?;
        }
        file.as_ref()
            .seek(SeekFrom::Start(start))
            .map_err(cannot_read)?;
        Ok(())
    }

    pub fn is_pipe(&self) -> bool {
        self.pipe.is_some()
    }

    fn cannot_read(&self, cause: io::Error) -> Error {
        Error::io("read", Path::new(&self.name), cause)
    }

    /// Returns how many bytes were read, which is zero only at the end.
    pub fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let count = loop {
            match self.reader.read(buffer) {
                Ok(count) => break count,
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => return Err(self.cannot_read(cause)),
            }
        };
        self.text_bytes += count as u64;
        // A decoder stops when the next character does not fit.
        let is_filled = buffer.len() - count < char::MAX_LEN_UTF8;
        self.may_hold_text = is_filled || self.text_bytes <= PEEKED_BYTES as u64;
        Ok(count)
    }

    /// How far reading has got, in the terms of the file's size.
    pub fn progress_bytes(&self) -> u64 {
        match &self.packed_bytes {
            Some(packed_bytes) => packed_bytes.load(Ordering::Relaxed),
            None => self.text_bytes,
        }
    }

    pub fn is_readable_within(&self, wait: Duration) -> bool {
        match &self.pipe {
            Some(pipe) => pipes::is_readable_within(pipe, wait),
            None => true,
        }
    }

    /// Whether all that has been sent has been read, and nothing more comes within `wait`.
    pub fn stays_quiet_for(&self, wait: Duration) -> bool {
        !self.may_hold_text && self.packed_bytes.is_none() && !self.is_readable_within(wait)
    }
}

/// UTF-16 with a byte order mark becomes UTF-8. Anything else passes untouched, so that bad UTF-8 is seen, not replaced.
pub fn text_of(reader: impl Read) -> impl Read {
    text_in(None, reader)
}

/// The same, but text with no byte order mark is converted from `encoding`.
pub fn text_in(encoding: Option<&'static Encoding>, reader: impl Read) -> impl Read {
    let encoding = encoding.filter(|encoding| *encoding != UTF_8);
    DecodeReaderBytesBuilder::new()
        .encoding(encoding)
        .bom_override(true)
        .utf8_passthru(encoding.is_none())
        .strip_bom(true)
        .build(reader)
}
