//! Reading a lane without a lock.
//!
//! Committed bytes change only while the newest state lists their removal. So bytes that do not check out are damage
//! if the lane's epoch was the same before and after they were read, and otherwise they are read again.

use std::fmt;
use std::path::PathBuf;

use super::compress::Unpacker;
use super::disk::{Access, Folder};
use super::frame::{self, HEADER, HEADER_BYTES, Header, MARKER};
use super::segment::{self, COPY_BYTES, DATA_START, Segment};
use super::state::{Pos, REST, Span, State};
use super::window::Window;
use super::{Store, codec, format};
use crate::error::Result;
use crate::event::{Event, Format, Id, Lane, Meta, Time};

/// An event and where it lies.
#[derive(Clone, Debug)]
pub struct Stored {
    pub span: Span,
    /// Boxed, because the forwarder moves each of these many times.
    pub event: Box<Event>,
}

impl Stored {
    /// Its size in memory, near enough. That is more than on the disk if it is stored compressed.
    pub fn bytes(&self) -> u64 {
        self.span.bytes().max(self.event.payload.len() as u64)
    }
}

/// An event that has passed its checksums, still in the scanner's buffer.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    pub span: Span,
    pub arrival: u64,
    pub payload: &'a [u8],
    meta: &'a [u8],
    segment: &'a Segment,
}

impl Frame<'_> {
    #[cold]
    fn undecodable(&self) -> Damage {
        let path = self.segment.file.path().to_owned();
        Damage {
            span: self.span,
            path,
            problem: "an event's metadata cannot be decoded",
        }
    }

    #[inline]
    pub fn meta(&self) -> std::result::Result<Meta, Damage> {
        format::meta::decode(self.meta).ok_or_else(|| self.undecodable())
    }

    /// The first fields of the metadata, without the cost of the rest.
    #[inline]
    pub fn id_and_format(&self) -> std::result::Result<(Id, Format), Damage> {
        let ((id, _, format), _) = codec::decode_prefix::<(Id, Time, Format)>(self.meta)
            .ok_or_else(|| self.undecodable())?;
        Ok((id, format))
    }

    pub fn to_stored(self) -> std::result::Result<Stored, Damage> {
        let event = Event {
            arrival: self.arrival,
            meta: self.meta()?,
            payload: self.payload.to_vec(),
        };
        Ok(Stored {
            span: self.span,
            event: Box::new(event),
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    pub span: Span,
    pub path: PathBuf,
    pub problem: &'static str,
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} is damaged at offset {}: {}",
            self.path.display(),
            self.span.from,
            self.problem
        )
    }
}

pub type Scanned<T> = std::result::Result<T, Damage>;

/// How much of an event's frame is read and checked.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Depth {
    Header,
    Body,
}

enum ScanStep {
    Event {
        meta_bytes: usize,
        frame_bytes: usize,
        arrival: u64,
        is_compressed: bool,
    },
    /// The position moved, and there is nothing to report.
    Moved,
    /// Bytes up to this offset do not check out.
    Suspect(u64, &'static str),
    End,
}

pub struct Scanner {
    store: Store,
    lane: Lane,
    folder: Option<Folder>,
    at: Pos,
    /// The lane's committed end when the scan began.
    end: Pos,
    /// No frame that begins here or later is returned.
    stop: Pos,
    start: Pos,
    epoch: u64,
    removals: Vec<Span>,
    /// The open segment, and how much of it may be read.
    segment: Option<(Segment, u64)>,
    /// Segment numbers, listed only once one turns out to be missing.
    listing: Option<Vec<u64>>,
    /// How many more segment numbers may be tried before the folder is listed instead.
    probes_left: u64,
    window: Window,
    unpacker: Unpacker,
    checks_gaps: bool,
}

impl Scanner {
    pub(super) fn new(store: &Store, lane: Lane, state: &State) -> Result<Self> {
        let end = state.lane(lane).end;
        let mut scanner = Self {
            store: store.clone(),
            lane,
            folder: store.lane_folder(lane)?,
            at: Pos::default(),
            end,
            stop: end,
            start: Pos::default(),
            epoch: 0,
            removals: Vec::new(),
            segment: None,
            listing: None,
            probes_left: state.count(lane),
            window: Window::default(),
            unpacker: Unpacker::default(),
            checks_gaps: false,
        };
        scanner.refresh(state);
        Ok(scanner)
    }

