//! How far a file has been imported, as the queue keeps it.

use crate::error::Result;
use crate::event::Id;
use crate::queue::{self, BookmarkOwner, Queue};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bookmark {
    /// Where the last entry that was read begins.
    pub position: u64,
    /// A checksum of that entry, which tells this file from another that has taken its place.
    pub check: u32,
}

impl Bookmark {
    pub fn find(queue: &Queue, source: Id) -> Result<Option<Self>> {
        let stored = queue.bookmark(BookmarkOwner::Logstash, &source.0)?;
        let decoded = stored.and_then(|bytes| queue::decode(&bytes));
        Ok(decoded.map(|(position, check)| Self { position, check }))
    }

    pub fn stored(source: Id, bookmark: Option<Self>) -> queue::Bookmark {
        queue::Bookmark {
            key: source.0.to_vec(),
            value: bookmark.map(|it| queue::encode(&(it.position, it.check))),
        }
    }
}
