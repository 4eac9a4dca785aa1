//! The requests that are in flight, and the senders that carry them.

use std::collections::BTreeMap;
use std::time::Duration;

use super::batch::{Batch, RequestNumber};
use crate::queue::Flight;
use crate::queue::waiting::OrderKey;

/// How soon to ask again for senders that other queues have.
const SENDERS_RETRY: Duration = Duration::from_secs(1);

struct InFlight {
    record: Flight,
    keys: Vec<OrderKey>,
    events: usize,
    memory_bytes: usize,
}

#[derive(Default)]
pub struct Flights {
    sent: BTreeMap<RequestNumber, InFlight>,
    /// How many of the ready batches are sent once the commit in progress has recorded them.
    pub launching: usize,
    next_request: RequestNumber,
    senders: usize,
    /// No more senders are asked for before this, by the steady clock.
    senders_short_until: Duration,
}

impl Flights {
    pub fn is_empty(&self) -> bool {
        self.sent.is_empty()
    }

    pub fn next_request(&self) -> RequestNumber {
        self.next_request
    }

    pub fn events(&self) -> usize {
        self.sent.values().map(|sent| sent.events).sum()
    }

    pub fn memory_bytes(&self) -> usize {
        self.sent.values().map(|sent| sent.memory_bytes).sum()
    }

    pub fn records(&self) -> impl Iterator<Item = &Flight> {
        self.sent.values().map(|sent| &sent.record)
    }

    pub fn keys(&self) -> impl Iterator<Item = OrderKey> {
        self.sent.values().flat_map(|sent| &sent.keys).copied()
    }

    /// How many more requests may be in flight, out of `most`.
    pub fn room(&self, mut most: usize, now: Duration) -> usize {
        if now < self.senders_short_until {
            most = most.min(self.senders);
        }
        most.saturating_sub(self.sent.len())
    }

    /// How many senders the requests that are about to begin need, if that is more than there are.
    pub fn senders_wanted(&self) -> Option<usize> {
        Some(self.sent.len() + self.launching).filter(|wanted| *wanted > self.senders)
    }

    pub fn set_senders(&mut self, count: usize, now: Duration) {
        self.senders = count;
        if self.senders_wanted().is_some() {
            self.senders_short_until = now + SENDERS_RETRY;
        }
    }

    /// Gives a batch the next request's number, and counts it as in flight.
    pub fn begin(&mut self, batch: &mut Batch) {
        batch.request = self.next_request;
        self.next_request += 1;
        let sent = InFlight {
            record: batch.flight_sent(),
            keys: batch.keys().collect(),
            events: batch.events.len(),
            memory_bytes: batch.memory_bytes(),
        };
        self.sent.insert(batch.request, sent);
    }

    pub fn end(&mut self, batch: &Batch) {
        self.sent.remove(&batch.request);
    }
}
