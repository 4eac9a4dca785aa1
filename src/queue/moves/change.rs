//! The kinds of change, and what each does to one event.

use std::cell::Cell;
use std::time::Duration;

use crate::config::QueueName;
use crate::event::{Fault, Lane, Meta, Reason, Step, Time};
use crate::queue::{Edits, Entry};
use crate::sys::host;

/// Gives out times that are evenly spaced over a period, beginning now.
pub struct Spread {
    start: Time,
    period: Duration,
    count: Cell<u64>,
    given: Cell<u64>,
}

impl Spread {
    pub fn new(period: Duration) -> Self {
        Self {
            start: Time::now(),
            period,
            count: Cell::new(1),
            given: Cell::new(0),
        }
    }

    /// Says how many events are to share the period.
    pub fn plan(&self, count: u64) {
        self.count.set(count.max(1));
        self.given.set(0);
    }

    pub(super) fn next(&self) -> Time {
        let given = self.given.replace(self.given.get() + 1);
        let share = (given as f64 / self.count.get() as f64).min(1.0);
        self.start.plus(self.period.mul_f64(share))
    }
}

pub enum Change<'a> {
    Hold,
    Purge(Lane),
    Replay {
        takes_invalid: bool,
        spread: Option<&'a Spread>,
    },
    /// Ends the wait of events in the retry lane.
    MakeDue,
    /// To the dead lane of this other queue.
    Move(&'a QueueName),
    /// From the deferred lane to the end of pending.
    Release,
    Edit(&'a dyn Edits),
}

impl Change<'_> {
    /// The lanes that it takes events from.
    pub fn sources(&self) -> &'static [Lane] {
        match self {
            Self::Hold => &[Lane::Retry, Lane::Pending],
            Self::Purge(Lane::Deferred) | Self::Release => &[Lane::Deferred],
            Self::MakeDue => &[Lane::Retry],
            Self::Purge(_) | Self::Replay { .. } | Self::Edit(_) | Self::Move(_) => &[Lane::Dead],
        }
    }

    pub(super) fn destination(&self) -> Option<Lane> {
        match self {
            Self::Hold | Self::Edit(_) => Some(Lane::Dead),
            Self::Purge(_) | Self::Move(_) => None,
            Self::Replay { .. } | Self::MakeDue => Some(Lane::Retry),
            Self::Release => Some(Lane::Pending),
        }
    }

    /// About how many bytes it adds to an event's history.
    pub(super) fn history_bytes(&self) -> u64 {
        match self {
            Self::Hold | Self::Replay { .. } | Self::Edit(_) => {
                (size_of::<Time>() + host::person().len()) as u64
            }
            Self::Purge(_) | Self::Move(_) | Self::MakeDue | Self::Release => 0,
        }
    }

    /// The event's metadata as it will be stored.
    pub(super) fn apply(&self, before: &Meta, now: Time) -> Meta {
        let mut meta = before.clone();
        let by = || host::person().to_owned();
        match self {
            Self::Hold => {
                meta.die(Fault {
                    at: now,
                    ..Fault::new(Reason::Held, "held with `spool hold`")
                });
                // A letter that blocked others, and was replayed, blocks them again.
                let blocking = before.died_of.filter(|reason| reason.blocks());
                meta.died_of = blocking.or(meta.died_of);
                meta.remember(Step::Held { at: now, by: by() });
            }
            Self::Replay { .. } => {
                meta.tries = 0;
                meta.replayed_at = Some(now);
                meta.remember(Step::ReplayedBy { at: now, by: by() });
            }
            Self::Edit(_) => meta.remember(Step::Edited { at: now, by: by() }),
            // `expire_after` counts from this time.
            Self::Release => meta.replayed_at = Some(now),
            Self::MakeDue => {
                if meta.is_scheduled() {
                    meta.scheduled_for = Some(now);
                }
                meta.due_at = None;
            }
            Self::Purge(_) | Self::Move(_) => {}
        }
        meta
    }

    /// The transaction log's entry for an event that has been changed.
    pub(super) fn log_entry(&self, after: &Meta) -> Entry {
        let entry = match self {
            Self::Hold => Entry::with_error("dead", after),
            Self::Purge(_) => Entry::new("purged", after),
            Self::Move(target) => Entry::moved(after, target),
            Self::MakeDue => Entry::new("retried", after),
            Self::Replay { .. } | Self::Release => Entry::new("replayed", after),
            Self::Edit(_) => Entry::new("edited", after),
        };
        entry.by_person()
    }
}
