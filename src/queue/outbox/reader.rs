//! Reading events in the order of delivery: due retries by arrival, then pending.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use super::due::NextDue;
use super::keys::Gate;
use super::outgoing::{GapTracker, Outgoing};
use super::retry_index::{Listed, RetryIndex};
use super::timetable::Timetable;
use crate::error::Result;
use crate::event::{Lane, Time};
use crate::queue::Queue;
use crate::store::{Damage, Pos, Scanner, Spares, State, Stored, Txn};

const MAX_SPARES: usize = 1000;

/// Whether events have to be read: to send one or, in a sequential queue, to stop at the first retry.
fn is_of_use(next_due: NextDue, now: Time, is_sequential: bool) -> bool {
    next_due.has_come(now) || (is_sequential && next_due.retry.is_some())
}

/// What the readers of one pass share.
pub(super) struct Lanes<'a> {
    pub queue: &'a Queue,
    index: &'a mut RetryIndex,
    /// Retries that come due after this are for a later pass.
    pub due_by: Time,
    /// So are those that join the lane after this.
    pub retry_end: Pos,
    /// Whether the retry lane's own order is the order of arrival.
    is_retry_in_order: bool,
    /// Whether damage could not be set aside, so that it is only reported from now on.
    pub cannot_mend: bool,
}

impl<'a> Lanes<'a> {
    pub fn new(queue: &'a Queue, index: &'a mut RetryIndex, state: &State, due_by: Time) -> Self {
        let is_sequential = queue.settings.policy.is_sequential();
        index.update(state, |waits| {
            is_of_use(waits.next_due, due_by, is_sequential)
        });
        Self {
            queue,
            index,
            due_by,
            retry_end: state.lane(Lane::Retry).end,
            is_retry_in_order: state.lane(Lane::Retry).in_order,
            cannot_mend: false,
        }
    }

    /// Writes the timetable again, unless it already says that nothing is due. Returns the state.
    pub fn update_timetable(&mut self, state: State) -> Result<State> {
        let waits = Timetable::of(&state).whole(&state);
        if waits.is_some_and(|waits| !waits.next_due.has_come(self.due_by)) {
            return Ok(state);
        }
        let store = &self.queue.store;
        let lane = state.lane(Lane::Retry);
        let mut scanner = store.scan(Lane::Retry, &state)?;
        let zones = self.index.zones(&mut scanner, lane.end, self.due_by)?;
        store.update(|now| {
            if now.lane(Lane::Retry) == lane {
                Timetable::replace(now, zones.clone());
            }
        })
    }

    fn is_of_use(&self, next_due: NextDue) -> bool {
        is_of_use(
            next_due,
            self.due_by,
            self.queue.settings.policy.is_sequential(),
        )
    }

