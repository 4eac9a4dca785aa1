//! A dead-letter segment: a version byte, then blocks of records, which join up into entries.

use std::io;

use super::entry::{FIRST_ENTRY, Next, Problem, TOO_LARGE};
use super::window::{Window, big_endian};

pub const VERSION: u8 = b'1';
const BLOCK_BYTES: u64 = 32_768;
pub const HEADER_BYTES: u64 = 13;

/// Which part of an entry a record holds.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Complete,
    Start,
    Middle,
    End,
}

impl Part {
    fn of(letter: u8) -> Option<Self> {
        match letter {
            b'c' => Some(Self::Complete),
            b's' => Some(Self::Start),
            b'm' => Some(Self::Middle),
            b'e' => Some(Self::End),
            _ => None,
        }
    }

    fn begins_entry(self) -> bool {
        matches!(self, Self::Complete | Self::Start)
    }
}

/// A record that has passed its checksum.
struct Record {
    part: Part,
    size: usize,
    /// In a record that begins an entry, the length of the entry. No checksum covers it.
    total: usize,
}

pub struct Segment {
    pub window: Window,
    /// Where the next entry will be read from.
    pub at: u64,
    max_entry_bytes: usize,
}

/// How many bytes are left in the block at `offset`.
fn room_at(offset: u64) -> u64 {
    BLOCK_BYTES - (offset - FIRST_ENTRY) % BLOCK_BYTES
}

impl Segment {
    pub fn new(window: Window, max_entry_bytes: usize) -> Self {
        Self {
            window,
            at: FIRST_ENTRY,
            max_entry_bytes,
        }
    }

    fn record_at(&mut self, offset: u64) -> io::Result<Option<Record>> {
        let Some(header) = self.window.array::<13>(offset)? else {
            return Ok(None);
        };
        let Some(part) = Part::of(header[0]) else {
            return Ok(None);
        };
        let size = big_endian(&header[1..5]);
        let total = match part {
            Part::Complete => size,
            _ => big_endian(&header[5..9]),
        };
        let crc = big_endian(&header[9..]);
        if size == 0 || size + HEADER_BYTES > room_at(offset) {
            return Ok(None);
        }
        let record = self.window.at(offset, (HEADER_BYTES + size) as usize)?;
        let data = &record[HEADER_BYTES as usize..];
        if data.len() as u64 != size || u64::from(crc32fast::hash(data)) != crc {
            return Ok(None);
        }
        Ok(Some(Record {
            part,
            size: size as usize,
            total: total as usize,
        }))
    }

    pub fn has_sound_start(&mut self) -> io::Result<bool> {
        Ok(self.record_at(FIRST_ENTRY)?.is_some())
    }

    fn skip_padding(&mut self) {
        if room_at(self.at) <= HEADER_BYTES {
            self.at += room_at(self.at);
        }
    }

    /// Reports the entry at `offset` as damaged, and goes on to the next record that begins one.
    fn skip_damage(&mut self, offset: u64, problem: Problem) -> io::Result<Next> {
        self.at = self.at.max(offset + 1);
        while self.at < self.window.len {
            match self.record_at(self.at)? {
                Some(record) if record.part.begins_entry() => {
                    return Ok(Next::Damage { offset, problem });
                }
                Some(record) => self.at += HEADER_BYTES + record.size as u64,
                None => self.at += 1,
            }
        }
        let problem = if problem == TOO_LARGE {
            problem
        } else {
            "the last entry is damaged or half-written"
        };
        Ok(Next::Damage { offset, problem })
    }

    /// An entry ends when it has all its bytes. One that fills its block exactly has no end record.
    pub fn next(&mut self, entry: &mut Vec<u8>) -> io::Result<Next> {
        self.skip_padding();
        let offset = self.at;
        let mut total = 0;
        if offset >= self.window.len {
            return Ok(Next::End);
        }
        entry.clear();
        loop {
            let Some(record) = self.record_at(self.at)? else {
                return self.skip_damage(offset, "an entry fails its checksum");
            };
            if entry.is_empty() {
                total = record.total;
            }
            let is_in_order = record.part.begins_entry() == entry.is_empty();
            let collected = entry.len() + record.size;
            let ends_early = record.part == Part::End && collected < total;
            if !is_in_order || collected > total || ends_early {
                return self.skip_damage(offset, "the parts of an entry do not add up");
            }
            if collected > self.max_entry_bytes {
                return self.skip_damage(offset, TOO_LARGE);
            }
            entry.extend_from_slice(self.window.at(self.at + HEADER_BYTES, record.size)?);
            self.at += HEADER_BYTES + record.size as u64;
            if collected == total {
                return Ok(Next::Entry {
                    offset,
                    number: None,
                });
            }
            self.skip_padding();
        }
    }
}

/// The five fields of an entry.
pub struct Fields<'a> {
    pub time: &'a [u8],
    pub event: &'a [u8],
    pub plugin_type: &'a [u8],
    pub plugin_id: &'a [u8],
    pub reason: &'a [u8],
}

impl<'a> Fields<'a> {
    pub fn of(mut entry: &'a [u8]) -> Option<Self> {
        let mut field = || {
            let len = big_endian(entry.split_off(..4)?) as usize;
            entry.split_off(..len)
        };
        let time = field()?;
        let event = field()?;
        let third = field()?;
        let fourth = field()?;
        let reason = field()?;
        // Logstash 6.4 to 8.7.0 wrote these two the other way round. Only an id that it generated can show that.
        let is_generated = |name: &[u8]| name.len() == 64 && name.iter().all(u8::is_ascii_hexdigit);
        let (plugin_type, plugin_id) = if is_generated(third) && !is_generated(fourth) {
            (fourth, third)
        } else {
            (third, fourth)
        };
        if !entry.is_empty() {
            return None;
        }
        Some(Self {
            time,
            event,
            plugin_type,
            plugin_id,
            reason,
        })
    }
}
