//! Opening one file, pipe or piece of text for reading.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::error::{Error, Result};
use crate::event::Format;
use crate::sys::pipes;

pub enum Source {
    File(PathBuf),
    Stdin(File),
    Bytes { name: &'static str, bytes: Vec<u8> },
}

/// A source that has been opened.
pub struct Input {
    pub name: String,
    reader: Box<dyn Read + Send>,
    /// The pipe or terminal under `reader`, if reading may have to wait.
    pipe: Option<Arc<File>>,
}

impl Input {
    pub fn open(source: Source, format: Format) -> Result<Self> {
        let mut input = match source {
            Source::File(path) => {
                let file = File::open(&path).map_err(|cause| Error::io("open", &path, cause))?;
                Self::of_file(path.display().to_string(), file)
            }
            Source::Stdin(file) => Self::of_file("stdin".to_owned(), file),
            Source::Bytes { name, bytes } => Self {
                name: name.to_owned(),
                reader: Box::new(io::Cursor::new(bytes)),
                pipe: None,
            },
        };
        if format != Format::Raw {
            input.reader = Box::new(text_of(input.reader));
        }
        Ok(input)
    }

    fn of_file(name: String, file: File) -> Self {
        let file = Arc::new(file);
        let pipe = match file.metadata() {
            Ok(metadata) if metadata.is_file() => None,
            _ => Some(file.clone()),
        };
        Self {
            name,
            reader: Box::new(file),
            pipe,
        }
    }

    /// Returns how many bytes were read, which is zero only at the end.
    pub fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        loop {
            match self.reader.read(buffer) {
                Ok(count) => return Ok(count),
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => return Err(Error::io("read", Path::new(&self.name), cause)),
            }
        }
    }

    pub fn is_readable_within(&self, wait: Duration) -> bool {
        match &self.pipe {
            Some(pipe) => pipes::is_readable_within(pipe, wait),
            None => true,
        }
    }
}

/// UTF-16 with a byte order mark becomes UTF-8. Anything else passes untouched, so that bad UTF-8 is seen, not replaced.
pub fn text_of(reader: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(reader)
}
