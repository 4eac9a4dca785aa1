//! Bringing a file's events into a queue, each only once.
//!
//! The commit that stores events also stores a bookmark for how far their file has been read, so no crash can part the
//! two. The state has room for one bookmark; before it takes another file's, that one moves to the side file.

use std::collections::BTreeMap;

use super::letters::Letters;
use crate::config::QueueName;
use crate::error::{Error, Kind, Result};
use crate::event::{Id, Mode, Time};
use crate::queue::{NewEvents, Queue, Receipt};
use crate::store::{AuxFile, Bookmark, Frames, State};

const CHUNK_BYTES: usize = 8 << 20;

/// Each source's position and check.
type Bookmarks = BTreeMap<Id, (u64, u32)>;

pub struct Importer<'a> {
    pub queue: &'a Queue,
    /// Whether events go to be sent, as the queue's mode allows, rather than to the dead lane.
    pub is_pending: bool,
    /// Kept up to date, so that it is still true after an error.
    pub imported: u64,
}

impl Importer<'_> {
    fn bookmarks(&self) -> Result<Bookmarks> {
        self.queue.store.read_aux_file(AuxFile::Bookmarks)?.ok_or_else(|| {
            Error::failed("the record of what has been imported is lost")
                .hint("after `spool repair`, importing works again, and brings in once more what it brought in before")
        })
    }

    fn bookmark(&self, source: Id, state: &State) -> Result<Option<Bookmark>> {
        match state.bookmark {
            Some(newest) if newest.source == source => Ok(Some(newest)),
            _ => Ok(self
                .bookmarks()?
                .get(&source)
                .map(|&(position, check)| Bookmark {
                    source,
                    position,
                    check,
                })),
        }
    }

    /// `progress` is told how far into the file the reading has got.
    pub fn import(
        &mut self,
        letters: &mut Letters<'_>,
        mut progress: impl FnMut(u64),
    ) -> Result<()> {
        let Some(mut source) = letters.source else {
            return letters.next().map(drop);
        };
        let state = self.queue.store.update(|_| ())?;
        let mut known = self.bookmark(source, &state)?;
        while let Some(bookmark) = known
            && !letters.resume(bookmark)?
        {
            // Another file that begins the same way. It gets a bookmark of its own.
            source = Id::derived_from(&source.0);
            letters.source = Some(source);
            known = self.bookmark(source, &state)?;
        }
        let mut frames = Frames::default();
        let mut marks = Vec::default();
        loop {
            while frames.byte_len() < CHUNK_BYTES
                && let Some(mut event) = letters.next()?
            {
                // A selection by id covers every queue, so one file in two queues must not give both the same ids.
                if *self.queue.name() != QueueName::default() {
                    event.meta.id = Id::derived_from(
                        &[&event.meta.id.0, self.queue.name().as_str().as_bytes()].concat(),
                    );
                }
                if self.is_pending {
                    event.meta.died_of = None;
                    event.meta.replayed_at = Some(Time::now());
                }
                frames.push_event(&event);
                marks.push(letters.bookmark(source));
            }
            if frames.is_empty() {
                return Ok(());
            }
            self.commit(&mut frames, &marks, known)?;
            progress(letters.position());
            known = marks.drain(..).next_back();
            frames.clear();
        }
    }

    fn commit(
        &mut self,
        frames: &mut Frames,
        marks: &[Bookmark],
        known: Option<Bookmark>,
    ) -> Result<()> {
        let txn = self.queue.store.begin()?;
        let source = marks[0].source;
        if self.bookmark(source, &txn.state)? != known {
            return Err(
                Error::new(Kind::Busy, "another import is reading the same file")
                    .hint("try again when it has ended"),
            );
        }
        if let Some(other) = txn.state.bookmark.filter(|other| other.source != source) {
            let mut bookmarks = self.bookmarks()?;
            bookmarks.insert(other.source, (other.position, other.check));
            txn.write_aux_file(AuxFile::Bookmarks, &bookmarks)?;
        }
        let offer = NewEvents {
            frames,
            source: None,
            is_indivisible: false,
            obeys_mode: self.is_pending,
        };
        let record = |state: &mut State, receipts: &[Receipt]| {
            state.bookmark = marks[..receipts[0].taken]
                .last()
                .copied()
                .or(state.bookmark);
        };
        let receipt = self.queue.accept_in(txn, &mut [offer], record)?.remove(0);
        self.imported += if receipt.mode == Mode::Discard {
            0
        } else {
            receipt.taken as u64
        };
        receipt.refusal.map_or(Ok(()), Err)
    }
}
