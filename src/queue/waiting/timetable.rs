//! A record in the commit of when each part of the retry lane is next due, so that a run with nothing due reads none of it.
//!
//! Every append keeps it up to date. A removal makes it stale, until a forwarder has read the lane and written it again.

use std::borrow::Borrow;
use std::ops::Range;

use bincode::{Decode, Encode};

use super::due::Waits;
use crate::error::Result;
use crate::event::{Lane, Meta};
use crate::store::{Frames, Owner, Pos, State, Txn};

const RECORD_VERSION: u8 = 1;
const MAX_ZONES: usize = 12;

/// The part of the lane from the end of the zone before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Zone {
    pub to: Pos,
    pub waits: Waits,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Timetable {
    /// The lane's epoch when the zones were right. `None` if they never were.
    epoch: Option<u64>,
    zones: Vec<Zone>,
    /// The lane's end after the last append that was not only of scheduled events.
    pub unscheduled_end: Pos,
}

impl Timetable {
    pub fn of(state: &State) -> Self {
        let stored = state.decode_record(Owner::Timetable, RECORD_VERSION);
        stored.unwrap_or_default()
    }

    /// From the lane's start on. There are none if they are stale.
    pub fn zones(&self, state: &State) -> &[Zone] {
        if self.epoch == Some(state.lane(Lane::Retry).epoch) {
            &self.zones
        } else {
            &[]
        }
    }

    /// The waits of the whole lane, if the zones cover it.
    pub fn whole(&self, state: &State) -> Option<Waits> {
        let zones = self.zones(state);
        if zones.last()?.to != state.lane(Lane::Retry).end {
            return None;
        }
        zones.iter().map(|zone| zone.waits).reduce(Waits::merged)
    }

    /// Makes the zones right for the lane as it is in `state`.
    pub fn replace(state: &mut State, zones: Vec<Zone>) {
        let mut timetable = Self::of(state);
        timetable.epoch = Some(state.lane(Lane::Retry).epoch);
        timetable.zones.clear();
        for zone in zones {
            timetable.push(zone);
        }
        timetable.store(state);
    }

    /// Keeps the zones right through a commit that advances the lane's epoch and removes no event.
    pub fn keep_for_next_epoch(state: &mut State) {
        let mut timetable = Self::of(state);
        let epoch = state.lane(Lane::Retry).epoch;
        if timetable.epoch == Some(epoch) {
            timetable.epoch = Some(epoch + 1);
            timetable.store(state);
        }
    }

    /// Adds a zone. If that makes too many, the two neighbours with the fewest events become one.
    fn push(&mut self, zone: Zone) {
        self.zones.push(zone);
        if self.zones.len() <= MAX_ZONES {
            return;
        }
        let size = |n: &usize| self.zones[*n].waits.events + self.zones[n + 1].waits.events;
        let first = (0..MAX_ZONES).min_by_key(size).unwrap_or(0);
        let earlier = self.zones.remove(first);
        self.zones[first].waits = earlier.waits.merged(self.zones[first].waits);
    }

    fn store(&self, state: &mut State) {
        state.encode_record(Owner::Timetable, RECORD_VERSION, Some(self));
    }
}

/// Appends frames to the retry lane. `metas` are those of their events.
pub fn append_retries(
    txn: &mut Txn<'_>,
    frames: &mut Frames,
    range: Range<usize>,
    metas: impl IntoIterator<Item = impl Borrow<Meta>>,
) -> Result<()> {
    let each = metas.into_iter().map(|meta| Waits::of(meta.borrow()));
    let Some(waits) = each.reduce(Waits::merged) else {
        return Ok(());
    };
    let mut timetable = Timetable::of(&txn.state);
    let was_empty = txn.state.count(Lane::Retry) == 0;
    if was_empty {
        timetable.epoch = Some(txn.state.lane(Lane::Retry).epoch);
        timetable.zones.clear();
    }
    let was_whole = was_empty || timetable.whole(&txn.state).is_some();
    txn.append(Lane::Retry, frames, range)?;
    let to = txn.state.lane(Lane::Retry).end;
    if was_whole {
        timetable.push(Zone { to, waits });
    }
    if waits.next_due.retry.is_some() {
        timetable.unscheduled_end = to;
    }
    timetable.store(&mut txn.state);
    Ok(())
}

/// An empty lane needs no timetable.
pub fn drop_if_unused(state: &mut State) {
    if state.count(Lane::Retry) == 0 {
        state.set_record(Owner::Timetable, None);
    }
}
