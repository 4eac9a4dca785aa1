//! Frames: how one event, or one control frame between events, is laid out in a segment.

use std::ops::Range;

use super::codec::{self, MAX_PAYLOAD_BYTES, field, put};
use super::compress::{Packer, Unpacker};
use super::format;
use super::origins::Origins;
use super::state::Tally;
use crate::event::{Event, Meta, Reason};

pub const HEADER_BYTES: usize = 28;
pub const HEADER: u64 = HEADER_BYTES as u64;
/// Every header begins with this byte, which UTF-8 never contains, so a search through text is quick.
pub const MARKER: u8 = 0xF5;

/// The one flag: the payload is stored compressed.
const COMPRESSED: u8 = 1;
const FLAGS_AT: usize = 2;
const CRC_AT: usize = 24;
const NUMBER_AT: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Header {
    Event {
        meta_bytes: u32,
        payload_bytes: u32,
        arrival: u64,
        body_crc: u32,
        is_compressed: bool,
    },
    /// The first bytes of `bytes` that hold nothing.
    Gap { bytes: u64 },
    /// The last bytes of a gap. It lets a removal find the gap before it, and tells a reader that it is inside one.
    GapEnd { bytes: u64 },
    /// The end of a full segment.
    Seal,
}

/// Ties a header to its place, so that neither a frame inside a payload nor a run of zeros passes for one.
#[inline]
fn checksum(header: &[u8], salt: u32, offset: u64) -> u32 {
    crc32fast::hash(&header[..CRC_AT]) ^ salt ^ offset as u32
}

impl Header {
    fn without_checksum(self) -> [u8; HEADER_BYTES] {
        let (kind, meta_bytes, payload_bytes, number, body_crc) = match self {
            Self::Event {
                meta_bytes,
                payload_bytes,
                arrival,
                body_crc,
                ..
            } => (b'E', meta_bytes, payload_bytes, arrival, body_crc),
            Self::Gap { bytes } => (b'G', 0, 0, bytes, 0),
            Self::GapEnd { bytes } => (b'g', 0, 0, bytes, 0),
            Self::Seal => (b'S', 0, 0, 0, 0),
        };
        let mut header = [0; HEADER_BYTES];
        put(&mut header, 0, [MARKER, kind]);
        if let Self::Event {
            is_compressed: true,
            ..
        } = self
        {
            header[FLAGS_AT] = COMPRESSED;
        }
        put(&mut header, 4, meta_bytes.to_le_bytes());
        put(&mut header, 8, payload_bytes.to_le_bytes());
        put(&mut header, NUMBER_AT, number.to_le_bytes());
        put(&mut header, 20, body_crc.to_le_bytes());
        header
    }

    pub fn encode(self, salt: u32, offset: u64) -> [u8; HEADER_BYTES] {
        let mut header = self.without_checksum();
        bind_to_offset(&mut header, salt, offset);
        header
    }

    #[inline]
    pub fn decode(bytes: &[u8], salt: u32, offset: u64) -> Option<Self> {
        let header: &[u8; HEADER_BYTES] = bytes.first_chunk()?;
        let word = |at: usize| u32::from_le_bytes(field(header, at));
        let flags = u16::from_le_bytes(field(header, FLAGS_AT));
        if header[0] != MARKER
            || flags > u16::from(COMPRESSED)
            || word(CRC_AT) != checksum(header, salt, offset)
        {
            return None;
        }
        let number = u64::from_le_bytes(field(header, NUMBER_AT));
        let is_gap_size = (2 * HEADER..=u64::from(u32::MAX)).contains(&number);
        match header[1] {
            b'E' if word(4) as usize <= codec::MAX_DECODED_BYTES
                && u64::from(word(8)) <= MAX_PAYLOAD_BYTES =>
            {
                Some(Self::Event {
                    meta_bytes: word(4),
                    payload_bytes: word(8),
                    arrival: number,
                    body_crc: word(20),
                    is_compressed: flags != 0,
                })
            }
            b'G' if is_gap_size => Some(Self::Gap { bytes: number }),
            b'g' if is_gap_size => Some(Self::GapEnd { bytes: number }),
            b'S' => Some(Self::Seal),
            _ => None,
        }
    }
}

/// The size of the event's frame that `bytes` begin with, going by a header that is not checked.
#[inline]
pub fn claimed_event_bytes(bytes: &[u8]) -> Option<usize> {
    let header: &[u8; HEADER_BYTES] = bytes.first_chunk()?;
    if header[..2] != [MARKER, b'E'] {
        return None;
    }
    let word = |at: usize| u32::from_le_bytes(field(header, at)) as usize;
    Some(HEADER_BYTES + word(4) + word(8))
}

