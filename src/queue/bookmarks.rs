//! How far each source has been read, committed together with the events that were read from it.
//!
//! A crash keeps both or neither, so no event is lost or stored twice. A bookmark is in the first of three places that
//! has its key: the state, which holds the few that changed last; the journal, a lane to which the state's are appended
//! when they outgrow it; and a file, which is written afresh when the journal has outgrown that. So a change costs one
//! small write, however many bookmarks there are.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use super::{NewEvents, Queue, Receipt};
use crate::error::{Error, Kind, Result};
use crate::event::{Format, Id, Labels, Lane, Meta};
use crate::store::{self, AuxFile, Frames, Owner, Pos, State, Txn};

const RECORD_VERSION: u8 = 1;
/// The most that the state holds.
const MAX_RECENT_BYTES: usize = 1024;
/// How many changes go in one frame of the journal, which bounds the memory that decoding it takes.
const FRAME_CHANGES: usize = 1000;

/// What keeps a set of bookmarks, and knows what their bytes mean. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BookmarkOwner {
    Logstash = 0,
    Tail = 1,
    HandOver = 2,
    /// `dlq move` in format version 2.
    OldMove = 3,
    Folder = 4,
    #[cfg_attr(
        not(any(
            feature = "mysql",
            feature = "odbc",
            feature = "postgres",
            feature = "sqlite"
        )),
        allow(dead_code)
    )]
    Table = 5,
    /// Why an input is failing.
    InputTrouble = 6,
    /// The last requests of the spools that send here.
    Sender = 7,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bookmark {
    pub key: Vec<u8>,
    /// `None` stands for no bookmark.
    pub value: Option<Vec<u8>>,
}

/// A reader's number, and its own key.
type BookmarkKey = (u8, Vec<u8>);
type Changes = BTreeMap<BookmarkKey, Option<Vec<u8>>>;
type Bookmarks = BTreeMap<BookmarkKey, Vec<u8>>;

/// The bookmarks of the file and the journal, so that each commit reads only what is new.
#[derive(Clone, Default)]
pub(super) struct BookmarkCache(Arc<Mutex<Option<Older>>>);

struct Older {
    bookmarks: Bookmarks,
    /// The record of the file that they were read from.
    file: Option<FileRecord>,
    journal_end: Pos,
    journal_frames: u64,
}

/// The file's size, and a random number that tells it from the ones before. While the state has this, the file must exist.
type FileRecord = (u64, u64);

fn recent_in(state: &State) -> Changes {
    let recent = state.decode_record(Owner::Bookmarks, RECORD_VERSION);
    recent.unwrap_or_default()
}

fn file_record(state: &State) -> Option<FileRecord> {
    state.decode_record(Owner::BookmarkFile, RECORD_VERSION)
}

fn apply(changes: Changes, bookmarks: &mut Bookmarks) {
    for (key, value) in changes {
        match value {
            Some(value) => bookmarks.insert(key, value),
            None => bookmarks.remove(&key),
        };
    }
}

fn lost() -> Error {
    Error::failed("the record of how far the queue's sources have been read is lost").hint(
        "after `spool repair --all-queues` they can be read again, and what was read before is stored once more",
    )
}

impl Queue {
    /// All of one reader's bookmarks.
    pub fn bookmarks(&self, reader: BookmarkOwner) -> Result<BTreeMap<Vec<u8>, Vec<u8>>> {
        // A transaction, unlike a snapshot, first makes durable whatever an interrupted one left behind.
        let txn = self.store.begin()?;
        self.bookmarks_in(&txn.state, reader)
    }

    pub(super) fn bookmarks_in(
        &self,
        state: &State,
        reader: BookmarkOwner,
    ) -> Result<BTreeMap<Vec<u8>, Vec<u8>>> {
        Ok(of_reader(self.all_bookmarks(state)?, reader))
    }

