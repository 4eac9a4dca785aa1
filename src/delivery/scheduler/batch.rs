//! The events of one request, and what has happened to them so far.

use super::chance::Results;
use crate::event::Id;
use crate::output::Class;
use crate::queue::waiting::{OrderKey, Outgoing, spans_of};
use crate::queue::{Flight, Span};

/// Requests are numbered in the order in which they are sent.
pub type RequestNumber = u64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Errand {
    /// Its turn has come.
    #[default]
    InTurn,
    /// It keeps failing, and a probe is finding out why.
    Suspect,
    /// A copy of one waiting event, sent out of turn by a probe.
    Witness,
}

/// When a request first failed for an unexplained reason.
#[derive(Clone, Copy, Debug)]
pub struct FirstFailure {
    /// Requests with this number or a higher one were sent after that.
    pub next_request: RequestNumber,
    /// The results of all requests until then.
    pub results: Results,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct FailedItems {
    /// Whether an event that came after them in that request was delivered.
    pub has_later_pass: bool,
    /// Whether a probe has found them guilty. Each then dies of its own next failure.
    pub are_guilty: bool,
}

#[derive(Debug, Default)]
pub struct Batch {
    pub events: Vec<Outgoing>,
    /// The start of what the endpoint said when it took them.
    pub answer: Option<String>,
    pub(super) errand: Errand,
    /// How many times running it has gone unanswered.
    pub(super) doubts: u8,
    /// Whether it may have arrived once already. It then keeps its members, and so its idempotency key.
    pub(super) is_pinned: bool,
    /// Whether it was split from a batch that kept failing for an unexplained reason.
    pub(super) is_part: bool,
    /// Set if each of its events has failed by itself, in an answer that had an outcome for each. They are tried together.
    pub(super) items: Option<FailedItems>,
    /// How many of the failures in the history are this batch's own.
    pub(super) failures: u32,
    /// Of this batch, or of the one that it was split from.
    pub(super) first_failure: Option<FirstFailure>,
    /// Of this batch since it has had just one event.
    pub(super) first_failure_alone: Option<FirstFailure>,
    pub(super) request: RequestNumber,
    /// Whether an outage was known when it was sent.
    pub(super) was_sent_in_outage: bool,
}

impl Batch {
    pub(super) fn of(events: Vec<Outgoing>) -> Self {
        Self {
            events,
            ..Self::default()
        }
    }

    pub(super) fn first_id(&self) -> Option<Id> {
        self.events.first().map(|event| event.event.meta.id)
    }

    /// Empty unless the queue has an `order_key`.
    pub(super) fn keys(&self) -> impl Iterator<Item = OrderKey> {
        self.events.iter().map_while(|event| event.key)
    }

    /// Whether its failures are each about one known event, so that it needs no halving.
    pub(super) fn fails_singly(&self) -> bool {
        self.events.len() == 1 || self.items.is_some()
    }

    pub(super) fn has(&self, span: Span) -> bool {
        self.events.iter().any(|event| event.span == span)
    }

    /// Counts a failure that is unexplained.
    pub(super) fn note_failure(&mut self, when: FirstFailure) {
        self.failures += 1;
        self.first_failure.get_or_insert(when);
        if self.fails_singly() {
            self.first_failure_alone.get_or_insert(when);
        }
    }

    /// Keeps the first `count` events, and returns the rest as a batch with the same past.
    pub(super) fn split_off(&mut self, count: usize) -> Self {
        Self {
            events: self.events.split_off(count),
            answer: self.answer.clone(),
            errand: Errand::InTurn,
            failures: 0,
            ..*self
        }
    }

    /// The batch after a request that failed in this way.
    pub(super) fn after(mut self, class: Class) -> Self {
        if matches!(class, Class::InDoubt | Class::BadGateway) {
            self.doubts = self.doubts.saturating_add(1);
            self.is_pinned = true;
        } else {
            self.doubts = 0;
            // Any other failure says nothing about an earlier request that went unanswered.
            self.is_pinned &= class != Class::Rejected;
        }
        self
    }

    pub(super) fn memory_bytes(&self) -> usize {
        self.events.iter().map(Outgoing::memory_bytes).sum()
    }

    /// Takes out the events that are no longer in their lane.
    pub(super) fn drop_removed(&mut self, is_removed: impl Fn(Span) -> bool) {
        // The place of a removed event is now part of the gap before the next one.
        for n in 1..self.events.len() {
            let earlier = self.events[n - 1].span;
            if is_removed(earlier) && self.events[n].follows(earlier) {
                self.events[n].gap_start = self.events[n - 1].gap_start;
            }
        }
        self.events.retain(|event| !is_removed(event.span));
    }

    /// Its record while the answer is awaited.
    pub(super) fn flight_sent(&self) -> Flight {
        Flight {
            spans: spans_of(&self.events),
            sending: true,
            doubts: self.doubts,
        }
    }

    /// Its record while it waits to be sent again.
    pub(super) fn flight_waiting(&self) -> Flight {
        Flight {
            sending: false,
            ..self.flight_sent()
        }
    }
}
