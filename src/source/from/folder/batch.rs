//! Reading files into the events of one commit, and committing those with the files' marks.

use std::fs::File;
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

use super::destination::Destination;
use super::listing::Listed;
use super::mark::{Mark, Marks, Stage, bookmark};
use super::media_type::media_type_of;
use super::version::{Version, checksum};
use crate::error::{Error, Kind, Result};
use crate::event::{CONTENT_TYPE_LABEL, Format, SOURCE_LABEL};
use crate::queue::{Frames, NewEvents};
use crate::source::stream::{Chunk, ChunkLimit, InputPosition, ReadOptions, Reader, Source};
use crate::sys::user_files;

/// What a batch holds before it is committed, and how much of a file is read at a time.
const BATCH_BYTES: usize = 2 << 20;

/// What became of one file.
pub enum Reading {
    /// It is in the batch or on the disk, or there was nothing to do for it.
    Done,
    Refused(Error),
    Stopped,
}

/// The events of one file that are in the batch.
struct Part {
    path: PathBuf,
    /// The file's mark once they are all stored.
    mark: Mark,
    /// For each, how far the file is stored once it is.
    positions: Vec<InputPosition>,
}

/// A file that can be stored whole, with its first chunk read.
struct Opened {
    file: File,
    mark: Mark,
    reader: Reader,
}

pub struct Batch {
    options: ReadOptions,
    queue_bytes: Option<u64>,
    frames: Frames,
    parts: Vec<Part>,
    chunk: Chunk,
}

impl Batch {
    pub fn new(options: &ReadOptions, queue_bytes: Option<u64>) -> Self {
        Self {
            options: options.clone(),
            queue_bytes,
            frames: Frames::default(),
            parts: Vec::new(),
            chunk: Chunk::default(),
        }
    }

    /// Commits whenever the batch is full. It fails only if the queue does.
    pub fn add(
        &mut self,
        listed: &Listed,
        marks: &mut Marks,
        queue: &mut impl Destination,
        should_stop: &dyn Fn() -> bool,
    ) -> Result<Reading> {
        let path = &listed.path;
        let mut opened = match self.open(listed, marks.files.get(path)) {
            Ok(Some(opened)) => opened,
            Ok(None) => return Ok(Reading::Done),
            Err(why) => return Ok(Reading::Refused(why)),
        };
        loop {
            // Its writer was not done after all, so it is left until it settles again.
            if !opened.is_unchanged() {
                return Ok(Reading::Done);
            }
            let stage = match self.chunk.ending.take() {
                Some(Err(why)) => return Ok(Reading::Refused(why)),
                Some(Ok(())) => Stage::Stored,
                None => partly_stored(self.chunk.end),
            };
            self.take_chunk(path, opened.mark.at(stage));
            if self.frames.byte_len() >= BATCH_BYTES {
                self.commit(marks, queue)?;
                if should_stop() {
                    return Ok(Reading::Stopped);
                }
            }
            if stage == Stage::Stored {
                return Ok(Reading::Done);
            }
            self.read_chunk(&mut opened.reader);
        }
    }

    /// `None` if the file is not to be stored now.
    fn open(&mut self, listed: &Listed, known: Option<&Mark>) -> Result<Option<Opened>> {
        let path = &listed.path;
        let cannot_read = |cause| Error::io("read", path, cause);
        let mut skip = InputPosition::default();
        match known {
            // Even if this is another file, that one is removed first, since they would share the mark.
            Some(mark) if mark.stage == Stage::Stored && mark.is_folder_in_place(path) => {
                return Ok(None);
            }
            Some(mark) if mark.is_at(path).map_err(cannot_read)? => match mark.stage {
                Stage::PartlyStored(lines, events) => skip = InputPosition { lines, events },
                Stage::PassedOver | Stage::Stored => return Ok(None),
            },
            _ => {}
        }
        let mut file = match user_files::open_untrusted(path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened.map_err(cannot_read)?,
        };
        if Version::of(&file.metadata().map_err(cannot_read)?) != listed.version {
            return Ok(None);
        }
        let checksum = checksum(&file).map_err(cannot_read)?;
        let mut reader = self.begin(path, &file, skip)?;
        // All of it is read before any is stored. Otherwise, once it was mended, its start would be stored again.
        let is_one_chunk = self.chunk.ending.is_some();
        while !self.check_chunk(path)? {
            self.read_chunk(&mut reader);
        }
        if !is_one_chunk {
            file.rewind().map_err(cannot_read)?;
            reader = self.begin(path, &file, skip)?;
        }
        let mark = Mark::new(path, listed.version, checksum, Stage::Stored);
        Ok(Some(Opened { file, mark, reader }))
    }

