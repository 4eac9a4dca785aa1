//! Telling a file from a later one of the same name, and from itself after a change.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek};
use std::time::{SystemTime, UNIX_EPOCH};

use bincode::{Decode, Encode};

use crate::sys::stamp;

/// Times are in nanoseconds since 1970. There is no device, because its number may be another after a restart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct Version {
    inode: u64,
    /// Not every filesystem records it.
    born_at: Option<u64>,
    size: u64,
    pub modified_at: u64,
    changed_at: u64,
}

impl Version {
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            inode: stamp::device_and_inode(metadata).1,
            born_at: metadata.created().ok().map(nanoseconds),
            size: metadata.len(),
            modified_at: metadata.modified().map_or(0, nanoseconds),
            changed_at: nanoseconds(stamp::changed_at(metadata)),
        }
    }

    /// Whether they differ at most as a rename, or a new owner or mode, makes them.
    pub fn resembles(self, other: Self) -> bool {
        let changed_at = other.changed_at;
        Self { changed_at, ..self } == other
    }
}

fn nanoseconds(time: SystemTime) -> u64 {
    let since = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    since.as_nanos() as u64
}

/// Reads a file that has just been opened, and goes back to its start.
pub fn checksum(mut file: &File) -> io::Result<u32> {
    let mut hasher = crc32fast::Hasher::new();
    let mut buffer = [0; 16 << 10];
    loop {
        match file.read(&mut buffer)? {
            0 => return file.rewind().map(|()| hasher.finalize()),
            count => hasher.update(&buffer[..count]),
        }
    }
}
