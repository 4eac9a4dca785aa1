//! A row as it was read, and where its event goes.

use aws_lc_rs::digest::{Context, SHA256};
use bincode::{Decode, Encode};

use crate::error::{Error, Result};

const BOOKMARK_VERSION: u8 = 1;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub enum Key {
    Integer(i64),
    Text(String),
    Bytes(Vec<u8>),
}

pub struct Row {
    pub key: Key,
    /// The payload, or why there can be none.
    pub json: Result<Vec<u8>>,
    /// What tells it from an equal row that was written later, if the database shows that.
    pub version: Vec<u8>,
}

/// Some rows in the order of their keys.
pub struct Page {
    pub rows: Vec<Row>,
    /// Whether no more were there.
    pub is_last: bool,
}

impl Row {
    pub fn digest(&self) -> u64 {
        digest(&[self.json.as_deref().unwrap_or_default(), &self.version])
    }

    /// The same for a row of an outbox as of a growing table.
    pub fn content_digest(&self) -> u64 {
        digest(&[self.json.as_deref().unwrap_or_default()])
    }
}

pub fn digest(parts: &[&[u8]]) -> u64 {
    let mut context = Context::new(&SHA256);
    parts.iter().for_each(|part| context.update(part));
    let first = context.finish().as_ref().first_chunk().copied();
    u64::from_le_bytes(first.expect("a digest has 32 bytes"))
}

impl Key {
    pub fn integer(&self) -> Option<i64> {
        match self {
            Self::Integer(integer) => Some(*integer),
            Self::Text(_) | Self::Bytes(_) => None,
        }
    }
}

impl std::fmt::Display for Key {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Integer(integer) => write!(out, "{integer}"),
            Self::Text(text) => write!(out, "{text:?}"),
            Self::Bytes(bytes) => write!(out, "0x{}", crate::database::fit::cell::hex(bytes)),
        }
    }
}

/// A bookmark by the same `key`, which no input uses any more.
pub struct Former {
    pub kinship: Kinship,
    pub is_outbox: bool,
    pub bookmark: Vec<u8>,
}

/// What the settings alone say of the table that a bookmark was for. The closest comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kinship {
    SameTable,
    SameName,
    Unknown,
}

/// The queue, with the bookmark of one table.
pub trait Destination {
    fn bookmark(&mut self) -> Result<Option<Vec<u8>>>;

    /// For a table with no bookmark: takes over the first of the former ones that `take` makes something of. So an
    /// edit of the settings does not have a table read again.
    fn adopt<T>(&mut self, take: impl FnMut(&Former) -> Result<Option<T>>) -> Result<Option<T>>;

    /// Commits the payloads, with the bookmark that `next` gives for the number of them that are taken.
    /// It fails if some are not taken, or if another process has moved the bookmark since it was read or committed.
    fn commit(&mut self, payloads: &[&[u8]], next: &dyn Fn(usize) -> Vec<u8>) -> Result<()>;

    /// Notes a trouble that does not stop the other rows.
    fn report(&mut self, trouble: Error);

    fn should_stop(&self) -> bool;
}

pub fn encode(value: &impl Encode) -> Vec<u8> {
    let encoded = bincode::encode_to_vec((BOOKMARK_VERSION, value), bincode::config::standard());
    encoded.expect("a vector takes any bytes")
}

pub fn decode<T: Decode<()>>(bookmark: &[u8]) -> Result<T> {
    let decoded = match bookmark {
        [BOOKMARK_VERSION, bytes @ ..] => {
            bincode::decode_from_slice(bytes, bincode::config::standard()).ok()
        }
        _ => None,
    };
    let unreadable =
        || Error::failed("the table's position was stored by a later version of spool");
    decoded.map(|(value, _)| value).ok_or_else(unreadable)
}
