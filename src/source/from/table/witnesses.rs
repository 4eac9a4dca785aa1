//! Telling that a table's keys were given out again, when they have passed the highest that was read once more.
//!
//! A row that differs from what was read may only have been updated. So the last row must differ, and one more sign
//! must go with it: it was missing before, the table was stored afresh, or the first row differs too or has a lower key.
//! Where the database itself reuses the key of a newest row that is deleted, there need be no such sign.

use bincode::{Decode, Encode};

/// The rows at both ends of what was read, each as its key and its digest.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Witnesses {
    first: Option<(i64, u64)>,
    last: Option<(i64, u64)>,
    is_last_missing: bool,
    table: Identity,
    /// When keys were last seen to have been given out again, in seconds since 1970, and up to which.
    pub reuse: Option<(u64, i64)>,
}

/// Digests of what the catalog says of a table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Identity {
    pub columns: u64,
    pub storage: u64,
}

/// What a table has now.
pub struct Sighting {
    pub table: Identity,
    pub reuses_keys: bool,
    pub first: Option<(i64, u64)>,
    /// The row with the highest key that was read.
    pub last: Option<(i64, u64)>,
}

impl Witnesses {
    pub fn first(&self) -> Option<(i64, u64)> {
        self.first
    }

    pub fn last(&self) -> Option<(i64, u64)> {
        self.last
    }

    /// For a table that is empty or does not reach the last row. If the same rows come back, nothing is amiss.
    pub fn miss_last(&mut self) {
        self.is_last_missing = true;
    }

    /// Takes the new witnesses, and says whether the old ones were replaced by other rows.
    pub fn compare(&mut self, now: &Sighting) -> bool {
        let differs = |then: Option<(i64, u64)>, now: Option<(i64, u64)>| {
            then.zip(now)
                .is_some_and(|(then, now)| then.0 == now.0 && then.1 != now.1)
        };
        let key = |row: Option<(i64, u64)>| row.map(|(key, _)| key);
        let first_differs = differs(self.first, now.first) && key(self.first) != key(self.last);
        let is_replaced = match now.last {
            // Every row differs when a column is added.
            _ if self.table.columns != now.table.columns => false,
            None => first_differs && !self.is_last_missing,
            Some(_) if now.reuses_keys => differs(self.last, now.last) || self.is_last_missing,
            Some(_) => {
                let first_fell = key(now.first) < key(self.first);
                let is_stored_afresh = self.table.storage != now.table.storage;
                differs(self.last, now.last)
                    && (self.is_last_missing || is_stored_afresh || first_differs || first_fell)
            }
        };
        self.first = now.first;
        self.last = now.last.or(self.last);
        self.is_last_missing = now.last.is_none();
        self.table = now.table;
        is_replaced
    }

    /// For the row with a new highest key.
    pub fn take_last(&mut self, key: i64, digest: u64) {
        self.last = Some((key, digest));
        self.is_last_missing = false;
    }
}
