//! What `tail` keeps among a queue's bookmarks. The types that derive `Encode` are part of the spool format.

use std::collections::BTreeMap;

use bincode::{Decode, Encode};

use super::fingerprint::Fingerprint;
use super::listing::{Identity, Pattern, Stamp};
use crate::error::{Error, Kind, Result};
use crate::queue::Bookmark;

const VERSION: u8 = 1;
const MAX_VALUE_BYTES: usize = 4 << 10;
const COUNTER_KEY: u8 = b'n';
const FILE_KEY: u8 = b'f';
const PATTERN_KEY: u8 = b'p';

/// A place in a file's content at which a line begins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct LineStart {
    pub offset: u64,
    pub lines_before: u64,
}

/// How far some content has been stored, and the file that it was last seen in.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Progress {
    pub path: String,
    pub identity: Identity,
    pub stamp: Stamp,
    pub is_compressed: bool,
    pub leading_nuls: u64,
    /// Of all that has been read, which may be more than is stored.
    pub fingerprint: Fingerprint,
    /// Reading goes on from here, and passes over what is stored.
    pub restart: LineStart,
    pub stored_lines: u64,
    /// How many events after those lines are stored as well.
    pub stored_events: u64,
    /// Whether all of the file was stored when it had that stamp.
    pub is_caught_up: bool,
    pub is_rotated: bool,
    /// Whether no file had the content at the last look.
    pub is_gone: bool,
}

impl Progress {
    /// Whether its file cannot have changed. An archive is only ever renamed.
    pub fn has_stamp(&self, stamp: Stamp) -> bool {
        let (own, seen) = (self.stamp, stamp);
        (own.size, own.modified_at) == (seen.size, seen.modified_at)
            && (self.is_compressed || own.changed_at == seen.changed_at)
    }

    /// About how much of its file is not stored, if that now has this stamp.
    pub fn unstored_bytes(&self, stamp: Stamp) -> u64 {
        if self.is_compressed {
            let is_done = self.is_caught_up && self.has_stamp(stamp);
            return if is_done { 0 } else { stamp.size };
        }
        let stored = self.leading_nuls + self.restart.offset;
        stamp.size.checked_sub(stored).unwrap_or(stamp.size)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum PatternState {
    /// A first run with `--from end` has not yet passed over all of its files.
    Skipping,
    Followed,
}

pub enum Change {
    /// Content is numbered in the order in which it is first seen.
    File(u64, Option<Progress>),
    Pattern(Pattern, Option<PatternState>),
}

#[derive(Default)]
pub struct Ledger {
    stored: BTreeMap<Vec<u8>, Vec<u8>>,
    pub files: BTreeMap<u64, Progress>,
    pub patterns: BTreeMap<Pattern, PatternState>,
    pub next_number: u64,
}

impl Ledger {
    pub fn new(stored: BTreeMap<Vec<u8>, Vec<u8>>) -> Result<Self> {
        let mut ledger = Self::default();
        for (key, value) in stored {
            let value = Some(value);
            ledger.apply(Bookmark { key, value })?;
        }
        Ok(ledger)
    }

    pub fn agrees_with(&self, other: &Self) -> bool {
        self.stored == other.stored
    }

    /// The bookmarks that a commit of `change` sets.
    ///
    /// New content also moves the counter. Of two processes that both find a file new, only one can therefore commit.
    pub fn bookmarks_for(&self, change: &Change) -> Vec<Bookmark> {
        match change {
            Change::File(number, progress) => {
                let key = [&[FILE_KEY], &number.to_be_bytes()[..]].concat();
                let mut bookmarks = vec![bookmark(key, progress.as_ref())];
                if *number >= self.next_number {
                    bookmarks.push(bookmark(vec![COUNTER_KEY], Some(number + 1)));
                }
                bookmarks
            }
            Change::Pattern(pattern, state) => {
                let key = [&[PATTERN_KEY], pattern.as_str().as_bytes()].concat();
                vec![bookmark(key, state.as_ref())]
            }
        }
    }

    /// What the keys of `next` hold now, as far as this process knows.
    pub fn current(&self, next: &[Bookmark]) -> Vec<Bookmark> {
        let current = |next: &Bookmark| Bookmark {
            key: next.key.clone(),
            value: self.stored.get(&next.key).cloned(),
        };
        next.iter().map(current).collect()
    }

    /// Takes note of a bookmark that is committed.
    pub fn apply(&mut self, bookmark: Bookmark) -> Result<()> {
        let value = bookmark.value.as_deref();
        match bookmark.key.split_first() {
            Some((&COUNTER_KEY, [])) => self.next_number = decode(value)?.unwrap_or_default(),
            Some((&FILE_KEY, number)) => {
                let number = number.try_into().map_err(|_| unreadable())?;
                set(&mut self.files, u64::from_be_bytes(number), decode(value)?);
            }
            Some((&PATTERN_KEY, text)) => {
                let pattern = Pattern::parse(&String::from_utf8_lossy(text))?;
                set(&mut self.patterns, pattern, decode(value)?);
            }
            _ => return Err(unreadable()),
        }
        set(&mut self.stored, bookmark.key, bookmark.value);
        Ok(())
    }
}

fn set<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}

fn encoding() -> impl bincode::config::Config {
    bincode::config::standard().with_limit::<MAX_VALUE_BYTES>()
}

fn bookmark(key: Vec<u8>, value: Option<impl Encode>) -> Bookmark {
    let encode = |value| {
        bincode::encode_to_vec((VERSION, value), encoding()).expect("a vector takes any bytes")
    };
    Bookmark {
        key,
        value: value.map(encode),
    }
}

fn decode<T: Decode<()>>(value: Option<&[u8]>) -> Result<Option<T>> {
    match value {
        None => Ok(None),
        Some([VERSION, bytes @ ..]) => match bincode::decode_from_slice(bytes, encoding()) {
            Ok((value, _)) => Ok(Some(value)),
            Err(_) => Err(unreadable()),
        },
        Some(_) => Err(unreadable()),
    }
}

fn unreadable() -> Error {
    let message = "the positions of `tail` in this queue were written by a later release";
    Error::new(Kind::LaterFormat, message)
}
