//! Who is to be told when an incident ends, under `alert_resolved`.

use std::collections::BTreeSet;

use bincode::{Decode, Encode};

use super::Queue;
use crate::error::Result;
use crate::event::AlertKind;
use crate::store::{Owner, State};

const RECORD_VERSION: u8 = 1;

/// The number of a kind of incident and of a channel, for each alert that has gone out and has
/// not yet been followed by word of its end.
#[derive(Default, Encode, Decode)]
pub struct OwedResolutions(BTreeSet<(u8, u8)>);

impl OwedResolutions {
    pub fn of(state: &State) -> Self {
        let stored = state.decode_record(Owner::Resolved, RECORD_VERSION);
        stored.unwrap_or_default()
    }

    pub fn contains(&self, kind: AlertKind, channel: usize) -> bool {
        self.0.contains(&(kind as u8, channel as u8))
    }

    pub(super) fn add(state: &mut State, kind: AlertKind, channel: usize) {
        let mut owed = Self::of(state);
        owed.0.insert((kind as u8, channel as u8));
        owed.store_in(state);
    }

    fn store_in(&self, state: &mut State) {
        let record = Some(self).filter(|owed| !owed.0.is_empty());
        state.encode_record(Owner::Resolved, RECORD_VERSION, record);
    }
}

impl Queue {
    /// Records that one channel has just been told that the incident of this kind has ended.
    pub fn record_resolution_sent(&self, kind: AlertKind, channel: usize) -> Result<()> {
        self.store.update(|state| {
            let mut owed = OwedResolutions::of(state);
            owed.0.remove(&(kind as u8, channel as u8));
            owed.store_in(state);
        })?;
        Ok(())
    }
}