    /// Shows `visit` the key and the value of each of one reader's bookmarks, without copying them.
    pub(super) fn visit_bookmarks(
        &self,
        state: &State,
        reader: BookmarkOwner,
        mut visit: impl FnMut(&[u8], &[u8]),
    ) -> Result<()> {
        let recent = recent_in(state);
        let own = (reader as u8, Vec::new())..(reader as u8 + 1, Vec::new());
        for ((_, key), value) in recent.range(own.clone()) {
            if let Some(value) = value {
                visit(key, value);
            }
        }
        self.with_older(state, |older| {
            let current = older
                .range(own)
                .filter(|(key, _)| !recent.contains_key(key));
            current.for_each(|((_, key), value)| visit(key, value));
        })
    }

    /// All of them without the lock, so some may not be durable yet.
    pub fn peek_bookmarks(&self, reader: BookmarkOwner) -> Result<BTreeMap<Vec<u8>, Vec<u8>>> {
        Ok(of_reader(
            self.peek(|state| self.all_bookmarks(state))?,
            reader,
        ))
    }

    pub fn bookmark(&self, reader: BookmarkOwner, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let txn = self.store.begin()?;
        self.bookmark_in(&txn.state, reader, key)
    }

    pub(super) fn peek_bookmark(
        &self,
        reader: BookmarkOwner,
        key: &[u8],
    ) -> Result<Option<Vec<u8>>> {
        self.peek(|state| self.bookmark_in(state, reader, key))
    }

    /// Reads without the lock, and again if the journal was emptied meanwhile.
    fn peek<T>(&self, read: impl Fn(&State) -> Result<T>) -> Result<T> {
        let mut state = self.snapshot()?;
        loop {
            let outcome = read(&state);
            let before = std::mem::replace(&mut state, self.snapshot()?);
            if file_record(&before) == file_record(&state) {
                return outcome;
            }
        }
    }

    /// Commits `events`, and with them the bookmarks that `next` gives for the number of events taken.
    ///
    /// `expected` are the bookmarks that the caller read on from. If one has moved, nothing is stored.
    pub fn accept_with_bookmarks(
        &self,
        mut events: NewEvents<'_>,
        reader: BookmarkOwner,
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
        let origins = events.frames.origins.clone();
        let receipts = self.accept_in(txn, &mut [events], &[keys], |txn, receipts| {
            let taken = origins.map_or(receipts[0].taken, |it| receipts[0].inputs_taken(&it));
            self.set_bookmarks(txn, reader, next(taken))
        });
        if matches!(&receipts, Err(error) if error.kind == Kind::DiskFull) {
            // The source keeps its events, so its next try is soon enough.
            self.spool.forget_delivered();
        }
        Ok(receipts?.remove(0))
    }

    /// Call it at most once in a transaction.
    pub(super) fn set_bookmarks(
        &self,
        txn: &mut Txn<'_>,
        reader: BookmarkOwner,
        bookmarks: Vec<Bookmark>,
    ) -> Result<()> {
        if bookmarks.is_empty() {
            return Ok(());
        }
        let mut recent = recent_in(&txn.state);
        for Bookmark { key, value } in bookmarks {
            recent.insert((reader as u8, key), value);
        }
        if store::encode(&recent).len() > MAX_RECENT_BYTES {
            self.fold_journal_if_long(txn)?;
            append_to_journal(txn, std::mem::take(&mut recent))?;
        }
        txn.state
            .encode_record(Owner::Bookmarks, RECORD_VERSION, Some(&recent));
        Ok(())
    }

    fn fold_journal_if_long(&self, txn: &mut Txn<'_>) -> Result<()> {
        let journal_bytes = txn.state.lane(Lane::Bookmarks).tally.bytes;
        let least = self.store.surroundings().journal_bytes;
        if file_record(&txn.state).is_some_and(|(size, _)| journal_bytes < size.max(least)) {
            return Ok(());
        }
        // The file gets only what is committed already, so it is right whether or not this commits.
        let bookmarks = self.all_bookmarks(&txn.state)?;
        txn.write_aux_file(AuxFile::Bookmarks, &bookmarks)?;
        let mut scanner = self.store.scan(Lane::Bookmarks, &txn.state)?;
        while let Some(frame) = scanner.next_stored()? {
            txn.remove(&frame.map_err(|_| lost())?, true);
        }
        let sizes = bookmarks
            .iter()
            .map(|((_, key), value)| key.len() + value.len());
        let record: FileRecord = (sizes.sum::<usize>() as u64, fastrand::u64(..));
        txn.state
            .encode_record(Owner::BookmarkFile, RECORD_VERSION, Some(&record));
        Ok(())
    }

