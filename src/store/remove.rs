//! Taking frames out of a lane: planned before the commit, applied after it.
//!
//! | Where the run is                | What is done                                           |
//! |---------------------------------|--------------------------------------------------------|
//! | all that is left in its segment | the segment is unlinked                                |
//! | at the lane's start, delivered  | the start moves, and no byte is written                |
//! | anywhere else, or to be erased  | it becomes a gap, merged with the gaps on either side  |
//! | damage that runs to a file's end| the segment is sealed where the damage begins          |

use super::disk::{Access, BLOCK_BYTES, Folder};
use super::frame::{HEADER, Header};
use super::segment::{self, DATA_START, Segment};
use super::state::{LaneState, MAX_REMOVALS, Pos, REST, Removal, Span};
use crate::error::Result;
use crate::event::Lane;

/// Adjacent frames that a transaction takes out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stretch {
    pub span: Span,
    /// Whether the bytes must go even at the start of the lane, so that a later purge leaves no copy.
    pub erase: bool,
}

pub struct Planner<'a> {
    pub folder: &'a Folder,
    pub lane: Lane,
    pub state: &'a mut LaneState,
    pub removals: &'a mut Vec<Removal>,
    pub open: Option<Segment>,
}

impl Planner<'_> {
    /// Lists the removals for `runs`, which are in order, and moves the lane's start and end to suit.
    pub fn plan(&mut self, runs: &[Stretch]) -> Result<()> {
        self.state.epoch += 1;
        self.skip_to_first_frame()?;
        for (removal, erase) in self.merge_with_gaps(runs)? {
            let span = removal.span;
            let is_first = span.start() <= self.state.start;
            if (is_first || span.from <= DATA_START) && self.ends_segment(span)? {
                self.unlink(span.segment);
            } else if erase || !is_first {
                self.removals.push(removal);
            }
            if is_first {
                self.state.start = self.state.start.max(span.end());
                self.skip_to_first_frame()?;
            }
        }
        Ok(())
    }

    fn segment(&mut self, number: u64) -> Result<Option<&Segment>> {
        if self.open.as_ref().is_none_or(|open| open.number != number) {
            self.open = Segment::open(self.folder, number, Access::Read)?;
        }
        Ok(self.open.as_ref())
    }

    /// The committed header at `at`, if there is a sound one.
    fn header_at(&mut self, at: Pos) -> Result<Option<Header>> {
        if at >= self.state.end || at.offset == REST {
            return Ok(None);
        }
        self.segment(at.segment)?
            .map_or(Ok(None), |segment| segment.header_at(at.offset))
    }

    fn ends_segment(&mut self, span: Span) -> Result<bool> {
        Ok(span.to == REST
            || span.end() == self.state.end
            || self.header_at(span.end())? == Some(Header::Seal))
    }

    fn merge_with_gaps(&mut self, runs: &[Stretch]) -> Result<Vec<(Removal, bool)>> {
        let mut merged: Vec<(Removal, bool)> = Vec::with_capacity(runs.len());
        for run in runs {
            let mut span = run.span;
            if let Some(segment) = self.segment(span.segment)? {
                span.from = segment.gap_before(span.from)?;
            }
            if let Some(Header::Gap { bytes }) = self.header_at(span.end())? {
                span.to += bytes;
            }
            match merged.last_mut() {
                Some((last, erase))
                    if last.span.in_segment_of(span) && last.span.to >= span.from =>
                {
                    last.span.to = last.span.to.max(span.to);
                    last.wipe_to = run.span.to;
                    *erase |= run.erase;
                }
                _ => merged.push((
                    Removal {
                        span,
                        wipe_from: run.span.from,
                        wipe_to: run.span.to,
                    },
                    run.erase,
                )),
            }
        }
        Ok(merged)
    }

    fn unlink(&mut self, segment: u64) {
        let span = Span {
            lane: self.lane,
            segment,
            from: 0,
            to: REST,
        };
        while self
            .removals
            .last()
            .is_some_and(|last| last.span.in_segment_of(span))
        {
            self.removals.pop();
        }
        self.removals.push(Removal {
            span,
            wipe_from: 0,
            wipe_to: 0,
        });
        if segment == self.state.end.segment {
            self.state.end = Pos::start_of(segment + 1);
        }
        if segment == self.state.start.segment {
            self.state.start = Pos::start_of(segment + 1);
        }
    }

    /// Moves the start over gaps and finished segments, so that the next removal can tell if it is at the start.
    fn skip_to_first_frame(&mut self) -> Result<()> {
        while self.state.start < self.state.end {
            let number = self.state.start.segment;
            if self.segment(number)?.is_none() {
                let last = self.state.end.segment;
                let mut tries = self.state.tally.events + MAX_REMOVALS as u64;
                let mut next = segment::probe_after(self.folder, number, last, &mut tries)?;
                if next.is_none() {
                    next = segment::list(self.folder)?
                        .into_iter()
                        .find(|n| *n > number);
                }
                self.state.start = next.map_or(self.state.end, Pos::start_of);
                continue;
            }
            self.state.start.offset = self.state.start.offset.max(DATA_START);
            match self.header_at(self.state.start)? {
                Some(Header::Gap { bytes }) => self.state.start.offset += bytes,
                Some(Header::Seal) => self.unlink(number),
                _ => return Ok(()),
            }
        }
        if self.state.end.offset > 0 {
            self.unlink(self.state.end.segment);
        }
        self.state.start = self.state.end;
        self.state.in_order = true;
        self.state.last_arrival = 0;
        Ok(())
    }
}

