//! Records that other parts of the program keep in the commit. The store does not look inside them.

use bincode::{Decode, Encode};

use super::codec;
use super::state::State;

/// Whose a record is. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Alerts = 0,
    Announced = 1,
    Bookmarks = 2,
    Timetable = 3,
    Order = 4,
    Dedup = 5,
    Rate = 6,
    Resolved = 7,
    Offer = 8,
    Move = 9,
    KeyHoles = 10,
    Backlogs = 11,
    BookmarkFile = 12,
}

impl State {
    pub fn record(&self, owner: Owner) -> Option<&[u8]> {
        self.records.get(&(owner as u32)).map(Vec::as_slice)
    }

    pub fn set_record(&mut self, owner: Owner, record: Option<Vec<u8>>) {
        match record {
            Some(record) => self.records.insert(owner as u32, record),
            None => self.records.remove(&(owner as u32)),
        };
    }

    /// The record as a value. `None` if there is none of this version.
    pub fn decode_record<T: Decode<()>>(&self, owner: Owner, version: u8) -> Option<T> {
        codec::decode(self.record(owner)?.strip_prefix(&[version])?)
    }

    /// Stores a value as the record, after a byte for its version. `None` removes the record.
    pub fn encode_record(&mut self, owner: Owner, version: u8, value: Option<&impl Encode>) {
        self.set_record(owner, value.map(|value| codec::encode(&(version, value))));
    }
}