/// Writes the header's checksum, which holds only for this offset of this segment.
#[inline]
pub fn bind_to_offset(frame: &mut [u8], salt: u32, offset: u64) {
    put(frame, CRC_AT, checksum(frame, salt, offset).to_le_bytes());
}

/// Events encoded back to back. The costly part is done here, before any lock is taken.
#[derive(Clone, Debug, Default)]
pub struct Frames {
    pub(super) bytes: Vec<u8>,
    index: Vec<Indexed>,
    /// How many of the frames, from the first on, `compress` has dealt with.
    compressed: usize,
    /// Set if `prepare` made them. The events of one input are stored all or none.
    pub origins: Option<Origins>,
}

/// Where a frame ends, and what decides its lane.
#[derive(Clone, Copy, Debug)]
struct Indexed {
    end: usize,
    died_of: Option<Reason>,
    is_scheduled: bool,
}

/// The parts of a frame that this process encoded.
struct Parts<'a> {
    arrival: u64,
    meta: &'a [u8],
    payload: &'a [u8],
    is_compressed: bool,
}

impl Frames {
    pub fn push(&mut self, arrival: u64, meta: &Meta, payload: &[u8]) {
        let start = self.begin_frame();
        format::meta::encode_into(meta, &mut self.bytes);
        self.end_frame(start, arrival, payload, false);
        self.index.push(Indexed {
            end: self.bytes.len(),
            died_of: meta.died_of,
            is_scheduled: meta.is_scheduled(),
        });
    }

    /// Leaves room for a header. The metadata goes after it.
    #[inline]
    fn begin_frame(&mut self) -> usize {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(&[0; HEADER_BYTES]);
        start
    }

    #[inline]
    fn end_frame(&mut self, start: usize, arrival: u64, payload: &[u8], is_compressed: bool) {
        let body = start + HEADER_BYTES;
        let meta_bytes = self.bytes.len() - body;
        // Whoever builds an event bounds its parts. Storing one that cannot be read back would lose it.
        assert!(
            meta_bytes <= codec::MAX_DECODED_BYTES / 2 && payload.len() as u64 <= MAX_PAYLOAD_BYTES
        );
        self.bytes.extend_from_slice(payload);
        let header = Header::Event {
            meta_bytes: meta_bytes as u32,
            payload_bytes: payload.len() as u32,
            arrival,
            body_crc: crc32fast::hash(&self.bytes[body..]),
            is_compressed,
        };
        put(&mut self.bytes, start, header.without_checksum());
    }

    /// Compresses each payload that gets smaller by it.
    pub(super) fn compress(&mut self) {
        if self.compressed == self.len() {
            return;
        }
        let mut plain = std::mem::take(self);
        self.origins = plain.origins.take();
        let mut packer = Packer::default();
        for n in 0..plain.len() {
            let parts = plain.parts(n);
            let mut packed = None;
            if n >= plain.compressed && !parts.is_compressed {
                packed = packer.pack(parts.payload);
            }
            let start = self.begin_frame();
            self.bytes.extend_from_slice(parts.meta);
            match packed {
                Some(packed) => self.end_frame(start, parts.arrival, packed, true),
                None => self.end_frame(start, parts.arrival, parts.payload, parts.is_compressed),
            }
            self.index.push(Indexed {
                end: self.bytes.len(),
                ..plain.index[n]
            });
        }
        self.compressed = self.len();
    }

