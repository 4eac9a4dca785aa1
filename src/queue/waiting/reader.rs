//! Reading events in the order of delivery: due retries by arrival, then pending.
//!
//! Where order is kept, the two lanes are merged by arrival, since a replayed event may be newer than a pending one.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use super::due::NextDue;
use super::lanes::Waiting;
use super::outgoing::{GapTracker, Outgoing};
use super::sections::Listed;
use crate::error::Result;
use crate::event::Lane;
use crate::store::{Pos, Scanner, Spares, State, Stored, Txn};

const MAX_SPARES: usize = 1000;

/// What a reader need not read, because an earlier pass found it all blocked.
#[derive(Clone, Copy, Default)]
pub struct Resume {
    pub pending: Pos,
    /// When the retry lane next has something to send, if it has nothing now.
    pub spent_retries: Option<NextDue>,
}

pub struct WaitingReader {
    retry: Scanner,
    /// How many of the index's sections have been considered.
    sections_seen: usize,
    /// The sections that may hold something to send, by their lowest arrival numbers.
    unopened: BinaryHeap<Reverse<(u64, usize)>>,
    /// The events of the opened sections, by arrival number and position.
    listed: BTreeMap<(u64, Pos), Listed>,
    /// Retries with lower arrival numbers are passed over.
    first_arrival: u64,
    has_read_retries: bool,
    /// Whether an earlier pass has shown that the retry lane has nothing to send.
    skips_retries: bool,
    next_due: NextDue,
    pending: Scanner,
    pending_end: Pos,
    /// The lowest arrival number that an unread pending event can have. It is `u64::MAX` if there is none, or if
    /// the lanes are not merged, so that retries go first.
    pending_floor: u64,
    pending_gaps: GapTracker,
    /// How many more events the pending lane's count promises.
    pending_expected: u64,
    /// Read, but not wanted in the batch before.
    put_back: Option<Outgoing>,
    spares: Spares,
}

