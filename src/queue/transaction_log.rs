//! The transaction log: each step of each event, as an event in another queue.

use std::time::Duration;

use serde::Serialize;

use super::{NewEvents, Queue};
use crate::config::QueueName;
use crate::error::{Error, Result};
use crate::event::{Fault, Format, Id, Labels, Meta, Time};
use crate::store::Frames;

/// The log never holds up the work that it records for longer than this.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Serialize)]
pub struct Entry {
    id: Id,
    action: &'static str,
    at: Time,
    labels: Labels,
    tries: u32,
    error: Option<Fault>,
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
        }
    }

    pub fn with_error(action: &'static str, meta: &Meta) -> Self {
        Self {
            error: meta.error.clone(),
            ..Self::new(action, meta)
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
    /// Logs steps that have been committed. The write lock must not be held. What the log cannot take is counted.
    pub fn log(&self, entries: impl Iterator<Item = Entry>) {
        let Some(log_name) = &self.settings.transaction_log else {
            return;
        };
        let mut frames = Frames::default();
        for entry in entries {
            let line = serde_json::to_vec(&Line {
                queue: self.name().as_str(),
                entry,
            })
            .unwrap_or_default();
            frames.push(0, &Meta::new(Format::Json, Labels::new()), &line);
        }
        if frames.is_empty() {
            return;
        }
        let (taken, refusal) = self
            .offer_to_log(log_name, &mut frames)
            .unwrap_or_else(|error| (0, Some(error)));
        if let Some(error) = refusal {
            let missed = frames.len() - taken;
            self.warn(&format!(
                "{missed} entries are missing from the transaction log: {error}"
            ));
            let _ = self
                .store
                .update(|state| state.totals.unlogged += missed as u64);
        }
    }

    fn offer_to_log(
        &self,
        name: &QueueName,
        frames: &mut Frames,
    ) -> Result<(usize, Option<Error>)> {
        let mut log = self.spool.ensure_queue(name)?;
        log.store = log
            .store
            .with_lock_timeout(LOCK_TIMEOUT.min(self.spool.lock_timeout));
        let offer = NewEvents {
            frames,
            source: None,
            is_indivisible: false,
            obeys_mode: true,
        };
        let receipt = log.accept(&mut [offer])?.remove(0);
        Ok((receipt.taken, receipt.refusal))
    }
}
