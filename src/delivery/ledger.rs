//! What the answers so far mean for the queue, waiting for the commit that records it.

use std::collections::VecDeque;

use crate::error::Result;
use crate::event::{AlertKind, Lane, Meta, Reason, Time};
use crate::queue::{Entry, Queue};
use crate::store::{Frames, Note, State, Stored, Txn};

#[derive(Debug)]
pub enum Fate {
    Delivered,
    /// With its metadata as it now is, and the chain of causes.
    Discarded(Box<(Meta, Vec<String>)>),
    Moved(Lane, Box<(Meta, Vec<String>)>),
}

/// A change to the queue's condition.
#[derive(Debug)]
pub enum News {
    Delivery,
    Rejection(Note),
    /// The first soft error of a run, which is announced whether or not an earlier one is unresolved.
    SoftError,
    Doubt(Note),
    Outage {
        note: Note,
        until: Option<Time>,
    },
    Pause(Note),
}

#[derive(Default)]
pub struct Ledger {
    pub fates: VecDeque<(Stored, Fate)>,
    pub news: Vec<News>,
}

impl Ledger {
    pub fn is_empty(&self) -> bool {
        self.fates.is_empty() && self.news.is_empty()
    }

    /// Records the news, and as many fates as one commit has room for. Returns how many that was.
    pub fn write(&self, queue: &Queue, txn: &mut Txn<'_>) -> Result<usize> {
        self.news
            .iter()
            .for_each(|news| record(news, queue, &mut txn.state));
        let mut retry = Frames::default();
        let mut dead = Frames::default();
        let mut written = usize::default();
        for (stored, fate) in &self.fates {
            if !txn.has_room() {
                break;
            }
            written += 1;
            txn.remove(stored, !matches!(fate, Fate::Delivered));
            match fate {
                Fate::Delivered => txn.state.totals.delivered += 1,
                Fate::Discarded(_) => txn.state.totals.discarded += 1,
                Fate::Moved(Lane::Dead, after) => {
                    dead.push(stored.event.arrival, &after.0, &stored.event.payload);
                    record_death(&after.0, &after.1, &mut txn.state);
                }
                Fate::Moved(_, after) => {
                    retry.push(stored.event.arrival, &after.0, &stored.event.payload)
                }
            }
        }
        txn.append_all(Lane::Retry, &mut retry)?;
        txn.append_all(Lane::Dead, &mut dead)?;
        Ok(written)
    }
}

fn record(news: &News, queue: &Queue, state: &mut State) {
    match news {
        News::Delivery => {
            state.storing = false;
            state.not_before = None;
            state.rejects_running = 0;
            state.last_error.take_if(|_| !state.paused);
            state.resolve(AlertKind::Outage);
        }
        News::Rejection(note) => {
            state.storing = false;
            state.not_before = None;
            state.last_error = Some(note.clone());
            state.rejects_running = state.rejects_running.saturating_add(1);
            if queue
                .settings
                .pause_after_rejects
                .is_some_and(|most| most > 0 && state.rejects_running >= most)
            {
                let why = format!("paused after {} rejections in a row", state.rejects_running);
                let fault = crate::event::Fault {
                    message: format!("{why}: {}", note.fault.message),
                    ..note.fault.clone()
                };
                record(
                    &News::Pause(Note::new(
                        note.id,
                        &fault,
                        &[vec![why], note.causes.clone()].concat(),
                    )),
                    queue,
                    state,
                );
            }
        }
        News::SoftError => state.resolve(AlertKind::Soft),
        News::Doubt(note) => (state.storing, state.last_error) = (true, Some(note.clone())),
        News::Outage { note, until } => {
            state.storing = true;
            state.not_before = *until;
            state.last_error = Some(note.clone());
            state.raise(AlertKind::Outage, || note.clone());
        }
        News::Pause(note) => {
            state.paused = true;
            state.last_error = Some(note.clone());
            state.raise(AlertKind::Outage, || note.clone());
        }
    }
}

fn record_death(meta: &Meta, causes: &[String], state: &mut State) {
    if let (Some(fault), Some(kind)) = (&meta.error, meta.died_of.and_then(Reason::alert)) {
        state.raise(kind, || Note::new(Some(meta.id), fault, causes));
    }
    if state.sequential && state.blocked_by.is_none() {
        state.blocked_by = Queue::as_blocker(meta);
    }
}

pub fn log_entry((stored, fate): &(Stored, Fate)) -> Entry {
    match fate {
        Fate::Delivered => Entry::new("delivered", &stored.event.meta),
        Fate::Discarded(after) => Entry::with_error("discarded", &after.0),
        Fate::Moved(Lane::Dead, after) => Entry::with_error("dead", &after.0),
        Fate::Moved(_, after) => Entry::with_error("retrying", &after.0),
    }
}
