//! Finding out whose fault an unexplained failure is: by sending again, by splitting, or by a probe.

use super::batch::{Batch, Errand, FirstFailure};
use super::investigation::Trial;
use super::pass::Pass;
use super::policy::{DOUBTS_UNTIL_UNEXPLAINED, Evidence};
use super::probe::{ProbeResult, ProbeStep};
use super::protocol::{Command, Now};
use crate::config::Order;
use crate::output::{Class, Failure};
use crate::queue::Span;
use crate::queue::waiting::{Outgoing, spans_of};

/// The parts of a suspect are halved without witnesses, until this many requests in a row have failed.
const STREAK_WHILE_SPLITTING: u32 = 20;

impl Pass<'_> {
    /// Takes in an unexplained failure. Returns the batches that are to be sent again.
    pub(super) fn investigate(
        &mut self,
        mut batch: Batch,
        failure: &Failure,
        now: Now,
    ) -> Vec<Batch> {
        let history = &mut self.run.history;
        if batch.errand == Errand::Suspect
            && let Some(trial) = &mut self.investigation.trial
        {
            trial.probe.suspect_failed(history);
            trial.failure = failure.clone();
            return vec![batch];
        }
        history.record_failure();
        let this_failure = FirstFailure {
            next_request: self.flights.next_request(),
            results: history.total(),
        };
        if batch.errand == Errand::Witness {
            self.investigation
                .witness_failed(&batch, this_failure, history);
            self.put_witness_back(batch);
            return Vec::new();
        }
        batch.note_failure(this_failure);
        self.investigation.last_failure = Some(failure.clone());
        let by_chance = history.failures_by_chance(batch.failures);
        let streak = history.streak();
        if self.investigation.is_probing() || self.is_stopping() {
            return vec![batch];
        }
        let is_several = !batch.fails_singly();
        if batch.is_part && is_several && streak <= by_chance.max(STREAK_WHILE_SPLITTING) {
            if batch.failures <= by_chance {
                return vec![batch];
            }
            return self.split(batch);
        }
        if batch.failures.max(streak) <= by_chance.max(self.fewest_resends(&batch)) {
            return vec![batch];
        }
        if self.terms.policy.is_sequential() {
            return self.conclude_without_witnesses(batch, failure, now);
        }
        let (waiting, history) = (self.backlog.waiting, &mut self.run.history);
        self.investigation
            .begin_trial(&mut batch, failure, waiting, history);
        vec![batch]
    }

    /// How often a batch that failed is sent again at once, at an endpoint that is not flaky.
    fn fewest_resends(&self, batch: &Batch) -> u32 {
        if batch.doubts >= DOUBTS_UNTIL_UNEXPLAINED {
            return 0;
        }
        // If every run of an outage made as many requests, a balancer's rotation could give the
        // one good witness to its bad backend every time.
        if self.investigation.is_outage_known {
            return (self.terms.random % 2) as u32;
        }
        1
    }

    /// Nothing can be convicted, but the events before the first that fails can still be delivered.
    fn conclude_without_witnesses(
        &mut self,
        mut batch: Batch,
        failure: &Failure,
        now: Now,
    ) -> Vec<Batch> {
        if batch.events.len() == 1 || failure.class == Class::BadGateway {
            return self.conclude(batch, ProbeResult::Outage, failure, now);
        }
        if self.investigation.has_delivered() {
            return self.conclude(batch, ProbeResult::Split, failure, now);
        }
        // This may be an outage, which one event shows in fewer requests than halving does.
        batch.is_part = true;
        self.split_at(batch, 1)
    }

    /// Witnesses are read from the lanes, which must first be rid of what has been answered.
    pub(super) fn can_probe_now(&self) -> bool {
        self.flights.is_empty() && self.commits.pending.settlements.is_empty()
    }

    /// Puts the probe's next request first among the ready batches, or asks for a witness, or acts on the finding.
    pub(super) fn advance_trial(&mut self, now: Now) -> Option<Command> {
        let mut step = self.investigation.trial.as_ref()?.probe.step();
        let ready = &self.backlog.ready;
        let place = ready.iter().position(|it| it.errand == Errand::Suspect);
        if self.is_stopping() || (place.is_none() && self.flights.is_empty()) {
            self.abandon_trial();
            return None;
        }
        if !self.can_probe_now() || ready.front()?.errand == Errand::Witness {
            return None;
        }
        if matches!(step, ProbeStep::Witnesses(_))
            && let Some(place) = self.investigation.witnesses.place()
        {
            let avoiding = self.spans_to_avoid();
            return Some(Command::ReadWitness { place, avoiding });
        }
        let suspect = self.backlog.ready.remove(place?)?;
        if matches!(step, ProbeStep::Witnesses(_) | ProbeStep::RanOut) {
            let spare_passes = self.investigation.spare_passes(&suspect, &self.run.history);
            let probe = &mut self.investigation.trial.as_mut()?.probe;
            probe.go_on_unwitnessed(spare_passes);
            step = probe.step();
        }
        let ProbeStep::Over(finding) = step else {
            self.backlog.ready.push_front(suspect);
            return None;
        };
        let Trial { probe, failure } = self.investigation.trial.take()?;
        if finding == ProbeResult::Guilty && probe.is_unwitnessed() {
            self.investigation.unwitnessed_convictions += 1;
        }
        let again = self.conclude(suspect, finding, &failure, now);
        self.backlog.put_back(again);
        self.backlog.drop_empty();
        None
    }

    /// For a run whose time was too short to explain a failure. The next would spend its own on the same events, so they
    /// are made to wait. Where they cannot be, the failure is recorded as an outage.
    pub(super) fn set_suspects_aside(&mut self, now: Now) {
        let investigation = &mut self.investigation;
        let is_stuck = investigation.was_cut_short || !investigation.has_delivered();
        let Some(failure) = investigation.last_failure.take().filter(|_| is_stuck) else {
            return;
        };
        let ready = &mut self.backlog.ready;
        let Some(first) = ready.iter().find(|batch| batch.first_failure.is_some()) else {
            return;
        };
        let id = first.first_id();
        // A batch that may have arrived must go again whole, and before any other.
        if self.terms.policy.is_sequential() || ready.iter().any(|batch| batch.is_pinned) {
            return self.note_unexplained(id, &failure, now);
        }
        let (suspects, others): (Vec<Batch>, Vec<Batch>) = ready
            .drain(..)
            .partition(|batch| batch.first_failure.is_some());
        ready.extend(others);
        self.ending.has_set_aside = true;
        for event in suspects.into_iter().flat_map(|batch| batch.events) {
            self.set_aside(event, &failure, now);
        }
    }

    fn abandon_trial(&mut self) {
        self.investigation.trial = None;
        self.investigation.was_cut_short = self.is_stopping();
        let ready = &mut self.backlog.ready;
        ready.retain(|batch| batch.errand != Errand::Witness);
        for batch in ready {
            batch.errand = Errand::InTurn;
        }
    }

    /// Returns the batches that are to be sent again.
    fn conclude(
        &mut self,
        mut batch: Batch,
        finding: ProbeResult,
        failure: &Failure,
        now: Now,
    ) -> Vec<Batch> {
        self.run.history.end_streak();
        match finding {
            ProbeResult::Guilty if let Some(items) = &mut batch.items => {
                items.are_guilty = true;
                batch.errand = Errand::InTurn;
                vec![batch]
            }
            ProbeResult::Guilty => self.act(batch, failure, Evidence::Guilty, now),
            ProbeResult::Split => {
                batch.is_part = true;
                self.split(batch)
            }
            ProbeResult::Outage => {
                // The failures of an outage say nothing about the endpoint once it is back.
                self.run.forget_endpoint();
                let again = self.act(batch, failure, Evidence::Outage, now);
                // Others have passed, and none has failed beside it. It may be the last event, and to blame.
                let investigation = &self.investigation;
                if investigation.has_delivered()
                    && !investigation.witnesses.have_any_failed()
                    && let Some(outage) = &mut self.ending.outage
                {
                    outage.is_sure = false;
                }
                again
            }
        }
    }

    /// The events that must not be witnesses.
    fn spans_to_avoid(&self) -> Vec<Span> {
        let is_avoided = |batch: &&Batch| match batch.fails_singly() {
            true => batch.errand == Errand::Suspect || batch.items.is_some(),
            false => batch.is_pinned && !self.investigation.witnesses.may_use_pinned(),
        };
        let avoided = self.backlog.ready.iter().filter(is_avoided);
        avoided.flat_map(|batch| spans_of(&batch.events)).collect()
    }

    pub(super) fn take_witness(&mut self, found: Option<Outgoing>, now: Now) {
        let span = found.as_ref().map(|event| event.span);
        let is_flaky = self.run.history.is_flaky();
        let is_fit = self.investigation.witnesses.consider(span, is_flaky);
        let Some(event) = found.filter(|_| is_fit) else {
            return;
        };
        let expires = self.is_expired(&event, now);
        let witness = Batch {
            errand: Errand::Witness,
            ..Batch::of(vec![event])
        };
        if expires {
            self.claim(&witness);
            self.expire(witness.events, now);
        } else {
            self.backlog.ready.push_front(witness);
        }
    }

    /// A witness that failed is still in its place, and normally just waits there for its turn.
    ///
    /// One that went unanswered may have arrived, and so must be sent alone again. Where events
    /// always go one by one, or it is in a pinned batch already, that needs nothing done.
    pub(super) fn put_witness_back(&mut self, mut witness: Batch) {
        let span = witness.events[0].span;
        // Taken out of the suspect, it would go after the later events of its key.
        let is_in_suspect = |batch: &Batch| batch.errand == Errand::Suspect && batch.has(span);
        if self.terms.policy.order == Order::Keyed && self.backlog.ready.iter().any(is_in_suspect) {
            return;
        }
        if witness.is_pinned && self.terms.route.batch > 1 && !self.backlog.is_pinned(span) {
            self.claim(&witness);
            witness.errand = Errand::InTurn;
            let ready = &mut self.backlog.ready;
            let goes_before = |batch: &Batch| batch.is_pinned || batch.errand == Errand::Suspect;
            let last_before = ready.iter().rposition(goes_before);
            ready.insert(last_before.map_or(0, |n| n + 1), witness);
        }
    }

    /// Makes a witness the only copy of its event, so that it is not sent again in its turn.
    pub(super) fn claim(&mut self, batch: &Batch) {
        if batch.errand == Errand::Witness && !self.backlog.remove(batch.events[0].span) {
            self.commands
                .push_back(Command::PassOver(batch.events[0].span));
        }
    }
}
