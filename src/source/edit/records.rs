//! A batch of records given to `dlq edit -`, to be looked up by id.
//!
//! The records go to a temporary file and only an index stays in memory. So one scan of the dead
//! letters applies the whole batch, in whatever order the records came.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};

use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use tempfile::SpooledTempFile;

use super::input::{RecordInput, unusable};
use super::record::EditedRecord;
use super::{NOT_AN_ID, not_edited, or_unchanged};
use crate::error::Result;
use crate::event::{Event, Id, Record, clip};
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

/// What the input says of one letter.
enum Given {
    Nothing,
    One(EditedRecord),
    /// Records that differ, as from a jq program with several outputs.
    Several,
}

impl Given {
    fn add(&mut self, record: EditedRecord) {
        match self {
            Self::Nothing => *self = Self::One(record),
            Self::One(first) if first.agrees_with(&record) => {}
            _ => *self = Self::Several,
        }
    }
}

pub struct EditedRecords {
    /// Sorted by id.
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
            && let Some(record) = next_record(input)?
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
        index.sort_unstable_by_key(|entry| entry.id);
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

    /// The records with this id that do not name another queue. Failing that, all with this id: the
    /// letter was selected, so they name a queue which the spool lacks.
    fn records_for(&self, id: Id, queue: &Queue) -> io::Result<Given> {
        let (mut own, mut foreign) = (Given::Nothing, Given::Nothing);
        for id in [id, id.short()] {
            let start = self.index.partition_point(|entry| entry.id < id);
            for entry in self.index[start..].iter().take_while(|it| it.id == id) {
                let record = self.load(entry)?;
                if record.names_other_queue(queue) {
                    foreign.add(record);
                } else {
                    own.add(record);
                }
            }
        }
        Ok(match own {
            Given::Nothing => foreign,
            own => own,
        })
    }

    fn load(&self, entry: &IndexEntry) -> io::Result<EditedRecord> {
        let mut encoded = vec![0; entry.length];
        let mut file = self.file.borrow_mut();
        file.seek(SeekFrom::Start(entry.offset))?;
        file.read_exact(&mut encoded)?;
        Ok(serde_json::from_slice(&encoded)?)
    }
}

/// Refuses a field that would be ignored, as when jq has set `.total` for `.payload.total`.
fn next_record(input: &mut RecordInput<'_>) -> Result<Option<EditedRecord>> {
    let Some(json) = input.next::<Box<RawValue>>()? else {
        return Ok(None);
    };
    let refusal = |why: serde_json::Error| input.refusal(&why.to_string());
    let record = serde_json::from_str(json.get()).map_err(refusal)?;
    let fields: BTreeMap<String, IgnoredAny> = serde_json::from_str(json.get()).map_err(refusal)?;
    let is_unknown = |name: &&String| !Record::FIELDS.contains(&name.as_str());
    if let Some(name) = fields.keys().find(is_unknown) {
        let name = clip(name, 80);
        let refusal = input.refusal(&format!("an event's record has no .{name}"));
        return Err(refusal.hint(format!("a field of the payload is written .payload.{name}")));
    }
    Ok(Some(record))
}

impl Edits for EditedRecords {
    fn correction_for(
        &self,
        queue: &Queue,
        letter: &Event,
        warn: &mut dyn FnMut(&str),
    ) -> Result<Correction> {
        let id = letter.meta.id;
        let record = match self.records_for(id, queue).map_err(unusable)? {
            Given::Nothing => return Ok(Correction::default()),
            Given::One(record) => record,
            Given::Several => {
                let why = "the input has several records for it, which differ".to_owned();
                return Ok(or_unchanged(Err(why), letter, warn));
            }
        };
        if record.names_other_queue(queue) {
            warn(&format!(
                "{id} keeps its queue: an edit changes only the payload and the labels"
            ));
        }
        Ok(or_unchanged(record.correction(letter, queue), letter, warn))
    }
}
