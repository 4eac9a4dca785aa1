//! What `tail` keeps among a queue's bookmarks. The types that derive `Encode` are part of the spool format.

use std::collections::{BTreeMap, HashMap};

use bincode::{Decode, Encode};

use super::fingerprint::Fingerprint;
use super::listing::{Identity, Pattern, Patterns, Stamp, Whereabouts};
use crate::error::{Error, Kind, Result};
use crate::queue::Bookmark;
use crate::source::stream::InputPosition;

const VERSION: u8 = 1;
const MAX_VALUE_BYTES: usize = 1 << 20;
const COUNTER_KEY: u8 = b'n';
const FILE_KEY: u8 = b'f';
const COPY_KEY: u8 = b'c';
const TROUBLE_KEY: u8 = b't';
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
    /// The path and the birth of the file that the content was first read from.
    pub first_path: String,
    pub first_born_at: Option<u64>,
    /// The path at which its log is written, which may have no file at the next look.
    pub log: String,
    /// For a table, its lines up to the first row, in UTF-8.
    pub header: Vec<u8>,
    /// Whether the header is that of an earlier generation, because this one begins with a row.
    pub borrows_header: bool,
}

/// A file whose content was all stored from another file.
#[derive(Clone, Debug, Encode, Decode)]
pub struct KnownCopy {
    pub path: String,
    pub stamp: Stamp,
}

impl KnownCopy {
    pub fn has_stamp(&self, stamp: Stamp) -> bool {
        (self.stamp.size, self.stamp.modified_at) == (stamp.size, stamp.modified_at)
    }
}

impl Progress {
    pub fn stored(&self) -> InputPosition {
        InputPosition {
            lines: self.stored_lines,
            events: self.stored_events,
        }
    }

    /// The same bookmark, at the start of its content.
    pub fn unread(&self) -> Self {
        Self {
            fingerprint: Fingerprint::default(),
            restart: LineStart::default(),
            stored_lines: 0,
            stored_events: 0,
            is_caught_up: false,
            ..self.clone()
        }
    }

    /// The same bookmark, for a beginning of its content.
    pub fn cut_to(&self, beginning: &Fingerprint) -> Self {
        let mut progress = self.clone();
        progress.fingerprint = beginning.clone();
        progress.restart.offset = self.restart.offset.min(beginning.length);
        progress
    }

    pub fn has_only_header(&self) -> bool {
        !self.borrows_header && self.fingerprint.length <= self.header.len() as u64
    }

    /// How much of its start is a header.
    pub fn own_header_bytes(&self) -> u64 {
        match self.borrows_header {
            true => 0,
            false => self.header.len() as u64,
        }
    }

    pub fn is_unread(&self) -> bool {
        self.stored() == InputPosition::default()
    }

    pub fn is_followed_by(&self, patterns: &Patterns) -> bool {
        patterns.cover(&self.path) || patterns.cover(&self.log)
    }

    pub fn whereabouts(&self) -> Whereabouts {
        Whereabouts::of(self.identity, &self.path)
    }

    /// Whether its file cannot have changed. An archive is only ever renamed.
    pub fn has_stamp(&self, stamp: Stamp) -> bool {
        let (own, seen) = (self.stamp, stamp);
        (own.size, own.modified_at) == (seen.size, seen.modified_at)
            && (self.is_compressed || own.changed_at == seen.changed_at)
    }

    /// About how much of its file is not stored, if that now has this stamp.
    pub fn unstored_bytes(&self, stamp: Stamp) -> u64 {
        if self.is_caught_up && self.has_stamp(stamp) {
            return 0;
        }
        if self.is_compressed {
            return stamp.size;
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
    Copy(Identity, Option<KnownCopy>),
    /// Why the file at this path could not be stored.
    Trouble(String, Option<String>),
}

#[derive(Default)]
pub struct Ledger {
    stored: BTreeMap<Vec<u8>, Vec<u8>>,
    pub files: BTreeMap<u64, Progress>,
    pub patterns: BTreeMap<Pattern, PatternState>,
    pub copies: HashMap<Identity, KnownCopy>,
    pub troubles: BTreeMap<String, String>,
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

    /// The bookmarks that a commit of `changes` sets.
    ///
    /// New content also moves the counter. Of two processes that both find a file new, only one can therefore commit.
    pub fn bookmarks_for(&self, changes: &[Change]) -> Vec<Bookmark> {
        let mut bookmarks = Vec::new();
        let mut next_number = self.next_number;
        for change in changes {
            bookmarks.push(match change {
                Change::File(number, progress) => {
                    next_number = next_number.max(number + 1);
                    bookmark(FILE_KEY, &number.to_be_bytes(), progress.as_ref())
                }
                Change::Pattern(pattern, state) => {
                    bookmark(PATTERN_KEY, pattern.as_str().as_bytes(), *state)
                }
                Change::Copy(identity, copy) => {
                    bookmark(COPY_KEY, &encode(identity), copy.as_ref())
                }
                Change::Trouble(path, why) => bookmark(TROUBLE_KEY, path.as_bytes(), why.as_ref()),
            });
        }
        if next_number > self.next_number {
            bookmarks.push(bookmark(COUNTER_KEY, &[], Some(next_number)));
        }
        bookmarks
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
                set(
                    &mut self.files,
                    u64::from_be_bytes(number),
                    decode_progress(value)?,
                );
            }
            Some((&COPY_KEY, identity)) => {
                let identity = decode(Some(identity))?.ok_or_else(unreadable)?;
                match decode(value)? {
                    Some(copy) => self.copies.insert(identity, copy),
                    None => self.copies.remove(&identity),
                };
            }
            Some((&TROUBLE_KEY, path)) => {
                let path = String::from_utf8_lossy(path).into_owned();
                set(&mut self.troubles, path, decode(value)?);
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

fn encode(value: impl Encode) -> Vec<u8> {
    bincode::encode_to_vec((VERSION, value), encoding()).expect("a vector takes any bytes")
}

fn bookmark(kind: u8, name: &[u8], value: Option<impl Encode>) -> Bookmark {
    Bookmark {
        key: [&[kind], name].concat(),
        value: value.map(encode),
    }
}

/// Release 0.2 did not write the last five fields. A zero is the empty value of each.
fn decode_progress(value: Option<&[u8]>) -> Result<Option<Progress>> {
    let padded = value.map(|bytes| [bytes, &[0; 5]].concat());
    let mut progress: Option<Progress> = decode(padded.as_deref())?;
    if let Some(progress) = &mut progress {
        progress.fingerprint.shorten_prefix_crcs();
        if progress.first_path.is_empty() {
            progress.first_path = progress.path.clone();
            progress.log = progress.path.clone();
        }
    }
    Ok(progress)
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
