//! `keep_delivered`: copies of delivered events, which are given up when they are old or room is short.

use std::time::Duration;

use super::settling::Settlement;
use super::{Queue, Spool};
use crate::error::Result;
use crate::event::{Lane, Meta, Time};
use crate::store::{Frames, State, Txn};

/// One commit gives up about this much, so that writers get the lock in between.
const FORGET_BYTES: u64 = 16 << 20;

impl Queue {
    /// Keeps those of the settled events that are marked with their delivery.
    pub(super) fn keep_delivered<'a>(
        &self,
        txn: &mut Txn<'_>,
        settled: impl Iterator<Item = &'a Settlement>,
    ) -> Result<()> {
        if self.settings.storage.keep_delivered.is_none() {
            return Ok(());
        }
        let mut frames = Frames::default();
        for event in settled.map(|settlement| &settlement.event.event) {
            if event.meta.delivery.is_some() {
                let meta = Meta {
                    died_of: None,
                    due_at: None,
                    ..event.meta.clone()
                };
                frames.push(event.arrival, &meta, &event.payload);
            }
        }
        // The reserve is for emptying the queue. Copies must not use it up.
        if frames.is_empty() || txn.restore_reserve().is_err() {
            return Ok(());
        }
        txn.append_all(Lane::Delivered, &mut frames)
    }

    /// Removes kept deliveries, oldest first. `goes_on` is given the size of all that are left, and the next one.
    pub(super) fn forget_delivered_while(
        &self,
        txn: &mut Txn<'_>,
        mut goes_on: impl FnMut(u64, &Meta) -> bool,
    ) -> Result<()> {
        if txn.state.count(Lane::Delivered) == 0 {
            return Ok(());
        }
        let mut scanner = self.store.scan(Lane::Delivered, &txn.state)?;
        while txn.has_room() {
            let Some(item) = scanner.next_stored()? else {
                break;
            };
            let Ok(stored) = item else { continue };
            let kept_bytes = txn.state.lane(Lane::Delivered).tally.bytes;
            if !goes_on(kept_bytes, &stored.event.meta) {
                break;
            }
            txn.remove(&stored, true);
        }
        Ok(())
    }

    /// Gives up the deliveries that are past `keep_delivered`, or all of them if it is not set.
    pub(super) fn forget_old_deliveries(&self, mut state: State) -> Result<State> {
        let period = self.settings.storage.keep_delivered;
        let Some(period) = period else {
            return self.forget_deliveries_before(Time(u64::MAX), state);
        };
        // A busy queue would otherwise make a commit for each one as it comes of age.
        let slack = Duration::from_secs(60).min(period / 10);
        let cutoff = self.now().minus(period);
        if self.store.is_ahead(self.first_delivered_at(&state)?) {
            let pass = |txn: &mut Txn<'_>| {
                self.store
                    .pass_frames_ahead(txn, Lane::Delivered, delivered_at)
            };
            (_, state) = self.store.transact(pass)?;
        }
        if self.first_delivered_at(&state)? >= cutoff.minus(slack) {
            return Ok(state);
        }
        self.forget_deliveries_before(cutoff, state)
    }

    /// The time of the first kept delivery. One that cannot be read counts as long ago.
    fn first_delivered_at(&self, state: &State) -> Result<Time> {
        let mut scanner = self.store.scan(Lane::Delivered, state)?;
        let first = scanner.next()?.map(|item| item.and_then(|it| it.meta()));
        Ok(first
            .and_then(Result::ok)
            .as_ref()
            .map_or(Time(0), delivered_at))
    }

    fn forget_deliveries_before(&self, cutoff: Time, mut state: State) -> Result<State> {
        loop {
            let before = state.lane(Lane::Delivered).tally.bytes;
            let least = before.saturating_sub(FORGET_BYTES);
            let goes_on = |kept: u64, meta: &Meta| kept > least && delivered_at(meta) < cutoff;
            let forget = |txn: &mut Txn<'_>| self.forget_delivered_while(txn, goes_on);
            ((), state) = self.store.transact(forget)?;
            let left = state.lane(Lane::Delivered).tally.bytes;
            if left == 0 || left > least || left == before {
                return Ok(state);
            }
            self.give_way();
        }
    }
}

fn delivered_at(meta: &Meta) -> Time {
    meta.delivery.as_ref().map_or(Time(0), |it| it.at)
}

impl Spool {
    /// On a full disk, gives up the kept deliveries of every queue that it can. Returns whether there were any.
    pub(super) fn forget_delivered(&self) -> bool {
        let names = Vec::from_iter(self.queue_names().unwrap_or_default());
        let mut has_freed = false;
        for queue in self.queues(&names).flatten() {
            if let Ok(state) = queue.snapshot()
                && state.count(Lane::Delivered) > 0
            {
                has_freed |= queue
                    .forget_deliveries_before(Time(u64::MAX), state)
                    .is_ok();
            }
        }
        has_freed
    }
}
