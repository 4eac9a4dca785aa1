//! The kinds of change, and what each does to one event.

use crate::event::{Fault, Lane, Meta, Reason, Step, Time};
use crate::queue::{Edits, Entry};

pub enum Change<'a> {
    Hold,
    Purge(Lane),
    Replay {
        takes_invalid: bool,
    },
    /// From the deferred lane to the end of pending.
    Release,
    Edit {
        edits: &'a dyn Edits,
        /// The user, as the letter's history will name them.
        by: &'a str,
    },
}

impl Change<'_> {
    /// The lanes that it takes events from.
    pub fn sources(&self) -> &'static [Lane] {
        match self {
            Self::Hold => &[Lane::Retry, Lane::Pending],
            Self::Purge(Lane::Deferred) | Self::Release => &[Lane::Deferred],
            Self::Purge(_) | Self::Replay { .. } | Self::Edit { .. } => &[Lane::Dead],
        }
    }

    pub(super) fn destination(&self) -> Option<Lane> {
        match self {
            Self::Hold | Self::Edit { .. } => Some(Lane::Dead),
            Self::Purge(_) => None,
            Self::Replay { .. } => Some(Lane::Retry),
            Self::Release => Some(Lane::Pending),
        }
    }

    /// The event's metadata as it will be stored.
    pub(super) fn apply(&self, before: &Meta) -> Meta {
        let mut meta = before.clone();
        let now = Time::now();
        match self {
            Self::Hold => meta.die(Fault::new(Reason::Held, "held with `spool hold`")),
            Self::Replay { .. } => {
                meta.tries = 0;
                meta.due_at = None;
                meta.replayed_at = Some(now);
                meta.remember(Step::Replayed { at: now });
            }
            Self::Edit { by, .. } => {
                meta.remember(Step::Edited {
                    at: now,
                    by: (*by).to_owned(),
                });
            }
            // `expire_after` counts from this time.
            Self::Release => meta.replayed_at = Some(now),
            Self::Purge(_) => {}
        }
        meta
    }

    /// The transaction log's entry for an event that has been changed.
    pub(super) fn log_entry(&self, after: &Meta) -> Entry {
        match self {
            Self::Hold => Entry::with_error("dead", after),
            Self::Purge(_) => Entry::new("purged", after),
            Self::Replay { .. } | Self::Release => Entry::new("replayed", after),
            Self::Edit { .. } => Entry::new("edited", after),
        }
    }
}
