//! What `folder` asks of a queue. The crash tests give it one on a simulated disk.

use std::collections::BTreeMap;

use crate::error::Result;
use crate::queue::{Bookmark, BookmarkOwner, Lock, NewEvents, Receipt};
use crate::source::Ingest;

pub trait Destination {
    /// As [`crate::queue::Queue::begin_taking_files`]. The marks change only during a turn.
    fn take_turn(&mut self) -> Result<Lock>;

    fn marks(&mut self) -> Result<BTreeMap<Vec<u8>, Vec<u8>>>;

    /// The size above which an event can never fit in the queue, if there is one.
    fn max_bytes(&self) -> Option<u64> {
        None
    }

    /// As [`crate::queue::Queue::accept_with_bookmarks`].
    fn commit_marks(
        &mut self,
        events: NewEvents<'_>,
        next: impl FnOnce(usize) -> Vec<Bookmark>,
    ) -> Result<Receipt>;
}

impl Destination for Ingest {
    fn take_turn(&mut self) -> Result<Lock> {
        self.begin_taking_files()
    }

    fn marks(&mut self) -> Result<BTreeMap<Vec<u8>, Vec<u8>>> {
        self.bookmarks(BookmarkOwner::Folder)
    }

    fn max_bytes(&self) -> Option<u64> {
        let storage = &self.settings.storage;
        storage.max_bytes.filter(|_| !storage.compress)
    }

    fn commit_marks(
        &mut self,
        events: NewEvents<'_>,
        next: impl FnOnce(usize) -> Vec<Bookmark>,
    ) -> Result<Receipt> {
        self.accept_with_bookmarks(events, BookmarkOwner::Folder, &[], next)
    }
}
