//! `order_key`: which keys are held up, and which events that keeps from being sent.
//!
//! A key is held up by a dead letter that blocks, or by a retry that is not due. The events behind it stay where they
//! are. The `index` remembers the blockers and how far the pending lane holds only such events, so that neither is read
//! again. The `gate` applies that during a pass.

mod gate;
mod index;

use std::num::NonZeroU64;

use bincode::{Decode, Encode};
use serde::Serialize;

pub(super) use gate::{Admission, FirstOfEachKey, Gate};
pub(super) use index::KeyIndex;

use crate::error::Result;
use crate::event::{Event, Id, Lane, Reason, Record};
use crate::expr::Expression;
use crate::queue::Queue;
use crate::store::{Owner, State};

const RECORD_VERSION: u8 = 1;

/// A hash of a key's value. Two values with one hash are merely kept in order together.
pub type Key = NonZeroU64;

/// A stable hash, for what is stored.
pub fn hash(bytes: &[u8]) -> Key {
    let id = u128::from_le_bytes(Id::derived_from(bytes).0);
    Key::new((id ^ (id >> 64)) as u64).unwrap_or(Key::MIN)
}

/// An event's key as text. Events without one share the empty key.
fn text_of(expression: &Expression, queue: &Queue, event: &Event) -> Result<String, String> {
    let text = expression.text(Record::of(queue.name().as_str(), event))?;
    Ok(text.unwrap_or_default())
}

fn key_of(expression: &Expression, queue: &Queue, event: &Event) -> Result<Key, String> {
    Ok(hash(text_of(expression, queue, event)?.as_bytes()))
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode, Serialize)]
pub struct BlockedKey {
    pub key: String,
    /// The dead letter that blocks it.
    pub id: Id,
}

/// The keys that wait for a person, as the commit records them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct BlockedKeys {
    /// A random number that the index file must have too. It is lost with the state, as the file's positions are.
    token: u64,
    pub count: u64,
    /// The first few.
    pub named: Vec<BlockedKey>,
}

impl BlockedKeys {
    fn stored_in(state: &State) -> Option<Self> {
        state.decode_record(Owner::Order, RECORD_VERSION)
    }

    pub fn of(state: &State) -> Self {
        if state.lane(Lane::Dead).tally.count(Reason::blocks) == 0 {
            return Self::default();
        }
        Self::stored_in(state).unwrap_or_default()
    }

    fn store(&self, state: &mut State) {
        state.encode_record(Owner::Order, RECORD_VERSION, Some(self));
    }
}

impl Queue {
    /// Brings the count of blocked keys up to date, after dead letters have been changed.
    pub(in crate::queue) fn recount_blocked_keys(&self, state: &State) -> Result<()> {
        // A bad expression is for `forward` to report.
        if BlockedKeys::stored_in(state).is_some()
            && let Ok(Some(mut index)) = KeyIndex::load(self, state)
        {
            index.catch_up(self)?;
        }
        Ok(())
    }
}
