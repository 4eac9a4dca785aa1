//! The events of one request.

use crate::event::Id;
use crate::store::{Flight, Span, Stored};

/// The order in which things happened in one pass.
pub type Tick = u64;

#[derive(Debug, Default)]
pub struct Batch {
    pub events: Vec<Stored>,
    /// How many times running it has gone unanswered.
    pub doubts: u8,
    /// Whether it may have arrived once already, and so must keep its members until it gets an answer.
    pub is_pinned: bool,
    /// Whether it is out of turn, to see if the endpoint works.
    pub is_probe: bool,
    /// When a request that these events were in first failed for an unknown cause.
    pub first_failed: Option<Tick>,
    pub launched: Tick,
}

impl Batch {
    pub fn of(events: Vec<Stored>) -> Self {
        Self {
            events,
            ..Self::default()
        }
    }

    pub fn first_id(&self) -> Option<Id> {
        self.events.first().map(|stored| stored.event.meta.id)
    }

    /// Keeps the first `count` events, and returns the rest as a batch with the same past.
    pub fn split_off(&mut self, count: usize) -> Self {
        Self {
            events: self.events.split_off(count),
            ..*self
        }
    }

    /// How many events, from the first on, lie within this many spans.
    pub fn events_within(&self, spans: usize) -> usize {
        let is_break = |n: &usize| self.events[n - 1].span.end() != self.events[*n].span.start();
        (1..self.events.len())
            .filter(is_break)
            .nth(spans - 1)
            .unwrap_or(self.events.len())
    }

    pub fn flight(&self, sending: bool) -> Flight {
        let mut spans: Vec<Span> = Vec::new();
        for stored in &self.events {
            if !spans
                .last_mut()
                .is_some_and(|last| last.absorb(stored.span))
            {
                spans.push(stored.span);
            }
        }
        Flight {
            spans,
            sending,
            doubts: self.doubts,
        }
    }
}
