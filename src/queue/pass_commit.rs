//! A forwarder's commit, with what others have done to the queue since its last one.

use std::collections::HashSet;

use super::Queue;
use super::settling::PendingCommit;
use super::waiting::timetable::Timetable;
use super::waiting::{Waiting, WaitingReader};
use crate::error::{Kind, Result};
use crate::event::Lane;
use crate::store::{Flight, Span, Txn};

pub struct PassCommit<'a, 'b> {
    queue: &'a Queue,
    txn: &'a mut Txn<'b>,
    /// Whether somebody has removed waiting events, as `hold` does.
    pub has_lost_events: bool,
    /// Whether somebody has replayed events or, where a letter may block, made some dead.
    pub has_new_order: bool,
    may_keep_delivered: bool,
}

/// Makes the commits of one pass.
pub struct Committer {
    /// False once the disk has been too full for copies of delivered events.
    may_keep_delivered: bool,
}

impl Committer {
    pub fn new(queue: &Queue) -> Self {
        Self {
            may_keep_delivered: queue.settings.storage.keep_delivered.is_some(),
        }
    }

    /// Makes one commit, which `fill` fills in. On a full disk, `fill` may be called more than once.
    pub fn commit<T>(
        &mut self,
        waiting: &mut Waiting<'_>,
        reader: &mut WaitingReader,
        mut fill: impl FnMut(&mut PassCommit<'_, '_>) -> Result<T>,
    ) -> Result<T> {
        match self.try_commit(waiting, reader, &mut fill) {
            Err(error) if error.kind == Kind::DiskFull && self.may_keep_delivered => {
                self.may_keep_delivered = false;
                waiting.queue.spool.forget_delivered();
                self.try_commit(waiting, reader, &mut fill)
            }
            outcome => outcome,
        }
    }

    fn try_commit<T>(
        &self,
        waiting: &mut Waiting<'_>,
        reader: &mut WaitingReader,
        fill: &mut impl FnMut(&mut PassCommit<'_, '_>) -> Result<T>,
    ) -> Result<T> {
        let queue = waiting.queue;
        let (value, state) = queue.store.transact(|txn| {
            let was = |lane: Lane| waiting.state.lane(lane);
            let has_lost = |lane: Lane| txn.state.lane(lane).epoch != was(lane).epoch;
            let has_lost_events = has_lost(Lane::Retry) || has_lost(Lane::Pending);
            let has_new_retries = txn.state.lane(Lane::Retry).end != was(Lane::Retry).end
                && Timetable::of(&txn.state).unscheduled_end > was(Lane::Retry).end;
            let has_new_letters = txn.state.lane(Lane::Dead).end != was(Lane::Dead).end;
            let keeps_order = queue.settings.policy.keeps_order();
            if has_lost_events {
                reader.forget_removed(txn)?;
            }
            fill(&mut PassCommit {
                queue,
                txn,
                has_lost_events,
                has_new_order: has_new_retries || (has_new_letters && keeps_order),
                may_keep_delivered: self.may_keep_delivered,
            })
        })?;
        waiting.state = state;
        Ok(value)
    }
}

impl PassCommit<'_, '_> {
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
        let count = pending.write(self.txn, self.queue.now())?;
        if self.may_keep_delivered {
            self.queue
                .keep_delivered(self.txn, pending.settlements.range(..count))?;
        }
        Ok(count)
    }

    /// Whether the queue is paused or blocked, counting what has been recorded so far.
    pub fn is_halted(&self) -> bool {
        self.txn.state.paused || self.txn.state.blocked_by.is_some()
    }

    pub fn set_flights(&mut self, flights: Vec<Flight>) {
        self.txn.state.flights = flights;
    }
}
