//! `dlq import`: records stored as dead letters again.
//!
//! Every record is checked before any is stored. Meanwhile they wait in temporary files, and only
//! their ids stay in memory.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{BufWriter, Seek, Write};

use serde_json::value::RawValue;
use tempfile::SpooledTempFile;

use super::archived::Archived;
use super::input::{RecordInput, unusable};
use crate::config::{Config, QueueName};
use crate::error::Result;
use crate::event::{Event, Id};
use crate::queue::{IdSet, Queue, Restore};

/// Fewer records than this for one queue need no file.
const MAX_BYTES_IN_MEMORY: usize = 1 << 20;
/// How much of the records goes into one commit.
const CHUNK_BYTES: usize = 4 << 20;

/// The records that have been checked, by the queue that they go to.
#[derive(Default)]
pub struct Import(pub BTreeMap<QueueName, Batch>);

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
                Batch::new(config.settings(name).storage.max_event_bytes)
            });
            if archived.letter.payload.len() > batch.max_event_bytes {
                let refusal = input.refusal("its payload is larger than max_event_size");
                return Err(refusal.hint("raise max_event_size in spool.toml"));
            }
            batch.add(archived.letter.meta.id, record)?;
            progress(record.len() as u64);
        }
        Ok(())
    }
}

/// The records for one queue.
pub struct Batch {
    max_event_bytes: usize,
    file: BufWriter<SpooledTempFile>,
    /// Each record's id, and its place in the file, from 0.
    index: Vec<(Id, usize)>,
    pub bytes: u64,
}

impl Batch {
    fn new(max_event_bytes: usize) -> Self {
        Self {
            max_event_bytes,
            file: BufWriter::new(SpooledTempFile::new(MAX_BYTES_IN_MEMORY)),
            index: Vec::new(),
            bytes: 0,
        }
    }

    fn add(&mut self, id: Id, record: &str) -> Result<()> {
        self.index.push((id, self.index.len()));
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
        // An archive is appended to, so of several records with one id the last is the newest.
        let mut is_newest = vec![false; self.index.len()];
        self.index
            .sort_unstable_by_key(|&(id, place)| (id, Reverse(place)));
        self.index.dedup_by_key(|(id, _)| *id);
        for (_, place) in &self.index {
            is_newest[*place] = true;
        }
        let ids = self.index.into_iter().map(|(id, _)| id).collect();
        let mut restore = Restore::begin(queue, IdSet::new(ids), progress)?;

        let mut file = self.file.into_inner().map_err(unusable)?;
        file.rewind().map_err(unusable)?;
        let mut input = RecordInput::new("a temporary file", file);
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