impl WaitingReader {
    pub fn new(lanes: &Waiting<'_>, resume: Resume, pending_end: Pos) -> Result<Self> {
        let state = &lanes.state;
        let spent = resume.spent_retries;
        let mut pending = lanes.queue.store.scan(Lane::Pending, state)?;
        pending.seek(resume.pending, pending_end);
        Ok(Self {
            retry: lanes.queue.store.scan(Lane::Retry, state)?,
            sections_seen: 0,
            unopened: BinaryHeap::new(),
            listed: BTreeMap::new(),
            first_arrival: 0,
            has_read_retries: spent.is_some(),
            skips_retries: spent.is_some(),
            next_due: spent.unwrap_or_default(),
            pending,
            pending_end,
            pending_floor: u64::MAX,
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

    /// With `keeps_order`, a retry goes after the pending events that arrived before it.
    pub fn merging_lanes(mut self, keeps_order: bool) -> Self {
        if keeps_order {
            self.pending_floor = 0;
        }
        self
    }

    pub fn skip_retries_before(&mut self, arrival: u64) {
        self.first_arrival = arrival;
        self.listed.retain(|_, event| event.arrival >= arrival);
        self.has_read_retries |= arrival == u64::MAX;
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
    pub(in crate::queue) fn forget_removed(&mut self, txn: &Txn<'_>) -> Result<()> {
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
    pub fn peek_bytes(&mut self, lanes: &mut Waiting<'_>) -> Result<usize> {
        if let Some(event) = &self.put_back {
            return Ok(event.span.bytes() as usize);
        }
        if let Some(retry) = self.peek_retry(lanes)? {
            let mut bytes = retry.span.bytes() as usize;
            if self.may_follow_pending(retry) {
                bytes = bytes.max(self.pending.peek_bytes()?.unwrap_or(0));
            }
            return Ok(bytes);
        }
        Ok(self.pending.peek_bytes()?.unwrap_or(0))
    }

    pub fn next(&mut self, lanes: &mut Waiting<'_>) -> Result<Option<Outgoing>> {
        if let Some(event) = self.put_back.take() {
            return Ok(Some(event));
        }
        if let Some(event) = self.next_retry(lanes)? {
            return Ok(Some(event));
        }
        self.next_pending(lanes, u64::MAX)
    }

    /// Whether an older pending event may have to go before this retry. A letter that was moved or imported always
    /// goes first, because its arrival number is new and says nothing of its age.
    fn may_follow_pending(&self, retry: Listed) -> bool {
        self.pending_floor < retry.arrival && !retry.has_moved
    }

    /// The next pending event, if it arrived before `arrival`.
    ///
    /// It also looks past `pending_end`, since an event may have been stored, held and replayed during the run.
    fn pending_before(
        &mut self,
        lanes: &mut Waiting<'_>,
        arrival: u64,
    ) -> Result<Option<Outgoing>> {
        let lane_end = lanes.state.lane(Lane::Pending).end;
        self.pending.seek(self.pending.position(), lane_end);
        let earlier = self.next_pending(lanes, arrival);
        self.pending.seek(self.pending.position(), self.pending_end);
        earlier
    }

    /// The next pending event, if its arrival number is below `limit`.
    fn next_pending(&mut self, lanes: &mut Waiting<'_>, limit: u64) -> Result<Option<Outgoing>> {
        while let Some(item) = self.pending.next()? {
            if let Ok(frame) = &item
                && frame.arrival >= limit
            {
                let start = frame.span.start();
                self.pending_floor = frame.arrival;
                self.pending.seek(start, self.pending_end);
                return Ok(None);
            }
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
        self.pending_floor = u64::MAX;
        // A whole segment may have been lost. If events were only held, this finds nothing.
        if std::mem::take(&mut self.pending_expected) > 0 {
            lanes.mend(Lane::Pending, None);
        }
        Ok(None)
    }

    /// The next due retry, or a pending event that goes before it.
    fn next_retry(&mut self, lanes: &mut Waiting<'_>) -> Result<Option<Outgoing>> {
        while let Some(listed) = self.peek_retry(lanes)? {
            if self.may_follow_pending(listed)
                && let Some(earlier) = self.pending_before(lanes, listed.arrival)?
            {
                return Ok(Some(earlier));
            }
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
    fn peek_retry(&mut self, lanes: &mut Waiting<'_>) -> Result<Option<Listed>> {
        if self.has_read_retries {
            return Ok(None);
        }
        self.find_retry(lanes)
    }

    fn find_retry(&mut self, lanes: &mut Waiting<'_>) -> Result<Option<Listed>> {
        while !self.has_read_retries {
            self.consider_new_sections(lanes);
            let first = self.listed.values().next().copied();
            let section = self.unopened.peek().map(|Reverse(section)| *section);
            let has_candidates = first.is_some() || section.is_some();
            // In a lane that is in order, what is not yet indexed arrived later than all that is.
            let can_wait = has_candidates && lanes.is_retry_in_order;
            if !can_wait && !lanes.sections.covers(lanes.retry_end) {
                lanes.sections.extend(&mut self.retry, lanes.retry_end)?;
                continue;
            }
            if let Some(damage) = lanes.sections.damage.take() {
                lanes.mend(Lane::Retry, Some(damage));
            }
            match (first, section) {
                (_, Some((lowest, number)))
                    if first.is_none_or(|first| lowest <= first.arrival) =>
                {
                    self.unopened.pop();
                    self.open_section(number, lanes)?;
                }
                (Some(first), _) => return Ok(Some(first)),
                (None, _) => {
                    self.has_read_retries = true;
                    if lanes.sections.take_shortfall() {
                        lanes.mend(Lane::Retry, None);
                    }
                }
            }
        }
        Ok(None)
    }

    fn consider_new_sections(&mut self, lanes: &Waiting<'_>) {
        for number in self.sections_seen..lanes.sections.section_count() {
            let Some(outline) = lanes.sections.outline(number) else {
                continue;
            };
            if lanes.is_due(outline.waits.next_due) {
                self.unopened
                    .push(Reverse((outline.lowest_arrival, number)));
            } else {
                self.note_due(outline.waits.next_due);
            }
        }
        self.sections_seen = lanes.sections.section_count();
    }

    /// Lists the section's due events.
    fn open_section(&mut self, number: usize, lanes: &mut Waiting<'_>) -> Result<()> {
        let outline = lanes.sections.outline(number);
        if outline.is_some_and(|outline| outline.highest_arrival < self.first_arrival) {
            return Ok(());
        }
        let events = lanes.sections.open(number, &mut self.retry)?;
        let first_arrival = self.first_arrival;
        for event in events.into_iter().filter(|it| it.arrival >= first_arrival) {
            if lanes.is_due(event.waits.next_due) {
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
