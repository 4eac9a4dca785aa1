//! The events that one pass sends, in order: due retries by arrival, then pending.

use std::collections::{BinaryHeap, HashSet};

use super::batch::Batch;
use crate::error::Result;
use crate::event::{Format, Lane, Meta, Time};
use crate::queue::Queue;
use crate::store::{Flight, Pos, Scanner, Span, State, Stored, Txn};

/// How many retries are put in order at a time. A lane that holds more, out of order, is read once for each lot.
const WINDOW_EVENTS: usize = if cfg!(test) { 4 } else { 256 << 10 };
const MAX_BATCH_EVENTS: usize = 100_000;

#[derive(Clone, Copy)]
pub struct BatchLimits {
    pub events: usize,
    pub bytes: usize,
    pub spans: usize,
    pub isolates_raw: bool,
}

pub fn is_due(meta: &Meta, by: Time) -> bool {
    meta.due_at.is_none_or(|due| due <= by)
}

pub struct Feed {
    queue: Queue,
    /// Retries that come due after this are for a later pass.
    due_by: Time,
    retry: Scanner,
    /// The next retries, last first.
    window: Vec<(u64, Pos)>,
    /// The arrival number that the next window begins after, or `None` once there will be no other.
    window_after: Option<u64>,
    pending: Scanner,
    /// How many more events the pending lane's count promises. `None` once the lane has been read to its end.
    pending_owed: Option<u64>,
    /// Read, but too much for the batch before.
    peeked: Vec<Stored>,
    /// Events that were taken out of turn, to be passed over when their turn comes.
    taken: HashSet<Span>,
    /// Whether damage could not be set aside, so that it is only reported from now on.
    cannot_mend: bool,
    /// When the first retry that is not due will be.
    pub next_due: Option<Time>,
}

impl Feed {
    /// Takes pending events up to `pending_end`. With `skips_retries`, the caller knows that none is due.
    pub fn new(
        queue: &Queue,
        state: &State,
        pending_end: Pos,
        due_by: Time,
        skips_retries: bool,
    ) -> Result<Self> {
        let mut pending = queue.store.scan(Lane::Pending, state)?;
        pending.seek(Pos::default(), pending_end);
        let is_whole_lane = pending_end >= state.lane(Lane::Pending).end;
        Ok(Self {
            queue: queue.clone(),
            due_by,
            retry: queue.store.scan(Lane::Retry, state)?,
            window: Vec::new(),
            window_after: (!skips_retries).then_some(0),
            pending,
            pending_owed: Some(if is_whole_lane {
                state.count(Lane::Pending)
            } else {
                0
            }),
            peeked: Vec::new(),
            taken: HashSet::new(),
            cannot_mend: false,
            next_due: None,
        })
    }

    /// What is left of a request that an earlier run recorded.
    pub fn take_flight(&mut self, flight: &Flight, state: &State) -> Result<Batch> {
        let mut events = Vec::new();
        for span in &flight.spans {
            let mut scanner = self.queue.store.scan(span.lane, state)?;
            scanner.seek(span.start(), span.end());
            while let Some(item) = scanner.next_stored()? {
                events.extend(item.ok().filter(|stored| self.taken.insert(stored.span)));
            }
        }
        Ok(Batch {
            doubts: flight.doubts,
            is_pinned: true,
            ..Batch::of(events)
        })
    }

    pub fn take_out_of_turn(&mut self, span: Span) {
        self.peeked.retain(|stored| stored.span != span);
        self.taken.insert(span);
    }

    /// Forgets what was read before somebody else removed events.
    pub fn refresh(&mut self, txn: &Txn<'_>, has_lost_retries: bool) -> Result<()> {
        if has_lost_retries {
            // Each place that is now inside a gap would otherwise cost a search to the gap's end.
            let span = |(_, at): &(u64, Pos)| Span {
                lane: Lane::Retry,
                segment: at.segment,
                from: at.offset,
                to: at.offset,
            };
            txn.retain_live(&mut self.window, span)?;
        }
        self.retry.refresh(&txn.state);
        self.pending.refresh(&txn.state);
        txn.retain_live(&mut self.peeked, |stored| stored.span)
    }

    /// The next events of one lane. Empty when there are no more.
    pub fn next_batch(&mut self, limits: BatchLimits) -> Result<Vec<Stored>> {
        let most_events = limits.events.min(MAX_BATCH_EVENTS);
        let mut events = Vec::with_capacity(most_events.min(1000));
        let mut bytes = 0;
        let mut spans = 0;
        while events.len() < most_events {
            let Some(next) = self.next()? else { break };
            let is_alone =
                |stored: &Stored| limits.isolates_raw && stored.event.meta.format == Format::Raw;
            let last: Option<&Stored> = events.last();
            // One more for the newline or comma.
            bytes += next.event.payload.len() + 1;
            spans += usize::from(last.is_none_or(|last| last.span.end() != next.span.start()));
            let is_full = bytes > limits.bytes || spans > limits.spans;
            if last.is_some_and(|last| {
                is_full || last.span.lane != next.span.lane || is_alone(last) || is_alone(&next)
            }) {
                self.peeked.push(next);
                break;
            }
            events.push(next);
        }
        Ok(events)
    }