    /// Also reads the gaps, to see that they hold nothing.
    pub fn checking_gaps(self) -> Self {
        Self {
            checks_gaps: true,
            ..self
        }
    }

    /// Takes in what has been removed since the scan began, and drops whatever was read before then.
    pub fn refresh(&mut self, state: &State) {
        self.start = state.lane(self.lane).start;
        self.epoch = state.lane(self.lane).epoch;
        self.removals = state
            .removals
            .iter()
            .map(|gone| gone.span)
            .filter(|span| span.lane == self.lane)
            .collect();
        self.removals.sort_unstable();
        self.segment = None;
        self.window.forget();
    }

    /// Limits the scan to the frames that begin in `from..to`. `from` is, or once was, the start of a frame.
    pub fn seek(&mut self, from: Pos, to: Pos) {
        if !self.window.reaches(from.offset) {
            self.window.forget();
        }
        self.at = from;
        self.stop = to.min(self.end);
    }

    /// Where the next frame will be looked for. There is no live event between the last one and this.
    pub fn position(&self) -> Pos {
        self.at
    }

    /// The size of the next frame, from its header alone. `None` at the end, or if that is unreadable.
    #[inline]
    pub fn peek_bytes(&mut self) -> Result<Option<usize>> {
        // Usually the frame is in memory already. Its header is checked when it is read.
        if self.window.reaches(self.at.offset) {
            let loaded = self.window.loaded_from(self.at.offset);
            if let Some(bytes) = frame::claimed_event_bytes(loaded)
                && bytes <= loaded.len()
            {
                return Ok(Some(bytes));
            }
        }
        loop {
            match self.step(Depth::Header)? {
                ScanStep::Event { frame_bytes, .. } => return Ok(Some(frame_bytes)),
                ScanStep::Moved => {}
                ScanStep::Suspect(..) | ScanStep::End => return Ok(None),
            }
        }
    }

    pub fn next(&mut self) -> Result<Option<Scanned<Frame<'_>>>> {
        let mut is_second_look = false;
        loop {
            let step = self.step(Depth::Body)?;
            let Pos { segment, offset } = self.at;
            let span_to = |to: u64| Span {
                lane: self.lane,
                segment,
                from: offset,
                to,
            };
            match step {
                ScanStep::End => return Ok(None),
                ScanStep::Moved => {}
                ScanStep::Event {
                    meta_bytes,
                    frame_bytes,
                    arrival,
                    is_compressed,
                } => {
                    let span = span_to(offset + frame_bytes as u64);
                    self.at.offset = span.to;
                    let frame = &self.window.loaded_from(offset)[..frame_bytes];
                    let (meta, mut payload) = frame[HEADER_BYTES..].split_at(meta_bytes);
                    if is_compressed {
                        payload = &self.unpacker.payload;
                    }
                    let (segment, _) = self
                        .segment
                        .as_ref()
                        .expect("the frame was just read from it");
                    return Ok(Some(Ok(Frame {
                        span,
                        arrival,
                        payload,
                        meta,
                        segment,
                    })));
                }
                ScanStep::Suspect(to, problem) => {
                    let span = span_to(to);
                    let now = self.store.read_state()?;
                    match now
                        .filter(|now| !is_second_look || now.lane(self.lane).epoch != self.epoch)
                    {
                        Some(now) => self.refresh(&now),
                        None => {
                            self.at.offset = to;
                            let (segment, _) = self
                                .segment
                                .as_ref()
                                .expect("the bytes were just read from it");
                            return Ok(Some(Err(Damage {
                                span,
                                path: segment.file.path().to_owned(),
                                problem,
                            })));
                        }
                    }
                    is_second_look = true;
                }
            }
        }
    }

    pub fn next_stored(&mut self) -> Result<Option<Scanned<Stored>>> {
        Ok(self.next()?.map(|item| item.and_then(Frame::to_stored)))
    }

