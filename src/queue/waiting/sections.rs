//! What a forwarder remembers of the retry lane, so that it reads only the parts with something due.
//!
//! The lane is divided into sections, each with a outline. Events only ever leave a section, so a
//! stale outline can cause a needless read but never hides an event. A zone of the timetable that has
//! nothing of use becomes one section without being read. If it is large, it is divided once it has.

use std::collections::VecDeque;

use super::due::Waits;
use super::outgoing::GapTracker;
use super::timetable::{Timetable, Zone};
use crate::error::Result;
use crate::event::{Lane, Time};
use crate::queue::Queue;
use crate::store::{Damage, Pos, Scanner, Span, State};

const SECTION_BYTES: u64 = 256 << 10;

/// One event of the lane, without its content.
#[derive(Clone, Copy, Debug)]
pub struct Listed {
    pub arrival: u64,
    pub span: Span,
    pub gap_start: u64,
    pub has_moved: bool,
    pub waits: Waits,
}

#[derive(Clone, Copy, Debug)]
pub struct Outline {
    bytes: u64,
    /// No event's arrival number is lower.
    pub lowest_arrival: u64,
    /// Nor is any higher than this.
    pub highest_arrival: u64,
    pub waits: Waits,
}

impl Outline {
    fn of(events: &[Listed]) -> Option<Self> {
        let outlines = events.iter().map(|event| Self {
            bytes: event.span.bytes(),
            lowest_arrival: event.arrival,
            highest_arrival: event.arrival,
            waits: event.waits,
        });
        outlines.reduce(Self::merged)
    }

    fn merged(self, other: Self) -> Self {
        Self {
            bytes: self.bytes + other.bytes,
            lowest_arrival: self.lowest_arrival.min(other.lowest_arrival),
            highest_arrival: self.highest_arrival.max(other.highest_arrival),
            waits: self.waits.merged(other.waits),
        }
    }
}

#[derive(Clone, Copy, Debug)]
struct Section {
    from: Pos,
    to: Pos,
    /// `None` once it is known to be empty.
    outline: Option<Outline>,
}

#[derive(Default)]
pub struct Sections {
    /// In the order of the lane. Their numbers hold until the next `update`.
    sections: Vec<Section>,
    /// The most events in one.
    most_events: u64,
    indexed_to: Pos,
    /// The zones past that which need not be read, in order.
    idle_zones: VecDeque<Section>,
    /// How many events the lane's count promises, at least, in the part that is still to index.
    expected: u64,
    /// Damage that was met, for the reader to take and report.
    pub(super) damage: Option<Damage>,
}

impl Sections {
    /// Brings it up to date for a reader that will open only the sections that are `of_use`.
    pub(super) fn update(
        &mut self,
        queue: &Queue,
        state: &State,
        is_of_use: impl Fn(&Waits) -> bool,
    ) {
        let most_events = queue.store.surroundings().section_events;
        self.most_events = most_events;
        let must_be_divided = |section: &Section| {
            let waits = section.outline.map(|outline| outline.waits);
            waits.is_some_and(|waits| waits.events > most_events && is_of_use(&waits))
        };
        if let Some(first) = self.sections.iter().position(must_be_divided) {
            self.indexed_to = self.sections[first].from;
            self.sections.truncate(first);
        }
        self.tidy(state);
        self.idle_zones.clear();
        let mut from = Pos::default();
        for &Zone { to, waits } in Timetable::of(state).zones(state) {
            if to > self.indexed_to && !is_of_use(&waits) {
                let outline = Some(Outline {
                    bytes: 0,
                    lowest_arrival: 0,
                    highest_arrival: u64::MAX,
                    waits,
                });
                self.idle_zones.push_back(Section { from, to, outline });
            }
            from = to;
        }
    }

