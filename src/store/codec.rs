//! The one bincode configuration, and fixed-width fields.

use std::path::Path;

use bincode::config::{self, Configuration, Limit, LittleEndian, Varint};
use bincode::enc::write::Writer;
use bincode::error::EncodeError;
use bincode::{Decode, Encode};

use super::format::VERSION;
use crate::error::{Error, Kind, Result};

/// The highest that `max_event_size` may be set.
pub const MAX_PAYLOAD_BYTES: u64 = 1 << 30;
/// No decoded structure may claim more memory than this, whatever its lengths say.
pub const MAX_DECODED_BYTES: usize = 16 << 20;

const WIRE: Configuration<LittleEndian, Varint, Limit<MAX_DECODED_BYTES>> =
    config::standard().with_limit();

struct Appender<'a>(&'a mut Vec<u8>);

impl Writer for Appender<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> std::result::Result<(), EncodeError> {
        self.0.extend_from_slice(bytes);
        Ok(())
    }
}

pub fn encode_into(value: &impl Encode, out: &mut Vec<u8>) {
    bincode::encode_into_writer(value, Appender(out), WIRE).expect("a Vec takes every write");
}

pub fn encode(value: &impl Encode) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_into(value, &mut bytes);
    bytes
}

/// The value that `bytes` begin with, and the bytes after it.
#[inline]
pub fn decode_prefix<T: Decode<()>>(bytes: &[u8]) -> Option<(T, &[u8])> {
    let (value, used) = bincode::decode_from_slice(bytes, WIRE).ok()?;
    Some((value, &bytes[used..]))
}

/// The value that takes up exactly `bytes`.
pub fn decode<T: Decode<()>>(bytes: &[u8]) -> Option<T> {
    let (value, rest) = decode_prefix(bytes)?;
    rest.is_empty().then_some(value)
}

/// The `N` bytes at `at`, for `from_le_bytes`.
#[inline]
pub fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    bytes[at..at + N]
        .try_into()
        .expect("the slice is N bytes long")
}

#[inline]
pub fn put<const N: usize>(bytes: &mut [u8], at: usize, value: [u8; N]) {
    bytes[at..at + N].copy_from_slice(&value);
}

/// Overwrites the last four of `bytes` with the checksum of the rest.
pub fn put_checksum(bytes: &mut [u8]) {
    let at = bytes.len() - 4;
    put(bytes, at, crc32fast::hash(&bytes[..at]).to_le_bytes());
}

pub fn has_valid_checksum(bytes: &[u8]) -> bool {
    bytes
        .split_last_chunk::<4>()
        .is_some_and(|(rest, crc)| crc32fast::hash(rest) == u32::from_le_bytes(*crc))
}

/// Refuses a file that some later release wrote.
pub fn check_version(version: u16, path: &Path) -> Result<()> {
    if version <= VERSION {
        return Ok(());
    }
    let what = format!("is in format version {version}, and this spool reads up to {VERSION}");
    Err(later_format(path, &what))
}

pub fn later_format(path: &Path, what: &str) -> Error {
    Error::new(Kind::LaterFormat, format!("{} {what}", path.display()))
        .in_file(path)
        .hint("upgrade spool")
}
