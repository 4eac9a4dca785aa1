//! Finding out whose fault an unexplained failure is: by sending again, by splitting, or by a probe.

use super::batch::{Batch, FirstFailure, Purpose};
use super::blame::{Case, Probe, Step, Verdict};
use super::order::Order;
use super::policy::{DOUBTS_UNTIL_UNEXPLAINED, Evidence};
use super::{Command, Now, Scheduler};
use crate::delivery::safeguard::Safeguard;
use crate::output::{Class, Failure};
use crate::queue::outbox::{Outgoing, Span, spans_of};

/// The parts of a suspect are halved without witnesses, until this many requests in a row have failed.
const STREAK_WHILE_SPLITTING: u32 = 20;

pub struct Investigation {
    probe: Probe,
    /// The suspect's latest failure.
    failure: Failure,
}

impl Scheduler<'_> {
    /// Takes in an unexplained failure. Returns the batches that are to be sent again.
    pub(super) fn investigate(
        &mut self,
        mut batch: Batch,
        failure: &Failure,
        now: Now,
    ) -> Vec<Batch> {
        if batch.purpose == Purpose::Suspect
            && let Some(investigation) = &mut self.investigation
        {
            investigation.probe.suspect_failed(&self.run.history);
            investigation.failure = failure.clone();
            return vec![batch];
        }
        self.run.history.record_failure();
        let this_failure = FirstFailure {
            next_request: self.next_request,
            tally: self.run.history.total(),
        };
        if batch.purpose == Purpose::Witness {
            self.witness_failed(batch, this_failure);
            return Vec::new();
        }
        batch.failures += 1;
        batch.first_failure.get_or_insert(this_failure);
        if batch.events.len() == 1 {
            batch.first_failure_alone.get_or_insert(this_failure);
        }
        if self.investigation.is_some() || self.ending.stop.is_some() {
            return vec![batch];
        }

        let by_chance = self.run.history.failures_by_chance(batch.failures);
        let streak = self.run.history.streak();
        let is_several = batch.events.len() > 1;
        if batch.is_part && is_several && streak <= by_chance.max(STREAK_WHILE_SPLITTING) {
            if batch.failures <= by_chance {
                return vec![batch];
            }
            return self.split(batch);
        }
        let most = by_chance.max(self.fewest_resends(&batch, now));
        if batch.failures.max(streak) <= most {
            return vec![batch];
        }
        if !self.order.allows_witnesses() {
            return self.conclude_without_witnesses(batch, failure, now);
        }
        self.begin_probe(&mut batch, failure);
        vec![batch]
    }

    /// How often a batch that failed is sent again at once, at an endpoint that is not flaky.
    fn fewest_resends(&self, batch: &Batch, now: Now) -> u32 {
        if batch.doubts >= DOUBTS_UNTIL_UNEXPLAINED {
            return 0;
        }
        // If every run of an outage made as many requests, a balancer's rotation could give the
        // one good witness to its bad backend every time. The clock's last digit varies the number.
        if self.is_outage_known && self.last_delivered.is_none() {
            return (now.wall.0 % 2) as u32;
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
            return self.conclude(batch, Verdict::Outage, failure, now);
        }
        if self.last_delivered.is_some() {
            return self.conclude(batch, Verdict::Split, failure, now);
        }
        // This may be an outage, which one event shows in fewer requests than halving does.
        batch.is_part = true;
        self.split_at(batch, 1)
    }

    fn begin_probe(&mut self, suspect: &mut Batch, failure: &Failure) {
        let history = &mut self.run.history;
        let mut failures = std::mem::take(&mut suspect.failures);
        let mut first_failure = suspect.first_failure;
        // At a flaky endpoint, one earlier failure as a witness says nothing.
        if let [event] = &suspect.events[..]
            && !history.is_flaky()
            && let Some(as_witness) = self.witnesses.take_failure(event.span)
        {
            failures += 1;
            suspect.first_failure_alone = Some(as_witness);
            first_failure = first_failure
                .filter(|first| first.next_request < as_witness.next_request)
                .or(Some(as_witness));
        }
        history.withdraw(failures);
        let has_passed_since =
            |first: &FirstFailure| self.last_delivered >= Some(first.next_request);
        let probe = Probe::new(Case {
            is_single_event: suspect.events.len() == 1,
            failures,
            passed_since: first_failure
                .filter(has_passed_since)
                .map(|first| first.tally),
            is_outage_known: self.is_outage_known && self.last_delivered.is_none(),
            waiting: self.waiting,
        });
        self.witnesses.begin_probe(history.is_flaky());
        suspect.purpose = Purpose::Suspect;
        self.investigation = Some(Investigation {
            probe,
            failure: failure.clone(),
        });
    }

    /// Witnesses are read from the lanes, which must first be rid of what has been answered.
    pub(super) fn can_probe_now(&self) -> bool {
        self.in_flight.is_empty() && self.pending.settlements.is_empty()
    }

    /// Puts the probe's next request first in `ready`, or asks for a witness, or acts on the verdict.
    pub(super) fn advance_probe(&mut self, now: Now) -> Option<Command> {
        self.investigation.as_ref()?;
        let is_suspect = |batch: &Batch| batch.purpose == Purpose::Suspect;
        let place = self.ready.iter().position(is_suspect);
        if self.ending.stop.is_some() || (place.is_none() && self.in_flight.is_empty()) {
            self.end_probe();
            return None;
        }
        let has_witness = self.ready.front()?.purpose == Purpose::Witness;
        if !self.can_probe_now() || has_witness {
            return None;
        }
        let mut step = self.investigation.as_ref()?.probe.step();
        if matches!(step, Step::Witnesses(_))
            && let Some(place) = self.witnesses.place()
        {
            let avoiding = self.spans_to_avoid();
            return Some(Command::ReadWitness { place, avoiding });
        }
        if matches!(step, Step::Witnesses(_) | Step::RanOut) {
            let spare_passes = self.spare_passes(&self.ready[place?]);
            let probe = &mut self.investigation.as_mut()?.probe;
            probe.go_on_unwitnessed(spare_passes);
            step = probe.step();
        }
        let suspect = self.ready.remove(place?)?;
        let Step::Over(verdict) = step else {
            self.ready.push_front(suspect);
            return None;
        };
        let Investigation { probe, failure } = self.investigation.take()?;
        if verdict == Verdict::Guilty && probe.is_unwitnessed() {
            self.unwitnessed_convictions += 1;
        }
        let again = self.conclude(suspect, verdict, &failure, now);
        self.send_again(again);
        self.ready.retain(|batch| !batch.events.is_empty());
        None
    }

    /// How many requests have passed since the suspect failed, less one for each event that has been
    /// convicted with no witness left. So a moment's recovery in an outage can kill at most one.
    fn spare_passes(&self, suspect: &Batch) -> u64 {
        // The failure of its whole batch points to it only if no other event is failing too.
        let failed = if self.witnesses.have_any_failed() {
            suspect.first_failure_alone
        } else {
            [suspect.first_failure, suspect.first_failure_alone]
                .into_iter()
                .flatten()
                .min_by_key(|failed| failed.next_request)
        };
        let Some(failed) = failed.filter(|it| self.last_delivered >= Some(it.next_request)) else {
            return 0;
        };
        let passes = self.run.history.total().since(failed.tally).passes;
        passes.saturating_sub(self.unwitnessed_convictions)
    }

    fn end_probe(&mut self) {
        self.investigation = None;
        self.ready.retain(|batch| batch.purpose != Purpose::Witness);
        for batch in &mut self.ready {
            batch.purpose = Purpose::InTurn;
        }
    }

    /// Returns the batches that are to be sent again.
    fn conclude(
        &mut self,
        mut batch: Batch,
        verdict: Verdict,
        failure: &Failure,
        now: Now,
    ) -> Vec<Batch> {
        self.run.history.end_streak();
        match verdict {
            Verdict::Guilty => self.act(batch, failure, Evidence::Guilty, now),
            Verdict::Split => {
                batch.is_part = true;
                self.split(batch)
            }
            Verdict::Outage => {
                // The failures of an outage say nothing about the endpoint once it is back.
                self.run.forget_endpoint();
                self.act(batch, failure, Evidence::Outage, now)
            }
        }
    }

    /// The events that must not be witnesses.
    fn spans_to_avoid(&self) -> Vec<Span> {
        let is_avoided = |batch: &&Batch| match batch.events.len() {
            1 => batch.purpose == Purpose::Suspect,
            _ => batch.is_pinned && !self.witnesses.may_use_pinned(),
        };
        let avoided = self.ready.iter().filter(is_avoided);
        avoided.flat_map(|batch| spans_of(&batch.events)).collect()
    }

    pub(super) fn take_witness(&mut self, found: Option<Outgoing>, now: Now) {
        let span = found.as_ref().map(|event| event.span);
        let is_fit = self.witnesses.consider(span, self.run.history.is_flaky());
        if let Some(event) = found
            && is_fit
        {
            let expires = self.is_expired(&event.event.meta, now.wall);
            let witness = Batch {
                purpose: Purpose::Witness,
                ..Batch::of(vec![event])
            };
            if expires {
                self.claim(&witness);
                self.expire(witness.events, now);
            } else {
                self.ready.push_front(witness);
            }
        }
    }

    fn is_pinned(&self, span: Span) -> bool {
        let pinned = self.ready.iter().filter(|batch| batch.is_pinned);
        pinned
            .flat_map(|batch| &batch.events)
            .any(|event| event.span == span)
    }

    fn witness_failed(&mut self, witness: Batch, when: FirstFailure) {
        let span = witness.events[0].span;
        self.witnesses
            .failed(span, when, self.last_delivered.is_some());
        if let Some(investigation) = &mut self.investigation {
            let has_tried_all = self.witnesses.has_tried_all();
            investigation
                .probe
                .witness_failed(&self.run.history, has_tried_all);
        }
        self.put_witness_back(witness);
    }

    /// A witness that failed is still in its place, and normally just waits there for its turn.
    ///
    /// One that went unanswered may have arrived, and so must be sent alone again. Where events
    /// always go one by one, or it is in a pinned batch already, that needs nothing done.
    pub(super) fn put_witness_back(&mut self, mut witness: Batch) {
        let span = witness.events[0].span;
        // Taken out of the suspect, it would go after the later events of its key.
        let is_in_suspect = |batch: &Batch| {
            batch.purpose == Purpose::Suspect && batch.events.iter().any(|it| it.span == span)
        };
        if self.order == Order::Keyed && self.ready.iter().any(is_in_suspect) {
            return;
        }
        if witness.is_pinned && self.route.batch > 1 && !self.is_pinned(span) {
            self.claim(&witness);
            witness.purpose = Purpose::InTurn;
            let goes_before = |batch: &Batch| batch.is_pinned || batch.purpose == Purpose::Suspect;
            let last_before = self.ready.iter().rposition(goes_before);
            self.ready.insert(last_before.map_or(0, |n| n + 1), witness);
        }
    }

    /// Tells the history and the probe of a batch that was delivered.
    pub(super) fn record_pass(&mut self, batch: &Batch) {
        let mut has_recovered = batch.failures > 0;
        for event in &batch.events {
            has_recovered |= self.witnesses.take_failure(event.span).is_some();
        }
        let history = &mut self.run.history;
        if batch.purpose == Purpose::Suspect
            && let Some(investigation) = self.investigation.take()
        {
            history.record_recovery(investigation.probe.suspect_failures());
        } else if has_recovered {
            history.record_recovery(0);
        } else {
            history.record_pass();
        }
        if batch.purpose == Purpose::Witness
            && let Some(investigation) = &mut self.investigation
        {
            self.witnesses.passed();
            investigation.probe.witness_passed(history);
        }
    }

    /// Makes a witness the only copy of its event, so that it is not sent again in its turn.
    pub(super) fn claim(&mut self, batch: &Batch) {
        if batch.purpose != Purpose::Witness || !Safeguard::PassOverWitnesses.is_on() {
            return;
        }
        let span = batch.events[0].span;
        for other in &mut self.ready {
            if let Some(place) = other.events.iter().position(|event| event.span == span) {
                other.events.remove(place);
                return;
            }
        }
        self.commands.push_back(Command::PassOver(span));
    }
}
