//! A page of the persistent queue: a version byte, numbered elements back to back, and then zeros.

use std::io;

use super::entry::{FIRST_ENTRY, Next, TOO_LARGE};
use super::window::{STEP_BYTES, Window, big_endian};

pub const VERSIONS: [u8; 2] = [1, 2];
pub const HEADER_BYTES: u64 = 12;
pub const CRC_BYTES: u64 = 4;
/// No queue gets this far, so a higher number is not taken for the start of an element.
const MAX_NUMBER: u64 = 1 << 48;

/// The start of an element.
#[derive(Clone, Copy, Default)]
struct Header {
    number: u64,
    len: u64,
}

pub struct Page {
    pub window: Window,
    /// Where the next element will be read from.
    pub at: u64,
    max_entry_bytes: usize,
    /// The number that the next element should have, if that is known.
    pub expected: Option<u64>,
    /// How many more bytes may fail a checksum. Without a limit, each false length could cost a read of the whole file.
    checksum_budget: u64,
    /// Whether the element at `at` has had its wrong number reported.
    has_reported_number: bool,
}

impl Page {
    pub fn new(window: Window, max_entry_bytes: usize) -> Self {
        let checksum_budget = 16 * window.len + (64 << 20);
        Self {
            window,
            at: FIRST_ENTRY,
            max_entry_bytes,
            expected: None,
            checksum_budget,
            has_reported_number: false,
        }
    }

    pub fn seek(&mut self, offset: u64) {
        self.at = offset;
        self.expected = None;
        self.has_reported_number = false;
    }

    /// Zeros past the end of the file.
    fn header_at(&mut self, offset: u64) -> io::Result<Header> {
        let bytes = self.window.array::<12>(offset)?.unwrap_or_default();
        Ok(Header {
            number: big_endian(&bytes[..8]),
            len: big_endian(&bytes[8..]),
        })
    }

    /// Gives `visit` the data of the element at `offset`, a part at a time.
    fn read_data(&mut self, offset: u64, len: u64, mut visit: impl FnMut(&[u8])) -> io::Result<()> {
        let start = offset + HEADER_BYTES;
        for done in (0..len).step_by(STEP_BYTES) {
            let part_len = STEP_BYTES.min((len - done) as usize);
            visit(self.window.at(start + done, part_len)?);
        }
        Ok(())
    }

    /// The header of the element here, if there is one that passes its checksum.
    fn element_at(&mut self, offset: u64) -> io::Result<Option<Header>> {
        let header = self.header_at(offset)?;
        let len = header.len;
        let end = offset + HEADER_BYTES + len;
        if len == 0 || end + CRC_BYTES > self.window.len || len > self.checksum_budget {
            return Ok(None);
        }
        let mut crc = crc32fast::Hasher::new();
        self.read_data(offset, len, |part| crc.update(part))?;
        if self.window.array(end)? != Some(crc.finalize().to_be_bytes()) {
            self.checksum_budget -= len;
            return Ok(None);
        }
        Ok(Some(header))
    }

    pub fn has_sound_start(&mut self) -> io::Result<bool> {
        Ok(self.element_at(FIRST_ENTRY)?.is_some())
    }

    /// The next place after `offset` with a sound element that has a plausible number.
    fn find_element_after(&mut self, offset: u64) -> io::Result<Option<u64>> {
        let mut at = offset + 1;
        while at < self.window.len {
            let number = self.header_at(at)?.number;
            if number == 0 {
                // Skip the zeros. A number has eight bytes, so it may begin seven before the first that is not zero.
                let Some(nonzero) = self.window.next_nonzero(at + 1)? else {
                    break;
                };
                at = (at + 1).max(nonzero.saturating_sub(7));
            } else if number < MAX_NUMBER && self.element_at(at)?.is_some() {
                return Ok(Some(at));
            } else {
                at += 1;
            }
        }
        Ok(None)
    }

    pub fn next(&mut self, entry: &mut Vec<u8>) -> io::Result<Next> {
        let offset = self.at;
        if let Some(header) = self.element_at(offset)? {
            return self.take_element(header, entry);
        }
        let header_bytes = self.window.at(offset, HEADER_BYTES as usize)?;
        let is_blank = header_bytes.iter().all(|byte| *byte == 0);
        let Some(later) = self.find_element_after(offset)? else {
            self.at = self.window.len;
            if is_blank {
                return Ok(Next::End);
            }
            let problem = "the last element is damaged or half-written";
            return Ok(Next::Damage { offset, problem });
        };
        // A running Logstash may have written this element, and that later one, since we first looked.
        self.window.discard();
        if let Some(header) = self.element_at(offset)? {
            return self.take_element(header, entry);
        }
        self.seek(later);
        let problem = "an element fails its checksum";
        Ok(Next::Damage { offset, problem })
    }

    /// Reads the sound element at `self.at`. If its number is wrong, the first call only reports that.
    fn take_element(&mut self, header: Header, entry: &mut Vec<u8>) -> io::Result<Next> {
        let offset = self.at;
        let Header { number, len } = header;
        let expected = self.expected.unwrap_or(number);
        if number != expected && !self.has_reported_number {
            self.has_reported_number = true;
            let problem = "an element's number is out of sequence; its event is sound";
            return Ok(Next::Damage { offset, problem });
        }
        self.seek(offset + HEADER_BYTES + len + CRC_BYTES);
        // No checksum covers a number, so an unexpected one is believed only if the next element follows on from it.
        self.expected = expected.checked_add(1);
        if number != expected && Some(self.header_at(self.at)?.number) == number.checked_add(1) {
            self.expected = number.checked_add(1);
        }
        if len > self.max_entry_bytes as u64 {
            let problem = TOO_LARGE;
            return Ok(Next::Damage { offset, problem });
        }
        entry.clear();
        self.read_data(offset, len, |part| entry.extend_from_slice(part))?;
        // The higher number is given, so that a wrong one never makes an event count as acknowledged.
        let number = Some(number.max(expected));
        Ok(Next::Entry { offset, number })
    }
}
