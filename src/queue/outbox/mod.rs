//! The forwarder's side of a queue: reading what is to be sent, and recording what became of it.

mod conditions;
mod due;
mod expiry;
mod keys;
mod outgoing;
mod reader;
mod record;
mod retry_index;
pub(super) mod timetable;
mod witness;

use std::collections::HashSet;

pub use conditions::{QueueCache, is_in_outage};
pub use due::{NextDue, is_due, retry_after};
pub(super) use keys::hash;
pub use keys::{BlockedKey, BlockedKeys, Key};
pub use outgoing::{BatchLimits, Outgoing, count_within_spans, spans_of};
pub use record::{Disposition, Notice, PendingCommit, Revision, Settlement};
pub use witness::Place;

pub use crate::store::{Flight, FolderId, Lock, MAX_FLIGHT_SPANS, Pos, Span};

use self::keys::{Admission, Gate};
use self::outgoing::GapTracker;
use self::reader::{Lanes, Reader};
use self::timetable::Timetable;
use self::witness::Search;
use super::Queue;
use crate::error::{Kind, Result};
use crate::event::{Lane, Time};
use crate::store::{State, Txn};

/// One pass over the events that wait in a queue.
pub struct Outbox<'a> {
    lanes: Lanes<'a>,
    /// The state that our last commit left.
    state: State,
    reader: Reader,
    /// Events that were taken out of turn, to be passed over when their turn comes.
    taken: HashSet<Span>,
    search: Search,
    /// Only with an `order_key`.
    gate: Option<Gate<'a>>,
    /// An event that `read_batch` stopped at, and why its key cannot be worked out.
    keyless: Option<(Outgoing, String)>,
    /// False once the disk has been too full for copies of delivered events.
    may_keep_delivered: bool,
}

impl<'a> Outbox<'a> {
    /// Covers the retries that are due by `due_by`, and then pending events up to `pending_end`.
    /// `due_by` must have been read from the clock after `state` was read from the disk.
    pub fn open(
        queue: &'a Queue,
        cache: &'a mut QueueCache,
        state: State,
        due_by: Time,
        pending_end: Pos,
    ) -> Result<Self> {
        let lanes = Lanes::new(queue, &mut cache.retries, &state, due_by);
        let gate = cache.keys.as_mut().map(|index| Gate::open(index, due_by));
        let reader = Reader::new(&lanes, &state, gate.as_ref(), pending_end)?;
        Ok(Self {
            reader: reader.checking_count(&state),
            lanes,
            state,
            taken: HashSet::new(),
            search: Search::default(),
            gate,
            keyless: None,
            may_keep_delivered: true,
        })
    }

    /// For a dry run: damage is reported, and left where it is.
    pub fn without_mending(mut self) -> Self {
        self.lanes.cannot_mend = true;
        self
    }

    fn new_reader(&self, pending_end: Pos) -> Result<Reader> {
        Reader::new(&self.lanes, &self.state, self.gate.as_ref(), pending_end)
    }

