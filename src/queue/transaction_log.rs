//! The transaction log: each step of each event, as an event in another queue.

use std::collections::BTreeSet;
use std::sync::{MutexGuard, PoisonError};
use std::time::Duration;

use serde::Serialize;

use super::spool::Logs;
use super::{NewEvents, Queue, Receipt, Spool};
use crate::config::QueueName;
use crate::error::{Error, Kind, Result};
use crate::event::{Fault, Format, Id, Labels, Meta, Time};
use crate::store::Frames;
use crate::sys::host;

/// Enough for the log's other writers to commit. A log that stays locked for longer is stuck.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);

impl Logs {
    fn stuck(&self) -> MutexGuard<'_, BTreeSet<QueueName>> {
        self.stuck.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Spool {
    /// Whether any queue logs to this one.
    pub(super) fn is_transaction_log(&self, name: &QueueName) -> Result<bool> {
        if let Some(logs) = self.logs.names.get() {
            return Ok(logs.contains(name));
        }
        // The settings name every log, so in most spools the queues need not be listed.
        if self.config.named_queues().next().is_none() {
            return Ok(false);
        }
        let mut logs = BTreeSet::new();
        for queue in self.queue_names()? {
            logs.extend(self.config.settings(&queue).storage.transaction_log.clone());
        }
        Ok(self.logs.names.get_or_init(|| logs).contains(name))
    }
}

#[derive(Serialize)]
pub struct Entry {
    id: Id,
    action: &'static str,
    at: Time,
    labels: Labels,
    tries: u32,
    error: Option<Fault>,
    #[serde(skip_serializing_if = "Option::is_none")]
    by: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    moved_to: Option<String>,
}

impl Entry {
    pub fn new(action: &'static str, meta: &Meta) -> Self {
        Self {
            id: meta.id,
            action,
            at: Time::now(),
            labels: meta.labels.clone(),
            tries: meta.tries,
            error: None,
            by: None,
            moved_to: None,
        }
    }

    pub fn with_error(action: &'static str, meta: &Meta) -> Self {
        Self {
            error: meta.error.clone(),
            ..Self::new(action, meta)
        }
    }

    /// The old queue counts a moved letter as purged.
    pub fn moved(meta: &Meta, target: &QueueName) -> Self {
        Self {
            moved_to: Some(target.to_string()),
            ..Self::new("purged", meta)
        }
    }

    /// For a step that the user of this process asked for.
    pub fn by_person(self) -> Self {
        Self {
            by: Some(host::person()),
            ..self
        }
    }
}

#[derive(Serialize)]
struct Line<'a> {
    queue: &'a str,
    #[serde(flatten)]
    entry: Entry,
}

impl Queue {
    /// Logs steps that have been committed, and counts those that the log cannot take. The write
    /// lock must not be held.
    pub fn log(&self, entries: impl Iterator<Item = Entry>) {
        let Some(log_name) = &self.settings.storage.transaction_log else {
            return;
        };
        let queue = self.name().as_str();
        let mut frames = Frames::default();
        for entry in entries {
            let line = serde_json::to_vec(&Line { queue, entry })
                .expect("an entry has only string keys, and a Vec takes every write");
            frames.push(0, &Meta::new(Format::Json, Labels::new()), &line);
        }
        if frames.is_empty() {
            return;
        }
        match self.append_to_log(log_name, &mut frames) {
            Ok(receipt) => {
                if let Some(refusal) = &receipt.refusal {
                    self.count_unlogged(frames.len() - receipt.taken, refusal);
                }
            }
            Err(error) => self.count_unlogged(frames.len(), &error),
        }
    }

    fn append_to_log(&self, name: &QueueName, frames: &mut Frames) -> Result<Receipt> {
        let mut log = self.spool.ensure_queue(name)?;
        let logs = &self.spool.logs;
        let wait = if logs.stuck().contains(name) {
            Duration::ZERO
        } else {
            LOCK_TIMEOUT.min(self.spool.lock_timeout)
        };
        log.store = log.store.with_lock_timeout(wait);
        let events = NewEvents {
            frames,
            source: None,
            is_indivisible: false,
            obeys_mode: true,
        };
        let receipts = log.accept(&mut [events]);
        match &receipts {
            Err(error) if error.kind == Kind::Busy => logs.stuck().insert(name.clone()),
            _ => logs.stuck().remove(name),
        };
        Ok(receipts?.remove(0))
    }

    fn count_unlogged(&self, entries: usize, cause: &Error) {
        self.warn(&format!(
            "{entries} entries are missing from the transaction log: {cause}"
        ));
        // The steps are committed and the warning is given, so a failure here stops nothing.
        let _ = self
            .store
            .update(|state| state.totals.unlogged += entries as u64);
    }
}
