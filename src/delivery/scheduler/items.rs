//! Gathering the events of one answer that each failed for an unexplained reason, so that one probe can try them all.
//!
//! A probe for each would use up more witnesses than a queue with many bad events has.

use super::batch::{Batch, Errand, FailedItems};
use super::chance::History;
use crate::output::Failure;

pub struct Suspects {
    /// These three are what the batch that was answered had.
    earlier: Option<FailedItems>,
    errand: Errand,
    failures: u32,
    /// Each with its first failure. An event that was delivered came after those of the first, and none after the second.
    passed: Option<(Batch, Failure)>,
    last: Option<(Batch, Failure)>,
}

impl Suspects {
    pub fn among(answered: &mut Batch) -> Self {
        Self {
            earlier: answered.items.take(),
            errand: answered.errand,
            failures: answered.failures,
            passed: None,
            last: None,
        }
    }

    pub fn were_guilty(&self) -> bool {
        self.earlier.is_some_and(|items| items.are_guilty)
    }

    pub fn add(&mut self, event: Batch, failure: Failure) {
        join(&mut self.last, (event, failure));
    }

    /// If an event that had failed passes, that ends the probe of them all.
    pub fn note_pass(&mut self, delivered: &mut Batch) {
        if self.earlier.is_some() {
            delivered.errand = std::mem::take(&mut self.errand);
            delivered.failures = self.failures.max(1);
        }
        if let Some(last) = self.last.take() {
            join(&mut self.passed, last);
        }
    }

    pub fn into_batches(self, history: &mut History) -> Vec<(Batch, Failure)> {
        let had_later_pass = self.earlier.is_some_and(|items| items.has_later_pass);
        let mut batches = Vec::new();
        for (group, has_later_pass) in [(self.passed, true), (self.last, had_later_pass)] {
            let Some((mut batch, failure)) = group else {
                continue;
            };
            // How many fail by chance decides how long a probe goes on.
            if self.earlier.is_none() {
                history.record_further_failures(batch.events.len() as u64 - 1);
            }
            batch.items = Some(FailedItems {
                has_later_pass,
                are_guilty: false,
            });
            batch.failures = self.failures;
            batch.errand = self.earlier.map_or(Errand::InTurn, |_| self.errand);
            batches.push((batch, failure));
        }
        batches
    }
}

fn join(group: &mut Option<(Batch, Failure)>, more: (Batch, Failure)) {
    match group {
        Some((batch, _)) => batch.events.extend(more.0.events),
        None => *group = Some(more),
    }
}
