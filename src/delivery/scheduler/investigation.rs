//! What a pass knows about whose fault its unexplained failures are.

use super::batch::{Batch, Errand, FirstFailure, RequestNumber};
use super::chance::History;
use super::probe::{Case, Probe};
use super::witnesses::Witnesses;
use crate::output::Failure;

/// A probe that is going on.
pub struct Trial {
    pub probe: Probe,
    /// The suspect's latest failure.
    pub failure: Failure,
}

pub struct Investigation {
    pub trial: Option<Trial>,
    pub witnesses: Witnesses,
    /// The latest unexplained failure of a request in its turn.
    pub last_failure: Option<Failure>,
    /// Whether a probe was given up because the pass is ending.
    pub was_cut_short: bool,
    /// Whether the last run ended in an outage, and the endpoint has not answered since.
    pub is_outage_known: bool,
    /// The newest request that was delivered.
    last_delivered: Option<RequestNumber>,
    /// How many events have been convicted after their witnesses ran out.
    pub unwitnessed_convictions: u64,
}

impl Investigation {
    pub fn new(is_outage_known: bool) -> Self {
        Self {
            trial: None,
            witnesses: Witnesses::new(),
            last_failure: None,
            was_cut_short: false,
            is_outage_known,
            last_delivered: None,
            unwitnessed_convictions: 0,
        }
    }

    pub fn is_probing(&self) -> bool {
        self.trial.is_some()
    }

    pub fn has_delivered(&self) -> bool {
        self.last_delivered.is_some()
    }

    fn has_passed_since(&self, failure: &FirstFailure) -> bool {
        self.last_delivered >= Some(failure.next_request)
    }

    /// `waiting` is how many events the queue still has to send.
    pub fn begin_trial(
        &mut self,
        suspect: &mut Batch,
        failure: &Failure,
        waiting: u64,
        history: &mut History,
    ) {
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
        let followed_by_pass = first_failure.filter(|first| self.has_passed_since(first));
        let probe = Probe::new(Case {
            is_single_event: suspect.fails_singly(),
            failures,
            passed_since: followed_by_pass.map(|first| first.results),
            is_outage_known: self.is_outage_known,
            waiting,
        });
        self.witnesses.begin_probe(history.is_flaky());
        suspect.errand = Errand::Suspect;
        self.trial = Some(Trial {
            probe,
            failure: failure.clone(),
        });
    }

    /// How many requests have passed since the suspect failed, less one for each event that has been
    /// convicted with no witness left. So a moment's recovery in an outage can kill at most one.
    pub fn spare_passes(&self, suspect: &Batch, history: &History) -> u64 {
        if suspect.items.is_some_and(|items| items.has_later_pass) {
            return 1;
        }
        // The failure of its whole batch points to it only if no other event is failing too.
        let of_batch = suspect
            .first_failure
            .filter(|_| !self.witnesses.have_any_failed());
        let failures = of_batch.into_iter().chain(suspect.first_failure_alone);
        let first = failures.min_by_key(|failed| failed.next_request);
        let Some(first) = first.filter(|first| self.has_passed_since(first)) else {
            return 0;
        };
        let passes = history.total().since(first.results).passes;
        passes.saturating_sub(self.unwitnessed_convictions)
    }

    pub fn witness_failed(&mut self, witness: &Batch, when: FirstFailure, history: &History) {
        let have_others_passed = self.has_delivered();
        self.witnesses
            .failed(witness.events[0].span, when, have_others_passed);
        if let Some(trial) = &mut self.trial {
            trial
                .probe
                .witness_failed(history, self.witnesses.has_tried_all());
        }
    }

    /// Takes in a batch that was delivered.
    pub fn note_delivery(&mut self, batch: &Batch, history: &mut History) {
        self.last_delivered = self.last_delivered.max(Some(batch.request));
        self.is_outage_known = false;
        let mut has_recovered = batch.failures > 0;
        for event in &batch.events {
            has_recovered |= self.witnesses.take_failure(event.span).is_some();
        }
        if batch.errand == Errand::Suspect
            && let Some(trial) = self.trial.take()
        {
            history.record_recovery(trial.probe.suspect_failures());
        } else if has_recovered {
            history.record_recovery(0);
        } else {
            history.record_pass();
        }
        if batch.errand == Errand::Witness
            && let Some(trial) = &mut self.trial
        {
            self.witnesses.passed();
            trial.probe.witness_passed(history);
        }
    }
}
