//! What `status` says of the files that feed a queue. No file is opened.

use std::collections::HashMap;
use std::path::Path;

use super::ledger::Ledger;
use super::listing::Listing;
use crate::error::Result;
use crate::queue::{BookmarkOwner, Queue};

pub struct Backlog {
    /// About how much is not stored. A file that has been copied or compressed since the last look counts in full.
    pub bytes: u64,
    /// Why some files could not be stored at the last look.
    pub troubles: Vec<String>,
}

impl Backlog {
    /// `None` if `tail` has never fed the queue.
    pub fn of(queue: &Queue) -> Result<Option<Self>> {
        let ledger = Ledger::new(queue.peek_bookmarks(BookmarkOwner::Tail)?)?;
        if ledger.patterns.is_empty() {
            return Ok(None);
        }
        let patterns: Vec<_> = ledger.patterns.into_keys().collect();
        let by_identity: HashMap<_, _> =
            ledger.files.values().map(|it| (it.identity, it)).collect();
        let mut bytes = 0;
        for file in Listing::of(&patterns).files {
            bytes += match by_identity.get(&file.identity) {
                Some(progress) => progress.unstored_bytes(file.stamp),
                None if ledger.copies.contains_key(&file.identity) => 0,
                None => file.stamp.size,
            };
        }
        let mut troubles = ledger.troubles;
        troubles.retain(|path, _| Path::new(path).try_exists().unwrap_or(true));
        Ok(Some(Self {
            bytes,
            troubles: troubles.into_values().collect(),
        }))
    }
}
