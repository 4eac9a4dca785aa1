//! What is meant to send a queue's events, as far as its settings and its last forwarder show.
//!
//! Settings alone cannot tell, because a forwarder may be given `--to`, or another file with `--config`.

use super::{Queue, Spool};
use crate::config::{FILE_NAME, QueueName};
use crate::error::Result;
use crate::store::LastVisit;

/// In place of a file of settings, for a queue that only the option gave an output.
const OPTION: &str = "--to";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// A forwarder has an output for it, or may be given one.
    Sent,
    /// A transaction log with no output.
    Log,
    /// It has a table with no output, and has never been forwarded.
    Stored,
    /// Its output or its table has gone, so nothing will send it.
    Abandoned,
}

impl Queue {
    /// Notes that a forwarder is looking at the queue now. Delivery goes on if that cannot be written.
    pub fn note_visit(&self) {
        let configured = self.spool.config.settings(self.name());
        let sender = if configured.has_destination() {
            self.spool.settings_file()
        } else {
            OPTION.into()
        };
        let _ = self.store.note_visit(&sender);
    }
}

impl Spool {
    /// The spool's own file goes by its name alone, so that the spool can be moved.
    fn settings_file(&self) -> Vec<u8> {
        let path = self.config.path();
        if path == self.dir.join(FILE_NAME) {
            return FILE_NAME.into();
        }
        let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        path.into_os_string().into_encoded_bytes()
    }

    pub(super) fn purpose_of(&self, name: &QueueName, last: Option<&LastVisit>) -> Result<Purpose> {
        if self.config.settings(name).has_destination() {
            return Ok(Purpose::Sent);
        }
        if self.is_transaction_log(name)? {
            return Ok(Purpose::Log);
        }
        Ok(match last {
            Some(visit) if visit.sender == self.settings_file() => Purpose::Abandoned,
            Some(_) => Purpose::Sent,
            None if !self.config.allows(name) => Purpose::Abandoned,
            None if self.config.named_queues().any(|it| it == name) => Purpose::Stored,
            None => Purpose::Sent,
        })
    }
}