    /// Drops the sections that have emptied, and joins small ones.
    fn tidy(&mut self, state: &State) {
        let lane = state.lane(Lane::Retry);
        // The end moves back only when a lost state is rebuilt.
        if self.indexed_to <= lane.start || self.indexed_to > lane.end {
            *self = Self {
                expected: lane.tally.events,
                most_events: self.most_events,
                ..Self::default()
            };
            return;
        }
        self.sections
            .retain(|section| section.outline.is_some() && section.to > lane.start);
        // A stale outline counts too many, never too few.
        let outlines = self.sections.iter().filter_map(|section| section.outline);
        let indexed = outlines.map(|outline| outline.waits.events).sum();
        self.expected = lane.tally.events.saturating_sub(indexed);
        self.sections.dedup_by(|later, earlier| {
            let both = earlier.outline.zip(later.outline);
            let joined = both.map(|(earlier, later)| earlier.merged(later));
            let fits = joined.is_some_and(|joined| {
                joined.waits.events <= self.most_events && joined.bytes <= SECTION_BYTES
            });
            if fits {
                earlier.to = later.to;
                earlier.outline = joined;
            }
            fits
        });
    }

    pub(super) fn section_count(&self) -> usize {
        self.sections.len()
    }

    pub(super) fn outline(&self, section: usize) -> Option<Outline> {
        self.sections[section].outline
    }

    pub(super) fn covers(&self, end: Pos) -> bool {
        self.indexed_to >= end
    }

    /// Whether the lane, now wholly indexed, had fewer events than its count. True at most once.
    pub(super) fn take_shortfall(&mut self) -> bool {
        std::mem::take(&mut self.expected) > 0
    }

    /// Indexes one more section, ending no later than `end`.
    pub(super) fn extend(&mut self, scanner: &mut Scanner, end: Pos) -> Result<()> {
        if let Some(mut idle) = self
            .idle_zones
            .pop_front_if(|it| it.from <= self.indexed_to)
        {
            idle.from = std::mem::replace(&mut self.indexed_to, idle.to);
            let events = idle.outline.map_or(0, |outline| outline.waits.events);
            self.expected = self.expected.saturating_sub(events);
            self.sections.push(idle);
            return Ok(());
        }
        let end = self
            .idle_zones
            .front()
            .map_or(end, |idle| idle.from.min(end));
        scanner.seek(self.indexed_to, end);
        let most_events = self.most_events;
        let is_full = |events: &[Listed], bytes: u64| {
            events.len() as u64 >= most_events || bytes >= SECTION_BYTES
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
            outline: Outline::of(&events),
        });
        Ok(())
    }

    /// Lists the events that are still in a section, and brings its outline up to date.
    pub(super) fn open(&mut self, number: usize, scanner: &mut Scanner) -> Result<Vec<Listed>> {
        let section = self.sections[number];
        if section.outline.is_none() {
            return Ok(Vec::new());
        }
        scanner.seek(section.from, section.to);
        let events = self.list(scanner, |_, _| false)?;
        self.sections[number].outline = Outline::of(&events);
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
                section.outline = None;
            }
        }
        Ok(events)
    }

    /// The lane up to `end` as zones. The sections that had something due by `now` are read again.
    pub(super) fn zones(
        &mut self,
        scanner: &mut Scanner,
        end: Pos,
        now: Time,
    ) -> Result<Vec<Zone>> {
        for number in 0..self.sections.len() {
            let outline = self.outline(number);
            if outline.is_some_and(|outline| outline.waits.next_due.has_come(now)) {
                self.open(number, scanner)?;
            }
        }
        while !self.covers(end) {
            self.extend(scanner, end)?;
        }
        let mut zones = Vec::new();
        for Section { to, outline, .. } in &self.sections {
            zones.extend(outline.map(|it| Zone {
                to: *to,
                waits: it.waits,
            }));
        }
        if let Some(last) = zones.last_mut() {
            last.to = end;
        }
        Ok(zones)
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
                        has_moved: meta.has_moved,
                        waits: Waits::of(&meta),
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
