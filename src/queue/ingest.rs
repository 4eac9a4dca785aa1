//! Accepting new events.

use std::ops::Range;
use std::path::Path;

use super::dedup::Keys;
use super::waiting::timetable::append_retries;
use super::{Entry, NewEvents, Queue, Receipt, RequestKey};
use crate::config::QueueName;
use crate::error::{Kind, Result};
use crate::event::{Lane, Meta, Mode, Reason};
use crate::store::{Frames, Note, Txn};
use crate::sys::stamp::FileId;

/// After a commit larger than this, another process that waits for the write lock gets a turn.
const LARGE_COMMIT_BYTES: usize = 1 << 20;

/// Which folders the paths of a queue and its spool lead to. It changes when either is removed or replaced.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct QueueFolders {
    spool: Option<FileId>,
    queue: Option<FileId>,
}

impl QueueFolders {
    pub fn of(spool_dir: &Path, name: &QueueName) -> Self {
        Self {
            spool: FileId::of(spool_dir),
            queue: FileId::of(&spool_dir.join("queues").join(name.as_str())),
        }
    }

    pub fn exist(self) -> bool {
        self.queue.is_some()
    }
}

impl Queue {
    /// Stores all the batches in one commit. On `Ok`, what the receipts count is durable.
    pub fn accept(&self, batches: &mut [NewEvents<'_>]) -> Result<Vec<Receipt>> {
        self.accept_requests(batches, &[])
    }

    /// The same, where `requests` has the key of each batch that is a request and may be a repeat.
    pub fn accept_requests(
        &self,
        batches: &mut [NewEvents<'_>],
        requests: &[Option<RequestKey>],
    ) -> Result<Vec<Receipt>> {
        let mut keys = Vec::with_capacity(batches.len());
        for (n, batch) in batches.iter_mut().enumerate() {
            keys.push(self.keys_of(batch, requests.get(n).cloned().flatten())?);
            self.store.prepare(batch.frames);
        }
        match self.accept_in(self.store.begin()?, batches, &keys, |_, _| Ok(())) {
            Err(error) if error.kind == Kind::DiskFull && self.spool.forget_delivered() => {
                for batch in batches.iter_mut() {
                    batch.frames.forget_arrivals();
                }
                self.accept_in(self.store.begin()?, batches, &keys, |_, _| Ok(()))
            }
            outcome => outcome,
        }
    }

    /// The same, in the caller's transaction. `record` notes in that same commit how much was taken.
    pub(super) fn accept_in(
        &self,
        mut txn: Txn<'_>,
        batches: &mut [NewEvents<'_>],
        keys: &[Keys],
        record: impl FnOnce(&mut Txn<'_>, &[Receipt]) -> Result<()>,
    ) -> Result<Vec<Receipt>> {
        let mut receipts = self.admit_all(&mut txn, batches, keys)?;
        for (batch, receipt) in batches.iter().zip(&receipts) {
            txn.state.totals.filtered += filtered(batch.frames, receipt);
        }
        let bytes: usize = batches.iter().map(|batch| batch.frames.byte_len()).sum();
        record(&mut txn, &receipts)?;
        let dropped = self.make_room(&mut txn)?;
        txn.commit()?;
        self.log_accepted(batches, &receipts);
        self.log(dropped.entries.into_iter());
        if let Some(last) = receipts.last_mut() {
            last.dropped = dropped.events;
        }
        if bytes > LARGE_COMMIT_BYTES {
            self.give_way();
        }
        Ok(receipts)
    }

    fn log_accepted(&self, batches: &[NewEvents<'_>], receipts: &[Receipt]) {
        let entries = batches
            .iter()
            .zip(receipts)
            .filter(|(_, receipt)| receipt.mode == Mode::Open)
            .flat_map(|(batch, receipt)| {
                receipt
                    .originals(receipt.taken)
                    .map(|n| batch.frames.meta(n))
            })
            .map(|meta| log_entry(&meta));
        self.log(entries);
    }

    pub(super) fn admit(&self, txn: &mut Txn<'_>, batch: &mut NewEvents<'_>) -> Result<Receipt> {
        let mode = if batch.obeys_mode {
            self.mode_for(batch.source, &txn.state)?
        } else {
            Mode::Open
        };
        let count = batch.frames.len();
        let mut receipt = Receipt::taking(mode, count);
        let lane = match mode {
            Mode::Open => Lane::Pending,
            Mode::Defer => Lane::Deferred,
            Mode::Reject => return Ok(Receipt::refused(mode, self.closed_error(batch.source))),
            Mode::Discard => {
                txn.state.totals.accepted += count as u64;
                txn.state.totals.discarded += count as u64;
                return Ok(receipt);
            }
        };
        if count > 0 {
            txn.restore_reserve()?;
        }
        let fitting = self.count_fitting(&txn.state, lane, batch);
        if fitting < count {
            receipt.refusal = Some(self.full_error());
            receipt.taken = match &batch.frames.origins {
                _ if batch.is_indivisible => 0,
                Some(origins) => origins.round_down(fitting),
                None => fitting,
            };
        }
        receipt.dead = append(txn, lane, batch.frames, receipt.taken)?;
        txn.state.totals.accepted += receipt.taken as u64;
        Ok(receipt)
    }
}

/// How many of the inputs that were dealt with gave no event. Those of a repeated request have been counted.
fn filtered(frames: &Frames, receipt: &Receipt) -> u64 {
    match &frames.origins {
        Some(origins) if receipt.repeats.is_none() => {
            origins.filtered_among(receipt.inputs_taken(origins)) - receipt.filtered_before
        }
        _ => 0,
    }
}

fn log_entry(meta: &Meta) -> Entry {
    match meta.died_of {
        // It comes from `dlq move`, `dlq import` or `logstash import`.
        Some(_) if meta.has_moved || meta.origin.is_some() => {
            Entry::with_error("dead", meta).by_person()
        }
        Some(_) => Entry::with_error("dead", meta),
        None => Entry::new("enqueued", meta),
    }
}

/// Appends the first `count` frames to `lane`, but the dead and the scheduled to their own. Returns how many were dead.
fn append(txn: &mut Txn<'_>, lane: Lane, frames: &mut Frames, count: usize) -> Result<usize> {
    let mut dead = 0;
    let mut start = 0;
    while start < count {
        let kind = |n: usize| (frames.died_of(n), frames.is_scheduled(n));
        let (died_of, is_scheduled) = kind(start);
        let end = (start..count)
            .find(|n| kind(*n) != (died_of, is_scheduled))
            .unwrap_or(count);
        match died_of {
            None if is_scheduled && lane == Lane::Pending => {
                let metas: Vec<Meta> = (start..end).map(|n| frames.meta(n)).collect();
                append_retries(txn, frames, start..end, metas)?;
            }
            None => {
                txn.append(lane, frames, start..end)?;
            }
            Some(reason) => {
                append_dead(txn, frames, start..end, reason)?;
                dead += end - start;
            }
        }
        start = end;
    }
    Ok(dead)
}

fn append_dead(
    txn: &mut Txn<'_>,
    frames: &mut Frames,
    range: Range<usize>,
    reason: Reason,
) -> Result<()> {
    let first = frames.meta(range.start);
    txn.append(Lane::Dead, frames, range)?;
    if let (Some(kind), Some(fault)) = (reason.alert(), &first.error) {
        txn.state
            .raise(kind, || Note::new(Some(first.id), fault, &[]));
    }
    Ok(())
}
