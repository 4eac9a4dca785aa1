//! How far each source has been read, committed together with the events that were read from it.
//!
//! A crash keeps both or neither, so no event is lost or stored twice. The state holds the bookmarks that changed last.
//! When they outgrow it they are moved to an auxiliary file, and what the state says of a key overrides that file.

use std::collections::BTreeMap;

use super::{NewEvents, Queue, Receipt};
use crate::error::{Error, Kind, Result};
use crate::event::Id;
use crate::store::{self, AuxFile, Owner, State, Txn};

const RECORD_VERSION: u8 = 1;
/// The most that one commit may change.
pub const MAX_RECENT_BYTES: usize = 2048;

/// What keeps a set of bookmarks, and knows what their bytes mean. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reader {
    Folder = 4,
    Table = 5,
    Logstash = 0,
    Tail = 1,
    Copy = 2,
    Move = 3,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bookmark {
    pub key: Vec<u8>,
    /// `None` stands for no bookmark.
    pub value: Option<Vec<u8>>,
}

/// A reader's number, and its own key.
type Key = (u8, Vec<u8>);
type Recent = BTreeMap<Key, Option<Vec<u8>>>;
type Older = BTreeMap<Key, Vec<u8>>;

fn recent_in(state: &State) -> Recent {
    let recent = state.decode_record(Owner::Bookmarks, RECORD_VERSION);
    recent.unwrap_or_default()
}

fn fits_in_state(recent: &Recent) -> bool {
    store::encode(recent).len() <= MAX_RECENT_BYTES
}

impl Queue {
    /// All of one reader's bookmarks.
    pub fn bookmarks(&self, reader: Reader) -> Result<BTreeMap<Vec<u8>, Vec<u8>>> {
        // A transaction, unlike a snapshot, first makes durable whatever an interrupted one left behind.
        let txn = self.store.begin()?;
        self.bookmarks_in(&txn.state, reader)
    }

    /// The same, going by a state that was read without the lock. Some may be newer than it.
    pub fn bookmarks_in(
        &self,
        state: &State,
        reader: Reader,
    ) -> Result<BTreeMap<Vec<u8>, Vec<u8>>> {
        let all = self.all_bookmarks(state)?.into_iter();
        let own = all.filter(|((owner, _), _)| *owner == reader as u8);
        Ok(own.map(|((_, key), value)| (key, value)).collect())
    }

    pub fn bookmark(&self, reader: Reader, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let txn = self.store.begin()?;
        self.bookmark_in(&txn.state, reader, key)
    }

    /// Commits `events`, and with them the bookmarks that `next` gives for the number of events taken.
    ///
    /// `expected` are the bookmarks that the caller read on from. If one has moved, nothing is stored.
    pub fn accept_with_bookmarks(
        &self,
        mut events: NewEvents<'_>,
        reader: Reader,
        expected: &[Bookmark],
        next: impl FnOnce(usize) -> Vec<Bookmark>,
    ) -> Result<Receipt> {
        let keys = self.keys_of(&mut events, None)?;
        self.store.prepare(events.frames);
        let txn = self.store.begin()?;
        for bookmark in expected {
            if self.bookmark_in(&txn.state, reader, &bookmark.key)? != bookmark.value {
                let message = "another process is storing events from the same source";
                return Err(Error::new(Kind::Busy, message).hint("try again when it has ended"));
            }
        }
        let receipts = self.accept_in(txn, &mut [events], &[keys], |txn, receipts| {
            self.set_bookmarks(txn, reader, next(receipts[0].taken))
        });
        if matches!(&receipts, Err(error) if error.kind == Kind::DiskFull) {
            // The source keeps its events, so its next try is soon enough.
            self.spool.forget_delivered();
        }
        Ok(receipts?.remove(0))
    }

    pub(super) fn set_bookmarks(
        &self,
        txn: &mut Txn<'_>,
        reader: Reader,
        bookmarks: Vec<Bookmark>,
    ) -> Result<()> {
        if bookmarks.is_empty() {
            return Ok(());
        }
        let changes: Recent = bookmarks
            .into_iter()
            .map(|bookmark| ((reader as u8, bookmark.key), bookmark.value))
            .collect();
        if !fits_in_state(&changes) {
            return Err(Error::failed("too many bookmarks change in one commit")
                .hint("this is a bug in spool"));
        }
        let mut recent = recent_in(&txn.state);
        recent.extend(changes.clone());
        if !fits_in_state(&recent) {
            // The file gets only what is committed already, so it is right whether or not this commits.
            txn.write_aux_file(AuxFile::Bookmarks, &self.all_bookmarks(&txn.state)?)?;
            recent = changes;
        }
        txn.state
            .encode_record(Owner::Bookmarks, RECORD_VERSION, Some(&recent));
        Ok(())
    }

    pub(super) fn bookmark_in(
        &self,
        state: &State,
        reader: Reader,
        key: &[u8],
    ) -> Result<Option<Vec<u8>>> {
        let key = (reader as u8, key.to_vec());
        match recent_in(state).remove(&key) {
            Some(value) => Ok(value),
            None => Ok(self.older_bookmarks()?.remove(&key)),
        }
    }

    fn all_bookmarks(&self, state: &State) -> Result<Older> {
        let mut all = self.older_bookmarks()?;
        for (key, value) in recent_in(state) {
            match value {
                Some(value) => all.insert(key, value),
                None => all.remove(&key),
            };
        }
        Ok(all)
    }

    fn older_bookmarks(&self) -> Result<Older> {
        let lost = || {
            Error::failed("the record of how far the queue's sources have been read is lost").hint(
                "after `spool repair` they can be read again, and what was read before is stored once more",
            )
        };
        if self.store.has_aux_file(AuxFile::Bookmarks)? {
            let older = self.store.read_aux_file(AuxFile::Bookmarks)?;
            return older.ok_or_else(lost);
        }
        let imports: Option<BTreeMap<Id, (u64, u32)>> =
            self.store.read_aux_file(AuxFile::Imports)?;
        let mut older = Older::new();
        for (source, position) in imports.ok_or_else(lost)? {
            let key = (Reader::Logstash as u8, source.0.to_vec());
            older.insert(key, store::encode(&position));
        }
        Ok(older)
    }
}
