//! Carrying out the policy's decision on each answer, in memory. The next commit makes it durable.

use std::collections::HashSet;
use std::time::Duration;

use super::batch::{Batch, Errand};
use super::ending::{Outage, Stop};
use super::items::Suspects;
use super::pass::Pass;
use super::policy::{self, Action, Attempt, Evidence};
use super::protocol::Now;
use crate::config::InDoubt;
use crate::event::{Delivery, Fault, Id, MAX_MESSAGE_BYTES, Meta, Reason, Time, clip};
use crate::output::{Cause, Class, Failure, Outcome, Outcomes};
use crate::queue::waiting::Outgoing;
use crate::queue::{Disposition, Flight, Note, Notice, Revision, Settlement};

/// How much of an answer a warning quotes.
const QUOTED_BYTES: usize = 300;
/// The shortest and the longest wait of an event that a run had no time to try out.
const ASIDE: (Duration, Duration) = (Duration::from_secs(60), Duration::from_secs(3600));

impl Pass<'_> {
    pub(super) fn take_up_flight(&mut self, flight: &Flight, events: Vec<Outgoing>, now: Now) {
        let holds_doubt = self.terms.policy.in_doubt == InDoubt::Hold;
        if flight.sending && holds_doubt {
            let what =
                "the forwarder stopped while this was in flight, so it may or may not have arrived";
            let failure = Failure::new(Class::InDoubt, "spool:interrupted", what);
            for event in events {
                self.settle_failure(event, Action::Die(Reason::InDoubt), &failure, now);
            }
            return;
        }
        self.backlog.ready.push_back(Batch {
            doubts: flight.doubts,
            is_pinned: true,
            ..Batch::of(events)
        });
    }

    pub(super) fn take_answer(&mut self, mut batch: Batch, outcomes: Outcomes, now: Now) {
        self.flights.end(&batch);
        self.commits.has_new_answers = true;
        self.backlog.memory_short_until = now.steady;
        let outcomes = outcomes.sort(&mut batch.events);
        let runs = outcomes.into_runs(batch.events.len());
        let is_itemised =
            batch.items.is_some() || (self.terms.route.fails_by_item && runs.len() > 1);
        let mut suspects = Suspects::among(&mut batch);
        let mut again = Vec::new();
        // In a sequential queue, every event has the key `None`.
        let mut undelivered = HashSet::new();
        for (count, outcome) in runs {
            let count = count.min(batch.events.len());
            if count == 0 {
                continue;
            }
            let rest = batch.split_off(count);
            let mut run = std::mem::replace(&mut batch, rest);
            let keys = || run.events.iter().map(|event| event.key);
            let is_behind_failure =
                !undelivered.is_empty() && keys().any(|key| undelivered.contains(&key));
            if outcome != Outcome::Delivered && self.terms.policy.keeps_order() {
                undelivered.extend(keys());
            }
            let mut failure = match outcome {
                Outcome::Delivered => {
                    suspects.note_pass(&mut run);
                    self.deliver(run, now);
                    continue;
                }
                Outcome::NotAttempted => {
                    again.push(run);
                    continue;
                }
                Outcome::Failed(failure) => failure,
            };
            // The endpoint may be saying that it is still at work on the request that went unanswered.
            if run.is_pinned && failure.cause == Cause::Conflict {
                failure.class = Class::InDoubt;
            }
            run = run.after(failure.class);
            let is_own = count == 1 && failure.class == Class::Unexplained;
            if is_behind_failure {
                // Where nothing overtakes, a failure counts only once all before it have left.
                again.push(run);
            } else if is_own && suspects.were_guilty() {
                again.extend(self.act(run, &failure, Evidence::Guilty, now));
            } else if is_own
                && is_itemised
                && self.decide_action(&run, &failure, Evidence::None) == Action::Investigate
            {
                suspects.add(run, failure);
            } else {
                again.extend(self.act(run, &failure, Evidence::None, now));
            }
        }
        if !batch.events.is_empty() {
            again.push(batch);
        }
        for (together, failure) in suspects.into_batches(&mut self.run.history) {
            again.extend(self.investigate(together, &failure, now));
        }
        self.backlog.put_back(again);
    }

    pub(super) fn reject_keyless(&mut self, event: Outgoing, why: &str, now: Now) {
        let failure = Failure::of_event("order_key", why);
        let action = policy::for_rejected(self.terms.policy, None, &event.event.meta);
        self.settle_failure(event, action, &failure, now);
    }

    fn deliver(&mut self, mut batch: Batch, now: Now) {
        if self.terms.keeps_delivered {
            for event in &mut batch.events {
                event.stored.event.meta.delivery = Some(Delivery {
                    at: now.wall,
                    answer: batch.answer.clone(),
                });
            }
        }
        self.investigation
            .note_delivery(&batch, &mut self.run.history);
        self.claim(&batch);
        self.commits.note_delivery();
        self.commits.pending.settlements.reserve(batch.events.len());
        for event in batch.events {
            self.settle(event, Disposition::Delivered);
        }
    }

    /// Returns the batches that are to be sent again.
    pub(super) fn act(
        &mut self,
        mut batch: Batch,
        failure: &Failure,
        evidence: Evidence,
        now: Now,
    ) -> Vec<Batch> {
        let action = self.decide_action(&batch, failure, evidence);
        if action == Action::Deliver {
            self.deliver(batch, now);
            return Vec::new();
        }
        if action == Action::Investigate {
            return self.investigate(batch, failure, now);
        }
        let note = |pass: &Self, reason: Reason| {
            let fault = pass.fault(reason, failure, now);
            Note::new(batch.first_id(), &fault, &failure.causes)
        };
        let outage_note = note(self, Reason::Unavailable);
        let doubt_note = note(self, Reason::InDoubt);
        if batch.errand == Errand::Witness && action == Action::Store {
            self.store(outage_note, failure, now);
            self.put_witness_back(batch);
            return Vec::new();
        }
        self.claim(&batch);
        batch.errand = Errand::InTurn;
        match action {
            Action::Split => return self.split(batch),
            Action::Resend => self.store(doubt_note, failure, now),
            Action::Store => self.store(outage_note, failure, now),
            Action::Pause => {
                if self.ending.stop != Some(Stop::Outage) {
                    self.commits.notice(Notice::Pause(outage_note.clone()));
                    let first = batch.events.remove(0);
                    self.settle_failure(first, Action::Die(Reason::Unavailable), failure, now);
                }
                self.store(outage_note, failure, now);
            }
            _ => {
                if action == Action::Die(Reason::InDoubt) && failure.class == Class::BadGateway {
                    self.store(outage_note, failure, now);
                }
                for event in batch.events {
                    self.settle_failure(event, action, failure, now);
                }
                return Vec::new();
            }
        }
        vec![batch]
    }

    fn decide_action(&mut self, batch: &Batch, failure: &Failure, evidence: Evidence) -> Action {
        let attempt = Attempt {
            doubts: batch.doubts,
            evidence,
            is_probing: self.investigation.is_probing(),
            have_others_passed: self.investigation.has_delivered(),
            was_sent_in_outage: batch.was_sent_in_outage,
        };
        let metas: Vec<&Meta> = batch.events.iter().map(|event| &event.event.meta).collect();
        let decision = policy::decide(self.terms.policy, failure, attempt, &metas);
        for label in decision.missing_labels {
            if self.run.note_missing_label(label) {
                let code = &failure.code;
                self.warn(format!(
                    "a rule for {code} does not apply to an event that has no label {label}"
                ));
            }
        }
        match decision.action {
            // A person is needed only once every output is down.
            Action::Pause if self.terms.turn.has_next => Action::Store,
            action => action,
        }
    }

    /// Halves a batch, to find which of its events a failure is about.
    pub(super) fn split(&mut self, batch: Batch) -> Vec<Batch> {
        let half = (batch.events.len() / 2).max(1);
        self.split_at(batch, half)
    }

    pub(super) fn split_at(&mut self, mut batch: Batch, count: usize) -> Vec<Batch> {
        self.run
            .history
            .withdraw(std::mem::take(&mut batch.failures));
        self.investigation.witnesses.expect_untried();
        batch.errand = Errand::InTurn;
        let rest = batch.split_off(count);
        vec![batch, rest]
    }

    fn store(&mut self, note: Note, failure: &Failure, now: Now) {
        self.stop(Stop::Outage);
        self.ending.add_outage(Outage {
            is_sure: note.fault.reason == Reason::Unavailable,
            until: failure.retry_after.map(|wait| now.wall.plus(wait)),
            cause: failure.cause,
            note,
        });
    }

    /// Stops the pass as an outage would, but raises no alert.
    pub(super) fn note_unexplained(&mut self, id: Option<Id>, failure: &Failure, now: Now) {
        let fault = self.fault(Reason::Unavailable, failure, now);
        self.store(Note::new(id, &fault, &failure.causes), failure, now);
        self.ending
            .outage
            .iter_mut()
            .for_each(|outage| outage.is_sure = false);
    }

    /// Makes an event wait for about as long again as it has, at the cost of no try.
    pub(super) fn set_aside(&mut self, event: Outgoing, failure: &Failure, now: Now) {
        let mut meta = event.event.meta.clone();
        let (shortest, longest) = ASIDE;
        let wait = now
            .wall
            .since(meta.waiting_since())
            .clamp(shortest, longest);
        meta.due_at = Some(self.postpone(wait, now));
        meta.fail(self.fault(Reason::Unavailable, failure, now));
        self.settle(event, Disposition::waiting_as(meta));
    }

    fn fault(&self, reason: Reason, failure: &Failure, now: Now) -> Fault {
        Fault {
            reason,
            code: Some(failure.code.clone()),
            message: clip(&failure.message(), MAX_MESSAGE_BYTES),
            at: now.wall,
            output: Some(self.terms.route.name.clone()),
        }
    }

    /// Takes one event out of its lane for a failure.
    fn settle_failure(&mut self, event: Outgoing, action: Action, failure: &Failure, now: Now) {
        let reason = match action {
            Action::Die(reason) => reason,
            _ => Reason::Rejected,
        };
        let fault = self.fault(reason, failure, now);
        let mut meta = event.event.meta.clone();
        let id = meta.id;
        let said = clip(&fault.message, QUOTED_BYTES);
        self.note_failure(Note::new(Some(id), &fault, &failure.causes), now);
        if reason.is_refusal() {
            meta.spend_try(self.terms.route.batch > 1);
        }
        let revised = |meta: Meta| {
            let causes = failure.causes.clone();
            Box::new(Revision { meta, causes })
        };
        let disposition = match action {
            Action::Retry(wait) => {
                // Only once, or a queue that retries for ever would have cron send mail for ever.
                if meta.tries == 1 {
                    self.warn(format!(
                        "{id} was rejected, and will be tried again: {said}"
                    ));
                }
                meta.due_at = Some(self.postpone(wait, now));
                meta.fail(fault);
                Disposition::Postponed(revised(meta))
            }
            Action::Discard => {
                self.warn(format!("{id} was rejected and is discarded: {said}"));
                meta.fail(fault);
                Disposition::Discarded(revised(meta))
            }
            _ => {
                self.warn(format!("{id} is dead ({reason}): {said}"));
                meta.die(fault);
                Disposition::Dead(revised(meta))
            }
        };
        self.settle(event, disposition);
    }

    /// What the failure of one event means for the queue as a whole.
    fn note_failure(&mut self, note: Note, now: Now) {
        match note.fault.reason {
            Reason::Rejected => {
                self.investigation.is_outage_known = false;
                self.commits
                    .note_rejection(note, self.terms.policy.pause_after_rejects);
            }
            Reason::Soft if self.run.note_soft_error(now) => self.commits.notice(Notice::SoftError),
            Reason::InDoubt => self.stop(Stop::Doubt),
            _ => {}
        }
    }

    /// Returns when an event that is rejected now is due again.
    fn postpone(&mut self, wait: Duration, now: Now) -> Time {
        if self.terms.policy.is_sequential() {
            self.stop(Stop::Halted);
        }
        let due = now.wall.plus(wait);
        self.ending.add_postponed(due);
        due
    }

    #[inline]
    pub(super) fn settle(&mut self, event: Outgoing, disposition: Disposition) {
        self.investigation.witnesses.take_failure(event.span);
        if let Some(key) = event.key
            && disposition.blocks_others(self.terms.policy)
        {
            self.backlog.block(key);
        }
        self.commits.settle(Settlement { event, disposition });
    }
}
