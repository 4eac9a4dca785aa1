//! The forwarder's side of a queue: reading what is to be sent, and recording what became of it.

mod conditions;
mod due;
mod expiry;
mod outgoing;
mod reader;
mod record;
mod retry_index;

use std::collections::HashSet;

pub use conditions::{QueueCache, is_in_outage};
pub use due::retry_after;
pub use outgoing::{BatchLimits, Outgoing, count_within_spans, spans_of};
pub use record::{Disposition, Notice, PendingCommit, Revision, Settlement};

pub use crate::store::{Flight, FolderId, Lock, MAX_FLIGHT_SPANS, Pos, Span};

use self::outgoing::GapTracker;
use self::reader::{Lanes, Reader};
use super::Queue;
use crate::error::Result;
use crate::event::{Lane, Time};
use crate::store::{State, Txn};

/// A queue of at most this many events is read through to find a random one.
const SHORT_QUEUE_EVENTS: u64 = 64;

/// Where to look for a witness: an event that is sent out of turn, to see if the endpoint works.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// The first event in the order of delivery.
    First,
    /// The event after the last one found by `First` or `Next`.
    Next,
    /// The newest event that this has not found before.
    Newest,
    Random,
    /// The event before the last one found by `Random` or `BesideRandom`.
    BesideRandom,
}

/// One pass over the events that wait in a queue.
pub struct Outbox<'a> {
    lanes: Lanes<'a>,
    /// The state that our last commit left.
    state: State,
    reader: Reader,
    /// Events that were taken out of turn, to be passed over when their turn comes.
    taken: HashSet<Span>,
    witness_reader: Option<Reader>,
    last_newest: Option<Span>,
    last_random: Option<Span>,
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
        let reader = Reader::new(&lanes, &state, pending_end)?.checking_count(&state);
        Ok(Self {
            lanes,
            state,
            reader,
            taken: HashSet::new(),
            witness_reader: None,
            last_newest: None,
            last_random: None,
        })
    }

    /// For a dry run: damage is reported, and left where it is.
    pub fn without_mending(mut self) -> Self {
        self.lanes.cannot_mend = true;
        self
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    /// When the first retry that was found not to be due will be.
    pub fn next_due(&self) -> Option<Time> {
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
                let event = gaps.follow(stored);
                if self.taken.insert(event.span) {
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
            let Some(event) = self.reader.next(&mut self.lanes)? else {
                break;
            };
            if !self.taken.is_empty() && self.taken.remove(&event.span) {
                continue;
            }
            if let Err(event) = batch.try_push(event) {
                self.reader.put_back(event);
                break;
            }
        }
        Ok(batch.into_events())
    }

    /// Keeps `read_batch` from returning an event that has been dealt with as a witness.
    pub fn pass_over(&mut self, span: Span) {
        self.taken.insert(span);
    }

    /// A copy of a waiting event that is in none of the spans of `avoiding`.
    pub fn read_witness(
        &mut self,
        place: Place,
        avoiding: &[Span],
        random: u64,
    ) -> Result<Option<Outgoing>> {
        let is_avoided = |event: &Outgoing| avoiding.iter().any(|span| span.contains(event.span));
        if matches!(place, Place::Newest | Place::Random | Place::BesideRandom) {
            let found = self.read_distant(place, random)?;
            return Ok(found.filter(|event| !is_avoided(event)));
        }
        let reader = match &mut self.witness_reader {
            Some(reader) if place == Place::Next => reader,
            other => {
                let pending_end = self.state.lane(Lane::Pending).end;
                other.insert(Reader::new(&self.lanes, &self.state, pending_end)?)
            }
        };
        // What it has buffered may have been delivered since.
        reader.refresh(&self.state);
        while let Some(event) = reader.next(&mut self.lanes)? {
            if !is_avoided(&event) {
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    /// The due event that has this many before it, in the order of delivery.
    fn read_nth(&mut self, n: u64) -> Result<Option<Outgoing>> {
        let pending_end = self.state.lane(Lane::Pending).end;
        let mut reader = Reader::new(&self.lanes, &self.state, pending_end)?;
        for _ in 0..n {
            reader.next(&mut self.lanes)?;
        }
        reader.next(&mut self.lanes)
    }

    fn read_distant(&mut self, place: Place, random: u64) -> Result<Option<Outgoing>> {
        let store = &self.lanes.queue.store;
        let pending = self.state.count(Lane::Pending);
        let waiting = pending + self.state.count(Lane::Retry);
        // A random position favours the events that lie before gaps, and could hide the others.
        if place == Place::Random && (1..=SHORT_QUEUE_EVENTS).contains(&waiting) {
            let found = self.read_nth(random % waiting)?;
            self.last_random = found.as_ref().map(|event| event.span);
            return Ok(found);
        }
        let (lane, before) = match (place, self.last_newest, self.last_random) {
            (Place::Newest, Some(last), _) | (Place::BesideRandom, _, Some(last)) => {
                (last.lane, last.start())
            }
            (Place::Newest, None, _) => {
                let lane = if pending > 0 {
                    Lane::Pending
                } else {
                    Lane::Retry
                };
                (lane, self.state.lane(lane).end)
            }
            _ => {
                let is_pending = random % waiting.max(1) < pending;
                let lane = if is_pending {
                    Lane::Pending
                } else {
                    Lane::Retry
                };
                let position = store.position_by_chance(lane, &self.state, random >> 16)?;
                (lane, position)
            }
        };
        let before = match lane {
            Lane::Retry => before.min(self.lanes.retry_end),
            _ => before,
        };
        let Some(stored) = store.event_before(lane, &self.state, before)? else {
            return Ok(None);
        };
        if place == Place::Newest {
            self.last_newest = Some(stored.span);
        } else {
            self.last_random = Some(stored.span);
        }
        if !due::is_due(&stored.event.meta, self.lanes.due_by) {
            return Ok(None);
        }
        Ok(Some(Outgoing::alone(stored)))
    }

    /// Makes one commit, which `fill` fills in. On a full disk, `fill` may be called twice.
    pub fn commit<T>(
        &mut self,
        mut fill: impl FnMut(&mut Commit<'_, '_>) -> Result<T>,
    ) -> Result<T> {
        let queue = self.lanes.queue;
        let (value, state) = queue.store.transact(|txn| {
            let was = |lane: Lane| self.state.lane(lane);
            let has_lost = |lane: Lane| txn.state.lane(lane).epoch != was(lane).epoch;
            let has_lost_events = has_lost(Lane::Retry) || has_lost(Lane::Pending);
            let has_new_retries = txn.state.lane(Lane::Retry).end != was(Lane::Retry).end;
            if has_lost_events {
                self.reader.forget_removed(txn)?;
            }
            fill(&mut Commit {
                queue,
                txn,
                has_lost_events,
                has_new_retries,
            })
        })?;
        self.state = state;
        Ok(value)
    }

    /// Adds committed settlements to the transaction log, and lets go of them.
    pub fn finish_with(&mut self, settled: Vec<Settlement>) {
        self.lanes.queue.log(settled.iter().map(Settlement::entry));
        for settlement in settled {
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
        pending.write(&self.queue.settings, self.txn)
    }

    /// Whether the queue is paused or blocked, counting what has been recorded so far.
    pub fn is_held_up(&self) -> bool {
        self.txn.state.paused || self.txn.state.blocked_by.is_some()
    }

    pub fn set_flights(&mut self, flights: Vec<Flight>) {
        self.txn.state.flights = flights;
    }
}
