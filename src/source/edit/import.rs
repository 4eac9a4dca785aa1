//! `dlq import`: records stored as dead letters again.
//!
//! Every record is checked before any is stored. Meanwhile they wait in temporary files, and only
//! their ids and trails stay in memory.

use std::collections::BTreeMap;
use std::io::{BufWriter, Seek, Write};

use serde_json::value::RawValue;
use tempfile::SpooledTempFile;

use super::archived::Archived;
use super::input::{RecordInput, unusable};
use crate::config::{Config, QueueName};
use crate::error::Result;
use crate::event::{Event, Id, Meta};
use crate::queue::{Queue, Restore, Trail};

/// Fewer records than this for one queue need no file.
const MAX_BYTES_IN_MEMORY: usize = 1 << 20;
/// How much of the records goes into one commit.
const CHUNK_BYTES: usize = 4 << 20;

/// The records that have been checked, by the queue that they go to.
#[derive(Default)]
pub struct Import(pub BTreeMap<QueueName, QueueRecords>);

impl Import {
    /// Each record goes to `chosen`, or else to the queue that it names. `progress` is told the
    /// size of each.
    pub fn read(
        &mut self,
        input: &mut RecordInput<'_>,
        chosen: Option<&QueueName>,
        config: &Config,
        progress: &mut dyn FnMut(u64),
    ) -> Result<()> {
        while let Some(record) = input.next::<Box<RawValue>>()? {
            let record = record.get();
            let archived = Archived::parse(record).map_err(|why| input.refusal(&why))?;
            let name = chosen.cloned().or(archived.queue).unwrap_or_default();
            let batch = self.0.entry(name).or_insert_with_key(|name| {
                QueueRecords::new(config.settings(name).storage.max_event_bytes)
            });
            if archived.letter.payload.len() > batch.max_event_bytes {
                let refusal = input.refusal("its payload is larger than max_event_size");
                return Err(refusal.hint("raise max_event_size in spool.toml"));
            }
            batch.add(&archived.letter.meta, record)?;
            progress(record.len() as u64);
        }
        Ok(())
    }
}

struct Indexed {
    id: Id,
    /// In the file, from 0.
    place: usize,
    trail: Trail,
}

/// Whether each record is the newest of its letter, by place. An archive is appended to, so it may have older ones.
fn newest_records(index: &mut [Indexed]) -> Vec<bool> {
    let mut is_newest = vec![false; index.len()];
    index.sort_unstable_by_key(|record| (record.id, record.place));
    for namesakes in index.chunk_by(|a, b| a.id == b.id) {
        let mut newest: Vec<&Indexed> = Vec::new();
        for record in namesakes {
            newest.retain(|other| !record.trail.continues(&other.trail));
            if !newest
                .iter()
                .any(|other| other.trail.continues(&record.trail))
            {
                newest.push(record);
            }
        }
        for record in newest {
            is_newest[record.place] = true;
        }
    }
    is_newest
}

/// The records for one queue.
pub struct QueueRecords {
    max_event_bytes: usize,
    file: BufWriter<SpooledTempFile>,
    index: Vec<Indexed>,
    pub bytes: u64,
}

impl QueueRecords {
    fn new(max_event_bytes: usize) -> Self {
        Self {
            max_event_bytes,
            file: BufWriter::new(SpooledTempFile::new(MAX_BYTES_IN_MEMORY)),
            index: Vec::new(),
            bytes: 0,
        }
    }

    fn add(&mut self, meta: &Meta, record: &str) -> Result<()> {
        self.index.push(Indexed {
            id: meta.id,
            place: self.index.len(),
            trail: Trail::of(meta),
        });
        self.bytes += record.len() as u64;
        writeln!(self.file, "{record}").map_err(unusable)
    }

    pub fn records(&self) -> u64 {
        self.index.len() as u64
    }

    /// Stores the letters that `queue` lacks, and adds them to `imported`, which is right after an
    /// error too. `progress` is told the size of each event and record that is read.
    pub fn store(
        mut self,
        queue: &Queue,
        imported: &mut u64,
        progress: &mut dyn FnMut(u64),
    ) -> Result<()> {
        let is_newest = newest_records(&mut self.index);
        self.index.retain(|record| is_newest[record.place]);
        let wanted = self.index.into_iter().map(|it| (it.id, it.trail));
        let mut restore = Restore::begin(queue, wanted, progress)?;

        let mut file = self.file.into_inner().map_err(unusable)?;
        file.rewind().map_err(unusable)?;
        let mut input = RecordInput::new("a temporary file", file, &queue.spool.config);
        let mut is_newest = is_newest.into_iter();
        let mut letters = Vec::new();
        let mut chunk_bytes = 0;
        while let Some(record) = input.next::<Box<RawValue>>()? {
            let record = record.get();
            progress(record.len() as u64);
            if is_newest.next() == Some(true) {
                let archived = Archived::parse(record).map_err(|why| input.refusal(&why))?;
                letters.push(archived.letter);
                chunk_bytes += record.len();
            }
            if chunk_bytes >= CHUNK_BYTES {
                commit(&mut restore, &letters, imported)?;
                letters.clear();
                chunk_bytes = 0;
            }
        }
        commit(&mut restore, &letters, imported)?;
        queue.recount_blockers()?;
        Ok(())
    }
}

fn commit(restore: &mut Restore<'_>, letters: &[Event], imported: &mut u64) -> Result<()> {
    let receipt = restore.store(letters)?;
    *imported += receipt.taken as u64;
    receipt.refusal.map_or(Ok(()), Err)
}
