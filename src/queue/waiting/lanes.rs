//! The lanes that are sent, as one pass reads them.

use super::due::NextDue;
use super::outgoing::{GapTracker, Outgoing};
use super::sections::Sections;
use super::timetable::Timetable;
use crate::error::Result;
use crate::event::{Lane, Time};
use crate::queue::Queue;
use crate::store::{Damage, Pos, Span, State};

/// What the readers of one pass share.
pub struct Waiting<'a> {
    pub queue: &'a Queue,
    /// As the pass's last commit left it.
    pub state: State,
    pub(super) sections: &'a mut Sections,
    /// Retries that come due after this are for a later pass.
    pub due_by: Time,
    /// So are those that join the lane after this.
    pub retry_end: Pos,
    /// Whether the retry lane's own order is the order of arrival.
    pub(super) is_retry_in_order: bool,
    /// Whether damage is only reported, and not set aside.
    cannot_mend: bool,
}

impl<'a> Waiting<'a> {
    /// `due_by` must have been read from the clock after `state` was read from the disk.
    pub fn new(queue: &'a Queue, sections: &'a mut Sections, state: State, due_by: Time) -> Self {
        sections.update(queue, &state, |waits| waits.next_due.has_come(due_by));
        Self {
            queue,
            sections,
            due_by,
            retry_end: state.lane(Lane::Retry).end,
            is_retry_in_order: state.lane(Lane::Retry).in_order,
            cannot_mend: false,
            state,
        }
    }

    /// For a dry run: damage is reported, and left where it is.
    pub fn without_mending(mut self) -> Self {
        self.cannot_mend = true;
        self
    }

    pub(super) fn is_due(&self, next_due: NextDue) -> bool {
        next_due.has_come(self.due_by)
    }

    /// The events in a span. The reader meets any damage there in its turn, and reports it.
    pub fn read_span(&self, span: Span) -> Result<Vec<Outgoing>> {
        let mut scanner = self.queue.store.scan(span.lane, &self.state)?;
        scanner.seek(span.start(), span.end());
        let mut gaps = GapTracker::default();
        let mut events = Vec::new();
        while let Some(item) = scanner.next_stored()? {
            match item {
                Ok(stored) => events.push(gaps.follow(stored)),
                Err(_) => gaps.interrupt(),
            }
        }
        Ok(events)
    }

    /// The last event that begins before a position.
    pub fn event_before(&self, lane: Lane, position: Pos) -> Result<Option<Outgoing>> {
        let position = match lane {
            Lane::Retry => position.min(self.retry_end),
            _ => position,
        };
        let found = self.queue.store.event_before(lane, &self.state, position)?;
        Ok(found.map(Outgoing::alone))
    }

    pub fn position_by_chance(&self, lane: Lane, random: u64) -> Result<Pos> {
        self.queue
            .store
            .position_by_chance(lane, &self.state, random)
    }

    /// Writes the timetable again, unless it already says that nothing is due. Returns the state.
    pub fn update_timetable(self) -> Result<State> {
        let waits = Timetable::of(&self.state).whole(&self.state);
        if self.state.count(Lane::Retry) == 0 || waits.is_some_and(|it| !self.is_due(it.next_due)) {
            return Ok(self.state);
        }
        let store = &self.queue.store;
        let lane = self.state.lane(Lane::Retry);
        let mut scanner = store.scan(Lane::Retry, &self.state)?;
        let zones = self.sections.zones(&mut scanner, lane.end, self.due_by)?;
        store.update(|now| {
            if now.lane(Lane::Retry) == lane {
                Timetable::replace(now, zones.clone());
            }
        })
    }

    /// Sets the lane's damage aside and corrects its count.
    pub(super) fn mend(&mut self, lane: Lane, damage: Option<Damage>) {
        if !self.cannot_mend
            && let Err(error) = self.queue.step_over_damage(lane)
        {
            self.queue.warn(&format!(
                "damage could not be set aside, and is stepped over where it lies: {error}"
            ));
            self.cannot_mend = true;
        }
        if self.cannot_mend
            && let Some(damage) = damage
        {
            self.queue.store.report_damage(&damage.to_string());
        }
    }
}
