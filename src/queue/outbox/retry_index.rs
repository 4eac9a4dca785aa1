//! What a forwarder remembers of the retry lane, so that it reads only the parts with something due.
//!
//! The lane is divided into sections, each with a summary. Events only ever leave a section, so a
//! stale summary can cause a needless read but never hides an event.

use super::due::Wait;
use super::outgoing::GapTracker;
use crate::error::Result;
use crate::event::{Lane, Time};
use crate::store::{Damage, Pos, Scanner, Span, State};

const SECTION_EVENTS: usize = if cfg!(test) { 4 } else { 256 };
const SECTION_BYTES: u64 = 256 << 10;

/// One event of the lane, without its content.
#[derive(Clone, Copy, Debug)]
pub struct Listed {
    pub arrival: u64,
    pub span: Span,
    pub gap_start: u64,
    pub wait: Wait,
    pub waiting_since: Time,
}

#[derive(Clone, Copy, Debug)]
pub struct Summary {
    events: usize,
    bytes: u64,
    pub lowest_arrival: u64,
    /// Over as soon as the wait of any one event is.
    pub wait: Wait,
    pub earliest_waiting_since: Time,
}

impl Summary {
    fn of(events: &[Listed]) -> Option<Self> {
        let summaries = events.iter().map(|event| Self {
            events: 1,
            bytes: event.span.bytes(),
            lowest_arrival: event.arrival,
            wait: event.wait,
            earliest_waiting_since: event.waiting_since,
        });
        summaries.reduce(Self::merged)
    }

    fn merged(self, other: Self) -> Self {
        Self {
            events: self.events + other.events,
            bytes: self.bytes + other.bytes,
            lowest_arrival: self.lowest_arrival.min(other.lowest_arrival),
            wait: self.wait.either(other.wait),
            earliest_waiting_since: self
                .earliest_waiting_since
                .min(other.earliest_waiting_since),
        }
    }
}

#[derive(Clone, Copy, Debug)]
struct Section {
    from: Pos,
    to: Pos,
    /// `None` once it is known to be empty.
    summary: Option<Summary>,
}

#[derive(Default)]
pub struct RetryIndex {
    /// In the order of the lane. Their numbers hold until the next `update`.
    sections: Vec<Section>,
    indexed_to: Pos,
    /// How many events the lane's count promises, at least, in the part that is still to index.
    expected: u64,
    /// Damage that was met, for the reader to take and report.
    pub damage: Option<Damage>,
}

impl RetryIndex {
    /// Drops the sections that have emptied, and joins small ones.
    pub fn update(&mut self, state: &State) {
        let lane = state.lane(Lane::Retry);
        // The end moves back only when a lost state is rebuilt.
        if self.indexed_to <= lane.start || self.indexed_to > lane.end {
            *self = Self {
                expected: lane.tally.events,
                ..Self::default()
            };
            return;
        }
        self.sections
            .retain(|section| section.summary.is_some() && section.to > lane.start);
        // A stale summary counts too many, never too few.
        let summaries = self.sections.iter().filter_map(|section| section.summary);
        let indexed: usize = summaries.map(|summary| summary.events).sum();
        self.expected = lane.tally.events.saturating_sub(indexed as u64);
        self.sections.dedup_by(|later, earlier| {
            let both = earlier.summary.zip(later.summary);
            let joined = both.map(|(earlier, later)| earlier.merged(later));
            let fits = joined.is_some_and(|joined| {
                joined.events <= SECTION_EVENTS && joined.bytes <= SECTION_BYTES
            });
            if fits {
                earlier.to = later.to;
                earlier.summary = joined;
            }
            fits
        });
    }

    pub fn section_count(&self) -> usize {
        self.sections.len()
    }

    pub fn summary(&self, section: usize) -> Option<Summary> {
        self.sections[section].summary
    }

    pub fn covers(&self, end: Pos) -> bool {
        self.indexed_to >= end
    }

    /// Whether the lane, now wholly indexed, had fewer events than its count. True at most once.
    pub fn take_shortfall(&mut self) -> bool {
        std::mem::take(&mut self.expected) > 0
    }

    /// Indexes one more section, ending no later than `end`.
    pub fn extend(&mut self, scanner: &mut Scanner, end: Pos) -> Result<()> {
        scanner.seek(self.indexed_to, end);
        let is_full = |events: &[Listed], bytes: u64| {
            events.len() >= SECTION_EVENTS || bytes >= SECTION_BYTES
        };
        let events = self.list(scanner, is_full)?;
        self.expected = self.expected.saturating_sub(events.len() as u64);
        let (Some(first), Some(last)) = (events.first(), events.last()) else {
            self.indexed_to = end;
            return Ok(());
        };
        self.indexed_to = last.span.end();
        self.sections.push(Section {
            from: first.span.start(),
            to: last.span.end(),
            summary: Summary::of(&events),
        });
        Ok(())
    }

    /// Lists the events that are still in a section, and brings its summary up to date.
    pub fn open(&mut self, number: usize, scanner: &mut Scanner) -> Result<Vec<Listed>> {
        let section = self.sections[number];
        if section.summary.is_none() {
            return Ok(Vec::new());
        }
        scanner.seek(section.from, section.to);
        let events = self.list(scanner, |_, _| false)?;
        self.sections[number].summary = Summary::of(&events);
        if let Some(first) = events.first() {
            self.sections[number].from = first.span.start();
        }
        // A scan that begins inside a gap has to search for the gap's end. This one may have found
        // it, so later sections in the same gap are spared the search.
        let reached = scanner.position();
        let later = self.sections[number + 1..].iter_mut();
        for section in later.take_while(|section| section.from < reached) {
            section.from = reached;
            if section.to <= reached {
                section.summary = None;
            }
        }
        Ok(events)
    }

    fn list(
        &mut self,
        scanner: &mut Scanner,
        is_full: impl Fn(&[Listed], u64) -> bool,
    ) -> Result<Vec<Listed>> {
        let mut events = Vec::new();
        let mut bytes = 0;
        let mut gaps = GapTracker::default();
        while !is_full(&events, bytes) {
            let Some(item) = scanner.next()? else {
                break;
            };
            match item.and_then(|frame| Ok((frame, frame.meta()?))) {
                Ok((frame, meta)) => {
                    bytes += frame.span.bytes();
                    events.push(Listed {
                        arrival: frame.arrival,
                        span: frame.span,
                        gap_start: gaps.gap_start(frame.span),
                        wait: Wait::of(&meta),
                        waiting_since: meta.waiting_since(),
                    });
                }
                Err(damage) => {
                    gaps.interrupt();
                    self.damage.get_or_insert(damage);
                }
            }
        }
        Ok(events)
    }
}
