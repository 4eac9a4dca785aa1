//! A page of the persistent queue: a version byte, numbered elements back to back, and then zeros.

use std::io;

use super::window::{STEP_BYTES, Window, big_endian};
use super::{Next, TOO_LARGE};

pub const VERSIONS: [u8; 2] = [1, 2];
const HEADER_BYTES: u64 = 12;
const CRC_BYTES: u64 = 4;
/// No queue gets this far, so a higher number is not taken for the start of an element.
const MAX_NUMBER: u64 = 1 << 48;

pub struct Page {
    pub window: Window,
    pub at: u64,
    max_entry_bytes: usize,
    /// The number that the next element should have, if that is known.
    pub expected: Option<u64>,
    /// How many more bytes may be checksummed in vain, so that a file of forged lengths is not read once for each.
    patience: u64,
    /// Whether the element at `at` has had its wrong number reported.
    has_reported_number: bool,
}

impl Page {
    pub fn new(window: Window, max_entry_bytes: usize) -> Self {
        let patience = 16 * window.len + (64 << 20);
        Self {
            window,
            at: 1,
            max_entry_bytes,
            expected: None,
            patience,
            has_reported_number: false,
        }
    }

    pub fn seek(&mut self, offset: u64) {
        self.at = offset;
        self.expected = None;
        self.has_reported_number = false;
    }

    fn header_at(&mut self, offset: u64) -> io::Result<(u64, u64)> {
        Ok(self.window.array::<12>(offset)?.map_or((0, 0), |header| {
            (big_endian(&header[..8]), big_endian(&header[8..]))
        }))
    }

    /// The number and length of the element here, if there is one that passes its checksum.
    fn element_at(&mut self, offset: u64) -> io::Result<Option<(u64, u64)>> {
        let (number, len) = self.header_at(offset)?;
        let end = offset + HEADER_BYTES + len;
        if len == 0 || end + CRC_BYTES > self.window.len || len > self.patience {
            return Ok(None);
        }
        let mut crc = crc32fast::Hasher::new();
        for at in (offset + HEADER_BYTES..end).step_by(STEP_BYTES) {
            crc.update(self.window.at(at, STEP_BYTES.min((end - at) as usize))?);
        }
        let is_sound = self.window.array::<4>(end)? == Some(crc.finalize().to_be_bytes());
        self.patience -= if is_sound { 0 } else { len };
        Ok(is_sound.then_some((number, len)))
    }

    pub fn begins_soundly(&mut self) -> io::Result<bool> {
        Ok(self.element_at(1)?.is_some())
    }

    /// The next place after `lost_at` with a sound element whose number could follow.
    fn search(&mut self, lost_at: u64) -> io::Result<Option<u64>> {
        let mut at = lost_at + 1;
        while at < self.window.len {
            let (number, _) = self.header_at(at)?;
            if number == 0 {
                // The last byte of a number is the latest that can be the first that is not zero.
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
        let mut element = self.element_at(offset)?;
        if element.is_none() {
            let is_blank = self
                .window
                .at(offset, HEADER_BYTES as usize)?
                .iter()
                .all(|byte| *byte == 0);
            let Some(later) = self.search(offset)? else {
                self.at = self.window.len;
                return Ok(if is_blank {
                    Next::End
                } else {
                    Next::Damage {
                        offset,
                        problem: "the last element is damaged or half-written",
                    }
                });
            };
            // A running Logstash may have written this element, and that later one, since we first looked.
            self.window.forget();
            element = self.element_at(offset)?;
            if element.is_none() {
                self.seek(later);
                return Ok(Next::Damage {
                    offset,
                    problem: "an element fails its checksum",
                });
            }
        }
        let (stored, len) = element.unwrap_or_default();
        let expected = self.expected.unwrap_or(stored);
        if stored != expected && !std::mem::replace(&mut self.has_reported_number, true) {
            return Ok(Next::Damage {
                offset,
                problem: "an element's number is out of sequence; its event is sound",
            });
        }
        self.seek(offset + HEADER_BYTES + len + CRC_BYTES);
        // No checksum covers a number. Of two, believe the one that the next element follows.
        let is_followed =
            stored != expected && Some(self.header_at(self.at)?.0) == stored.checked_add(1);
        self.expected = if is_followed { stored } else { expected }.checked_add(1);
        if len > self.max_entry_bytes as u64 {
            return Ok(Next::Damage {
                offset,
                problem: TOO_LARGE,
            });
        }
        entry.clear();
        for at in (0..len).step_by(STEP_BYTES) {
            entry.extend_from_slice(self.window.at(
                offset + HEADER_BYTES + at,
                STEP_BYTES.min((len - at) as usize),
            )?);
        }
        // The higher, so that a wrong number never makes an event pass for acknowledged.
        Ok(Next::Entry {
            offset,
            number: Some(stored.max(expected)),
        })
    }
}
