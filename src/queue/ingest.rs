//! Accepting new events.

use std::ops::Range;
use std::path::Path;

use super::dedup::Keys;
use super::waiting::timetable::append_retries;
use super::{Acknowledgement, Entry, Queue, RequestKey};
use crate::config::QueueName;
use crate::error::{Error, Kind, Result};
use crate::event::{Id, Lane, Meta, Mode, Reason};
use crate::store::{Frames, Note, Origins, Txn};
use crate::sys::stamp::FileId;

/// After a commit larger than this, another process that waits for the write lock gets a turn.
const LARGE_COMMIT_BYTES: usize = 1 << 20;

/// Events that arrive together from one source. Those that already have a cause of death go to the dead lane.
pub struct NewEvents<'a> {
    pub frames: &'a mut Frames,
    pub source: Option<&'a str>,
    /// Whether a queue without room for all of them takes none, rather than the first few.
    pub is_indivisible: bool,
    /// Whether the queue's mode applies. It does not apply to dead letters that are being rescued.
    pub obeys_mode: bool,
}

/// What a queue did with one [`NewEvents`].
#[derive(Clone, Debug)]
pub struct Receipt {
    pub mode: Mode,
    /// How many were taken, from the first on. A duplicate counts as taken.
    pub taken: usize,
    /// How many of those are dead letters.
    pub dead: usize,
    /// The numbers of those that were dropped as duplicates, in order.
    pub duplicates: Vec<usize>,
    /// What the first request was told, if these events are a repeat of it.
    #[cfg_attr(not(feature = "serve"), allow(dead_code))]
    pub repeats: Option<Acknowledgement>,
    /// How many of the queue's oldest events were dropped to make room.
    pub dropped: u64,
    /// Why the rest were not taken.
    pub refusal: Option<Error>,
    /// Set if the queue has `prepare`. `taken` still counts what was offered, but `dead` and `duplicates` are of these.
    pub prepared: Option<Prepared>,
}

/// What `prepare` made of the events that were offered.
#[derive(Clone, Debug)]
pub struct Prepared {
    /// How many events the queue took.
    pub taken: usize,
    /// The ids of those, and then of any in the fallback spool.
    pub ids: Vec<Id>,
    pub filtered: u64,
}

impl Receipt {
    pub(super) fn taking(mode: Mode, taken: usize) -> Self {
        Self {
            mode,
            taken,
            dead: 0,
            duplicates: Vec::new(),
            repeats: None,
            dropped: 0,
            refusal: None,
            prepared: None,
        }
    }

    pub fn refused(mode: Mode, refusal: Error) -> Self {
        Self {
            refusal: Some(refusal),
            ..Self::taking(mode, 0)
        }
    }

    pub fn may_have_raised_alert(&self) -> bool {
        self.dead > 0 || self.dropped > 0
    }

    /// The numbers of the first `count` events, without the duplicates.
    pub fn originals(&self, count: usize) -> impl Iterator<Item = usize> {
        (0..count).filter(|n| self.duplicates.binary_search(n).is_err())
    }

    /// The ids that the first `count` of `frames` are stored under.
    pub fn ids(&self, frames: &Frames, count: usize) -> Vec<Id> {
        match &self.prepared {
            Some(Prepared { ids, .. }) => self.originals(ids.len()).map(|n| ids[n]).collect(),
            None => self.originals(count).map(|n| frames.id(n)).collect(),
        }
    }

    /// For a receipt of prepared events: how many of their inputs have been dealt with.
    pub fn inputs_taken(&self, origins: &Origins) -> usize {
        match self.refusal {
            Some(_) => origins.inputs_up_to(self.taken),
            None => origins.input_count(),
        }
    }
}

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
            keys.push(self.keys_of(batch, requests.get(n).copied().flatten())?);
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
            origins.filtered_among(receipt.inputs_taken(origins))
        }
        _ => 0,
    }
}

fn log_entry(meta: &Meta) -> Entry {
    match meta.died_of {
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
