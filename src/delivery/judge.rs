//! Carrying out the policy's decision on each answer, in memory. The next commit makes it so.

use super::batch::Batch;
use super::ledger::{Fate, News};
use super::pass::{Pass, Stop};
use super::policy::{self, Action, Attempt, Decision, Evidence};
use super::probe::Trial;
use crate::event::{Fault, Lane, Meta, Reason, Time};
use crate::output::{Class, Failure, Outcome, Outcomes as Sent};
use crate::store::{Note, Stored};

impl Pass<'_> {
    pub(super) fn judge(&mut self, batch: Batch, sent: Sent) {
        self.tick += 1;
        let mut again = Vec::new();
        self.judge_part(batch, sent, &mut again);
        // Whatever goes again goes before anything that was read after it.
        again
            .into_iter()
            .rev()
            .for_each(|batch| self.ready.push_front(batch));
    }

    fn judge_part(&mut self, mut batch: Batch, sent: Sent, again: &mut Vec<Batch>) {
        match sent {
            Sent::All(Outcome::NotAttempted) => again.push(batch),
            Sent::All(Outcome::Delivered) => {
                self.witnesses.last_delivered =
                    self.witnesses.last_delivered.max(Some(batch.launched));
                self.trial.take_if(|trial| batch.launched > trial.since);
                self.ledger.news.push(News::Delivery);
                self.claim_probe(&mut batch);
                batch
                    .events
                    .into_iter()
                    .for_each(|stored| self.settle(stored, Fate::Delivered));
            }
            Sent::All(Outcome::Failed(failure)) => {
                batch.doubts = if failure.class == Class::InDoubt {
                    batch.doubts.saturating_add(1)
                } else {
                    0
                };
                // Being turned away at the door says nothing about an earlier request that went unanswered.
                batch.is_pinned = failure.class == Class::InDoubt
                    || (batch.is_pinned && failure.class != Class::Rejected);
                let evidence = self.witnesses.evidence(&batch);
                self.act(batch, &failure, evidence, again);
            }
            Sent::Runs(parts) => {
                let mut is_behind_failure = false;
                for (count, part) in parts.into_iter().filter(|(count, _)| *count > 0) {
                    let rest = batch.split_off(count.min(batch.events.len()));
                    let these = std::mem::replace(&mut batch, rest);
                    let is_delivered = part == Outcome::Delivered;
                    match part {
                        // In a sequential queue, an event is judged only once all before it are out of the way.
                        part if is_delivered || !is_behind_failure => {
                            self.judge_part(these, part.into(), again)
                        }
                        _ => again.push(these),
                    }
                    is_behind_failure |= !is_delivered && self.queue.settings.is_sequential();
                }
            }
        }
    }

    /// A probe that is dealt with now must not be sent again when its turn comes.
    fn claim_probe(&mut self, batch: &mut Batch) {
        if std::mem::take(&mut batch.is_probe) {
            for probe in &batch.events {
                self.ready
                    .iter_mut()
                    .for_each(|other| other.events.retain(|stored| stored.span != probe.span));
                self.feed.take_out_of_turn(probe.span);
            }
        }
    }

    /// A probe that gets no answer is no witness. It must not end the run, or a hung endpoint would never be judged.
    fn pass_over_unanswered_probe(&mut self, mut probe: Batch) {
        // Where events go one by one, it is the same request when its turn comes.
        if self.pool.route.batch > 1 {
            self.claim_probe(&mut probe);
            let accused = self.trial.as_ref().map(|trial| trial.accused);
            let goes_before = |batch: &Batch| batch.is_pinned || batch.first_id() == accused;
            self.ready.insert(
                self.ready
                    .iter()
                    .rposition(goes_before)
                    .map_or(0, |last| last + 1),
                probe,
            );
        }
    }

    pub(super) fn act(
        &mut self,
        mut batch: Batch,
        failure: &Failure,
        evidence: Evidence,
        again: &mut Vec<Batch>,
    ) {
        let Some(first) = batch.first_id() else {
            return;
        };
        let metas: Vec<&Meta> = batch
            .events
            .iter()
            .map(|stored| &stored.event.meta)
            .collect();
        let Decision {
            action,
            missing_labels,
        } = policy::decide(
            &self.queue.settings,
            failure,
            Attempt {
                doubts: batch.doubts,
                evidence,
            },
            &metas,
        );
        for label in missing_labels {
            if self.memory.warned_labels.insert(label.to_owned()) {
                let code = &failure.code;
                self.queue.warn(&format!(
                    "a rule for {code} does not apply to an event that has no label {label}"
                ));
            }
        }
        if action == Action::Probe {
            self.witnesses.suspects.entry(first).or_insert(self.tick);
            if batch.is_probe {
                return;
            }
        }
        if action == Action::Resend && batch.is_probe {
            return self.pass_over_unanswered_probe(batch);
        }
        self.claim_probe(&mut batch);
        let note = |fault: &Fault| Note::new(Some(first), fault, &failure.causes);
        match action {
            Action::Split => {
                batch.first_failed = batch.first_failed.or(Some(self.tick));
                // Until something passes this may be an outage, which one event shows in fewer requests than halving.
                let may_be_outage =
                    failure.class != Class::Rejected && self.witnesses.last_delivered.is_none();
                let rest = batch.split_off(if may_be_outage {
                    1
                } else {
                    batch.events.len() / 2
                });
                again.extend([batch, rest]);
            }
            Action::Probe => {
                let failure = failure.clone();
                let since = self.tick;
                self.trial.get_or_insert(Trial {
                    failure,
                    accused: first,
                    since,
                    probes: None,
                    covers_everything: false,
                });
                again.push(batch);
            }
            Action::Store | Action::Pause => {
                let fault = self.fault(Reason::Unavailable, failure);
                if action == Action::Pause && !matches!(self.stop, Some(Stop::Outage(_))) {
                    self.ledger.news.push(News::Pause(note(&fault)));
                    let stored = batch.events.remove(0);
                    self.fail(stored, Action::Die(Reason::Unavailable), failure);
                }
                let until = failure.retry_after.map(|wait| Time::now().plus(wait));
                self.stop_for(Stop::Outage(Some(Box::new(News::Outage {
                    note: note(&fault),
                    until,
                }))));
                again.push(batch);
            }
            Action::Resend => {
                let news = News::Doubt(note(&self.fault(Reason::InDoubt, failure)));
                self.stop_for(Stop::Outage(Some(Box::new(news))));
                again.push(batch);
            }
            Action::Retry | Action::Die(_) | Action::Discard => {
                batch
                    .events
                    .into_iter()
                    .for_each(|stored| self.fail(stored, action, failure));
            }
        }
    }

    fn fault(&self, reason: Reason, failure: &Failure) -> Fault {
        let code = Some(failure.code.clone());
        let output = Some(self.pool.route.name.clone());
        Fault {
            code,
            output,
            ..Fault::new(reason, &failure.message())
        }
    }

    /// Takes one event out of its lane for a failure.
    pub(super) fn fail(&mut self, stored: Stored, action: Action, failure: &Failure) {
        let reason = if let Action::Die(reason) = action {
            reason
        } else {
            Reason::Rejected
        };
        let mut meta = stored.event.meta.clone();
        let fault = self.fault(reason, failure);
        let said = crate::event::clip(&fault.message, 300);
        match reason {
            Reason::Rejected => self.ledger.news.push(News::Rejection(Note::new(
                Some(meta.id),
                &fault,
                &failure.causes,
            ))),
            Reason::Soft if self.memory.is_first_soft_error() => {
                self.ledger.news.push(News::SoftError)
            }
            Reason::InDoubt => self.stop_for(Stop::Doubt),
            _ => {}
        }
        meta.tries = meta
            .tries
            .saturating_add(u32::from(matches!(reason, Reason::Rejected | Reason::Soft)));
        let fate = match action {
            Action::Retry => {
                let due = Time::now().plus(self.queue.settings.retry_delay());
                // Once, or a queue that retries for ever would have cron send mail for ever.
                if meta.tries == 1 {
                    self.queue.warn(&format!(
                        "{} was rejected, and will be tried again: {said}",
                        meta.id
                    ));
                }
                if self.queue.settings.is_sequential() {
                    self.stop_for(Stop::Held);
                }
                self.postponed_until = self.postponed_until.into_iter().chain([due]).min();
                meta.due_at = Some(due);
                meta.fail(fault);
                Fate::Moved(Lane::Retry, Box::new((meta, failure.causes.clone())))
            }
            Action::Die(_) => {
                self.queue
                    .warn(&format!("{} is dead ({reason}): {said}", meta.id));
                meta.die(fault);
                Fate::Moved(Lane::Dead, Box::new((meta, failure.causes.clone())))
            }
            _ => {
                self.queue.warn(&format!(
                    "{} was rejected and is discarded: {said}",
                    meta.id
                ));
                meta.fail(fault);
                Fate::Discarded(Box::new((meta, Vec::new())))
            }
        };
        self.settle(stored, fate);
    }

    pub(super) fn settle(&mut self, stored: Stored, fate: Fate) {
        if !self.witnesses.suspects.is_empty() {
            self.witnesses.suspects.remove(&stored.event.meta.id);
        }
        self.ledger.fates.push_back((stored, fate));
    }

    /// Ends a trial that has run out of probes.
    pub(super) fn close_trial(&mut self, trial: &Trial) {
        let is_accused = |batch: &Batch| batch.first_id() == Some(trial.accused);
        let Some(accused) = self
            .ready
            .iter()
            .position(is_accused)
            .and_then(|place| self.ready.remove(place))
        else {
            return;
        };
        let evidence = self.witnesses.verdict(trial, &accused);
        let mut again = Vec::new();
        self.act(accused, &trial.failure, evidence, &mut again);
        again
            .into_iter()
            .for_each(|batch| self.ready.push_front(batch));
    }
}
