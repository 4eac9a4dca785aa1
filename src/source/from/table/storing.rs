//! Committing rows to the queue, each commit with the table's bookmark.

use std::collections::BTreeMap;

use super::address::Address;
use super::opening;
use super::row::{Destination, Former, Kinship, digest};
use crate::config::{Settings, setting};
use crate::error::{Error, Result};
use crate::event::{Format, Id, Meta, SOURCE_LABEL};
use crate::queue::{Bookmark, BookmarkOwner, Frames, NewEvents, Receipt};
use crate::source::Ingest;
use crate::source::from::input::Collected;
use crate::source::stream::ReadOptions;

/// A table may have any number of rows that cannot be stored.
const MAX_TROUBLES: usize = 10;
const OUTBOX: u8 = b'o';
const GROWING: u8 = b'g';

/// What a table asks of a queue. The crash tests give it one on a simulated disk.
pub trait TableQueue {
    fn inputs(&self) -> Vec<Settings>;

    fn positions(&mut self) -> Result<BTreeMap<Vec<u8>, Vec<u8>>>;

    /// As [`crate::queue::Queue::accept_with_bookmarks`].
    fn commit_rows(
        &mut self,
        events: NewEvents<'_>,
        expected: &[Bookmark],
        next: impl FnOnce(usize) -> Vec<Bookmark>,
    ) -> Result<Receipt>;
}

impl TableQueue for Ingest {
    fn inputs(&self) -> Vec<Settings> {
        self.settings.inputs()
    }

    fn positions(&mut self) -> Result<BTreeMap<Vec<u8>, Vec<u8>>> {
        self.bookmarks(BookmarkOwner::Table)
    }

    fn commit_rows(
        &mut self,
        events: NewEvents<'_>,
        expected: &[Bookmark],
        next: impl FnOnce(usize) -> Vec<Bookmark>,
    ) -> Result<Receipt> {
        self.accept_with_bookmarks(events, BookmarkOwner::Table, expected, next)
    }
}

/// Whose a bookmark is. It has only digests of the database's place, where a password could be written by mistake.
pub struct BookmarkKey {
    kind: u8,
    table: Vec<u8>,
    key: Vec<u8>,
    written_place: [u8; 8],
    address: [u8; 8],
}

impl BookmarkKey {
    pub fn of(input: &Settings) -> Self {
        let text = |key| Vec::from(input.text(key).unwrap_or_default());
        let table = text(&setting::TABLE);
        let place = opening::place(input);
        let address = match Address::read_by(input) {
            Some(Address { database, table }) => {
                digest(&[database.as_bytes(), b"\0", table.as_bytes()])
            }
            None => digest(&[place.as_bytes(), b"\0", &table]),
        };
        Self {
            kind: if input.is_on(&setting::DELETE) {
                OUTBOX
            } else {
                GROWING
            },
            table,
            key: text(&setting::KEY),
            written_place: digest(&[place.as_bytes()]).to_le_bytes(),
            address: address.to_le_bytes(),
        }
    }

    fn to_bytes(&self) -> Vec<u8> {
        let names = [&self.table[..], &self.key, b""].join(&0);
        [&[self.kind][..], &names, &self.written_place, &self.address].concat()
    }

    /// `None` if `other` is by another `key`.
    fn kinship_with(&self, other: &[u8]) -> Option<Kinship> {
        let mut parts = other.get(1..)?.splitn(3, |byte| *byte == 0);
        let (table, key, places) = (parts.next()?, parts.next()?, parts.next()?);
        let has_same_name = table == self.table;
        let is_same = places.ends_with(&self.address)
            || (has_same_name && places.starts_with(&self.written_place));
        (key == self.key).then_some(match (is_same, has_same_name) {
            (true, _) => Kinship::SameTable,
            (false, true) => Kinship::SameName,
            (false, false) => Kinship::Unknown,
        })
    }
}

pub struct Storing<'a, Q> {
    queue: &'a mut Q,
    key: &'a BookmarkKey,
    options: &'a ReadOptions,
    should_stop: &'a dyn Fn() -> bool,
    /// As it was last read or committed.
    bookmark: Bookmark,
    /// One that this table had under other settings, and which the next commit removes.
    adopted: Option<Bookmark>,
    pub collected: Collected,
}

impl<'a, Q> Storing<'a, Q> {
    pub fn new(
        queue: &'a mut Q,
        key: &'a BookmarkKey,
        options: &'a ReadOptions,
        should_stop: &'a dyn Fn() -> bool,
    ) -> Self {
        Self {
            queue,
            key,
            options,
            should_stop,
            bookmark: Bookmark {
                key: key.to_bytes(),
                value: None,
            },
            adopted: None,
            collected: Collected::default(),
        }
    }

    fn frames_of(&self, payloads: &[&[u8]]) -> Frames {
        let mut meta = Meta::new(Format::Json, self.options.labels.clone());
        meta.periodic = self.options.periodic;
        meta.arrive(self.options.schedule);
        let mut frames = Frames::default();
        for payload in payloads {
            meta.id = Id::at(meta.enqueued_at);
            frames.push(0, &meta, payload);
        }
        frames
    }
}

impl<Q: TableQueue> Destination for Storing<'_, Q> {
    fn bookmark(&mut self) -> Result<Option<Vec<u8>>> {
        self.bookmark.value = self.queue.positions()?.remove(&self.bookmark.key);
        Ok(self.bookmark.value.clone())
    }

    fn adopt<T>(
        &mut self,
        mut take: impl FnMut(&Former) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let mut unused = self.queue.positions()?;
        for input in self.queue.inputs() {
            unused.remove(&BookmarkKey::of(&input).to_bytes());
        }
        let mut formers = Vec::new();
        for (key, bookmark) in unused {
            if let Some(kinship) = self.key.kinship_with(&key) {
                let is_outbox = key[0] == OUTBOX;
                formers.push((
                    key,
                    Former {
                        kinship,
                        is_outbox,
                        bookmark,
                    },
                ));
            }
        }
        formers.sort_by_key(|(_, former)| former.kinship);
        for (key, former) in formers {
            if let Some(taken) = take(&former)? {
                let value = Some(former.bookmark);
                self.adopted = Some(Bookmark { key, value });
                return Ok(Some(taken));
            }
        }
        Ok(None)
    }

    fn commit(&mut self, payloads: &[&[u8]], next: &dyn Fn(usize) -> Vec<u8>) -> Result<()> {
        let events = NewEvents {
            frames: &mut self.frames_of(payloads),
            source: self.options.labels.get(SOURCE_LABEL).map(String::as_str),
            is_indivisible: false,
            obeys_mode: !payloads.is_empty(),
        };
        let expected: Vec<Bookmark> = [self.bookmark.clone()]
            .into_iter()
            .chain(self.adopted.take())
            .collect();
        let receipt = self.queue.commit_rows(events, &expected, |taken| {
            self.bookmark.value = Some(next(taken));
            let removed = expected[1..].iter().map(|adopted| Bookmark {
                key: adopted.key.clone(),
                value: None,
            });
            removed.chain([self.bookmark.clone()]).collect()
        })?;
        receipt.refusal.map_or(Ok(()), Err)
    }

    fn report(&mut self, trouble: Error) {
        let troubles = &mut self.collected.troubles;
        if troubles.len() < MAX_TROUBLES && troubles.iter().all(|it| it.message != trouble.message)
        {
            troubles.push(trouble);
        }
    }

    fn should_stop(&self) -> bool {
        (self.should_stop)()
    }
}
