//! What the answers so far mean for the queue, and how a commit records that.

use std::collections::VecDeque;

use super::waiting::Outgoing;
use super::waiting::timetable::append_retries;
use crate::config::Policy;
use crate::error::Result;
use crate::event::{AlertKind, Fault, Lane, Meta, Reason, Time};
use crate::queue::{Entry, Queue, pace};
use crate::store::{Frames, Note, State, Txn};

/// An event's metadata after a failure, and the chain of causes of that failure.
#[derive(Debug)]
pub struct Revision {
    pub meta: Meta,
    pub causes: Vec<String>,
}

/// Where an event goes when it leaves its lane.
#[derive(Debug)]
pub enum Disposition {
    Delivered,
    Discarded(Box<Revision>),
    /// To the end of the retry lane.
    Postponed(Box<Revision>),
    Dead(Box<Revision>),
}

impl Disposition {
    /// Whether the later events of an ordered queue, or of the event's key, have to wait for it.
    pub fn blocks_others(&self, policy: &Policy) -> bool {
        match self {
            Self::Postponed(_) => true,
            Self::Dead(letter) => policy.blocking_death(&letter.meta).is_some(),
            Self::Delivered | Self::Discarded(_) => false,
        }
    }

    /// To the retry lane with this metadata, though nothing has failed.
    pub fn waiting_as(meta: Meta) -> Self {
        let causes = Vec::new();
        Self::Postponed(Box::new(Revision { meta, causes }))
    }

    pub fn expired(meta: &Meta, now: Time) -> Self {
        let since = meta.waiting_since();
        let mut meta = meta.clone();
        meta.die(Fault {
            reason: Reason::Expired,
            code: None,
            message: format!("it had waited since {since}, which is past expire_after"),
            at: now,
            output: None,
        });
        Self::Dead(Box::new(Revision {
            meta,
            causes: Vec::new(),
        }))
    }
}

#[derive(Debug)]
pub struct Settlement {
    pub event: Outgoing,
    pub disposition: Disposition,
}

impl Settlement {
    pub(super) fn entry(&self) -> Entry {
        match &self.disposition {
            Disposition::Delivered => Entry::new("delivered", &self.event.event.meta),
            Disposition::Discarded(after) => Entry::with_error("discarded", &after.meta),
            Disposition::Postponed(after) => Entry::with_error("retrying", &after.meta),
            Disposition::Dead(after) => Entry::with_error("dead", &after.meta),
        }
    }
}

impl Queue {
    /// Adds settlements that have been committed to the transaction log.
    pub fn log_settled(&self, settled: &[Settlement]) {
        self.log(settled.iter().map(Settlement::entry));
    }
}

/// A change to the condition of the queue as a whole.
#[derive(Debug)]
pub enum Notice {
    Delivery,
    Rejection(Note),
    /// The first soft error of a run, which is announced even if an earlier one is unresolved.
    SoftError,
    /// A request went unanswered. That is not yet an outage, and raises no alert.
    Doubt(Note),
    Outage {
        note: Note,
        /// The end of the endpoint's `Retry-After`.
        until: Option<Time>,
    },
    Pause(Note),
}

/// What is waiting for the next commit.
#[derive(Default)]
pub struct PendingCommit {
    pub notices: Vec<Notice>,
    pub settlements: VecDeque<Settlement>,
}

impl PendingCommit {
    pub fn is_empty(&self) -> bool {
        self.notices.is_empty() && self.settlements.is_empty()
    }

    /// Records the notices, and as many settlements as fit in one commit. Returns how many that is.
    pub(in crate::queue) fn write(&self, txn: &mut Txn<'_>, now: Time) -> Result<usize> {
        for notice in &self.notices {
            notice.apply(&mut txn.state);
        }
        let backlog_before = pace::backlog(&txn.state);
        let mut retry = Frames::default();
        let mut postponed = Vec::new();
        let mut dead = Frames::default();
        let mut written = 0;
        for Settlement { event, disposition } in &self.settlements {
            if !txn.has_room() {
                break;
            }
            written += 1;
            // An event that moves is erased here, so that purging it later leaves no copy.
            let erase = !matches!(disposition, Disposition::Delivered);
            txn.remove(event, erase);
            let event = &event.event;
            match disposition {
                Disposition::Delivered => txn.state.totals.delivered += 1,
                Disposition::Discarded(_) => txn.state.totals.discarded += 1,
                Disposition::Postponed(after) => {
                    retry.push(event.arrival, &after.meta, &event.payload);
                    postponed.push(&after.meta);
                }
                Disposition::Dead(after) => {
                    dead.push(event.arrival, &after.meta, &event.payload);
                    record_death(after, &mut txn.state);
                }
            }
        }
        append_retries(txn, &mut retry, 0..postponed.len(), postponed)?;
        txn.append_all(Lane::Dead, &mut dead)?;
        pace::note_progress(&mut txn.state, backlog_before, now);
        Ok(written)
    }
}

impl Notice {
    pub(super) fn apply(&self, state: &mut State) {
        match self {
            Self::Delivery => {
                end_outage(state);
                state.rejects_running = 0;
            }
            Self::Rejection(note) => {
                state.storing = false;
                state.not_before = None;
                state.last_error = Some(note.clone());
                state.rejects_running = state.rejects_running.saturating_add(1);
            }
            Self::SoftError => state.resolve(AlertKind::Soft),
            Self::Doubt(note) => {
                state.storing = true;
                state.not_before = None;
                state.last_error = Some(note.clone());
            }
            Self::Outage { note, until } => {
                state.storing = true;
                state.not_before = *until;
                state.last_error = Some(note.clone());
                state.raise(AlertKind::Outage, || note.clone());
            }
            Self::Pause(note) => {
                state.paused = true;
                state.last_error = Some(note.clone());
                state.raise(AlertKind::Outage, || note.clone());
            }
        }
    }
}

pub(super) fn end_outage(state: &mut State) {
    state.storing = false;
    state.not_before = None;
    // In a paused queue, the last error says why it is paused.
    if !state.paused {
        state.last_error = None;
    }
    state.resolve(AlertKind::Outage);
}

fn record_death(letter: &Revision, state: &mut State) {
    let meta = &letter.meta;
    if let Some(fault) = &meta.error
        && let Some(kind) = fault.reason.alert()
    {
        state.raise(kind, || Note::new(Some(meta.id), fault, &letter.causes));
    }
    if state.sequential && state.blocked_by.is_none() && meta.died_blocking() {
        state.blocked_by = meta.error.as_ref().map(|fault| (meta.id, fault.at));
    }
}
