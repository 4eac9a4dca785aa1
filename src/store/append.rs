//! Adding frames to the end of a lane, inside a transaction.

use std::ops::Range;

use super::disk::{Access, BLOCK_BYTES, Folder, LARGE_WRITE_BYTES};
use super::format::VERSION;
use super::frame::{Frames, HEADER};
use super::segment::{DATA_START, Segment};
use super::state::{LaneState, Pos};
use crate::error::Result;

pub struct Appender {
    folder: Folder,
    segment_bytes: u64,
    /// The segment at the lane's end, if it has been created.
    open: Option<Segment>,
    has_new_files: bool,
}

/// Seals the lane's last segment, and moves its end to the next.
fn close(segment: &Segment, lane: &mut LaneState) -> Result<()> {
    segment.seal_at(lane.end.offset)?;
    // Synced now, so that one transaction never holds more than one file of a lane open.
    segment.file.sync()?;
    lane.end = Pos::start_of(lane.end.segment + 1);
    Ok(())
}

impl Appender {
    pub fn new(folder: Folder, lane: &mut LaneState, segment_bytes: u64) -> Result<Self> {
        let mut open = None;
        if lane.end.offset > 0 {
            open = Segment::open(&folder, lane.end.segment, Access::Write)?
                .filter(Segment::is_readable);
            // A segment holds only frames that its own version has.
            if let Some(older) = open.take_if(|segment| segment.version < VERSION) {
                close(&older, lane)?;
            } else if open.is_none() {
                // It is lost or unreadable. That is for a repair to count; new events go in a sound file.
                lane.end = Pos::start_of(lane.end.segment + 1);
            }
        }
        Ok(Self {
            folder,
            segment_bytes,
            open,
            has_new_files: false,
        })
    }

    /// Writes the frames in `range` and moves `lane`'s end past them.
    pub fn append(
        &mut self,
        frames: &mut Frames,
        range: Range<usize>,
        lane: &mut LaneState,
        last_arrival: &mut u64,
    ) -> Result<()> {
        let mut next = range.start;
        while next < range.end {
            let segment = match &mut self.open {
                Some(open) => open,
                closed => {
                    self.has_new_files = true;
                    lane.end.offset = DATA_START;
                    closed.insert(Segment::create(&self.folder, lane.end.segment)?)
                }
            };
            let first = next;
            let first_offset = lane.end.offset;
            while next < range.end {
                let bytes = frames.start_of(next)..frames.start_of(next + 1);
                let to = lane.end.offset + bytes.len() as u64;
                // An event larger than a segment gets one to itself.
                if to + HEADER > self.segment_bytes && lane.end.offset > DATA_START {
                    break;
                }
                frames.count_into(next, &mut lane.tally);
                lane.newest = lane.end;
                lane.end.offset = to;
                next += 1;
            }
            // On a journalling filesystem, a sync takes four times as long if the file's length has
            // changed. So a file of more than two blocks grows by whole blocks. If that fails, the
            // write below reports any fault that matters.
            if lane.end.offset
                > first_offset
                    .next_multiple_of(BLOCK_BYTES)
                    .max(2 * BLOCK_BYTES)
            {
                let padded = lane
                    .end
                    .offset
                    .next_multiple_of(BLOCK_BYTES)
                    .min(self.segment_bytes);
                let _ = segment
                    .file
                    .allocate(first_offset, padded.max(lane.end.offset));
            }
            let mut offset = first_offset;
            let mut unwritten = first..next;
            while !unwritten.is_empty() {
                // A piece at a time, so that the disk is at work while the next piece's headers are finished.
                let piece = frames.take_at_least(LARGE_WRITE_BYTES, &mut unwritten);
                for n in piece.clone() {
                    let arrival = frames.assign_arrival(n, last_arrival);
                    lane.in_order &= arrival > lane.last_arrival;
                    lane.last_arrival = lane.last_arrival.max(arrival);
                }
                let bytes = frames.bind_to_offset(piece, segment.salt, offset);
                segment.file.write_at(bytes, offset)?;
                offset += bytes.len() as u64;
            }
            if next < range.end {
                close(segment, lane)?;
                self.open = None;
            }
        }
        Ok(())
    }

    /// Makes what was appended durable. The commit that names it must not reach the disk before it does.
    pub fn make_durable(&self) -> Result<()> {
        if let Some(segment) = &self.open {
            segment.file.sync()?;
        }
        if self.has_new_files {
            // Syncing a new file does not make its name durable.
            self.folder.sync()?;
        }
        Ok(())
    }
}