    #[inline]
    fn step(&mut self, depth: Depth) -> Result<ScanStep> {
        // The segment's header is before the lane's start, but it is checked all the same.
        if self.at < self.start
            && (self.at.segment < self.start.segment || self.at.offset >= DATA_START)
        {
            self.at = if self.at.segment < self.start.segment {
                Pos::start_of(self.start.segment)
            } else {
                self.start
            };
        }
        if self.at >= self.stop || self.start >= self.stop {
            return Ok(ScanStep::End);
        }
        let next_removal = self
            .removals
            .get(self.removals.partition_point(|span| span.end() <= self.at))
            .copied();
        if let Some(removal) = next_removal.filter(|span| span.start() <= self.at) {
            self.at = removal.end();
            return Ok(ScanStep::Moved);
        }
        if self.at.offset == REST {
            self.at = Pos::start_of(self.at.segment + 1);
            return Ok(ScanStep::Moved);
        }
        let Some((segment, limit)) = self
            .segment
            .as_ref()
            .filter(|(open, _)| open.number == self.at.segment)
        else {
            return self.open_segment();
        };
        let offset = self.at.offset;
        let limit = *limit;
        if !segment.is_readable() {
            self.at.offset = 0;
            return Ok(ScanStep::Suspect(
                REST,
                "both copies of the segment's header are unreadable",
            ));
        }
        if offset < DATA_START {
            if !segment.sound_copies[(offset / COPY_BYTES) as usize] {
                return Ok(ScanStep::Suspect(
                    offset + COPY_BYTES,
                    "one copy of the segment's header is unreadable",
                ));
            }
            self.at.offset += COPY_BYTES;
            return Ok(ScanStep::Moved);
        }
        match Header::decode(
            self.window.at(segment, offset, HEADER_BYTES, limit)?,
            segment.salt,
            offset,
        ) {
            Some(Header::Event {
                meta_bytes,
                payload_bytes,
                arrival,
                body_crc,
                is_compressed,
            }) => {
                let frame_bytes = HEADER_BYTES + meta_bytes as usize + payload_bytes as usize;
                let to = offset + frame_bytes as u64;
                let event = ScanStep::Event {
                    meta_bytes: meta_bytes as usize,
                    frame_bytes,
                    arrival,
                    is_compressed,
                };
                if depth == Depth::Header {
                    return Ok(event);
                }
                if to <= limit
                    && let Some(frame) = self
                        .window
                        .at(segment, offset, frame_bytes, limit)?
                        .get(..frame_bytes)
                {
                    if crc32fast::hash(&frame[HEADER_BYTES..]) != body_crc {
                        return Ok(ScanStep::Suspect(to, "an event fails its checksum"));
                    }
                    let payload = &frame[HEADER_BYTES + meta_bytes as usize..];
                    if is_compressed && self.unpacker.unpack(payload).is_none() {
                        return Ok(ScanStep::Suspect(to, "an event cannot be decompressed"));
                    }
                    return Ok(event);
                }
            }
            Some(Header::Gap { bytes }) if offset + bytes <= limit => return self.pass_gap(bytes),
            Some(Header::Seal) if self.at.segment < self.end.segment => {
                self.at.offset = REST;
                return Ok(ScanStep::Moved);
            }
            _ => {}
        }
        let is_ahead = |span: &Span| span.segment == self.at.segment && span.start() < self.end;
        self.resynchronise(next_removal.filter(is_ahead).map(|span| span.from))
    }

