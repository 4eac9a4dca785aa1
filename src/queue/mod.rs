//! Spools and queues: what commands do to events, in terms of the store's transactions.

mod age;
mod backup;
mod bookmarks;
mod cause;
mod conditions;
mod copies;
mod dedup;
mod edit;
mod handover;
mod id_set;
mod incidents;
mod ingest;
mod inputs;
mod kept;
mod logged_steps;
mod metrics;
mod modes;
mod moves;
mod notes;
mod pace;
mod pass_commit;
mod purpose;
mod receipt;
mod repair;
mod resolutions;
mod restore;
mod room;
mod select;
mod senders;
mod settling;
mod spool;
mod status;
mod summary;
mod trail;
mod transaction_log;
pub mod waiting;

use std::sync::{Arc, OnceLock};

pub use age::Age;
pub use bookmarks::{Bookmark, BookmarkOwner};
pub use cause::{CauseName, without_status};
pub use conditions::{QueueCache, is_in_outage};
pub use copies::{Copier, CopyPass, Patience, ShutTarget, Stray};
pub use dedup::{RequestKey, refuse_key_of_labels};
pub use edit::{Correction, Edits, Payload, is_invalid_input};
pub use id_set::{IdList, IdSet};
pub use incidents::{Condition, Incident, Incidents};
pub use ingest::QueueFolders;
pub use inputs::{COLLECTING_NOTE_INTERVAL, InputStatus};
pub use logged_steps::LoggedStep;
pub use modes::SourceModes;
pub use moves::{Change, Changed, Spread, Watcher};
pub use pass_commit::{Committer, PassCommit};
pub use purpose::Purpose;
pub use receipt::{Acknowledgement, NewEvents, Prepared, Receipt};
pub use resolutions::OwedResolutions;
pub use restore::Restore;
pub use select::{Horizon, Selected, Selection};
pub use senders::sender_id;
pub use settling::{Disposition, Notice, PendingCommit, Revision, Settlement};
pub use spool::{Opener, Spool};
pub use status::{FAILED_CODE, Health, MISCONFIGURED_CODE, Status};
pub use summary::{FaultGroup, FaultGroups, GroupKey, Payloads};
pub use trail::Trail;
pub use transaction_log::Entry;

use crate::config::{QueueName, Settings};
use crate::error::Result;
use crate::event::{Lane, Time};
use crate::expr::Expression;
use crate::store::Store;
pub use crate::store::{
    Finding, Flight, FolderId, Frames, Lock, MAX_FLIGHT_SPANS, Note, Origins, Pos, STATE_FILE,
    Scanned, Span, State, Stored, decode, encode,
};

/// Is told of problems that do not stop a command.
pub trait Reporter: Send + Sync {
    fn warn(&self, message: &str);
    /// Damaged bytes were found and skipped.
    fn damage(&self, message: &str);
}

#[derive(Clone)]
pub struct Queue {
    #[cfg(not(test))]
    store: Store,
    /// The proofs look at the files behind the queue's back.
    #[cfg(test)]
    pub store: Store,
    pub settings: Arc<Settings>,
    pub spool: Spool,
    /// `dedup_key`, compiled when it is first needed.
    dedup_key: OnceLock<Option<Expression>>,
    bookmark_cache: bookmarks::BookmarkCache,
}

impl Queue {
    pub fn name(&self) -> &QueueName {
        &self.settings.queue
    }

    pub fn now(&self) -> Time {
        self.store.now()
    }

    /// Lets a process that is waiting for the write lock have it, between one large transaction and the next.
    fn give_way(&self) {
        std::thread::sleep(self.store.surroundings().turn_gap);
    }

    /// The queue as it is now. Takes no lock and writes nothing.
    pub fn snapshot(&self) -> Result<State> {
        self.store.snapshot()
    }

    /// The same queue under other settings. The segment sizes do not change.
    pub fn with_settings(&self, settings: Settings) -> Self {
        Self {
            settings: Arc::new(settings),
            dedup_key: OnceLock::new(),
            ..self.clone()
        }
    }

    pub fn warn(&self, message: &str) {
        let message = format!("{}: {message}", self.name());
        self.spool.reporter.warn(&message);
    }

    pub fn set_paused(&self, paused: bool) -> Result<State> {
        self.store.update(|state| {
            if state.paused && !paused {
                state.rejects_running = 0;
            }
            state.paused = paused;
        })
    }

    /// Frees the space of delivered events that are still in a segment with others, and of old dedup keys.
    pub fn give_space_back(&self) -> Result<()> {
        self.store.transact(|txn| {
            txn.release_delivered(Lane::Pending)?;
            if txn.release_delivered(Lane::Retry)? {
                waiting::timetable::Timetable::keep_for_next_epoch(&mut txn.state);
            }
            self.forget_old_keys(txn)
        })?;
        Ok(())
    }
}
