//! A dead-letter segment: a version byte, then blocks of records, which join up into entries.

use std::io;

use super::window::{Window, big_endian};
use super::{Next, Problem, TOO_LARGE};

pub const VERSION: u8 = b'1';
const BLOCK_BYTES: u64 = 32_768;
const HEADER_BYTES: u64 = 13;

/// A record that has passed its checksum.
struct Record {
    /// Complete, start, middle or end, by its first letter.
    kind: u8,
    size: usize,
    /// In a start record, the length of the entry. No checksum covers it.
    total: usize,
}

pub struct Segment {
    pub window: Window,
    pub at: u64,
    pub max_entry_bytes: usize,
}

fn room_at(offset: u64) -> u64 {
    BLOCK_BYTES - (offset - 1) % BLOCK_BYTES
}

impl Segment {
    fn record_at(&mut self, offset: u64) -> io::Result<Option<Record>> {
        let Some(header @ [kind @ (b'c' | b's' | b'm' | b'e'), ..]) =
            self.window.array::<13>(offset)?
        else {
            return Ok(None);
        };
        let size = big_endian(&header[1..5]);
        let total = big_endian(&header[5..9]);
        let crc = big_endian(&header[9..]);
        if size == 0 || size + HEADER_BYTES > room_at(offset) {
            return Ok(None);
        }
        let data =
            &self.window.at(offset, (HEADER_BYTES + size) as usize)?[HEADER_BYTES as usize..];
        let is_sound = data.len() as u64 == size && u64::from(crc32fast::hash(data)) == crc;
        Ok(is_sound.then_some(Record {
            kind,
            size: size as usize,
            total: if kind == b'c' { size } else { total } as usize,
        }))
    }

    pub fn begins_soundly(&mut self) -> io::Result<bool> {
        Ok(self.record_at(1)?.is_some())
    }

    fn skip_padding(&mut self) {
        if room_at(self.at) <= HEADER_BYTES {
            self.at += room_at(self.at);
        }
    }

    /// Gives up on the entry at `offset`, and goes on to the next record that begins one.
    fn give_up(&mut self, offset: u64, problem: Problem) -> io::Result<Next> {
        self.at = self.at.max(offset + 1);
        while self.at < self.window.len {
            match self.record_at(self.at)? {
                Some(Record {
                    kind: b'c' | b's', ..
                }) => return Ok(Next::Damage { offset, problem }),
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
                return self.give_up(offset, "an entry fails its checksum");
            };
            if entry.is_empty() {
                total = record.total;
            }
            let is_in_turn = matches!(record.kind, b'c' | b's') == entry.is_empty();
            let collected = entry.len() + record.size;
            if !is_in_turn || collected > total || (record.kind == b'e' && collected < total) {
                return self.give_up(offset, "the parts of an entry do not add up");
            }
            if collected > self.max_entry_bytes {
                return self.give_up(offset, TOO_LARGE);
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
        entry.is_empty().then_some(Self {
            time,
            event,
            plugin_type,
            plugin_id,
            reason,
        })
    }
}
