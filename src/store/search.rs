//! Looking at or near a position, without reading the lane up to it.

use super::disk::Access;
use super::frame::Header;
use super::segment::{self, DATA_START};
use super::state::{Pos, Span, State};
use super::{Store, Stored};
use crate::error::Result;
use crate::event::Lane;

const FIRST_STEP_BYTES: u64 = 2 << 10;

impl Store {
    /// Keeps those of `events` that are still in their lane. After an error it keeps them all.
    pub fn retain_live<T>(
        &self,
        state: &State,
        events: &mut Vec<T>,
        span_of: impl Fn(&T) -> Span,
    ) -> Result<()> {
        let spans: Vec<Span> = events.iter().map(span_of).collect();
        let mut live = Vec::with_capacity(spans.len());
        for group in spans.chunk_by(|a, b| a.in_segment_of(*b)) {
            let lane = group[0].lane;
            let start = state.lane(lane).start;
            let segment = self.segment(lane, group[0].segment, Access::Read)?;
            for span in group {
                let is_listed = state.removals.iter().any(|gone| gone.span.contains(*span));
                let header = match &segment {
                    Some(segment) if span.start() >= start && !is_listed => {
                        segment.header_at(span.from)?
                    }
                    _ => None,
                };
                live.push(matches!(header, Some(Header::Event { .. })));
            }
        }
        let mut live = live.into_iter();
        events.retain(|_| live.next() == Some(true));
        Ok(())
    }

    /// The last event of the lane that begins before `before`.
    pub fn event_before(&self, lane: Lane, state: &State, before: Pos) -> Result<Option<Stored>> {
        let Some(folder) = self.lane_folder(lane)? else {
            return Ok(None);
        };
        let before = before.min(state.lane(lane).end);
        if let Some(found) = self.last_in_segment(lane, state, before)? {
            return Ok(Some(found));
        }
        let earlier = state.lane(lane).start.segment..before.segment;
        for segment in segment::list(&folder)?.into_iter().rev() {
            let end = Pos {
                segment,
                offset: u64::MAX,
            };
            if earlier.contains(&segment)
                && let Some(found) = self.last_in_segment(lane, state, end)?
            {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// Reads ever longer stretches backwards from `before`, until an event begins in one.
    fn last_in_segment(&self, lane: Lane, state: &State, before: Pos) -> Result<Option<Stored>> {
        let Some(segment) = self.segment(lane, before.segment, Access::Read)? else {
            return Ok(None);
        };
        let at = |offset: u64| Pos { offset, ..before };
        let mut to = before.offset.min(segment.file.len()?);
        let mut step = FIRST_STEP_BYTES;
        while to > DATA_START && at(to) > state.lane(lane).start {
            let from = to.saturating_sub(step).max(DATA_START);
            let mut scanner = self.scan(lane, state)?;
            scanner.seek(at(from), at(to));
            // `from` is usually inside a frame. The scanner takes the rest of that frame for damage,
            // and finds the next header as it would after real damage.
            let mut last = None;
            while let Some(item) = scanner.next_stored()? {
                last = item.ok().or(last);
            }
            if last.is_some() {
                return Ok(last);
            }
            to = from;
            step *= 4;
        }
        Ok(None)
    }

    /// A position somewhere in the lane, chosen by a random number.
    pub fn position_by_chance(&self, lane: Lane, state: &State, random: u64) -> Result<Pos> {
        let start = state.lane(lane).start;
        let end = state.lane(lane).end;
        let segments = end.segment.saturating_sub(start.segment) + 1;
        let segment = start.segment + random % segments;
        let first = if segment == start.segment {
            start.offset
        } else {
            0
        };
        let length = match self.segment(lane, segment, Access::Read)? {
            Some(found) => found.file.len()?,
            None => 0,
        };
        let offset = first + (random / segments) % (length.saturating_sub(first) + 1);
        Ok(Pos { segment, offset })
    }
}
