//! Reading a file's content: what it holds once it is decompressed, after any NULs at its start.
//!
//! The NULs are what copytruncate leaves when the writer does not append, but goes on at its old offset.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;

use super::fingerprint::{Fingerprint, WINDOW_BYTES};
use super::listing::{Identity, Listed, Stamp};
use crate::error::Error;
use crate::source::stream::{are_nuls, unpack};

/// Why a file cannot be read now.
pub enum Obstacle {
    /// It was renamed, removed or truncated since it was listed. Another look will find where its content is.
    Moved,
    Failed(Error),
}

pub type Attempt<T> = std::result::Result<T, Obstacle>;

/// Whether reading failed because an archive has no end, as while it is being made.
pub fn is_cut_short(error: &Error) -> bool {
    let cause = error
        .source
        .as_ref()
        .and_then(|it| it.downcast_ref::<io::Error>());
    cause.is_some_and(|it| it.kind() == io::ErrorKind::UnexpectedEof)
}

pub struct Content {
    pub reader: Box<dyn BufRead + Send>,
    pub is_compressed: bool,
    pub leading_nuls: u64,
}

#[derive(Clone)]
pub struct OpenFile {
    file: Arc<File>,
    path: String,
    /// As it was on opening.
    pub stamp: Stamp,
}

impl OpenFile {
    pub fn open(listed: &Listed) -> Attempt<Self> {
        let opened = File::open(&listed.path).and_then(|file| Ok((file.metadata()?, file)));
        match opened {
            Ok((metadata, file)) if Identity::of(&metadata) == listed.identity => Ok(Self {
                file: Arc::new(file),
                path: listed.path.clone(),
                stamp: Stamp::of(&metadata),
            }),
            Ok(_) => Err(Obstacle::Moved),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Err(Obstacle::Moved),
            Err(cause) => {
                let error = Error::io("open", Path::new(&listed.path), cause);
                Err(Obstacle::Failed(error))
            }
        }
    }

    pub fn cannot_read(&self, cause: io::Error) -> Obstacle {
        Obstacle::Failed(Error::io("read", Path::new(&self.path), cause))
    }

    /// The file's own bytes from `offset`, up to the size that it had on opening.
    pub fn bytes_from(&self, offset: u64) -> impl Read + Send + use<> {
        let cursor = FileCursor {
            file: self.file.clone(),
            offset,
        };
        cursor.take(self.stamp.size.saturating_sub(offset))
    }

    /// `begins_with_nul` is for UTF-16BE, in which the last of the NULs may be half of a character.
    pub fn content(&self, begins_with_nul: bool) -> io::Result<Content> {
        let unpacked = unpack(self.bytes_from(0))?;
        let mut reader = BufReader::new(unpacked.content);
        let mut leading_nuls = 0;
        loop {
            let bytes = reader.fill_buf()?;
            let nuls = match are_nuls(bytes) {
                true => bytes.len(),
                false => bytes.iter().take_while(|byte| **byte == 0).count(),
            };
            if nuls == 0 {
                break;
            }
            reader.consume(nuls);
            leading_nuls += nuls as u64;
        }
        let kept = if begins_with_nul { leading_nuls % 2 } else { 0 };
        Ok(Content {
            reader: Box::new(io::Cursor::new(vec![0; kept as usize]).chain(reader)),
            is_compressed: unpacked.packed_bytes.is_some(),
            leading_nuls: leading_nuls - kept,
        })
    }

    /// The last [`WINDOW_BYTES`] before `offset` in a plain file's content. Fewer, if the file has shrunk.
    pub fn window(&self, leading_nuls: u64, offset: u64) -> io::Result<Vec<u8>> {
        let length = offset.min(WINDOW_BYTES as u64);
        let mut window = Vec::with_capacity(length as usize);
        let bytes = self.bytes_from(leading_nuls + offset - length);
        bytes.take(length).read_to_end(&mut window)?;
        Ok(window)
    }

    /// The last byte of a plain file that is not a NUL, and the offset after it.
    ///
    /// NFS shows NULs at the end of a file until the text that belongs there has arrived.
    pub fn last_text(&self) -> io::Result<Option<(u8, u64)>> {
        let mut end = self.stamp.size;
        while end > 0 {
            let start = end.saturating_sub(WINDOW_BYTES as u64);
            let window = self.window(0, end)?;
            if let Some(last) = window.iter().rposition(|byte| *byte != 0) {
                return Ok(Some((window[last], start + last as u64 + 1)));
            }
            end = start;
        }
        Ok(None)
    }

    /// Whether a plain file still begins with what was read from it.
    pub fn holds(&self, leading_nuls: u64, read: &Fingerprint) -> io::Result<bool> {
        if self.stamp.size < leading_nuls + read.length {
            return Ok(false);
        }
        let head = self.window(leading_nuls, read.length.min(WINDOW_BYTES as u64))?;
        Ok(read.has_ends(&head, &self.window(leading_nuls, read.length)?))
    }
}

/// One of several readers of a file, which take turns.
struct FileCursor {
    file: Arc<File>,
    offset: u64,
}

impl Read for FileCursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.seek(SeekFrom::Start(self.offset))?;
        let count = self.file.read(buffer)?;
        self.offset += count as u64;
        Ok(count)
    }
}
