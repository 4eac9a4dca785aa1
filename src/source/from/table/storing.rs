//! Committing rows to the queue, each commit with the table's bookmark.

use super::opening;
use super::row::{Destination, digest};
use crate::config::{Settings, setting};
use crate::error::{Error, Result};
use crate::event::{Format, Id, Meta, SOURCE_LABEL};
use crate::queue::{Bookmark, BookmarkOwner, Frames, NewEvents};
use crate::source::Ingest;
use crate::source::from::input::Collected;
use crate::source::stream::ReadOptions;

/// A table may have any number of rows that cannot be stored.
const MAX_TROUBLES: usize = 10;
/// The end of a bookmark's key, which stands for where the database is.
const PLACE_BYTES: usize = size_of::<u64>();

pub struct Storing<'a> {
    ingest: &'a mut Ingest,
    options: &'a ReadOptions,
    should_stop: &'a dyn Fn() -> bool,
    /// As it was last read or committed.
    bookmark: Bookmark,
    /// One that this table had at another place, and which the next commit removes.
    adopted: Option<Bookmark>,
    pub collected: Collected,
}

/// It has only a digest of the place, where a password could have been written by mistake.
pub fn bookmark_key(input: &Settings) -> Vec<u8> {
    let kind = if input.is_on(&setting::DELETE) {
        'o'
    } else {
        'g'
    };
    let table = input.text(&setting::TABLE).unwrap_or_default();
    let key = input.text(&setting::KEY).unwrap_or_default();
    let place = digest(&[opening::place(input).as_bytes()]).to_le_bytes();
    [format!("{kind}{table}\0{key}\0").as_bytes(), &place].concat()
}

impl<'a> Storing<'a> {
    pub fn new(
        ingest: &'a mut Ingest,
        key: Vec<u8>,
        options: &'a ReadOptions,
        should_stop: &'a dyn Fn() -> bool,
    ) -> Self {
        Self {
            ingest,
            options,
            should_stop,
            bookmark: Bookmark { key, value: None },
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

impl Destination for Storing<'_> {
    fn bookmark(&mut self) -> Result<Option<Vec<u8>>> {
        self.bookmark.value = self
            .ingest
            .bookmarks(BookmarkOwner::Table)?
            .remove(&self.bookmark.key);
        Ok(self.bookmark.value.clone())
    }

    fn adopt(&mut self, fits: &mut dyn FnMut(&[u8]) -> Result<bool>) -> Result<Option<Vec<u8>>> {
        let in_use: Vec<Vec<u8>> = self
            .ingest
            .settings
            .inputs()
            .iter()
            .map(bookmark_key)
            .collect();
        let name = &self.bookmark.key[..self.bookmark.key.len() - PLACE_BYTES];
        for (key, value) in self.ingest.bookmarks(BookmarkOwner::Table)? {
            if key.starts_with(name) && !in_use.contains(&key) && fits(&value)? {
                let value = Some(value);
                return Ok(self.adopted.insert(Bookmark { key, value }).value.clone());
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
        let receipt = self.ingest.accept_with_bookmarks(
            events,
            BookmarkOwner::Table,
            &expected,
            |taken| {
                self.bookmark.value = Some(next(taken));
                let removed = expected[1..].iter().map(|adopted| Bookmark {
                    key: adopted.key.clone(),
                    value: None,
                });
                removed.chain([self.bookmark.clone()]).collect()
            },
        )?;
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
