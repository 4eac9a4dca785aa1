//! Reading the transaction logs for the steps of some events.

use std::collections::BTreeSet;

use serde::Deserialize;

use super::{IdSet, Selection, Spool};
use crate::config::QueueName;
use crate::error::Result;
use crate::event::{Id, Lane};

/// The lanes of a log, from those with its oldest entries.
const LANES: [Lane; 5] = [
    Lane::Delivered,
    Lane::Dead,
    Lane::Retry,
    Lane::Pending,
    Lane::Deferred,
];

/// An entry of a transaction log, as it is read back.
#[derive(Deserialize)]
pub struct LoggedStep {
    pub queue: String,
    pub id: Id,
    pub action: String,
    pub at: String,
    pub by: Option<String>,
    pub moved_to: Option<String>,
    pub error: Option<LoggedFault>,
}

#[derive(Deserialize)]
pub struct LoggedFault {
    pub message: String,
}

impl Spool {
    /// The queues that these log to.
    pub fn logs_of(&self, names: &[QueueName]) -> Vec<QueueName> {
        let log_of = |name| self.config.settings(name).storage.transaction_log.clone();
        Vec::from_iter(BTreeSet::from_iter(names.iter().filter_map(log_of)))
    }

    /// Visits each entry, with its JSON, that these queues have logged about one of `ids`. The id then counts as found.
    pub fn logged_steps(
        &self,
        names: &[QueueName],
        ids: &mut IdSet,
        mut visit: impl FnMut(&LoggedStep, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let logs = self.logs_of(names);
        ids.look_for_every_copy();
        let everything = &mut Selection::default();
        self.select(&logs, &LANES, everything, drop, |_, entry| {
            let json = entry.frame.payload;
            // Anything may have been enqueued into a log's queue.
            if let Ok(step) = serde_json::from_slice::<LoggedStep>(json)
                && names.iter().any(|name| name.as_str() == step.queue)
                && ids.mark_found(step.id)
            {
                visit(&step, json)?;
            }
            Ok(Ok(()))
        })
    }
}
