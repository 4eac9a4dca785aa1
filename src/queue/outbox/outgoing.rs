//! Events on their way out, and how they are grouped into batches and spans.

use std::collections::HashSet;
use std::ops::Deref;

use super::Key;
use crate::event::Format;
use crate::store::{Span, Stored};

const MAX_BATCH_EVENTS: usize = 100_000;
/// About what an event takes in memory beyond its stored size.
const OVERHEAD_BYTES: usize = 256;
/// The same for its labels, if it has any: one node of a map.
const LABELS_OVERHEAD_BYTES: usize = 640;

#[derive(Clone, Debug)]
pub struct Outgoing {
    pub stored: Stored,
    /// The segment holds no live event between this offset and the event.
    pub gap_start: u64,
    /// Only with an `order_key`.
    pub key: Option<Key>,
    memory_bytes: usize,
}

impl Deref for Outgoing {
    type Target = Stored;

    fn deref(&self) -> &Stored {
        &self.stored
    }
}

impl Outgoing {
    /// An event about whose neighbours nothing is known.
    pub fn alone(stored: Stored) -> Self {
        let from = stored.span.from;
        Self::after_gap(stored, from)
    }

    pub(super) fn after_gap(stored: Stored, gap_start: u64) -> Self {
        let mut memory_bytes = stored.bytes() as usize + OVERHEAD_BYTES;
        if !stored.event.meta.labels.is_empty() {
            memory_bytes += LABELS_OVERHEAD_BYTES;
        }
        Self {
            stored,
            gap_start,
            key: None,
            memory_bytes,
        }
    }

    /// Whether this is the next live event after `earlier`, so that one span can cover both.
    pub fn follows(&self, earlier: Span) -> bool {
        earlier.in_segment_of(self.span) && (self.gap_start..=self.span.from).contains(&earlier.to)
    }

    pub fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }
}

/// The fewest spans that cover these events and no others.
pub fn spans_of(events: &[Outgoing]) -> Vec<Span> {
    let runs = events.chunk_by(|earlier, later| later.follows(earlier.span));
    runs.map(|run| Span {
        to: run[run.len() - 1].span.to,
        ..run[0].span
    })
    .collect()
}

/// How many of the events, from the first on, this many spans can cover.
pub fn count_within_spans(events: &[Outgoing], spans: usize) -> usize {
    let runs = events.chunk_by(|earlier, later| later.follows(earlier.span));
    runs.take(spans).map(<[Outgoing]>::len).sum()
}

/// Follows a scan, to tell where the gap before each event begins.
#[derive(Default)]
pub(super) struct GapTracker {
    previous: Option<Span>,
}

impl GapTracker {
    pub fn gap_start(&mut self, span: Span) -> u64 {
        match self.previous.replace(span) {
            Some(previous) if previous.in_segment_of(span) => previous.to,
            _ => span.from,
        }
    }

    pub fn follow(&mut self, stored: Stored) -> Outgoing {
        let gap_start = self.gap_start(stored.span);
        Outgoing::after_gap(stored, gap_start)
    }

    /// The scan met damage, which no span should cover.
    pub fn interrupt(&mut self) {
        self.previous = None;
    }
}

/// The most that one batch may hold. Its first event is taken whatever its size.
#[derive(Clone, Copy, Debug)]
pub struct BatchLimits {
    pub events: usize,
    pub payload_bytes: usize,
    pub memory_bytes: usize,
    pub spans: usize,
    /// Whether a `raw` event travels alone.
    pub isolates_raw: bool,
    /// Whether two events of one key must travel in different requests.
    pub separates_keys: bool,
}

impl BatchLimits {
    pub(super) fn start_batch(self) -> BatchBuilder {
        BatchBuilder {
            limits: self,
            events: Vec::with_capacity(self.events.min(1000)),
            payload_bytes: 0,
            memory_bytes: 0,
            spans: 0,
            keys: HashSet::new(),
        }
    }
}

pub(super) struct BatchBuilder {
    limits: BatchLimits,
    events: Vec<Outgoing>,
    payload_bytes: usize,
    memory_bytes: usize,
    spans: usize,
    keys: HashSet<Key>,
}

impl BatchBuilder {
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
