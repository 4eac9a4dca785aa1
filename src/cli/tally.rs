//! Counting and reporting what `enqueue` and `tail` have stored.

use std::collections::BTreeSet;

use serde::Serialize;

use super::console::{Console, Exit};
use super::table::{counted, number};
use crate::config::{QueueName, Settings, setting};
use crate::error::{Kind, Result};
use crate::event::{Id, Mode};
use crate::queue::{Receipt, Reporter};
use crate::source::IngestResult;
use crate::source::stream::{Chunk, Mismatch};

#[derive(Default, Serialize)]
pub struct Summary {
    enqueued: u64,
    deferred: u64,
    discarded: u64,
    dead: u64,
    /// `None` if there is no dedup key.
    #[serde(skip_serializing_if = "Option::is_none")]
    duplicates: Option<u64>,
    /// `None` without `prepare`.
    #[serde(skip_serializing_if = "Option::is_none")]
    filtered: Option<u64>,
    /// How far the input of `enqueue` is stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stored_lines: Option<u64>,
    /// How many events of the next line are stored as well.
    #[serde(skip_serializing_if = "is_zero")]
    pub stored_events: u64,
    /// How many of the dead are in the fallback spool.
    #[serde(skip_serializing_if = "is_zero")]
    not_committed: u64,
    /// How many of the queue's oldest events made room for these.
    #[serde(skip_serializing_if = "is_zero")]
    dropped: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Summary {
    pub fn is_empty(&self) -> bool {
        self.enqueued + self.deferred + self.discarded + self.dead == 0
    }

    /// Counts what became of a chunk's events. `kept` includes those in the fallback spool.
    fn add(&mut self, receipt: &Receipt, kept: usize) {
        if let Some(duplicates) = &mut self.duplicates {
            *duplicates += receipt.duplicates.len() as u64;
        }
        let (taken, kept) = match &receipt.prepared {
            Some(prepared) => {
                *self.filtered.get_or_insert(0) += prepared.filtered;
                (prepared.taken, prepared.ids.len())
            }
            None => (receipt.taken, kept),
        };
        let live = (taken - receipt.dead - receipt.duplicates.len()) as u64;
        match receipt.mode {
            Mode::Defer => self.deferred += live,
            Mode::Discard => self.discarded += live,
            Mode::Open | Mode::Reject => self.enqueued += live,
        }
        let diverted = (kept - taken) as u64;
        self.dead += receipt.dead as u64 + diverted;
        self.not_committed += diverted;
        self.dropped += receipt.dropped;
    }

    pub fn in_words(&self, queue: &QueueName) -> String {
        let mut words = format!("enqueued {} in {queue}", counted(self.enqueued, "event"));
        let others = [
            (self.deferred, "deferred"),
            (self.discarded, "discarded"),
            (self.dead, "dead"),
            (self.filtered.unwrap_or(0), "filtered"),
        ];
        for (count, what) in others {
            if count > 0 {
                words += &format!(", {} {what}", number(count));
            }
        }
        if let Some(duplicates @ 1..) = self.duplicates {
            words += &format!(", {} dropped", counted(duplicates, "duplicate"));
        }
        if self.dropped > 0 {
            words += &format!(
                "; it is full, and dropped its {} oldest",
                number(self.dropped)
            );
        }
        words
    }
}

pub struct IntakeCounter<'a> {
    console: &'a Console,
    prints_ids: bool,
    warned_of: BTreeSet<Mismatch>,
    pub summary: Summary,
}

impl<'a> IntakeCounter<'a> {
    pub fn new(console: &'a Console, prints_ids: bool, settings: &Settings) -> Self {
        Self {
            console,
            prints_ids,
            warned_of: BTreeSet::new(),
            summary: Summary {
                duplicates: settings.has(&setting::DEDUP_KEY).then_some(0),
                filtered: settings.has(&setting::PREPARE).then_some(0),
                ..Summary::default()
            },
        }
    }

    /// Counts a chunk that has been offered to the queue. Its first `kept` events are on a disk.
    pub fn add(&mut self, chunk: &Chunk, result: &IngestResult, kept: usize) -> Result<()> {
        let IngestResult { receipt, diverted } = result;
        self.console.mute_log(receipt.mode != Mode::Open);
        for (mismatch, warning) in &chunk.mismatches {
            if self.warned_of.insert(*mismatch) {
                self.console.warn(warning);
            }
        }
        for problem in chunk.problems.iter().take(receipt.dead) {
            self.console.warn(problem);
        }
        if let Some(cause) = diverted
            && self.summary.not_committed == 0
        {
            self.console.warn(&format!(
                "{cause}; what cannot be committed goes to fallback_dir, as dead letters"
            ));
        }
        self.summary.add(receipt, kept);
        if self.summary.dead > 0 {
            self.console.raise(Exit::WithLosses);
        }
        if self.prints_ids && receipt.mode != Mode::Discard {
            self.print_ids(&receipt.ids(&chunk.frames, kept))?;
        }
        Ok(())
    }

    fn print_ids(&self, ids: &[Id]) -> Result<()> {
        let mut lines = String::new();
        for id in ids {
            lines += &format!("{id}\n");
        }
        // Unlike a listing, this has failed if its reader has gone.
        let written = self.console.write(lines.as_bytes());
        written.map_err(|error| error.with_kind(Kind::Failed))
    }
}
