//! The events of one pass, in batches.

use std::collections::HashSet;

use super::batching::BatchBuilder;
use super::gate::{Admission, Gate};
use super::witness::WitnessSearch;
use crate::delivery::scheduler::{BatchLimits, WitnessPlace};
use crate::error::Result;
use crate::event::Lane;
use crate::queue::waiting::{
    Blockers, NextDue, OrderKey, Outgoing, Resume, Waiting, WaitingReader,
};
use crate::queue::{Committer, Flight, PassCommit, Pos, Settlement, Span, State};

/// Why a batch ended where it did.
pub enum BatchEnd {
    /// It is full, or there are no more events.
    Plain,
    /// This event's key cannot be worked out, for this reason.
    Keyless(Outgoing, String),
}

pub struct Outbox<'a> {
    waiting: Waiting<'a>,
    reader: WaitingReader,
    committer: Committer,
    /// Only in a queue that keeps an order.
    gate: Option<Gate<'a>>,
    /// Events that were taken out of turn, to be passed over when their turn comes.
    taken: HashSet<Span>,
    search: WitnessSearch,
}

impl<'a> Outbox<'a> {
    /// Covers the retries that are due, and then pending events up to `pending_end`.
    pub fn open(
        waiting: Waiting<'a>,
        blockers: Option<&'a mut Blockers>,
        pending_end: Pos,
    ) -> Result<Self> {
        let gate = blockers.map(|it| Gate::open(it, &waiting)).transpose()?;
        let resume = gate.as_ref().map_or(Resume::default(), Gate::resume);
        Ok(Self {
            reader: WaitingReader::new(&waiting, resume, pending_end)?
                .checking_count(&waiting.state)
                .merging_lanes(gate.is_some()),
            committer: Committer::new(waiting.queue),
            waiting,
            gate,
            taken: HashSet::new(),
            search: WitnessSearch::default(),
        })
    }

    /// Ends the pass, and notes for later ones what it has learnt of the lanes. `is_spent` says that it
    /// sent all that it could. Returns the state.
    pub fn close(self, is_spent: bool) -> Result<State> {
        let is_spent = is_spent && self.reader.has_looked_at_retries();
        let state = &self.waiting.state;
        if let Some(gate) = self.gate {
            let has_same_retries = state.lane(Lane::Retry).end == self.waiting.retry_end;
            let spent = (is_spent && has_same_retries).then_some((state, self.reader.next_due()));
            gate.close(self.reader.pending_position(), spent);
        }
        if is_spent {
            return self.waiting.update_timetable();
        }
        Ok(self.waiting.state)
    }

    pub fn state(&self) -> &State {
        &self.waiting.state
    }

    /// When the first of the events that were found not to be due will be.
    pub fn next_due(&self) -> NextDue {
        let of_blockers = self.gate.as_ref().map(Gate::next_due);
        self.reader
            .next_due()
            .either(of_blockers.unwrap_or_default())
    }

    /// What is left of a request that an earlier pass recorded, and those of its keys that are blocked now.
    pub fn read_flight(&mut self, flight: &Flight) -> Result<(Vec<Outgoing>, Vec<OrderKey>)> {
        let mut events = Vec::new();
        let mut blocked = Vec::new();
        for span in &flight.spans {
            let mut follows_gap = true;
            for mut event in self.waiting.read_span(*span)? {
                if !std::mem::replace(&mut follows_gap, true) {
                    event.gap_start = event.span.from;
                }
                if let Some(gate) = &mut self.gate {
                    match gate.label(self.waiting.queue, &mut event)? {
                        Admission::Admitted => {}
                        Admission::Blocked => blocked.extend(event.key),
                        // It is rejected when its turn comes.
                        Admission::NoKey(_) => {
                            follows_gap = false;
                            continue;
                        }
                    }
                }
                if self.taken.insert(event.span) {
                    events.push(event);
                }
            }
        }
        Ok((events, blocked))
    }

    /// The stored size of the next event, found without reading it. Zero if there is none.
    pub fn next_event_bytes(&mut self) -> Result<usize> {
        self.reader.peek_bytes(&mut self.waiting)
    }

    /// The next events of one lane. There are none when there are no more.
    pub fn read_batch(&mut self, limits: BatchLimits) -> Result<(Vec<Outgoing>, BatchEnd)> {
        let mut batch = BatchBuilder::new(limits);
        while batch.has_room_for(self.next_event_bytes()?) {
            let Some(mut event) = self.reader.next(&mut self.waiting)? else {
                break;
            };
            if !self.taken.is_empty() && self.taken.remove(&event.span) {
                continue;
            }
            if let Some(gate) = &mut self.gate {
                match gate.label(self.waiting.queue, &mut event)? {
                    Admission::Admitted => {}
                    Admission::Blocked => match event.key {
                        Some(key) => {
                            gate.leave_behind(key, event.span)?;
                            continue;
                        }
                        // In a sequential queue, all that follows is blocked too.
                        None => {
                            self.reader.put_back(event);
                            break;
                        }
                    },
                    Admission::NoKey(why) => {
                        return Ok((batch.into_events(), BatchEnd::Keyless(event, why)));
                    }
                }
            }
            if let Err(event) = batch.try_push(event) {
                self.reader.put_back(event);
                break;
            }
        }
        Ok((batch.into_events(), BatchEnd::Plain))
    }

    /// A copy of a waiting event that is in none of the spans of `avoiding`.
    pub fn read_witness(
        &mut self,
        place: WitnessPlace,
        avoiding: &[Span],
        random: u64,
    ) -> Result<Option<Outgoing>> {
        let gate = self.gate.as_ref();
        self.search
            .find(&mut self.waiting, gate, place, avoiding, random)
    }

    /// Keeps `read_batch` from returning an event that has been dealt with as a witness.
    pub fn pass_over(&mut self, span: Span) {
        self.taken.insert(span);
        if let Some(gate) = &mut self.gate {
            gate.expect(span);
        }
    }

    /// Reads no more events of these keys. `events` are those that had been read, and are not to be sent.
    pub fn block_keys(&mut self, keys: &[OrderKey], events: &[(OrderKey, Span)]) -> Result<()> {
        let Some(gate) = &mut self.gate else {
            return Ok(());
        };
        for key in keys {
            gate.block(*key)?;
        }
        for (key, span) in events {
            gate.leave_behind(*key, *span)?;
        }
        Ok(())
    }

    pub fn commit<T>(
        &mut self,
        fill: impl FnMut(&mut PassCommit<'_, '_>) -> Result<T>,
    ) -> Result<T> {
        self.committer
            .commit(&mut self.waiting, &mut self.reader, fill)
    }

    /// Lets go of events that were only looked at. The outbox must not be closed after that, since they are still to be sent.
    pub fn forget(&mut self, events: &[Outgoing]) {
        if let Some(gate) = &mut self.gate {
            events.iter().for_each(|event| gate.forget(event.span));
        }
    }

    /// Lets go of events whose settlements have been committed.
    pub fn finish_with(&mut self, settled: Vec<Settlement>) {
        for Settlement { event, .. } in settled {
            if let Some(gate) = &mut self.gate {
                gate.forget(event.span);
            }
            if let Some(key) = event.key {
                self.search.settled(key, event.span);
            }
            self.reader.recycle(event.stored);
        }
    }
}
