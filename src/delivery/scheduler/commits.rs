//! What each commit records, and what to do when one fails.

use std::collections::HashSet;
use std::time::Duration;

use super::{Command, Interrupt, Now, Scheduler, Stop, UNTIL_ANSWERED};
use crate::delivery::safeguard::Safeguard;
use crate::error::{Error, Kind};
use crate::event::Reason;
use crate::queue::outbox::{Disposition, Flight, MAX_FLIGHT_SPANS, PendingCommit, Span};

/// After an error, the answers get this many more tries to be recorded, with growing waits between.
const MAX_RETRIES: u32 = 6;
const FIRST_RETRY_WAIT: Duration = Duration::from_millis(25);

/// What has gone wrong since the last commit that succeeded.
#[derive(Default)]
pub struct CommitTrouble {
    has_warned_of_lock: bool,
    has_freed_space: bool,
    failures: u32,
    /// By the steady clock.
    retry_at: Duration,
}

impl Scheduler<'_> {
    pub fn pending_commit(&self) -> &PendingCommit {
        &self.pending
    }

    /// Where the events lie that are held here and not in flight.
    pub fn held_spans(&self) -> Vec<Span> {
        let ready = self.ready.iter().flat_map(|batch| &batch.events);
        let settled = self.pending.settlements.iter();
        let settled = settled.map(|settlement| &settlement.event);
        ready.chain(settled).map(|event| event.span).collect()
    }

    pub(super) fn drop_removed(&mut self, removed: &HashSet<Span>) {
        for batch in &mut self.ready {
            batch.drop_removed(|span| removed.contains(&span));
        }
        let settlements = &mut self.pending.settlements;
        settlements.retain(|settlement| !removed.contains(&settlement.event.span));
    }

    /// The requests that may reach the endpoint before the next commit, or may have reached it.
    pub fn flights(&self) -> Vec<Flight> {
        if !Safeguard::RecordFlights.is_on() {
            return Vec::new();
        }
        let in_flight = self.in_flight.values();
        let mut flights: Vec<Flight> = in_flight.map(|sent| sent.flight.clone()).collect();
        flights.push(self.unheld.flight_sent());
        for (n, batch) in self.ready.iter().enumerate() {
            if n < self.launching {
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

    pub(super) fn committed(&mut self, settled: usize, now: Now) {
        self.trouble = CommitTrouble::default();
        self.pending.notices.clear();
        let settled: Vec<_> = self.pending.settlements.drain(..settled).collect();
        self.run.settled += settled.len() as u64;
        self.waiting = self.waiting.saturating_sub(settled.len() as u64);
        self.has_settled |= !settled.is_empty();
        // The old flights stand until the last of their events is settled.
        if self.pending.is_empty() {
            self.has_new_answers = false;
            self.has_unrecorded_expiry = false;
            self.is_finished = self.is_last_commit;
            self.launch(now);
        }
        if !settled.is_empty() {
            self.commands.push_back(Command::Report(settled));
        }
    }

    pub(super) fn commit_failed(&mut self, error: Error, now: Now) {
        match error.kind {
            Kind::Busy => self.lock_was_busy(error, now),
            Kind::DiskFull if !self.trouble.has_freed_space => {
                self.trouble.has_freed_space = true;
                self.commands.push_back(Command::FreeSpace);
            }
            Kind::DiskFull if self.has_moves() => {
                self.leave_moves_undone();
                let why = "a rejected event cannot be moved, so it stays where it is";
                self.ending.error.get_or_insert(error.context(why));
            }
            _ => {
                self.fail(error);
                self.trouble.retry_at =
                    now.steady + FIRST_RETRY_WAIT * 2_u32.pow(self.trouble.failures);
                self.trouble.failures += 1;
                self.is_finished |= self.trouble.failures > MAX_RETRIES;
            }
        }
    }

    /// Giving up would forget the answers, and the next run would send those events again. So only
    /// a signal ends the wait for the lock while there are any, or while any may still come.
    fn lock_was_busy(&mut self, error: Error, now: Now) {
        let expects_answers = self.has_new_answers || !self.in_flight.is_empty();
        if expects_answers && self.interrupt != Some(Interrupt::Signal) {
            if !self.trouble.has_warned_of_lock {
                self.trouble.has_warned_of_lock = true;
                self.warn(format!("{error}; waiting on, to record what was sent"));
            }
            self.trouble.retry_at = now.steady + FIRST_RETRY_WAIT;
            return;
        }
        self.fail(error);
        self.trouble.failures += 1;
        self.is_finished |= self.in_flight.is_empty();
    }

    /// After a commit has failed, the next waits for every answer, so that it can record them all.
    pub(super) fn wait_to_commit_again(&self, now: Now) -> Option<Duration> {
        if self.trouble.failures > 0 && !self.in_flight.is_empty() {
            return Some(UNTIL_ANSWERED);
        }
        let left = self.trouble.retry_at.saturating_sub(now.steady);
        if left.is_zero() { None } else { Some(left) }
    }

    fn has_moves(&self) -> bool {
        self.pending.settlements.iter().any(|settlement| {
            matches!(
                settlement.disposition,
                Disposition::Postponed(_) | Disposition::Dead(_)
            )
        })
    }

    /// A move needs space. Without the moves, deliveries can still be recorded, and they free some.
    fn leave_moves_undone(&mut self) {
        for settlement in std::mem::take(&mut self.pending.settlements) {
            match &settlement.disposition {
                Disposition::Dead(letter) if letter.meta.died_of == Some(Reason::InDoubt) => {
                    self.unheld.events.push(settlement.event);
                }
                Disposition::Dead(_) | Disposition::Postponed(_) => {}
                Disposition::Delivered | Disposition::Discarded(_) => {
                    self.pending.settlements.push_back(settlement);
                }
            }
        }
        if !self.order.allows_overtaking() {
            self.stop(Stop::HeldUp);
        }
    }
}
