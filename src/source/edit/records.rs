//! A batch of records given to `dlq edit -`, to be looked up by id.
//!
//! The records go to a temporary file and only an index stays in memory. So one scan of the dead
//! letters applies the whole batch, in whatever order the records came.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};

use tempfile::SpooledTempFile;

use super::input::{RecordInput, unusable};
use super::record::EditedRecord;
use super::{NOT_AN_ID, not_edited};
use crate::error::Result;
use crate::event::{Event, Id};
use crate::queue::{Correction, Edits, IdSet, Queue};

/// Each record costs about 50 bytes of memory.
const MAX_RECORDS: usize = 1 << 19;
/// A batch smaller than this needs no file.
const MAX_BYTES_IN_MEMORY: usize = 8 << 20;

/// Where a record is in the file.
struct IndexEntry {
    id: Id,
    offset: u64,
    length: usize,
}

pub struct EditedRecords {
    /// Sorted by id, without repeats.
    index: Vec<IndexEntry>,
    file: RefCell<SpooledTempFile>,
    is_last: bool,
}

impl EditedRecords {
    /// Reads the next batch. `warn` is told of the records that are left out.
    pub fn read(input: &mut RecordInput<'_>, warn: &dyn Fn(&str)) -> Result<Self> {
        let mut writer = BufWriter::new(SpooledTempFile::new(MAX_BYTES_IN_MEMORY));
        let mut index = Vec::new();
        let mut offset = 0;
        while index.len() < MAX_RECORDS
            && let Some(record) = input.next::<EditedRecord>()?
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

impl Edits for EditedRecords {
    fn correction_for(
        &self,
        queue: &Queue,
        letter: &Event,
        warn: &mut dyn FnMut(&str),
    ) -> Result<Correction> {
        let id = letter.meta.id;
        let Some(entry) = self.entry(id).or_else(|| self.entry(id.short())) else {
            return Ok(Correction::default());
        };
        let record = self.load(entry).map_err(unusable)?;
        if record.names_other_queue(queue) {
            warn(&format!(
                "{id} keeps its queue: an edit changes only the payload and the labels"
            ));
        }
        Ok(record.correction(letter, queue).unwrap_or_else(|why| {
            warn(&not_edited(&id.to_string(), &why));
            Correction::default()
        }))
    }
}
