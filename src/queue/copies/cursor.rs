//! How far one target has read its source, and what the source has offered.

use bincode::{Decode, Encode};

use super::{LANES, Target};
use crate::config::setting;
use crate::error::{Error, Result};
use crate::event::Mode;
use crate::queue::{Bookmark, Frames, NewEvents, Queue, Reader};
use crate::store::{self, Owner, Pos, Span, State};

const VERSION: u8 = 1;

/// A position in each of the lanes that are copied.
type Positions = [Pos; LANES.len()];

/// The source's record. It is committed before any target takes the events.
#[derive(Clone, Copy, Encode, Decode)]
pub struct Offer {
    /// A random number. A queue that is made again, or whose state is rebuilt, has another.
    token: u64,
    pub ends: Positions,
}

impl Offer {
    pub fn of(state: &State) -> Self {
        let stored = state.decode_record(Owner::Offer, VERSION);
        stored.unwrap_or_else(|| Self {
            token: fastrand::u64(..),
            ends: Positions::default(),
        })
    }

    pub fn store(&self, state: &mut State) {
        state.encode_record(Owner::Offer, VERSION, Some(self));
    }
}

/// The target's bookmark.
#[derive(Clone, Copy, Default, PartialEq, Eq, Encode, Decode)]
pub struct Progress {
    token: u64,
    filter_hash: u64,
    /// What lies before this was read under another filter.
    pub filtered_from: Positions,
    /// The target has taken every event before this that fits it.
    pub read_to: Positions,
}

impl Progress {
    /// `None` unless it is progress through the source that made this offer.
    fn decode(value: &[u8], offer: &Offer) -> Option<Self> {
        match store::decode::<(u8, Self)>(value)? {
            (VERSION, progress) if progress.token == offer.token => Some(progress),
            _ => None,
        }
    }

    fn encode(&self) -> Vec<u8> {
        store::encode(&(VERSION, self))
    }

    /// A target is past the offer only if its source is an older copy, where other events will come to lie.
    /// Returns whether it was.
    fn rewind_to(&mut self, offer: &Offer) -> bool {
        let before = self.read_to;
        for (lane, end) in offer.ends.into_iter().enumerate() {
            self.read_to[lane] = before[lane].min(end);
            self.filtered_from[lane] = self.filtered_from[lane].min(end);
        }
        self.read_to != before
    }
}

impl Queue {
    /// For a queue in a backup, whose sources were copied before it. Left until after a restore, this could be
    /// missed once, and the offer could meanwhile pass the bookmark.
    pub(in crate::queue) fn rewind_to_sources(&self) -> Result<()> {
        for (key, value) in self.bookmarks(Reader::Copy)? {
            let name = String::from_utf8_lossy(&key).parse();
            let Some(source) = self.spool.queue(&name.map_err(Error::failed)?)? else {
                continue;
            };
            let offer = Offer::of(&source.snapshot()?);
            if let Some(mut progress) = Progress::decode(&value, &offer)
                && progress.rewind_to(&offer)
            {
                let value = Some(progress.encode());
                let bookmark = Bookmark { key, value };
                self.store.transact(|txn| {
                    self.set_bookmarks(txn, Reader::Copy, vec![bookmark.clone()])
                })?;
            }
        }
        Ok(())
    }

    /// Whether some target of `copy_to` may have the event that lies here.
    pub(in crate::queue) fn has_offered(&self, state: &State, span: Span) -> bool {
        let lane = LANES.iter().position(|lane| *lane == span.lane);
        self.settings.has(&setting::COPY_TO)
            && lane.is_some_and(|lane| span.start() < Offer::of(state).ends[lane])
    }
}

pub struct Cursor {
    queue: Queue,
    stored: Bookmark,
    pub progress: Progress,
}

impl Cursor {
    pub fn open(source: &Queue, target: &Target, offer: &Offer) -> Result<Self> {
        let queue = source.spool.ensure_queue(&target.name)?;
        let key = source.name().as_str().as_bytes().to_vec();
        let value = queue.bookmark(Reader::Copy, &key)?;
        let found = value
            .as_deref()
            .and_then(|value| Progress::decode(value, offer));
        let mut progress = found.unwrap_or(Progress {
            token: offer.token,
            ..Progress::default()
        });
        let was_ahead = progress.rewind_to(offer);
        if progress.filter_hash != target.filter_hash {
            progress.filter_hash = target.filter_hash;
            progress.filtered_from = progress.read_to;
        }
        let mut cursor = Self {
            queue,
            stored: Bookmark { key, value },
            progress,
        };
        if was_ahead {
            let at = progress.read_to[0];
            cursor.take(&mut Frames::default(), 0, |_| at)?;
        }
        Ok(cursor)
    }

    /// Fails if the target would refuse this many bytes. It takes no lock and writes nothing.
    pub fn check_room(&self, bytes: u64) -> Result<()> {
        let state = self.queue.snapshot()?;
        let may_shrink = self.queue.settings.storage.compress;
        match state.mode {
            Mode::Reject => Err(self.queue.closed_error(None)),
            Mode::Discard => Ok(()),
            _ if may_shrink || self.queue.room(&state) >= bytes => Ok(()),
            _ => Err(self.queue.full_error()),
        }
    }

    /// Commits as many of the frames as the target takes. `read_to` gives the position for that number.
    pub fn take(
        &mut self,
        frames: &mut Frames,
        lane: usize,
        read_to: impl FnOnce(usize) -> Pos,
    ) -> Result<()> {
        let offered = frames.len();
        let events = NewEvents {
            frames,
            source: None,
            is_indivisible: false,
            obeys_mode: true,
        };
        let mut progress = self.progress;
        let mut stored = self.stored.clone();
        let next = |taken: usize| {
            progress.read_to[lane] = read_to(taken);
            stored.value = Some(progress.encode());
            vec![stored.clone()]
        };
        let expected = std::slice::from_ref(&self.stored);
        let receipt = self
            .queue
            .accept_with_bookmarks(events, Reader::Copy, expected, next)?;
        self.progress = progress;
        self.stored = stored;
        if receipt.dropped > 0 {
            let dropped = receipt.dropped;
            self.queue.warn(&format!(
                "it is full, and dropped its {dropped} oldest for new copies"
            ));
        }
        match receipt.refusal {
            Some(refusal) if receipt.taken < offered => Err(refusal),
            _ => Ok(()),
        }
    }
}
