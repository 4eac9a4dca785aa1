//! The events that a pass has read and not yet sent.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use super::batch::Batch;
use super::protocol::Command;
use crate::queue::Span;
use crate::queue::waiting::OrderKey;

#[derive(Default)]
pub struct Backlog {
    /// In the order in which they are to be sent.
    pub ready: VecDeque<Batch>,
    pub has_read_all: bool,
    /// About how many events the queue still has to send.
    pub waiting: u64,
    /// Nothing is read before this, by the steady clock.
    pub memory_short_until: Duration,
    /// Nothing is read until the events that have expired are recorded, so that they do not pile up.
    pub has_unrecorded_expiry: bool,
    /// Keys that are blocked, and may still have events in `ready`.
    newly_blocked: HashSet<OrderKey>,
}

/// A search of the batches that are ready, for those that share no key with one in flight or before them.
pub struct FreeKeys {
    busy: HashSet<OrderKey>,
    /// The batches before this have been considered.
    next: usize,
}

impl FreeKeys {
    pub fn beside(in_flight: impl Iterator<Item = OrderKey>) -> Self {
        Self {
            busy: in_flight.collect(),
            next: 0,
        }
    }
}

impl Backlog {
    pub fn of(waiting: u64) -> Self {
        Self {
            waiting,
            ..Self::default()
        }
    }

    pub fn events(&self) -> usize {
        self.ready.iter().map(|batch| batch.events.len()).sum()
    }

    pub fn memory_bytes(&self) -> usize {
        self.ready.iter().map(Batch::memory_bytes).sum()
    }

    pub fn is_spent(&self) -> bool {
        self.has_read_all && self.ready.is_empty()
    }

    pub fn may_read(&self, now: Duration) -> bool {
        !self.has_read_all && !self.has_unrecorded_expiry && now >= self.memory_short_until
    }

    pub fn drop_empty(&mut self) {
        self.ready.retain(|batch| !batch.events.is_empty());
    }

    /// Puts batches back to be sent again, in this order and before anything that was read after them.
    pub fn put_back(&mut self, batches: Vec<Batch>) {
        for batch in batches.into_iter().rev() {
            self.ready.push_front(batch);
        }
    }

    /// Takes one event out of its batch. Returns false if it has not been read.
    pub fn remove(&mut self, span: Span) -> bool {
        for batch in &mut self.ready {
            if let Some(place) = batch.events.iter().position(|event| event.span == span) {
                batch.events.remove(place);
                return true;
            }
        }
        false
    }

    /// Whether this event is in a batch that may have arrived.
    pub fn is_pinned(&self, span: Span) -> bool {
        let mut pinned = self.ready.iter().filter(|batch| batch.is_pinned);
        pinned.any(|batch| batch.has(span))
    }

    /// Puts the next batch whose keys are free at `place`. Returns false if there is none.
    pub fn bring_forward(&mut self, search: &mut FreeKeys, place: usize) -> bool {
        while let Some(batch) = self.ready.get(search.next) {
            let is_free = !batch.keys().any(|key| search.busy.contains(&key));
            search.busy.extend(batch.keys());
            search.next += 1;
            if is_free {
                let batch = self.ready.remove(search.next - 1);
                self.ready
                    .insert(place, batch.expect("it was just looked at"));
                return true;
            }
        }
        false
    }

    pub fn block(&mut self, key: OrderKey) {
        self.newly_blocked.insert(key);
    }

    /// Lets go of the events whose keys have just been blocked. They stay in their lanes, as the command says.
    pub fn drop_blocked(&mut self) -> Option<Command> {
        if self.newly_blocked.is_empty() {
            return None;
        }
        let keys = std::mem::take(&mut self.newly_blocked);
        let mut events = Vec::new();
        for batch in &mut self.ready {
            batch.events.retain(|event| match event.key {
                Some(key) if keys.contains(&key) => {
                    events.push((key, event.span));
                    false
                }
                _ => true,
            });
        }
        self.drop_empty();
        let keys = keys.into_iter().collect();
        Some(Command::BlockKeys { keys, events })
    }
}
