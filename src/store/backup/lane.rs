//! The copy of one lane: its bytes, and which of them are live frames.

use std::collections::BTreeMap;

use crate::error::{Error, Result};
use crate::event::Lane;
use crate::store::disk::{Access, Folder};
use crate::store::frame::HEADER;
use crate::store::segment::{self, DATA_START};
use crate::store::state::{REST, Removal};
use crate::store::{Pos, Scanner, Span, State, Store, quarantine, remove};

/// Looking for removed frames reads whole stretches, so they are kept short.
const MAX_STRETCH_BYTES: u64 = 256 << 10;
const MAX_WAITING_BYTES: u64 = 16 << 20;

/// Live frames with nothing between them.
#[derive(Clone, Copy)]
struct Stretch {
    span: Span,
    frames: u64,
}

pub struct LaneCopy {
    lane: Lane,
    /// The lane's end at the last pass.
    copied: Pos,
    /// In order. They hold every frame before `copied` that is still live, and perhaps some that no longer are.
    stretches: Vec<Stretch>,
    /// How much of each segment has been copied.
    lengths: BTreeMap<u64, u64>,
}

impl LaneCopy {
    pub fn new(lane: Lane) -> Self {
        Self {
            lane,
            copied: Pos::default(),
            stretches: Vec::new(),
            lengths: BTreeMap::new(),
        }
    }

    pub fn catch_up(
        &mut self,
        source: &Store,
        state: &State,
        writes: &mut Writes<'_>,
    ) -> Result<()> {
        let lane = state.lane(self.lane);
        if lane.end < self.copied {
            let queue = source.folder.path().display();
            let message = format!("the state of {queue} was replaced during the backup");
            return Err(Error::failed(message).hint("try again"));
        }
        let from = self.copied.max(lane.start);
        if from < lane.end
            && let Some(folder) = source.lane_folder(self.lane)?
        {
            self.copy_bytes(&folder, from, lane.end, writes)?;
        }
        // Only now, after the bytes were copied, does finding a frame live show that its copy is whole.
        let mut scanner = source.scan(self.lane, state)?;
        read_stretches(&mut scanner, from, lane.end, &mut self.stretches)?;
        self.copied = lane.end;
        self.strike_out_removed(&mut scanner, lane.tally.events)
    }

    fn copy_bytes(
        &mut self,
        folder: &Folder,
        from: Pos,
        to: Pos,
        writes: &mut Writes<'_>,
    ) -> Result<()> {
        for number in segment::list(folder)? {
            if number < from.segment || Pos::start_of(number) >= to {
                continue;
            }
            // One that has gone since it was listed has no live frame.
            let Some(file) = folder.open(&segment::file_name(number), Access::Read)? else {
                continue;
            };
            let first = if number == from.segment {
                from.offset
            } else {
                0
            };
            let length = if number == to.segment {
                to.offset
            } else {
                file.len()?
            };
            for (from, to) in [(0, DATA_START), (first.max(DATA_START), length)] {
                quarantine::each_part(&file, from, to, |offset, bytes| {
                    let segment = number;
                    writes.add(self.lane, Pos { segment, offset }, bytes)
                })?;
            }
            self.lengths.insert(number, length);
        }
        Ok(())
    }

    /// Reads the stretches again until no more than `live` frames are left. It begins with the oldest, since that is
    /// where most removals are.
    fn strike_out_removed(&mut self, scanner: &mut Scanner, live: u64) -> Result<()> {
        let mut held: u64 = self.stretches.iter().map(|stretch| stretch.frames).sum();
        let mut kept = Vec::with_capacity(self.stretches.len());
        // Where the scanner has got to. Going back into a gap that it has passed would read the gap again.
        let mut passed = Pos::default();
        for stretch in &self.stretches {
            if held <= live {
                kept.push(*stretch);
                continue;
            }
            let from = passed.max(stretch.span.start());
            let found = read_stretches(scanner, from, stretch.span.end(), &mut kept)?;
            held = held + found - stretch.frames;
            passed = scanner.position();
        }
        self.stretches = kept;
        Ok(())
    }

