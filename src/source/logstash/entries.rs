//! Reading entries in the same way from either kind of file.

use std::io;

use super::entry::Next;
use super::find::FileKind;
use super::page::{self, Page};
use super::segment::{self, Segment};
use super::window::{Window, big_endian};

/// How much of its first entry goes into a file's id.
const MAX_FINGERPRINT_BYTES: u64 = 1 << 20;

pub enum Entries {
    Segment(Segment),
    Page(Page),
}

impl Entries {
    pub fn new(kind: FileKind, window: Window, max_entry_bytes: usize) -> Self {
        match kind {
            FileKind::Segment => Self::Segment(Segment::new(window, max_entry_bytes)),
            FileKind::Page => Self::Page(Page::new(window, max_entry_bytes)),
        }
    }

    /// Reads the next entry into `entry`.
    pub fn next(&mut self, entry: &mut Vec<u8>) -> io::Result<Next> {
        match self {
            Self::Segment(segment) => segment.next(entry),
            Self::Page(page) => page.next(entry),
        }
    }

    /// `number` is the sequence number that a page's element at `offset` should have, if that is known.
    pub fn seek(&mut self, offset: u64, number: Option<u64>) {
        match self {
            Self::Segment(segment) => segment.at = offset,
            Self::Page(page) => {
                page.seek(offset);
                page.expected = number;
            }
        }
    }

    /// Where the next entry will be read from.
    pub fn position(&self) -> u64 {
        match self {
            Self::Segment(segment) => segment.at,
            Self::Page(page) => page.at,
        }
    }

    /// The sequence number that the next entry should have, if that is known.
    pub fn expected_number(&self) -> Option<u64> {
        match self {
            Self::Segment(_) => None,
            Self::Page(page) => page.expected,
        }
    }

    pub fn window(&mut self) -> &mut Window {
        match self {
            Self::Segment(segment) => &mut segment.window,
            Self::Page(page) => &mut page.window,
        }
    }

    /// False if the first byte is not a version that Logstash writes. An empty file passes.
    pub fn has_known_version(&mut self) -> io::Result<bool> {
        let Some([version]) = self.window().array(0)? else {
            return Ok(true);
        };
        Ok(match self {
            Self::Segment(_) => version == segment::VERSION,
            Self::Page(_) => page::VERSIONS.contains(&version),
        })
    }

    /// The record or element at `offset` as it is in the file, with its header and checksum.
    pub fn fingerprint(&mut self, offset: u64) -> io::Result<&[u8]> {
        let header = self.window().array::<13>(offset)?.unwrap_or_default();
        let len = match self {
            Self::Segment(_) => segment::HEADER_BYTES + big_endian(&header[1..5]),
            Self::Page(_) => page::HEADER_BYTES + big_endian(&header[8..12]) + page::CRC_BYTES,
        };
        self.window()
            .at(offset, len.min(MAX_FINGERPRINT_BYTES) as usize)
    }
}
