//! A batch of records given to `dlq edit -`, to be looked up by id.
//!
//! The records go to a temporary file and only an index stays in memory. So one scan of the dead
//! letters applies the whole batch, in whatever order the records came.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};

use tempfile::SpooledTempFile;

use super::record::EditedRecord;
use super::{NOT_AN_ID, not_edited};
use crate::error::{Error, Result};
use crate::event::{Event, Id};
use crate::queue::{Edits, IdSet, Payload, Queue};
use crate::source::stream::Values;

/// Each record costs about 50 bytes of memory.
const MAX_RECORDS: usize = 1 << 19;
/// A batch smaller than this needs no file.
const MAX_BYTES_IN_MEMORY: usize = 8 << 20;
/// Room for the largest payload, escaped.
const MAX_RECORD_BYTES: u64 = 8 << 30;

/// Where a record is in the file.
struct IndexEntry {
    id: Id,
    offset: u64,
    length: usize,
}

pub struct EditedRecords<'a> {
    /// Sorted by id, without repeats.
    index: Vec<IndexEntry>,
    file: RefCell<SpooledTempFile>,
    is_last: bool,
    warn: &'a dyn Fn(&str),
}

impl<'a> EditedRecords<'a> {
    /// Reads the next batch. `warn` is told, now or later, of whatever is not applied.
    pub fn read(input: &mut Values<'_>, warn: &'a dyn Fn(&str)) -> Result<Self> {
        let mut writer = BufWriter::new(SpooledTempFile::new(MAX_BYTES_IN_MEMORY));
        let mut index = Vec::new();
        let mut offset = 0;
        while index.len() < MAX_RECORDS
            && let Some(record) = input.next_record::<EditedRecord>(MAX_RECORD_BYTES)?
        {
            let Ok(id) = record.id.parse() else {
                warn(&not_edited(&record.id, NOT_AN_ID));
                continue;
            };
            let encoded = serde_json::to_vec(&record).map_err(unusable)?;
            writer.write_all(&encoded).map_err(unusable)?;
            let length = encoded.len();
            index.push(IndexEntry { id, offset, length });
            offset += length as u64;
        }
        let file = writer.into_inner().map_err(unusable)?;
        let is_last = index.len() < MAX_RECORDS;
        // Of several records with one id, the last counts.
        index.sort_unstable_by_key(|entry| (entry.id, Reverse(entry.offset)));
        index.dedup_by_key(|entry| entry.id);
        Ok(Self {
            index,
            file: RefCell::new(file),
            is_last,
            warn,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.index.is_empty()
    }

    /// Whether the input ended within this batch.
    pub fn is_last(&self) -> bool {
        self.is_last
    }

    pub fn ids(&self) -> IdSet {
        IdSet::new(self.index.iter().map(|entry| entry.id).collect())
    }

    fn entry(&self, id: Id) -> Option<&IndexEntry> {
        let found = self.index.binary_search_by_key(&id, |entry| entry.id);
        found.ok().map(|position| &self.index[position])
    }

    fn load(&self, entry: &IndexEntry) -> io::Result<EditedRecord> {
        let mut encoded = vec![0; entry.length];
        let mut file = self.file.borrow_mut();
        file.seek(SeekFrom::Start(entry.offset))?;
        file.read_exact(&mut encoded)?;
        Ok(serde_json::from_slice(&encoded)?)
    }
}

impl Edits for EditedRecords<'_> {
    fn payload_for(&self, queue: &Queue, letter: &Event) -> Result<Option<Payload>> {
        let id = letter.meta.id;
        let Some(entry) = self.entry(id).or_else(|| self.entry(id.short())) else {
            return Ok(None);
        };
        let record = self.load(entry).map_err(unusable)?;
        for field in record.ignored_changes(letter, queue) {
            (self.warn)(&format!(
                "{id} keeps its {field}: an edit can change only the payload"
            ));
        }
        match record.new_payload(letter, queue) {
            Ok(payload) => Ok(payload),
            Err(why) => {
                (self.warn)(&not_edited(&id.to_string(), &why));
                Ok(None)
            }
        }
    }
}

fn unusable(cause: impl Into<io::Error>) -> Error {
    Error::io(
        "use a temporary file in",
        &std::env::temp_dir(),
        cause.into(),
    )
    .hint("set TMPDIR to a folder with room for the records")
}
