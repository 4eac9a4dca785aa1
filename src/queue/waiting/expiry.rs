//! Making dead the events that have waited past `expire_after`, also in a queue that is not being sent.

use super::outgoing::Outgoing;
use super::sections::Sections;
use crate::error::Result;
use crate::event::{Lane, Time};
use crate::queue::Queue;
use crate::queue::moves::CHUNK_BYTES;
use crate::queue::settling::{Disposition, PendingCommit, Settlement};
use crate::store::{Span, State, Stored};

impl Queue {
    /// Makes dead what has waited since before `cutoff`, and adds the number of those events to `expired`.
    pub(in crate::queue) fn expire(
        &self,
        state: &State,
        sections: &mut Sections,
        cutoff: Time,
        expired: &mut u64,
    ) -> Result<()> {
        let mut expiry = Expiry::new(self, state, self.now(), cutoff);
        let outcome = expiry.run(state, sections);
        *expired += expiry.expired;
        outcome
    }
}

struct Expiry<'a> {
    queue: &'a Queue,
    now: Time,
    /// Events that have waited since before this are expired.
    cutoff: Time,
    /// What a killed forwarder left in flight. That may be in doubt, which the next pass settles.
    in_flight: Vec<Span>,
    chunk: Vec<Settlement>,
    chunk_bytes: u64,
    /// How many events have been made dead. It is still true after an error.
    expired: u64,
}

impl<'a> Expiry<'a> {
    fn new(queue: &'a Queue, state: &State, now: Time, cutoff: Time) -> Self {
        let sending = state.flights.iter().filter(|flight| flight.sending);
        Self {
            queue,
            now,
            cutoff,
            in_flight: sending.flat_map(|flight| flight.spans.clone()).collect(),
            chunk: Vec::new(),
            chunk_bytes: 0,
            expired: 0,
        }
    }

    /// Damage is passed over here. Whoever reads the lane to send it mends that.
    fn run(&mut self, state: &State, index: &mut Sections) -> Result<()> {
        if state.count(Lane::Retry) > 0 {
            self.expire_retries(state, index)?;
        }
        let mut scanner = self.queue.store.scan(Lane::Pending, state)?;
        while let Some(item) = scanner.next_stored()? {
            let Ok(stored) = item else { continue };
            // Pending is in order of age, near enough. Each event is looked at again as it is sent.
            if stored.event.meta.waiting_since() >= self.cutoff {
                break;
            }
            self.add(stored)?;
        }
        self.flush()
    }

    fn expire_retries(&mut self, state: &State, index: &mut Sections) -> Result<()> {
        let mut scanner = self.queue.store.scan(Lane::Retry, state)?;
        let end = state.lane(Lane::Retry).end;
        index.update(self.queue, state, |waits| {
            waits.earliest_waiting_since < self.cutoff
        });
        while !index.covers(end) {
            index.extend(&mut scanner, end)?;
        }
        for number in 0..index.section_count() {
            let outline = index.outline(number);
            if outline.is_none_or(|outline| outline.waits.earliest_waiting_since >= self.cutoff) {
                continue;
            }
            for listed in index.open(number, &mut scanner)? {
                if listed.waits.earliest_waiting_since >= self.cutoff {
                    continue;
                }
                let start = listed.span.start();
                scanner.seek(start, start.next_byte());
                if let Some(Ok(stored)) = scanner.next_stored()? {
                    self.add(stored)?;
                }
            }
        }
        Ok(())
    }

    fn add(&mut self, stored: Stored) -> Result<()> {
        if self.in_flight.iter().any(|span| span.contains(stored.span)) {
            return Ok(());
        }
        self.chunk_bytes += stored.bytes();
        self.chunk.push(Settlement {
            disposition: Disposition::expired(&stored.event.meta, self.now),
            event: Outgoing::alone(stored),
        });
        if self.chunk_bytes >= CHUNK_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.chunk_bytes = 0;
        let mut pending = PendingCommit::default();
        pending.settlements.extend(self.chunk.drain(..));
        while !pending.is_empty() {
            let (written, _) = self.queue.store.transact(|txn| {
                let mut live = Vec::from(std::mem::take(&mut pending.settlements));
                txn.retain_live(&mut live, |settlement| settlement.event.span)?;
                pending.settlements = live.into();
                pending.write(txn, self.now)
            })?;
            self.expired += written as u64;
            let settled: Vec<Settlement> = pending.settlements.drain(..written).collect();
            self.queue.log_settled(&settled);
            self.queue.give_way();
        }
        Ok(())
    }
}
