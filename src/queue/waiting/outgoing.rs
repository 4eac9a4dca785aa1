//! Events on their way out, and how they are grouped into spans.

use std::ops::Deref;

use super::key_map::OrderKey;
use crate::store::{Span, Stored};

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
    pub key: Option<OrderKey>,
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