    fn next(&mut self) -> Result<Option<Stored>> {
        loop {
            let next = match self.peeked.pop() {
                Some(peeked) => Some(peeked),
                None => self
                    .next_retry()?
                    .map_or_else(|| self.next_pending(), |retry| Ok(Some(retry)))?,
            };
            if self.taken.is_empty()
                || !next
                    .as_ref()
                    .is_some_and(|stored| self.taken.remove(&stored.span))
            {
                return Ok(next);
            }
        }
    }

    fn next_pending(&mut self) -> Result<Option<Stored>> {
        // In a sequential queue, nothing passes a retry that is not due.
        if self.next_due.is_some() && self.queue.settings.is_sequential() {
            return Ok(None);
        }
        while let Some(owed) = self.pending_owed {
            match self.pending.next_stored()? {
                Some(Ok(stored)) => {
                    self.pending_owed = Some(owed.saturating_sub(1));
                    return Ok(Some(stored));
                }
                Some(Err(damage)) => self.mend(Lane::Pending, Some(damage.to_string()))?,
                None => {
                    self.pending_owed = None;
                    // A whole segment may have been lost. If somebody only held some events, this finds nothing.
                    if owed > 0 {
                        self.mend(Lane::Pending, None)?;
                    }
                }
            }
        }
        Ok(None)
    }

    fn next_retry(&mut self) -> Result<Option<Stored>> {
        loop {
            let Some((_, at)) = self.window.pop() else {
                let Some(after) = self.window_after else {
                    return Ok(None);
                };
                self.fill_window(after)?;
                continue;
            };
            self.retry.seek(
                at,
                Pos {
                    offset: at.offset + 1,
                    ..at
                },
            );
            match self.retry.next_stored()? {
                Some(Ok(stored)) if is_due(&stored.event.meta, self.due_by) => {
                    return Ok(Some(stored));
                }
                Some(Ok(waiting)) => {
                    self.next_due = waiting.event.meta.due_at;
                    self.window_after = None;
                    self.window.clear();
                }
                Some(Err(damage)) => self.mend(Lane::Retry, Some(damage.to_string()))?,
                None => {}
            }
        }
    }

    /// Finds the retries with the lowest arrival numbers above `after`.
    fn fill_window(&mut self, after: u64) -> Result<()> {
        let state = self.queue.store.snapshot()?;
        let mut scanner = self.queue.store.scan(Lane::Retry, &state)?;
        let mut lowest = BinaryHeap::new();
        let mut found = 0;
        let mut has_more = false;
        let mut damage: Option<String> = None;
        while let Some(item) = scanner.next()? {
            let read =
                item.and_then(|frame| Ok((frame.arrival, frame.span.start(), frame.meta()?)));
            let (arrival, at, meta) = match read {
                Ok(read) => read,
                Err(more) => {
                    damage.get_or_insert(more.to_string());
                    continue;
                }
            };
            found += 1;
            if !is_due(&meta, self.due_by) && !self.queue.settings.is_sequential() {
                self.next_due = self.next_due.into_iter().chain(meta.due_at).min();
            } else if arrival > after {
                lowest.push((arrival, at));
            }
            if lowest.len() > WINDOW_EVENTS {
                lowest.pop();
                has_more = true;
                if state.lane(Lane::Retry).in_order {
                    break;
                }
            }
        }
        self.window_after = lowest
            .peek()
            .filter(|_| has_more)
            .map(|(highest, _)| *highest);
        self.window = lowest.into_sorted_vec();
        self.window.reverse();
        if damage.is_some() || (!has_more && found != state.count(Lane::Retry)) {
            self.mend(Lane::Retry, damage)?;
        }
        Ok(())
    }

    fn mend(&mut self, lane: Lane, damage: Option<String>) -> Result<()> {
        if !self.cannot_mend
            && let Err(error) = self.queue.step_over_damage(lane)
        {
            self.queue.warn(&format!(
                "damage could not be set aside, and is stepped over where it lies: {error}"
            ));
            self.cannot_mend = true;
        }
        if let Some(damage) = damage.filter(|_| self.cannot_mend) {
            self.queue.store.report_damage(&damage);
        }
        Ok(())
    }
}