    /// Ends the pass, and notes for later ones what it has learnt of the lanes. `is_spent` says that it
    /// sent all that it could. Returns the state.
    pub fn close(mut self, is_spent: bool) -> Result<State> {
        let is_spent = is_spent && self.reader.has_looked_at_retries();
        if let Some(gate) = self.gate.take() {
            let has_same_retries = self.state.lane(Lane::Retry).end == self.lanes.retry_end;
            let spent = (&self.state, self.reader.next_due());
            let spent = (is_spent && has_same_retries).then_some(spent);
            gate.close(self.reader.pending_position(), spent);
        }
        if is_spent && self.state.count(Lane::Retry) > 0 {
            return self.lanes.update_timetable(self.state);
        }
        Ok(self.state)
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    /// When the first of the events that were found not to be due will be.
    pub fn next_due(&self) -> NextDue {
        self.reader.next_due()
    }

    /// What is left of a request that an earlier pass recorded.
    pub fn read_flight(&mut self, flight: &Flight) -> Result<Vec<Outgoing>> {
        let mut events = Vec::new();
        for span in &flight.spans {
            let mut scanner = self.lanes.queue.store.scan(span.lane, &self.state)?;
            scanner.seek(span.start(), span.end());
            let mut gaps = GapTracker::default();
            while let Some(item) = scanner.next_stored()? {
                // The reader meets the damage again in its turn, and reports it.
                let Ok(stored) = item else {
                    gaps.interrupt();
                    continue;
                };
                let mut event = gaps.follow(stored);
                // An event without a key is rejected when its turn comes.
                if let Some(gate) = &mut self.gate
                    && gate.label(self.lanes.queue, &mut event).is_err()
                {
                    gaps.interrupt();
                } else if self.taken.insert(event.span) {
                    events.push(event);
                }
            }
        }
        Ok(events)
    }

    /// The stored size of the next event, found without reading it. Zero if there is none.
    pub fn next_event_bytes(&mut self) -> Result<usize> {
        self.reader.peek_bytes(&mut self.lanes)
    }

    /// The next events of one lane. Empty when there are no more.
    pub fn read_batch(&mut self, limits: BatchLimits) -> Result<Vec<Outgoing>> {
        let mut batch = limits.start_batch();
        while batch.has_room_for(self.next_event_bytes()?) {
            let Some(mut event) = self.reader.next(&mut self.lanes)? else {
                break;
            };
            if !self.taken.is_empty() && self.taken.remove(&event.span) {
                continue;
            }
            if let Some(gate) = &mut self.gate {
                match gate.admit(self.lanes.queue, &mut event) {
                    _ if gate.is_full() && event.span.lane == Lane::Pending => {
                        self.reader.put_back(event);
                        break;
                    }
                    Admission::Admitted => {}
                    Admission::HeldBack => continue,
                    Admission::NoKey(why) => {
                        self.keyless = Some((event, why));
                        break;
                    }
                }
            }
            if let Err(event) = batch.try_push(event) {
                self.reader.put_back(event);
                break;
            }
        }
        Ok(batch.into_events())
    }

    pub fn has_keyless(&self) -> bool {
        self.keyless.is_some()
    }

    /// The event that the last batch ended at, if its key cannot be worked out, and the reason.
    pub fn take_keyless(&mut self) -> Option<(Outgoing, String)> {
        self.keyless.take()
    }

    /// Keeps `read_batch` from returning an event that has been dealt with as a witness.
    pub fn pass_over(&mut self, span: Span) {
        self.taken.insert(span);
        if let Some(gate) = &mut self.gate {
            gate.expect(span);
        }
    }

    pub fn is_held(&self, key: Key) -> bool {
        self.gate.as_ref().is_some_and(|gate| gate.is_held(key))
    }

    /// Reads no more events of these keys. `events` are those that had been read, and are not to be sent.
    pub fn hold_keys(&mut self, keys: &[Key], events: &[(Key, Span)]) {
        let Some(gate) = &mut self.gate else {
            return;
        };
        for key in keys {
            gate.hold(*key);
        }
        for (key, span) in events {
            gate.hold_back(*key, *span);
        }
    }

    /// Makes one commit, which `fill` fills in. On a full disk, `fill` may be called twice.
    pub fn commit<T>(
        &mut self,
        mut fill: impl FnMut(&mut Commit<'_, '_>) -> Result<T>,
    ) -> Result<T> {
        let outcome = self.try_commit(&mut fill);
        let is_full = matches!(&outcome, Err(error) if error.kind == Kind::DiskFull);
        if is_full
            && self.may_keep_delivered
            && self.lanes.queue.settings.storage.keep_delivered.is_some()
        {
            self.may_keep_delivered = false;
            self.lanes.queue.spool.forget_delivered();
            return self.try_commit(&mut fill);
        }
        outcome
    }

    fn try_commit<T>(
        &mut self,
        fill: &mut impl FnMut(&mut Commit<'_, '_>) -> Result<T>,
    ) -> Result<T> {
        let queue = self.lanes.queue;
        let (value, state) = queue.store.transact(|txn| {
            let was = |lane: Lane| self.state.lane(lane);
            let has_lost = |lane: Lane| txn.state.lane(lane).epoch != was(lane).epoch;
            let has_lost_events = has_lost(Lane::Retry) || has_lost(Lane::Pending);
            let has_new_retries = txn.state.lane(Lane::Retry).end != was(Lane::Retry).end
                && Timetable::of(&txn.state).unscheduled_end > was(Lane::Retry).end;
            if has_lost_events {
                self.reader.forget_removed(txn)?;
            }
            fill(&mut Commit {
                queue,
                txn,
                has_lost_events,
                has_new_retries,
                may_keep_delivered: self.may_keep_delivered,
            })
        })?;
        self.state = state;
        Ok(value)
    }

    /// Adds committed settlements to the transaction log, and lets go of them.
    pub fn finish_with(&mut self, settled: Vec<Settlement>) {
        self.lanes.queue.log(settled.iter().map(Settlement::entry));
        for settlement in settled {
            if let Some(gate) = &mut self.gate {
                let Outgoing { key, stored, .. } = &settlement.event;
                gate.forget(stored.span);
                if let Some(key) = key {
                    self.search.keys.settled(*key, stored.span);
                }
            }
            self.reader.recycle(settlement.event.stored);
        }
    }
}

/// A forwarder's transaction, with what others have done to the queue since its last one.
pub struct Commit<'a, 'b> {
    queue: &'a Queue,
    txn: &'a mut Txn<'b>,
    /// Whether somebody has removed waiting events, as `hold` does.
    pub has_lost_events: bool,
    /// Whether somebody has replayed events.
    pub has_new_retries: bool,
    may_keep_delivered: bool,
}

impl Commit<'_, '_> {
    /// Those of `spans` that no longer hold an event.
    pub fn removed_among(&self, spans: Vec<Span>) -> Result<HashSet<Span>> {
        let mut live = spans.clone();
        self.txn.retain_live(&mut live, |span| *span)?;
        let live: HashSet<Span> = live.into_iter().collect();
        Ok(spans
            .into_iter()
            .filter(|span| !live.contains(span))
            .collect())
    }

    /// Records the notices, and as many settlements as fit in one commit. Returns how many that is.
    pub fn record(&mut self, pending: &PendingCommit) -> Result<usize> {
        let count = pending.write(&self.queue.settings, self.txn)?;
        if self.may_keep_delivered {
            self.queue
                .keep_delivered(self.txn, pending.settlements.range(..count))?;
        }
        Ok(count)
    }

    /// Whether the queue is paused or blocked, counting what has been recorded so far.
    pub fn is_held_up(&self) -> bool {
        self.txn.state.paused || self.txn.state.blocked_by.is_some()
    }

    pub fn set_flights(&mut self, flights: Vec<Flight>) {
        self.txn.state.flights = flights;
    }
}
