//! Moving and deleting selected events.
//!
//! A change is a series of transactions of bounded size, so that other writers get the lock
//! between them.

mod by_arrival;
mod change;
mod chunks;
mod mover;
#[cfg(test)]
mod tests;
mod transfer;

use std::cell::RefCell;

pub use change::{Change, Spread};
pub(super) use chunks::CHUNK_BYTES;
use chunks::append_changed;
pub use chunks::{Changed, Watcher};
use mover::Mover;

use super::waiting::BlockedKeys;
use super::{Queue, Selection};
use crate::error::Result;
use crate::event::{Lane, Meta, Mode};
use crate::store::{Stored, Txn};

impl Queue {
    /// Makes a change to the selected events that are there now. A dry run only counts them.
    pub fn change(
        &self,
        change: &Change<'_>,
        selection: &mut Selection,
        is_dry_run: bool,
        watcher: &mut dyn Watcher,
        changed: &mut Changed,
    ) -> Result<()> {
        if matches!(change, Change::Move(target) if *target == self.name()) {
            return Ok(());
        }
        if !is_dry_run {
            self.settings.check()?;
        }
        let _lock = match change {
            // A sequential queue is not sent while this is held, so that it gets the replay whole.
            Change::Replay { .. } if !is_dry_run => Some(self.store.begin_replay()?),
            _ => None,
        };
        // The transaction finishes any recovery, so that the scan starts from a durable state.
        let state = if is_dry_run {
            self.store.snapshot()?
        } else {
            drop(self.take_turn()?);
            self.store.update(|_| ())?
        };
        let changed_before = changed.events;
        match change {
            Change::Move(target) if !is_dry_run => {
                self.move_letters(target, &state, selection, watcher, changed)?;
            }
            _ => {
                let watcher = RefCell::new(watcher);
                for &lane in change.sources() {
                    let epoch = state.lane(lane).epoch;
                    let mut mover = Mover::new(self, change, lane, epoch, is_dry_run, changed);
                    let progress = |bytes| watcher.borrow_mut().has_read(bytes);
                    self.select(lane, &state, selection, progress, |picked| {
                        match picked.into_stored() {
                            Ok(stored) => mover.add(stored, *watcher.borrow_mut()).map(Ok),
                            Err(damage) => Ok(Err(damage)),
                        }
                    })?;
                    mover.finish(*watcher.borrow_mut())?;
                }
            }
        }
        if !is_dry_run && change.sources() == [Lane::Dead] {
            self.recount_blockers()?;
        }
        if !is_dry_run && change.destination().is_none() && changed.events > changed_before {
            self.store.wipe_earlier_commits()?;
            let now = self.snapshot()?;
            let blocked_keys = |state| BlockedKeys::of(state).count;
            changed.freed_keys += blocked_keys(&state).saturating_sub(blocked_keys(&now));
            changed.freed_queues +=
                u64::from(state.blocked_by.is_some() && now.blocked_by.is_none());
        }
        Ok(())
    }

    /// Empties the deferred lane into pending, and opens the queue in the commit that takes the
    /// last event.
    pub fn release_and_open(&self, watcher: &mut dyn Watcher, changed: &mut Changed) -> Result<()> {
        let mut everything = Selection::default();
        self.change(&Change::Release, &mut everything, false, watcher, changed)?;
        // Events that arrived meanwhile are read under the lock, so that no other can be deferred
        // between the last of them and the change of mode.
        loop {
            let (moved, state) = self.store.transact(|txn| self.release_chunk(txn))?;
            changed.events += moved.len() as u64;
            self.log(moved.iter().map(|meta| Change::Release.log_entry(meta)));
            if state.count(Lane::Deferred) == 0 {
                return Ok(());
            }
            if moved.is_empty() {
                self.step_over_damage(Lane::Deferred)?;
            }
            self.give_way();
        }
    }

    /// Moves the first deferred events to pending, and opens the queue if that leaves none.
    fn release_chunk(&self, txn: &mut Txn<'_>) -> Result<Vec<Meta>> {
        let mut scanner = self.store.scan(Lane::Deferred, &txn.state)?;
        let mut events = Vec::new();
        let mut bytes = 0;
        while bytes < CHUNK_BYTES && txn.has_room() {
            let Some(Ok(stored)) = scanner.next_stored()? else {
                break;
            };
            bytes += stored.bytes();
            txn.remove(&stored, true);
            events.push(stored);
        }
        let release = |stored: &Stored| Change::Release.apply(&stored.event.meta, self.now());
        let moved: Vec<Meta> = events.iter().map(release).collect();
        append_changed(txn, Lane::Pending, &events, &moved)?;
        if txn.state.count(Lane::Deferred) == 0 {
            txn.state.mode = Mode::Open;
        }
        Ok(moved)
    }
}
