//! What the state says of the dead letters that block, for `status`.

use bincode::{Decode, Encode};
use serde::Serialize;

use crate::event::{Id, Lane};
use crate::store::{Owner, State};

const RECORD_VERSION: u8 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode, Serialize)]
pub struct BlockedKey {
    pub key: String,
    /// The dead letter that blocks it.
    pub id: Id,
}

/// The keys that wait for a person. A sequential queue has `blocked_by` in their place.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct BlockedKeys {
    /// A random number that the `order` file must have too. It is lost with the state, as the file's positions are.
    pub(super) token: u64,
    pub count: u64,
    /// The first few.
    pub named: Vec<BlockedKey>,
}

impl BlockedKeys {
    pub(in crate::queue) fn stored_in(state: &State) -> Option<Self> {
        state.decode_record(Owner::Order, RECORD_VERSION)
    }

    pub fn of(state: &State) -> Self {
        if state.count(Lane::Dead) == 0 {
            return Self::default();
        }
        Self::stored_in(state).unwrap_or_default()
    }

    pub(super) fn store(&self, state: &mut State) {
        state.encode_record(Owner::Order, RECORD_VERSION, Some(self));
    }
}