    /// Sets the lane's damage aside and corrects its count.
    fn mend(&mut self, lane: Lane, damage: Option<Damage>) {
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

pub(super) struct Reader {
    retry: Scanner,
    /// How many of the index's sections have been considered.
    sections_seen: usize,
    /// The sections that may hold something to send, by their lowest arrival numbers.
    unopened: BinaryHeap<Reverse<(u64, usize)>>,
    /// The events of the opened sections, by arrival number and position.
    listed: BTreeMap<(u64, Pos), Listed>,
    has_read_retries: bool,
    /// Whether an earlier pass has shown that the retry lane has nothing to send.
    skips_retries: bool,
    next_due: NextDue,
    pending: Scanner,
    pending_end: Pos,
    pending_gaps: GapTracker,
    /// How many more events the pending lane's count promises.
    pending_expected: u64,
    /// Read, but not wanted in the batch before.
    put_back: Option<Outgoing>,
    spares: Spares,
}

impl Reader {
    pub fn new(
        lanes: &Lanes<'_>,
        state: &State,
        gate: Option<&Gate<'_>>,
        pending_end: Pos,
    ) -> Result<Self> {
        let spent = gate.and_then(|gate| gate.spent_retries(state, lanes.due_by));
        let mut pending = lanes.queue.store.scan(Lane::Pending, state)?;
        pending.seek(gate.map_or(Pos::default(), Gate::cursor), pending_end);
        Ok(Self {
            retry: lanes.queue.store.scan(Lane::Retry, state)?,
            sections_seen: 0,
            unopened: BinaryHeap::new(),
            listed: BTreeMap::new(),
            has_read_retries: spent.is_some(),
            skips_retries: spent.is_some(),
            next_due: spent.unwrap_or_default(),
            pending,
            pending_end,
            pending_gaps: GapTracker::default(),
            pending_expected: 0,
            put_back: None,
            spares: Spares::new(MAX_SPARES),
        })
    }

    /// Also notices a pending segment that has been lost whole.
    pub fn checking_count(mut self, state: &State) -> Self {
        let lane = state.lane(Lane::Pending);
        if self.pending.position() <= lane.start && self.pending_end >= lane.end {
            self.pending_expected = state.count(Lane::Pending);
        }
        self
    }

    pub fn next_due(&self) -> NextDue {
        self.next_due
    }

    pub fn has_looked_at_retries(&self) -> bool {
        self.has_read_retries && !self.skips_retries
    }

    /// Every pending event before this has been read.
    pub fn pending_position(&self) -> Pos {
        let put_back = self.put_back.as_ref().map(|event| event.span);
        match put_back {
            Some(span) if span.lane == Lane::Pending => span.start(),
            _ => self.pending.position().min(self.pending_end),
        }
    }

    /// Drops the buffers, which may hold events that have been removed since.
    pub fn refresh(&mut self, state: &State) {
        self.retry.refresh(state);
        self.pending.refresh(state);
    }

    /// Forgets the events that somebody else has removed.
    pub fn forget_removed(&mut self, txn: &Txn<'_>) -> Result<()> {
        self.refresh(&txn.state);
        // Each of these that is now inside a gap would otherwise cost a search to the gap's end.
        let mut listed: Vec<_> = self.listed.clone().into_iter().collect();
        txn.retain_live(&mut listed, |(_, event)| event.span)?;
        self.listed = listed.into_iter().collect();
        let mut put_back: Vec<Outgoing> = self.put_back.iter().cloned().collect();
        txn.retain_live(&mut put_back, |event| event.span)?;
        self.put_back = put_back.pop();
        Ok(())
    }

    pub fn recycle(&mut self, stored: Stored) {
        self.spares.recycle(stored);
    }

    pub fn put_back(&mut self, event: Outgoing) {
        self.put_back = Some(event);
    }

    /// The stored size of the next event. Zero if there is none.
    pub fn peek_bytes(&mut self, lanes: &mut Lanes<'_>) -> Result<usize> {
        if let Some(event) = &self.put_back {
            return Ok(event.span.bytes() as usize);
        }
        if let Some(retry) = self.peek_retry(lanes)? {
            return Ok(retry.span.bytes() as usize);
        }
        if self.is_behind_waiting_retry(lanes) {
            return Ok(0);
        }
        Ok(self.pending.peek_bytes()?.unwrap_or(0))
    }

    pub fn next(&mut self, lanes: &mut Lanes<'_>) -> Result<Option<Outgoing>> {
        if let Some(event) = self.put_back.take() {
            return Ok(Some(event));
        }
        if let Some(event) = self.next_retry(lanes)? {
            return Ok(Some(event));
        }
        if self.is_behind_waiting_retry(lanes) {
            return Ok(None);
        }
        self.next_pending(lanes)
    }

    /// In a sequential queue, nothing passes a retry that is not due.
    fn is_behind_waiting_retry(&self, lanes: &Lanes<'_>) -> bool {
        self.next_due.retry.is_some() && lanes.queue.settings.policy.is_sequential()
    }

    fn next_pending(&mut self, lanes: &mut Lanes<'_>) -> Result<Option<Outgoing>> {
        while let Some(item) = self.pending.next()? {
            match item.and_then(|frame| self.spares.copy(frame)) {
                Ok(stored) => {
                    self.pending_expected = self.pending_expected.saturating_sub(1);
                    return Ok(Some(self.pending_gaps.follow(stored)));
                }
                Err(damage) => {
                    self.pending_gaps.interrupt();
                    lanes.mend(Lane::Pending, Some(damage));
                }
            }
        }
        // A whole segment may have been lost. If events were only held, this finds nothing.
        if std::mem::take(&mut self.pending_expected) > 0 {
            lanes.mend(Lane::Pending, None);
        }
        Ok(None)
    }

    fn next_retry(&mut self, lanes: &mut Lanes<'_>) -> Result<Option<Outgoing>> {
        while let Some(listed) = self.peek_retry(lanes)? {
            self.listed.pop_first();
            let start = listed.span.start();
            self.retry.seek(start, start.next_byte());
            match self.retry.next_stored()? {
                Some(Ok(stored)) => {
                    return Ok(Some(Outgoing::after_gap(stored, listed.gap_start)));
                }
                Some(Err(damage)) => lanes.mend(Lane::Retry, Some(damage)),
                None => {}
            }
        }
        Ok(None)
    }

    /// The due retry with the lowest arrival number. It is left first in `listed`.
    #[inline]
    fn peek_retry(&mut self, lanes: &mut Lanes<'_>) -> Result<Option<Listed>> {
        if self.has_read_retries {
            return Ok(None);
        }
        self.find_retry(lanes)
    }

    fn find_retry(&mut self, lanes: &mut Lanes<'_>) -> Result<Option<Listed>> {
        while !self.has_read_retries {
            self.consider_new_sections(lanes);
            let first = self.listed.values().next().copied();
            let section = self.unopened.peek().map(|Reverse(section)| *section);
            let has_candidates = first.is_some() || section.is_some();
            // In a lane that is in order, what is not yet indexed arrived later than all that is.
            let can_wait = has_candidates && lanes.is_retry_in_order;
            if !can_wait && !lanes.index.covers(lanes.retry_end) {
                lanes.index.extend(&mut self.retry, lanes.retry_end)?;
                continue;
            }
            if let Some(damage) = lanes.index.damage.take() {
                lanes.mend(Lane::Retry, Some(damage));
            }
            match (first, section) {
                (_, Some((lowest, number)))
                    if first.is_none_or(|first| lowest <= first.arrival) =>
                {
                    self.unopened.pop();
                    self.open_section(number, lanes)?;
                }
                (Some(first), _) if first.waits.next_due.has_come(lanes.due_by) => {
                    return Ok(Some(first));
                }
                (Some(first), _) => {
                    self.note_due(first.waits.next_due);
                    self.has_read_retries = true;
                }
                (None, _) => {
                    self.has_read_retries = true;
                    if lanes.index.take_shortfall() {
                        lanes.mend(Lane::Retry, None);
                    }
                }
            }
        }
        Ok(None)
    }

    fn consider_new_sections(&mut self, lanes: &Lanes<'_>) {
        for number in self.sections_seen..lanes.index.section_count() {
            let Some(summary) = lanes.index.summary(number) else {
                continue;
            };
            if lanes.is_of_use(summary.waits.next_due) {
                self.unopened
                    .push(Reverse((summary.lowest_arrival, number)));
            } else {
                self.note_due(summary.waits.next_due);
            }
        }
        self.sections_seen = lanes.index.section_count();
    }

    /// Lists the section's due events. A sequential queue lists the other retries too, to stop at the first.
    fn open_section(&mut self, number: usize, lanes: &mut Lanes<'_>) -> Result<()> {
        for event in lanes.index.open(number, &mut self.retry)? {
            if lanes.is_of_use(event.waits.next_due) {
                self.listed
                    .insert((event.arrival, event.span.start()), event);
            } else {
                self.note_due(event.waits.next_due);
            }
        }
        Ok(())
    }

    fn note_due(&mut self, due: NextDue) {
        self.next_due = self.next_due.either(due);
    }
}
