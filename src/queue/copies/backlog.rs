//! Where each target's events begin in the retry lane, so that what waits for a shut target is not read again and again.
//!
//! It is only a hint: without it, the lane is read from its first arrival.

use std::ops::Range;

use bincode::{Decode, Encode};

use super::routes::Copier;
use crate::error::Result;
use crate::event::Lane;
use crate::queue::Queue;
use crate::store::{Owner, Pos, State};

const VERSION: u8 = 1;
/// As an arrival number: after every event.
pub const NONE_OWED: u64 = u64::MAX;
/// The state has room for the backlogs of this many targets.
const MAX_TARGETS: usize = 128;

#[derive(Encode, Decode)]
struct Record {
    copier_hash: u64,
    /// It says nothing of events from here on.
    retry_end: Pos,
    first_owed: Vec<u64>,
}

pub struct Backlogs {
    /// For each target, no waiting event with a lower arrival number was owed to it when the pass began.
    before: Vec<u64>,
    /// The same, of the events that the pass has dealt with or passed over.
    after: Vec<u64>,
}

impl Backlogs {
    pub fn load(source: &Queue, copier: &Copier, state: &State) -> Result<Self> {
        let after = vec![NONE_OWED; copier.targets.len()];
        let lane = state.lane(Lane::Retry);
        let record: Option<Record> = state.decode_record(Owner::Backlogs, VERSION);
        let before = match record.filter(|record| record.copier_hash == copier.hash) {
            _ if lane.tally.events == 0 => after.clone(),
            Some(record) => {
                let mut scanner = source.store.scan(Lane::Retry, state)?;
                scanner.seek(record.retry_end.max(lane.start), lane.end);
                let mut first_new = NONE_OWED;
                while let Some(item) = scanner.next()? {
                    first_new = first_new.min(item.map_or(0, |frame| frame.arrival));
                }
                let first_owed = record.first_owed.into_iter();
                first_owed.map(|first| first.min(first_new)).collect()
            }
            None => vec![0; after.len()],
        };
        Ok(Self { before, after })
    }

    pub fn first_owed(&self, target: usize) -> u64 {
        self.before[target]
    }

    pub fn note_owed(&mut self, target: usize, arrival: u64) {
        self.after[target] = self.after[target].min(arrival);
    }

    /// The retries with these arrival numbers were not read, so what was known of them still holds.
    pub fn note_unread(&mut self, arrivals: Range<u64>) {
        for target in 0..self.before.len() {
            let first = self.before[target].max(arrivals.start);
            if first < arrivals.end {
                self.note_owed(target, first);
            }
        }
    }

    /// Every retry in `state` must have been noted.
    pub fn store(&self, copier: &Copier, state: &mut State) {
        let record = Record {
            copier_hash: copier.hash,
            retry_end: state.lane(Lane::Retry).end,
            first_owed: self.after.clone(),
        };
        let is_of_use = state.count(Lane::Retry) > 0 && self.after.len() <= MAX_TARGETS;
        state.encode_record(Owner::Backlogs, VERSION, is_of_use.then_some(&record));
    }
}
