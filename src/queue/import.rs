//! Storing events together with how far their file has been read, so that none is imported twice.
//!
//! The bookmark is in the same commit as the events, so a crash keeps both or neither. The state has room for one
//! bookmark. Before it takes another file's, the one that it holds is moved to an auxiliary file.

use std::collections::BTreeMap;

use super::{NewEvents, Queue, Receipt};
use crate::error::{Error, Kind, Result};
use crate::event::Id;
use crate::store::{AuxFile, Bookmark, State};

/// The position and checksum of each file's bookmark.
type OlderBookmarks = BTreeMap<Id, (u64, u32)>;

impl Queue {
    /// How far `source` has been imported, if at all.
    pub fn import_bookmark(&self, source: Id) -> Result<Option<Bookmark>> {
        // A transaction, unlike a snapshot, first recovers whatever an interrupted import left behind.
        let state = self.store.update(|_| ())?;
        self.find_bookmark(source, &state)
    }

    /// Commits `events`, and with them the bookmark of the last one that the queue takes.
    ///
    /// `bookmarks` has one entry for each event, and may not be empty. `previous` is the bookmark that the caller read
    /// on from. If that has moved, nothing is stored.
    pub fn import(
        &self,
        events: NewEvents<'_>,
        bookmarks: &[Bookmark],
        previous: Option<Bookmark>,
    ) -> Result<Receipt> {
        let txn = self.store.begin()?;
        let source = bookmarks[0].source;
        if self.find_bookmark(source, &txn.state)? != previous {
            return Err(
                Error::new(Kind::Busy, "another import is reading the same file")
                    .hint("try again when it has ended"),
            );
        }
        if let Some(other) = txn.state.bookmark
            && other.source != source
        {
            let mut older = self.older_bookmarks()?;
            older.insert(other.source, (other.position, other.check));
            txn.write_aux_file(AuxFile::Bookmarks, &older)?;
        }
        let mut receipts = self.accept_in(txn, &mut [events], |state, receipts| {
            if let Some(last) = bookmarks[..receipts[0].taken].last() {
                state.bookmark = Some(*last);
            }
        })?;
        Ok(receipts.remove(0))
    }

    fn find_bookmark(&self, source: Id, state: &State) -> Result<Option<Bookmark>> {
        if let Some(newest) = state.bookmark
            && newest.source == source
        {
            return Ok(Some(newest));
        }
        let older = self.older_bookmarks()?;
        Ok(older.get(&source).map(|&(position, check)| Bookmark {
            source,
            position,
            check,
        }))
    }

    fn older_bookmarks(&self) -> Result<OlderBookmarks> {
        match self.store.read_aux_file(AuxFile::Bookmarks)? {
            Some(bookmarks) => Ok(bookmarks),
            None => Err(Error::failed("the record of what has been imported is lost").hint(
                "after `spool repair`, importing works again, and brings in once more what it brought in before",
            )),
        }
    }
}
