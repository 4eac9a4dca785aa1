//! What each commit of a pass records, and what the pass does when one fails.

use std::collections::HashSet;
use std::time::Duration;

use super::ending::Stop;
use super::pass::{Pass, UNTIL_ANSWERED};
use super::protocol::{Command, Interrupt, Now};
use crate::error::{Error, Kind};
use crate::queue::{Flight, MAX_FLIGHT_SPANS, PendingCommit, Span};

impl Pass<'_> {
    pub fn pending_commit(&self) -> &PendingCommit {
        &self.commits.pending
    }

    /// Where its events lie, apart from those in flight.
    pub fn spans_in_hand(&self) -> Vec<Span> {
        let ready = self.backlog.ready.iter().flat_map(|batch| &batch.events);
        let settled = self.commits.pending.settlements.iter();
        let settled = settled.map(|settlement| &settlement.event);
        ready.chain(settled).map(|event| event.span).collect()
    }

    pub(super) fn drop_removed(&mut self, removed: &HashSet<Span>) {
        for batch in &mut self.backlog.ready {
            batch.drop_removed(|span| removed.contains(&span));
        }
        let settlements = &mut self.commits.pending.settlements;
        settlements.retain(|settlement| !removed.contains(&settlement.event.span));
    }

    /// The requests that may reach the endpoint before the next commit, or may have reached it.
    pub fn flight_records(&self) -> Vec<Flight> {
        let mut flights: Vec<Flight> = self.flights.records().cloned().collect();
        flights.push(self.commits.unmoved_doubts.flight_sent());
        for (n, batch) in self.backlog.ready.iter().enumerate() {
            if n < self.flights.launching {
                flights.push(batch.flight_sent());
            } else if batch.is_pinned {
                flights.push(batch.flight_waiting());
            }
        }
        // Only the batches that wait can be too many. Those left out are resent in a different
        // batch, under a different idempotency key.
        let mut spans = 0;
        flights.retain(|flight| {
            spans += flight.spans.len();
            !flight.spans.is_empty() && spans <= MAX_FLIGHT_SPANS
        });
        flights
    }

    pub(super) fn committed(&mut self, count: usize, now: Now) {
        let settled = self.commits.take_committed(count);
        self.run.settled += count as u64;
        self.backlog.waiting = self.backlog.waiting.saturating_sub(count as u64);
        // The old flights stand until the last of their events is settled.
        if self.commits.pending.is_empty() {
            self.commits.has_new_answers = false;
            self.backlog.has_unrecorded_expiry = false;
            self.is_finished = self.commits.is_last;
            self.launch(now);
        }
        if !settled.is_empty() {
            self.commands.push_back(Command::Report(settled));
        }
    }

    pub(super) fn commit_failed(&mut self, error: Error, now: Now) {
        match error.kind {
            Kind::Busy => self.lock_was_busy(error, now),
            Kind::DiskFull if !self.commits.trouble.has_freed_space => {
                self.commits.trouble.has_freed_space = true;
                self.commands.push_back(Command::FreeSpace);
            }
            Kind::DiskFull if self.commits.has_moves() => {
                self.commits.leave_moves_undone();
                if self.terms.policy.keeps_order() {
                    self.stop(Stop::Halted);
                }
                let why = "a rejected event cannot be moved, so it stays where it is";
                self.ending.error.get_or_insert(error.context(why));
            }
            _ => {
                self.fail(error);
                self.is_finished |= !self.commits.trouble.back_off(now.steady);
            }
        }
    }

    /// Giving up would forget the answers, and the next run would send those events again. So only
    /// a signal ends the wait for the lock while there are any, or while any may still come.
    fn lock_was_busy(&mut self, error: Error, now: Now) {
        let expects_answers = self.commits.has_new_answers || !self.flights.is_empty();
        let trouble = &mut self.commits.trouble;
        if expects_answers && self.interrupt != Some(Interrupt::Signal) {
            trouble.wait_for_lock(now.steady);
            if !std::mem::replace(&mut trouble.has_warned_of_lock, true) {
                self.warn(format!("{error}; waiting on, to record what was sent"));
            }
            return;
        }
        trouble.failures += 1;
        self.fail(error);
        self.is_finished |= self.flights.is_empty();
    }

    /// After a commit has failed, the next waits for every answer, so that it can record them all.
    pub(super) fn wait_to_commit_again(&self, now: Now) -> Option<Duration> {
        let trouble = &self.commits.trouble;
        if trouble.failures > 0 && !self.flights.is_empty() {
            return Some(UNTIL_ANSWERED);
        }
        Some(trouble.retry_at.saturating_sub(now.steady)).filter(|left| !left.is_zero())
    }
}
