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
use crate::queue::{Correction, Edits, IdList, IdSet, Queue};

/// Each record costs about 60 bytes of memory.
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
    /// Sorted by id, and then with the last record first.
    index: Vec<IndexEntry>,
    file: RefCell<SpooledTempFile>,
    is_last: bool,
}

impl EditedRecords {
    /// Reads the next batch. `warn` is told of the records that are left out.
    /// The set has the ids of the letters to look for.
    pub fn read(input: &mut RecordInput<'_>, warn: &dyn Fn(&str)) -> Result<(Self, IdSet)> {
        let mut writer = BufWriter::new(SpooledTempFile::new(MAX_BYTES_IN_MEMORY));
        let mut index = Vec::new();
        let mut ids = IdList::default();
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
            ids.push(id, record.queue.as_deref());
            offset += length as u64;
        }
        let file = writer.into_inner().map_err(unusable)?;
        let is_last = index.len() < MAX_RECORDS;
        index.sort_unstable_by_key(|entry| (entry.id, Reverse(entry.offset)));
        let records = Self {
            index,
            file: RefCell::new(file),
            is_last,
        };
        Ok((records, ids.into()))
    }

    pub fn is_empty(&self) -> bool {
        self.index.is_empty()
    }

    /// Whether the input ended within this batch.
    pub fn is_last(&self) -> bool {
        self.is_last
    }

    /// The last record with this id that does not name another queue. Failing that, the last with
    /// this id: the letter was selected, so that record names a queue which the spool lacks.
    fn record_for(&self, id: Id, queue: &Queue) -> io::Result<Option<EditedRecord>> {
        let mut foreign = None;
        for id in [id, id.short()] {
            let start = self.index.partition_point(|entry| entry.id < id);
            for entry in self.index[start..].iter().take_while(|it| it.id == id) {
                let record = self.load(entry)?;
                if !record.names_other_queue(queue) {
                    return Ok(Some(record));
                }
                foreign.get_or_insert(record);
            }
        }
        Ok(foreign)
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
        let Some(record) = self.record_for(id, queue).map_err(unusable)? else {
            return Ok(Correction::default());
        };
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