/// Carries out one lane's listed removals, durably. Doing it again, after a crash, does no harm.
pub fn apply(folder: &Folder, removals: &[Removal]) -> Result<()> {
    let mut has_unlinked = false;
    for group in removals.chunk_by(|a, b| a.span.segment == b.span.segment) {
        let number = group[0].span.segment;
        if group.iter().any(|removal| removal.span.from == 0) {
            folder.remove(&segment::file_name(number))?;
            has_unlinked = true;
        } else if let Some(segment) =
            Segment::open(folder, number, Access::Write)?.filter(Segment::is_readable)
        {
            for removal in group {
                if removal.span.to == REST {
                    segment.seal_at(removal.span.from)?
                } else {
                    make_gap(&segment, removal)?
                }
            }
            // The next commit forgets these removals. Were they not durable by then, the events would come back.
            segment.file.sync()?;
        }
    }
    if has_unlinked {
        // Likewise: a segment in the middle of a lane that came back would bring its events with it.
        folder.sync()?;
    }
    Ok(())
}

fn make_gap(segment: &Segment, removal: &Removal) -> Result<()> {
    let Span { from, to, .. } = removal.span;
    // The headers of the neighbouring gaps are wiped too.
    let wipe_from = removal.wipe_from.saturating_sub(HEADER).max(from);
    let wipe_to = removal.wipe_to.saturating_add(HEADER).min(to);
    let block_below = |offset: u64| offset - offset % BLOCK_BYTES;
    let hole_from = (from + HEADER)
        .next_multiple_of(BLOCK_BYTES)
        .max(block_below(wipe_from));
    let hole_to = block_below(to - HEADER).min(wipe_to.next_multiple_of(BLOCK_BYTES));
    // Not every filesystem can punch holes. Zeros keep every promise but that of giving the space back early.
    if hole_from < hole_to && segment.file.punch(hole_from, hole_to).is_ok() {
        segment.file.write_zeros(wipe_from, hole_from)?;
        segment.file.write_zeros(hole_to, wipe_to)?;
    } else {
        segment.file.write_zeros(wipe_from, wipe_to)?;
    }
    segment.write_control_frame(Header::GapEnd { bytes: to - from }, to - HEADER)?;
    segment.write_control_frame(Header::Gap { bytes: to - from }, from)
}