    /// Turns all that is not a live frame into gaps, and removes the segments that have none.
    pub fn finish(&self, target: &Store, state: &mut State) -> Result<()> {
        let lane = state.lane_mut(self.lane);
        if let Some(first) = self.stretches.first() {
            lane.start = lane.start.max(first.span.start());
        }
        let mut removals = Vec::new();
        let mut stretches = self.stretches.iter().peekable();
        for (&segment, &length) in &self.lengths {
            let mut remove = |from: u64, to: u64| {
                let lane = self.lane;
                removals.push(Removal {
                    span: Span {
                        lane,
                        segment,
                        from,
                        to,
                    },
                    wipe_from: from,
                    wipe_to: to,
                });
            };
            let mut at = DATA_START;
            while let Some(stretch) = stretches.next_if(|it| it.span.segment == segment) {
                if at < stretch.span.from {
                    remove(at, stretch.span.from);
                }
                at = stretch.span.to;
            }
            if at == DATA_START {
                remove(0, REST);
                continue;
            }
            let is_last = segment == lane.end.segment;
            let end = if is_last {
                length
            } else {
                length.saturating_sub(HEADER)
            };
            // Only a file that was cut short leaves less than a gap needs.
            if at + 2 * HEADER <= end {
                remove(at, end);
                at = end;
            }
            if !is_last {
                remove(at, REST);
            }
        }
        match target.lane_folder(self.lane)? {
            // This also syncs every segment but the last.
            Some(folder) => remove::apply(&folder, &removals),
            None => Ok(()),
        }
    }
}

/// Adds the live frames that begin in `from..to`, and returns their number. Damaged bytes are left out.
fn read_stretches(
    scanner: &mut Scanner,
    from: Pos,
    to: Pos,
    stretches: &mut Vec<Stretch>,
) -> Result<u64> {
    let mut frames = 0;
    scanner.seek(from, to);
    while let Some(item) = scanner.next()? {
        let Ok(frame) = item else { continue };
        let span = frame.span;
        frames += 1;
        match stretches.last_mut() {
            Some(last)
                if last.span.end() == span.start() && last.span.bytes() < MAX_STRETCH_BYTES =>
            {
                last.span.to = span.to;
                last.frames += 1;
            }
            _ => stretches.push(Stretch { span, frames: 1 }),
        }
    }
    Ok(frames)
}

/// Bytes on their way to the copy. They wait in memory, so that a short pass writes nothing while it has the lock.
pub struct Writes<'a> {
    target: &'a Store,
    progress: &'a mut dyn FnMut(u64),
    waiting: Vec<(Lane, Pos, Vec<u8>)>,
    waiting_bytes: u64,
    written_bytes: u64,
}

impl<'a> Writes<'a> {
    pub fn new(target: &'a Store, progress: &'a mut dyn FnMut(u64)) -> Self {
        Self {
            target,
            progress,
            waiting: Vec::new(),
            waiting_bytes: 0,
            written_bytes: 0,
        }
    }

    fn add(&mut self, lane: Lane, at: Pos, bytes: &[u8]) -> Result<()> {
        self.waiting.push((lane, at, bytes.to_vec()));
        self.waiting_bytes += bytes.len() as u64;
        (self.progress)(bytes.len() as u64);
        if self.waiting_bytes > MAX_WAITING_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        for parts in self
            .waiting
            .chunk_by(|a, b| (a.0, a.1.segment) == (b.0, b.1.segment))
        {
            let (lane, first, _) = &parts[0];
            let folder = self
                .target
                .folder
                .ensure_folder(segment::folder_name(*lane))?;
            let file = folder.ensure_file(&segment::file_name(first.segment))?;
            for (_, at, bytes) in parts {
                file.write_at(bytes, at.offset)?;
            }
        }
        self.waiting.clear();
        self.written_bytes += std::mem::take(&mut self.waiting_bytes);
        Ok(())
    }

    /// Returns how many bytes were written in all.
    pub fn finish(mut self) -> Result<u64> {
        self.flush()?;
        Ok(self.written_bytes)
    }
}
