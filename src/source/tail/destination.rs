//! What `tail` asks of a queue. The crash tests give it one on a simulated disk.

use std::collections::BTreeMap;

use crate::error::Result;
use crate::queue::{Bookmark, BookmarkOwner, NewEvents, Receipt};
use crate::source::Ingest;

pub trait Destination {
    /// All of `tail`'s bookmarks.
    fn positions(&mut self) -> Result<BTreeMap<Vec<u8>, Vec<u8>>>;

    /// The most that the queue holds, if it has a limit.
    fn max_bytes(&self) -> Option<u64> {
        None
    }

    /// As [`crate::queue::Queue::accept_with_bookmarks`].
    fn commit(
        &mut self,
        events: NewEvents<'_>,
        expected: &[Bookmark],
        next: impl FnOnce(usize) -> Vec<Bookmark>,
    ) -> Result<Receipt>;
}

impl Destination for &mut Ingest {
    fn positions(&mut self) -> Result<BTreeMap<Vec<u8>, Vec<u8>>> {
        self.bookmarks(BookmarkOwner::Tail)
    }

    fn max_bytes(&self) -> Option<u64> {
        self.settings.storage.max_bytes
    }

    fn commit(
        &mut self,
        events: NewEvents<'_>,
        expected: &[Bookmark],
        next: impl FnOnce(usize) -> Vec<Bookmark>,
    ) -> Result<Receipt> {
        self.accept_with_bookmarks(events, BookmarkOwner::Tail, expected, next)
    }
}
