//! Filling a batch up to its limits.

use std::collections::HashSet;

use crate::delivery::scheduler::BatchLimits;
use crate::event::Format;
use crate::queue::waiting::{OrderKey, Outgoing};

const MAX_BATCH_EVENTS: usize = 100_000;

pub struct BatchBuilder {
    limits: BatchLimits,
    events: Vec<Outgoing>,
    payload_bytes: usize,
    memory_bytes: usize,
    spans: usize,
    keys: HashSet<OrderKey>,
}

impl BatchBuilder {
    pub fn new(limits: BatchLimits) -> Self {
        Self {
            limits,
            events: Vec::with_capacity(limits.events.min(1000)),
            payload_bytes: 0,
            memory_bytes: 0,
            spans: 0,
            keys: HashSet::new(),
        }
    }

    /// Whether an event of this stored size is worth reading.
    pub fn has_room_for(&self, stored_bytes: usize) -> bool {
        self.events.is_empty()
            || (self.events.len() < self.limits.events.min(MAX_BATCH_EVENTS)
                && self.memory_bytes + stored_bytes <= self.limits.memory_bytes)
    }

    /// Gives the event back if it belongs in the next batch.
    pub fn try_push(&mut self, event: Outgoing) -> Result<(), Outgoing> {
        // One more byte for the newline or comma.
        let payload_bytes = self.payload_bytes + event.event.payload.len() + 1;
        let mut spans = self.spans;
        if let Some(last) = self.events.last() {
            if !event.follows(last.span) {
                spans += 1;
            }
            if payload_bytes > self.limits.payload_bytes
                || spans > self.limits.spans
                || last.span.lane != event.span.lane
                || self.must_travel_alone(last)
                || self.must_travel_alone(&event)
            {
                return Err(event);
            }
        }
        if let Some(key) = event.key
            && self.limits.separates_keys
            && !self.keys.insert(key)
        {
            return Err(event);
        }
        self.spans = spans.max(1);
        self.payload_bytes = payload_bytes;
        self.memory_bytes += event.memory_bytes();
        self.events.push(event);
        Ok(())
    }

    fn must_travel_alone(&self, event: &Outgoing) -> bool {
        self.limits.isolates_raw && event.event.meta.format == Format::Raw
    }

    pub fn into_events(self) -> Vec<Outgoing> {
        self.events
    }
}
