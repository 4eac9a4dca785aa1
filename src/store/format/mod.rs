//! The stored form of a state and of an event's metadata, in each version of the format.
//!
//! The types here are frozen. So are the ones that they are made of, such as `Pos`, `Flight` and `Fault`, which are
//! the same in every version.

pub mod meta;
mod v1;
mod v2;

use super::state::State;

/// The version that is written.
pub const VERSION: u16 = 3;

/// Why sound bytes are not a state.
#[derive(Debug)]
pub enum Unreadable {
    Malformed,
    /// It uses a lane or a reason that a later release added.
    Later,
}

pub fn encode_state(state: &State) -> Vec<u8> {
    v2::encode(state)
}

pub fn decode_state(version: u16, bytes: &[u8]) -> Result<State, Unreadable> {
    match version {
        1 => v1::decode(bytes).ok_or(Unreadable::Malformed),
        // Version 3 adds a lane and records, which this form has room for.
        _ => v2::decode(bytes),
    }
}
