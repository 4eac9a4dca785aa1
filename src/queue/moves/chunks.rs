//! What every change shares: the size of its commits, how it appends, and what it reports.

use crate::config::QueueName;
use crate::error::Result;
use crate::event::{Event, Id, Lane, Meta};
use crate::queue::waiting::timetable::append_retries;
use crate::queue::{Correction, Queue};
use crate::store::{Frames, Stored, Txn};

/// One transaction moves about this much. It is under the reserve, so a move works on a full disk.
pub const CHUNK_BYTES: u64 = 2 << 20;

/// What a change has done so far. It is kept up to date, so it is still true after an error.
#[derive(Clone, Debug, Default)]
pub struct Changed {
    pub events: u64,
    /// Skipped because they were being sent.
    pub in_flight: u64,
    /// Not replayed because they are not valid JSON.
    pub invalid: u64,
    pub first_invalid: Option<(QueueName, Id)>,
    /// Not edited because the edit gives them what they have already.
    pub unchanged: u64,
    /// Values of `order_key` that the letters which have gone were blocking.
    pub freed_keys: u64,
    /// Sequential queues that those letters were blocking.
    pub freed_queues: u64,
}

/// Is told how a change is going. It is never called under the lock.
pub trait Watcher {
    fn has_read(&mut self, _bytes: u64) {}
    fn skipped(&mut self, _id: Id, _why: &str) {}
    /// Something that was asked of an edit cannot be done.
    fn not_edited(&mut self, _warning: &str) {}
    /// This letter is to be corrected, unless the run is dry. An error stops the change.
    fn will_edit(&mut self, _: &Queue, _letter: &Event, _: &Correction) -> Result<()> {
        Ok(())
    }
    /// These events are about to be changed. An error stops the change.
    fn before(&mut self, _queue: &Queue, _events: &[Stored]) -> Result<()> {
        Ok(())
    }
}

impl Watcher for () {}

/// Appends each event with its new metadata. One that is scheduled waits in the retry lane rather than in pending.
pub fn append_changed(
    txn: &mut Txn<'_>,
    lane: Lane,
    events: &[Stored],
    metas: &[Meta],
) -> Result<()> {
    let mut frames = Frames::default();
    let mut retries = Frames::default();
    let mut waiting = Vec::new();
    for (Stored { event, .. }, meta) in events.iter().zip(metas) {
        if lane == Lane::Retry || (lane == Lane::Pending && meta.is_scheduled()) {
            retries.push(event.arrival, meta, &event.payload);
            waiting.push(meta);
        } else {
            frames.push(event.arrival, meta, &event.payload);
        }
    }
    append_retries(txn, &mut retries, 0..waiting.len(), waiting)?;
    txn.append_all(lane, &mut frames)
}
