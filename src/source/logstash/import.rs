//! Bringing a file's events into a queue, each only once.

use super::bookmark::Bookmark;
use super::letters::Letters;
use crate::config::QueueName;
use crate::error::Result;
use crate::event::{Event, Id, Mode, Time};
use crate::queue::{BookmarkOwner, Frames, NewEvents, Queue};

/// How much goes into one commit.
const CHUNK_BYTES: usize = 8 << 20;

pub struct Importer<'a> {
    pub queue: &'a Queue,
    /// Whether events go to be sent, as the queue's mode allows, rather than to the dead lane.
    pub is_pending: bool,
    /// How many events have been stored. It is right after an error too.
    pub imported: u64,
}

impl Importer<'_> {
    /// `progress` is told how far into the file the reading has got.
    pub fn import(
        &mut self,
        letters: &mut Letters<'_>,
        mut progress: impl FnMut(u64),
    ) -> Result<()> {
        let Some(mut source) = letters.source else {
            // The file has no sound entry. Reading it reports whatever damage it has.
            letters.next()?;
            return Ok(());
        };
        let mut previous = Bookmark::find(self.queue, source)?;
        while let Some(bookmark) = previous
            && !letters.resume(bookmark)?
        {
            // The bookmark belongs to another file with the same first entry, so this file needs another id.
            source = Id::derived_from(&source.0);
            letters.source = Some(source);
            previous = Bookmark::find(self.queue, source)?;
        }
        let mut frames = Frames::default();
        let mut bookmarks = Vec::new();
        loop {
            while frames.byte_len() < CHUNK_BYTES
                && let Some(mut event) = letters.next()?
            {
                self.prepare(&mut event);
                frames.push_event(&event);
                bookmarks.push(letters.bookmark());
            }
            if frames.is_empty() {
                return Ok(());
            }
            self.commit(source, &mut frames, &bookmarks, previous)?;
            progress(letters.position());
            previous = bookmarks.last().copied();
            bookmarks.clear();
            frames.clear();
        }
    }

    fn prepare(&self, event: &mut Event) {
        // A selection by id covers every queue, so one file in two queues must not give both the same ids.
        let queue = self.queue.name();
        if *queue != QueueName::default() {
            let seed = [&event.meta.id.0, queue.as_str().as_bytes()].concat();
            event.meta.id = Id::derived_from(&seed);
        }
        if self.is_pending {
            event.meta.died_of = None;
            event.meta.replayed_at = Some(Time::now());
        }
    }

    /// `bookmarks` has one for each event. `previous` is the one that the reading went on from.
    fn commit(
        &mut self,
        source: Id,
        frames: &mut Frames,
        bookmarks: &[Bookmark],
        previous: Option<Bookmark>,
    ) -> Result<()> {
        let events = NewEvents {
            frames,
            source: None,
            is_indivisible: false,
            obeys_mode: self.is_pending,
        };
        let next = |taken: usize| {
            let last = bookmarks[..taken].last().copied();
            vec![Bookmark::stored(source, last.or(previous))]
        };
        let expected = [Bookmark::stored(source, previous)];
        let receipt =
            self.queue
                .accept_with_bookmarks(events, BookmarkOwner::Logstash, &expected, next)?;
        if receipt.mode != Mode::Discard {
            self.imported += receipt.taken as u64;
        }
        match receipt.refusal {
            Some(refusal) => Err(refusal),
            None => Ok(()),
        }
    }
}