    fn bookmark_in(
        &self,
        state: &State,
        reader: BookmarkOwner,
        key: &[u8],
    ) -> Result<Option<Vec<u8>>> {
        let key = (reader as u8, key.to_vec());
        match recent_in(state).remove(&key) {
            Some(value) => Ok(value),
            None => self.with_older(state, |older| older.get(&key).cloned()),
        }
    }

    fn all_bookmarks(&self, state: &State) -> Result<Bookmarks> {
        let mut all = self.with_older(state, Bookmarks::clone)?;
        apply(recent_in(state), &mut all);
        Ok(all)
    }

    fn with_older<T>(&self, state: &State, read: impl FnOnce(&Bookmarks) -> T) -> Result<T> {
        let cache = self.bookmark_cache.0.lock();
        let mut cache = cache.unwrap_or_else(PoisonError::into_inner);
        let journal = state.lane(Lane::Bookmarks);
        let file = file_record(state);
        let is_current = |it: &Older| it.file == file && it.journal_end <= journal.end;
        let mut older = match cache.take().filter(is_current) {
            Some(older) => older,
            None => Older {
                bookmarks: self.read_bookmark_file(file.is_some())?,
                file,
                journal_end: journal.start,
                journal_frames: 0,
            },
        };
        if older.journal_frames != journal.tally.events {
            let mut scanner = self.store.scan(Lane::Bookmarks, state)?;
            scanner.seek(older.journal_end, journal.end);
            while let Some(frame) = scanner.next()? {
                let changes = frame.ok().and_then(|frame| store::decode(frame.payload));
                let changes: Vec<(BookmarkKey, Option<Vec<u8>>)> = changes.ok_or_else(lost)?;
                apply(changes.into_iter().collect(), &mut older.bookmarks);
                older.journal_frames += 1;
            }
            if older.journal_frames != journal.tally.events {
                return Err(lost());
            }
            older.journal_end = journal.end;
        }
        Ok(read(&cache.insert(older).bookmarks))
    }

    fn read_bookmark_file(&self, must_exist: bool) -> Result<Bookmarks> {
        if self.store.has_aux_file(AuxFile::Bookmarks)? {
            let older = self.store.read_aux_file(AuxFile::Bookmarks)?;
            return older.ok_or_else(lost);
        }
        let imports: Option<BTreeMap<Id, (u64, u32)>> =
            self.store.read_aux_file(AuxFile::Imports)?;
        let mut older = Bookmarks::new();
        for (source, position) in imports.filter(|_| !must_exist).ok_or_else(lost)? {
            let key = (BookmarkOwner::Logstash as u8, source.0.to_vec());
            older.insert(key, store::encode(&position));
        }
        Ok(older)
    }
}

fn of_reader(all: Bookmarks, reader: BookmarkOwner) -> BTreeMap<Vec<u8>, Vec<u8>> {
    let own = all
        .into_iter()
        .filter(|((owner, _), _)| *owner == reader as u8);
    own.map(|((_, key), value)| (key, value)).collect()
}

fn append_to_journal(txn: &mut Txn<'_>, changes: Changes) -> Result<()> {
    let meta = Meta::new(Format::Raw, Labels::default());
    let mut frames = Frames::default();
    for part in Vec::from_iter(changes).chunks(FRAME_CHANGES) {
        // Any arrival number but 0 keeps the frame from using up an event's.
        frames.push(1, &meta, &store::encode(&part));
    }
    txn.append_all(Lane::Bookmarks, &mut frames)
}