    fn open_segment(&mut self) -> Result<ScanStep> {
        let Some(folder) = &self.folder else {
            return Ok(ScanStep::End);
        };
        self.window.clear();
        self.segment = None;
        let number = self.at.segment;
        let is_listed = self
            .listing
            .as_ref()
            .is_none_or(|known| known.binary_search(&number).is_ok());
        if is_listed && let Some(segment) = Segment::open(folder, number, Access::Read)? {
            let len = segment.file.len()?;
            let limit = if number == self.end.segment {
                len.min(self.end.offset)
            } else {
                len
            };
            self.segment = Some((segment, limit));
            return Ok(ScanStep::Moved);
        }
        // Emptied segments are unlinked. One that vanished with events in it shows in the lane's count.
        let last = self.end.segment;
        if let Some(next) = segment::probe_after(folder, number, last, &mut self.probes_left)? {
            self.at = Pos::start_of(next);
            return Ok(ScanStep::Moved);
        }
        let known = match &mut self.listing {
            Some(known) => known,
            unlisted => unlisted.insert(segment::list(folder)?),
        };
        self.at = known
            .get(known.partition_point(|n| *n <= number))
            .map_or(self.stop, |next| Pos::start_of(*next));
        Ok(ScanStep::Moved)
    }

    fn pass_gap(&mut self, bytes: u64) -> Result<ScanStep> {
        let (segment, limit) = self.segment.as_ref().expect("a gap was just read from it");
        let to = self.at.offset + bytes;
        let tail = self.at.offset + bytes - HEADER;
        if self.checks_gaps {
            let mut at = self.at.offset + HEADER;
            let mut is_empty = segment.header_at(tail)? == Some(Header::GapEnd { bytes });
            while is_empty && at < tail {
                let part = self.window.at(segment, at, 1, *limit)?;
                let part = &part[..part.len().min((tail - at) as usize)];
                is_empty = !part.is_empty() && part.iter().fold(0, |all, byte| all | byte) == 0;
                at += part.len() as u64;
            }
            if !is_empty {
                return Ok(ScanStep::Suspect(to, "space that should be empty is not"));
            }
        }
        self.at.offset = to;
        Ok(ScanStep::Moved)
    }

    /// Looks for the next sound header after one that is not, giving up where a listed removal begins.
    fn resynchronise(&mut self, removal_from: Option<u64>) -> Result<ScanStep> {
        const PROBLEM: &str = "no frame can be read there";
        let (segment, limit) = self
            .segment
            .as_ref()
            .expect("a header was just read from it");
        let lost_at = self.at.offset;
        let give_up_at = removal_from.map_or(*limit, |from| from.min(*limit));
        let mut at = lost_at + 1;
        while at < give_up_at {
            let bytes = self.window.at(segment, at, HEADER_BYTES, *limit)?;
            match (
                memchr::memchr(MARKER, bytes),
                Header::decode(bytes, segment.salt, at),
            ) {
                _ if bytes.is_empty() => break,
                (None, _) => at += bytes.len() as u64,
                (Some(ahead), None) => at += ahead.max(1) as u64,
                // The frame that began here has been merged into a gap since its position was noted.
                (_, Some(Header::GapEnd { bytes })) if at + HEADER < lost_at + bytes => {
                    self.at.offset = at + HEADER;
                    return Ok(ScanStep::Moved);
                }
                (_, Some(Header::GapEnd { .. })) => {
                    return Ok(ScanStep::Suspect(at + HEADER, PROBLEM));
                }
                (_, Some(_)) => return Ok(ScanStep::Suspect(at, PROBLEM)),
            }
        }
        let is_last = self.at.segment == self.end.segment;
        // A gap that has grown past the end we know of has its `GapEnd` there too.
        if is_last && removal_from.is_none() && self.has_gap_grown_past_end()? {
            return Ok(ScanStep::End);
        }
        let to = removal_from
            .unwrap_or(REST)
            .min(if is_last { self.end.offset } else { REST });
        let is_short = if is_last {
            *limit < to
        } else {
            lost_at + HEADER > *limit
        };
        if is_short && removal_from.is_none() {
            return Ok(ScanStep::Suspect(to, "the file has been cut short"));
        }
        Ok(ScanStep::Suspect(to, PROBLEM))
    }

    /// Whether the current position lies in a gap that ends past this scan's end, as a newer state would show.
    fn has_gap_grown_past_end(&self) -> Result<bool> {
        let Some(now) = self
            .store
            .read_state()?
            .filter(|now| now.lane(self.lane).end > self.end)
        else {
            return Ok(false);
        };
        let mut newer = Self::new(&self.store, self.lane, &now)?;
        newer.seek(self.at, self.end);
        Ok(newer.next()?.is_none())
    }
}