    /// Reads the first chunk.
    fn begin(&mut self, path: &Path, file: &File, skip: InputPosition) -> Result<Reader> {
        let mut options = ReadOptions {
            skip,
            ..self.options.clone()
        };
        if let Some(label) = options.file_label.take() {
            let name = path.file_name().unwrap_or_default();
            options.labels.insert(label, name.to_string_lossy().into());
        }
        if let Some(media_type) = media_type_of(path).filter(|_| options.format == Format::Raw) {
            let label = options.labels.entry(CONTENT_TYPE_LABEL.to_owned());
            label.or_insert_with(|| media_type.to_owned());
        }
        let file = file.try_clone();
        let source = Source::Opened {
            name: path.display().to_string(),
            file: file.map_err(|cause| Error::io("read", path, cause))?,
        };
        let mut reader = Reader::new(vec![source], options);
        self.read_chunk(&mut reader);
        Ok(reader)
    }

    fn read_chunk(&mut self, reader: &mut Reader) {
        reader.fill(&mut self.chunk, ChunkLimit::Bytes(BATCH_BYTES));
    }

    /// Fails if the chunk cannot be stored. Returns whether it is the file's last.
    fn check_chunk(&self, path: &Path) -> Result<bool> {
        let frames = &self.chunk.frames;
        let mut sizes = (0..frames.len()).map(|n| frames.start_of(n + 1) - frames.start_of(n));
        if let Some(most) = self.queue_bytes
            && sizes.any(|size| size as u64 > most)
        {
            let message = format!("{}: an event is larger than max_size", path.display());
            return Err(Error::new(Kind::TooLarge, message).hint("raise max_size in spool.toml"));
        }
        Ok(self.chunk.ending.clone().transpose()?.is_some())
    }

    fn take_chunk(&mut self, path: &Path, mark: Mark) {
        for n in 0..self.chunk.frames.len() {
            self.frames.push_from(&self.chunk.frames, n);
        }
        self.parts.push(Part {
            path: path.to_owned(),
            mark,
            positions: std::mem::take(&mut self.chunk.marks),
        });
    }

    /// Fails unless the queue takes all of it. `marks` then say how much it did take.
    pub fn commit(&mut self, marks: &mut Marks, queue: &mut impl Destination) -> Result<()> {
        let parts = std::mem::take(&mut self.parts);
        if parts.is_empty() {
            return Ok(());
        }
        let events = NewEvents {
            frames: &mut self.frames,
            source: self.options.labels.get(SOURCE_LABEL).map(String::as_str),
            is_indivisible: false,
            obeys_mode: true,
        };
        let mut committed = Vec::new();
        let receipt = queue.commit_marks(events, |taken| {
            committed = marks_after(parts, taken);
            let marks = committed.iter();
            marks
                .map(|(path, mark)| bookmark(path, Some(mark)))
                .collect()
        })?;
        self.frames.clear();
        marks.files.extend(committed);
        receipt.refusal.map_or(Ok(()), Err)
    }
}

impl Opened {
    fn is_unchanged(&self) -> bool {
        let now = self.file.metadata();
        now.is_ok_and(|now| Version::of(&now) == self.mark.version)
    }
}

fn partly_stored(position: InputPosition) -> Stage {
    Stage::PartlyStored(position.lines, position.events)
}

/// The marks once the first `taken` events of `parts` are stored. A later one replaces an earlier of the same file.
fn marks_after(parts: Vec<Part>, mut taken: usize) -> Vec<(PathBuf, Mark)> {
    let mut marks = Vec::new();
    for part in parts {
        if taken < part.positions.len() {
            if let Some(position) = part.positions[..taken].last() {
                let stage = partly_stored(*position);
                marks.push((part.path, part.mark.at(stage)));
            }
            break;
        }
        taken -= part.positions.len();
        marks.push((part.path, part.mark));
    }
    marks
}
