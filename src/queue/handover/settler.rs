//! The source's commits in a hand-over. Between them, producers and commands go on changing it.

use super::offer::Cargo;
use crate::config::QueueName;
use crate::error::Result;
use crate::event::{Lane, Meta};
use crate::queue::notes::forget_answers_about;
use crate::queue::{Disposition, Entry, PendingCommit, Queue, Settlement};
use crate::store::{State, Stored, Txn};

/// One commit writes about this much again. It is under the reserve, so this works on a full disk.
const REWRITTEN_BYTES: u64 = 2 << 20;

pub struct Settler<'a> {
    pub(super) source: &'a Queue,
    /// The state that our last commit left.
    pub state: State,
    /// Whether somebody else has removed events, which may have been read already.
    has_lost_events: bool,
    /// Whether somebody else has added to the retry lane.
    pub has_new_retries: bool,
}

impl<'a> Settler<'a> {
    /// `state` is the one under which events are read.
    pub fn new(source: &'a Queue, state: State) -> Self {
        Self {
            source,
            state,
            has_lost_events: false,
            has_new_retries: false,
        }
    }

    /// `fill` is told whether waiting events that were read may have left since.
    pub fn commit<T>(
        &mut self,
        mut fill: impl FnMut(&mut Txn<'_>, bool) -> Result<T>,
    ) -> Result<T> {
        let (value, state) = self.source.store.transact(|txn| {
            let [now, before] = [&txn.state, &self.state];
            let has_changed = |lane| now.lane(lane).epoch != before.lane(lane).epoch;
            self.has_lost_events |= has_changed(Lane::Retry) || has_changed(Lane::Pending);
            self.has_new_retries |= now.lane(Lane::Retry).end != before.lane(Lane::Retry).end;
            fill(txn, self.has_lost_events)
        })?;
        self.state = state;
        Ok(value)
    }

    /// Takes copied events out of their places, and gives each to `settled` once that is committed.
    pub fn settle(
        &mut self,
        settlements: Vec<Settlement>,
        closes_offer: bool,
        settled: &mut dyn FnMut(Settlement),
    ) -> Result<()> {
        let source = self.source;
        let mut later = settlements.into_iter();
        let mut pending = PendingCommit::default();
        loop {
            let mut bytes = 0;
            let is_refilled = pending.is_empty();
            while is_refilled
                && bytes < REWRITTEN_BYTES
                && let Some(next) = later.next()
            {
                if !matches!(next.disposition, Disposition::Delivered) {
                    bytes += next.event.bytes();
                }
                pending.settlements.push_back(next);
            }
            let written = self.commit(|txn, has_lost_events| {
                if has_lost_events {
                    let mut live = Vec::from(std::mem::take(&mut pending.settlements));
                    let checked = txn.retain_live(&mut live, |it| it.event.span);
                    pending.settlements = live.into();
                    checked?;
                }
                let written = pending.write(txn, source.now())?;
                source.keep_delivered(txn, pending.settlements.range(..written))?;
                if closes_offer && written == pending.settlements.len() && later.len() == 0 {
                    Cargo::Copies.close_offer(&mut txn.state);
                }
                Ok(written)
            })?;
            let left = pending.settlements.range(..written);
            let left = left.filter(|it| !matches!(it.disposition, Disposition::Postponed(_)));
            source.log(left.map(Settlement::entry));
            pending.settlements.drain(..written).for_each(&mut *settled);
            if pending.is_empty() && later.len() == 0 {
                return Ok(());
            }
            source.give_way();
        }
    }

    /// Removes letters that `target` has taken. They are live, since nobody removes one without the turn.
    pub fn remove_moved(
        &mut self,
        mut letters: &[Stored],
        target: &QueueName,
        closes_offer: bool,
    ) -> Result<()> {
        loop {
            let gone = self.commit(|txn, _| {
                let mut gone: Vec<Meta> = Vec::new();
                for letter in letters {
                    if !txn.has_room() {
                        break;
                    }
                    txn.remove(letter, true);
                    txn.state.totals.purged += 1;
                    let meta = &letter.event.meta;
                    txn.state.blocked_by.take_if(|(id, _)| *id == meta.id);
                    gone.push(meta.clone());
                }
                forget_answers_about(&gone, &mut txn.state);
                if closes_offer && gone.len() == letters.len() {
                    Cargo::Letters.close_offer(&mut txn.state);
                }
                Ok(gone)
            })?;
            let entries = gone.iter().map(|meta| Entry::moved(meta, target));
            // Only the `dlq move` itself closes the offer here. Whoever finishes a killed one did not cause it.
            if closes_offer {
                self.source.log(entries.map(Entry::by_person));
            } else {
                self.source.log(entries);
            }
            letters = &letters[gone.len()..];
            if letters.is_empty() {
                return Ok(());
            }
            self.source.give_way();
        }
    }
}