    fn parts(&self, n: usize) -> Parts<'_> {
        let frame = &self.bytes[self.start_of(n)..self.index[n].end];
        let meta_bytes = u32::from_le_bytes(field(frame, 4)) as usize;
        let (meta, payload) = frame[HEADER_BYTES..].split_at(meta_bytes);
        Parts {
            arrival: u64::from_le_bytes(field(frame, NUMBER_AT)),
            meta,
            payload,
            is_compressed: frame[FLAGS_AT] == COMPRESSED,
        }
    }

    /// A copy of the frames with these numbers.
    pub fn select(&self, numbers: &[usize]) -> Self {
        let mut selected = Self {
            origins: self.origins.as_ref().map(|it| it.select(numbers)),
            ..Self::default()
        };
        for &n in numbers {
            let frame = &self.bytes[self.start_of(n)..self.index[n].end];
            selected.bytes.extend_from_slice(frame);
            selected.index.push(Indexed {
                end: selected.bytes.len(),
                ..self.index[n]
            });
            selected.compressed += usize::from(n < self.compressed);
        }
        selected
    }

    /// Adds frame `n` of `other`, which has not been appended to any lane.
    pub fn push_from(&mut self, other: &Self, n: usize) {
        let frame = &other.bytes[other.start_of(n)..other.index[n].end];
        self.bytes.extend_from_slice(frame);
        self.index.push(Indexed {
            end: self.bytes.len(),
            ..other.index[n]
        });
    }

    /// Gives a new event the next arrival number. A moved event keeps its own.
    #[inline]
    pub(super) fn assign_arrival(&mut self, n: usize, last_arrival: &mut u64) -> u64 {
        let at = self.start_of(n) + NUMBER_AT;
        if field::<8>(&self.bytes, at) == [0; 8] {
            *last_arrival += 1;
            put(&mut self.bytes, at, last_arrival.to_le_bytes());
        }
        u64::from_le_bytes(field(&self.bytes, at))
    }

    /// Makes these frames ready to be written at `offset`, and returns their bytes.
    pub(super) fn bind_to_offset(&mut self, range: Range<usize>, salt: u32, offset: u64) -> &[u8] {
        let first_byte = self.start_of(range.start);
        for n in range.clone() {
            let start = self.start_of(n);
            let own_offset = offset + (start - first_byte) as u64;
            bind_to_offset(&mut self.bytes[start..], salt, own_offset);
        }
        &self.bytes[first_byte..self.start_of(range.end)]
    }

    /// Takes frames off the front of `range` until they make up this many bytes, or it is empty.
    pub(super) fn take_at_least(&self, bytes: usize, range: &mut Range<usize>) -> Range<usize> {
        let wanted_end = self.start_of(range.start) + bytes;
        let short = self.index[range.clone()].partition_point(|frame| frame.end < wanted_end);
        let taken = range.start..range.end.min(range.start + short + 1);
        range.start = taken.end;
        taken
    }

    /// Makes them new events again, after a transaction that gave them arrival numbers has failed.
    pub fn forget_arrivals(&mut self) {
        for n in 0..self.len() {
            let at = self.start_of(n) + NUMBER_AT;
            put(&mut self.bytes, at, [0; 8]);
        }
    }

    pub fn push_event(&mut self, event: &Event) {
        self.push(event.arrival, &event.meta, &event.payload);
    }

    pub fn len(&self) -> usize {
        self.index.len()
    }

    pub fn is_empty(&self) -> bool {
        self.index.is_empty()
    }

    pub fn clear(&mut self) {
        self.truncate(0);
    }

    pub fn truncate(&mut self, count: usize) {
        self.bytes.truncate(self.start_of(count));
        self.index.truncate(count);
        self.compressed = self.compressed.min(count);
    }

    /// Where frame `n` begins, which is also the size of the `n` frames before it.
    pub fn start_of(&self, n: usize) -> usize {
        n.checked_sub(1).map_or(0, |before| self.index[before].end)
    }

    /// The size of frame `n`.
    pub fn bytes_of(&self, n: usize) -> u64 {
        (self.index[n].end - self.start_of(n)) as u64
    }

    pub fn byte_len(&self) -> usize {
        self.bytes.len()
    }

    pub fn died_of(&self, n: usize) -> Option<Reason> {
        self.index[n].died_of
    }

    pub fn is_scheduled(&self, n: usize) -> bool {
        self.index[n].is_scheduled
    }

    pub(super) fn count_into(&self, n: usize, tally: &mut Tally) {
        tally.add(self.bytes_of(n), self.died_of(n));
    }

    pub fn meta(&self, n: usize) -> Meta {
        format::meta::decode(self.parts(n).meta).expect("we encoded it")
    }

    /// Event `n` as it was pushed, before it had an arrival number.
    pub fn event(&self, n: usize) -> Event {
        let parts = self.parts(n);
        let payload = if parts.is_compressed {
            let mut unpacker = Unpacker::default();
            unpacker.unpack(parts.payload).expect("we compressed it");
            unpacker.payload
        } else {
            parts.payload.to_vec()
        };
        Event {
            arrival: 0,
            meta: self.meta(n),
            payload,
        }
    }

    pub fn id(&self, n: usize) -> crate::event::Id {
        crate::event::Id(field(&self.bytes, self.start_of(n) + HEADER_BYTES))
    }
}
