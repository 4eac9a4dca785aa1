//! Staying within `max_size`. Kept deliveries go first and then, with `when_full = "drop-oldest"`, pending events.

use super::{Entry, NewEvents, Queue, Receipt};
use crate::config::{WhenFull, setting};
use crate::error::{Error, Kind, Result};
use crate::event::{AlertKind, Fault, Lane, Reason};
use crate::store::{Frames, NewKeys, Note, State, Txn};

/// The pending events that one commit dropped.
#[derive(Default)]
pub(super) struct Dropped {
    pub events: u64,
    /// For the transaction log, if there is one.
    pub entries: Vec<Entry>,
}

impl Queue {
    fn drops_oldest(&self) -> bool {
        self.settings.storage.when_full == WhenFull::DropOldest
    }

    /// Oldest first. In a source of `copy_to`, the retry lane has the events that wait for some target.
    fn droppable_lanes(&self) -> &'static [Lane] {
        if self.settings.has(&setting::COPY_TO) {
            return &[Lane::Retry, Lane::Pending];
        }
        &[Lane::Pending]
    }

    /// How many of the frames, from the first on, the queue has or can make room for in `lane`.
    pub(super) fn count_fitting(&self, state: &State, lane: Lane, batch: &NewEvents<'_>) -> usize {
        let frames = &*batch.frames;
        let Some(max_size) = self.settings.storage.max_bytes else {
            return frames.len();
        };
        // No live event is dropped for dead letters that are being moved or rescued.
        let mut room = if batch.obeys_mode {
            self.room(state)
        } else {
            max_size.saturating_sub(state.bytes())
        };
        for n in 0..frames.len() {
            let bytes = frames.bytes_of(n);
            if bytes > room {
                return n;
            }
            let is_pending =
                lane == Lane::Pending && frames.died_of(n).is_none() && !frames.is_scheduled(n);
            if !(is_pending && self.drops_oldest()) {
                room -= bytes;
            }
        }
        frames.len()
    }

    /// How many bytes of new events could be taken, counting those that would be dropped for them.
    pub(super) fn room(&self, state: &State) -> u64 {
        let mut staying = state.bytes();
        if self.drops_oldest() {
            let lanes = self.droppable_lanes().iter();
            staying -= lanes.map(|lane| state.lane(*lane).tally.bytes).sum::<u64>();
        }
        let max_size = self.settings.storage.max_bytes;
        max_size.map_or(u64::MAX, |max| max.saturating_sub(staying))
    }

    pub(super) fn full_error(&self) -> Error {
        let max_size = bytesize::ByteSize(self.settings.storage.max_bytes.unwrap_or(0));
        let message = format!("the queue {} is at its max_size of {max_size}", self.name());
        Error::new(Kind::QueueFull, message)
            .hint("forward or purge what it holds, or raise max_size")
    }

    /// Makes a refusal for lack of room one of an event, if even an empty queue would have no room for that.
    pub(super) fn blame_oversized(&self, frames: &Frames, receipt: &mut Receipt) {
        let max_size = self.settings.storage.max_bytes.unwrap_or(u64::MAX);
        if let Some(refusal) = &mut receipt.refusal
            && refusal.kind == Kind::QueueFull
            && let Some(n) = (receipt.taken..frames.len()).find(|n| frames.bytes_of(*n) > max_size)
        {
            let (id, name) = (frames.id(n), self.name());
            let message = format!("{id} is larger than the max_size of the queue {name}");
            *refusal = Error::new(Kind::TooLarge, message);
        }
    }

    /// Brings the queue back within `max_size`, after events have been appended.
    pub(super) fn make_room(&self, txn: &mut Txn<'_>) -> Result<Dropped> {
        let Some(max_size) = self.settings.storage.max_bytes else {
            return Ok(Dropped::default());
        };
        let kept_room = max_size.saturating_sub(txn.state.bytes());
        self.forget_delivered_while(txn, |kept, _| kept > kept_room)?;
        let excess = txn.state.bytes().saturating_sub(max_size);
        if excess == 0 || !self.drops_oldest() {
            return Ok(Dropped::default());
        }
        self.drop_oldest(txn, excess)
    }

    fn drop_oldest(&self, txn: &mut Txn<'_>, mut excess: u64) -> Result<Dropped> {
        let mut dropped = Dropped::default();
        let mut first = None;
        let mut keys = Vec::new();
        let lanes = self.droppable_lanes().iter().rev();
        let scanners = lanes.map(|lane| self.store.scan(*lane, &txn.state));
        let mut scanners = scanners.collect::<Result<Vec<_>>>()?;
        while excess > 0
            && txn.has_room()
            && let Some(scanner) = scanners.last_mut()
        {
            let Some(item) = scanner.next_stored()? else {
                scanners.pop();
                continue;
            };
            // Damage is for the forwarder to report and mend.
            let Ok(stored) = item else { continue };
            excess = excess.saturating_sub(stored.span.bytes());
            // An event that is being sent is about to leave anyway.
            if txn.state.is_sending(stored.span) {
                continue;
            }
            txn.remove(&stored, true);
            keys.extend(self.stored_key_of(&stored.event)?);
            dropped.events += 1;
            first.get_or_insert(stored.event.meta.id);
            if self.settings.storage.transaction_log.is_some() {
                let entry = Entry::new("discarded", &stored.event.meta);
                dropped.entries.push(entry);
            }
        }
        // A dropped event was never sent, so the same event is no duplicate if it comes again.
        let mut withdrawn = NewKeys::accepted_at(self.now());
        withdrawn.withdraw(&keys);
        withdrawn.append(txn)?;
        txn.state.totals.discarded += dropped.events;
        if first.is_some() {
            let message = format!("{}, and drops its oldest events", self.full_error().message);
            let fault = Fault::new(Reason::Unavailable, &message);
            txn.state
                .raise(AlertKind::Dropped, || Note::new(first, &fault, &[]));
        }
        Ok(dropped)
    }
}
