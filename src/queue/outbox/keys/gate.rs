//! During one pass, keeping back the events of keys that are held up, and noting where they lie.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap, HashSet};

use super::index::{KeyIndex, MAX_HELD_KEYS, SpentRetries};
use super::{Key, key_of};
use crate::event::{Lane, Time};
use crate::queue::Queue;
use crate::queue::outbox::Outgoing;
use crate::queue::outbox::due::NextDue;
use crate::store::{Pos, Span, State};

pub enum Admission {
    Admitted,
    HeldBack,
    /// The expression failed, for this reason.
    NoKey(String),
}

pub struct Gate<'a> {
    index: &'a mut KeyIndex,
    held: HashSet<Key>,
    /// The pending events that have been let through, and are neither settled nor held back.
    unsettled: BTreeSet<Pos>,
    /// Whether some event that is due lies in the retry lane behind a held key.
    has_held_retries: bool,
}

impl<'a> Gate<'a> {
    /// Moves the cursor back to the first event whose key is no longer held up.
    pub fn open(index: &'a mut KeyIndex, now: Time) -> Self {
        let held = index.held_keys(now);
        let known = &mut index.known;
        for (_, first) in known
            .first_held
            .extract_if(.., |key, _| !held.contains(key))
        {
            known.cursor = known.cursor.min(first);
        }
        Self {
            index,
            held,
            unsettled: BTreeSet::new(),
            has_held_retries: false,
        }
    }

    /// Where the pending lane is read from.
    pub fn cursor(&self) -> Pos {
        self.index.known.cursor
    }

    /// When the retry lane next has something to send, if an earlier pass showed that it has nothing now.
    pub fn spent_retries(&self, state: &State, now: Time) -> Option<NextDue> {
        let spent = self.index.known.spent_retries?;
        let lane = state.lane(Lane::Retry);
        let is_unchanged = (spent.end, spent.epoch) == (lane.end, lane.epoch)
            && spent.dead_epoch == self.index.dead_epoch();
        (is_unchanged && !spent.next_due.has_come(now)).then_some(spent.next_due)
    }

    /// Whether so many keys are held up that no more pending events may be read.
    pub fn is_full(&self) -> bool {
        self.held.len() >= MAX_HELD_KEYS || self.index.is_full()
    }

    pub fn is_held(&self, key: Key) -> bool {
        self.held.contains(&key)
    }

    /// Gives an event its key, and counts it as unsettled.
    pub fn label(&mut self, queue: &Queue, event: &mut Outgoing) -> Result<Key, String> {
        self.index.unsaved_reads += 1;
        self.expect(event.span);
        let key = self.key_of(queue, event)?;
        event.key = Some(key);
        Ok(key)
    }

    /// This event is being dealt with.
    pub fn expect(&mut self, span: Span) {
        if span.lane == Lane::Pending {
            self.unsettled.insert(span.start());
        }
    }

    pub fn key_of(&self, queue: &Queue, event: &Outgoing) -> Result<Key, String> {
        key_of(&self.index.expression, queue, &event.event)
    }

    pub fn admit(&mut self, queue: &Queue, event: &mut Outgoing) -> Admission {
        match self.label(queue, event) {
            Ok(key) if self.is_held(key) => {
                self.hold_back(key, event.span);
                Admission::HeldBack
            }
            Ok(_) => Admission::Admitted,
            Err(why) => Admission::NoKey(why),
        }
    }

    pub fn hold(&mut self, key: Key) {
        self.held.insert(key);
    }

    /// Notes that this event stays where it is, behind its key's blocker.
    pub fn hold_back(&mut self, key: Key, span: Span) {
        self.forget(span);
        if span.lane == Lane::Pending {
            let first = self.index.known.first_held.entry(key);
            let first = first.or_insert(span.start());
            *first = span.start().min(*first);
        } else {
            self.has_held_retries = true;
        }
    }

    /// This event needs no more attention.
    pub fn forget(&mut self, span: Span) {
        if span.lane == Lane::Pending {
            self.unsettled.remove(&span.start());
        }
    }

    /// Ends the pass, which read the pending lane up to `read_to`.
    pub fn close(self, read_to: Pos, spent: Option<(&State, NextDue)>) {
        let dead_epoch = self.index.dead_epoch();
        let known = &mut self.index.known;
        known.cursor = self
            .unsettled
            .first()
            .map_or(read_to, |at| read_to.min(*at));
        if let Some((state, next_due)) = spent
            && self.has_held_retries
        {
            let lane = state.lane(Lane::Retry);
            known.spent_retries = Some(SpentRetries {
                end: lane.end,
                epoch: lane.epoch,
                dead_epoch,
                next_due,
            });
        }
    }
}

/// Follows a search for witnesses. Only the first waiting event of a key can be sent out of turn.
#[derive(Default)]
pub struct FirstOfEachKey {
    /// The event that was met for each key. `None` once a second has been.
    met: HashMap<Key, Option<Span>>,
    passed_over: usize,
}

impl FirstOfEachKey {
    /// A search gives up after it has met this many keys, or passed over this many events.
    const MAX_SEARCH: usize = 20_000;

    pub fn is_first(&mut self, key: Key, span: Span) -> bool {
        match self.met.entry(key) {
            Entry::Vacant(unmet) => {
                unmet.insert(Some(span));
                true
            }
            Entry::Occupied(mut met) => {
                met.insert(None);
                self.passed_over += 1;
                false
            }
        }
    }

    /// Once the first event of a key is settled, the next to be met is the first.
    pub fn settled(&mut self, key: Key, span: Span) {
        if self.met.get(&key) == Some(&Some(span)) {
            self.met.remove(&key);
        }
    }

    pub fn is_exhausted(&self) -> bool {
        self.met.len().max(self.passed_over) >= Self::MAX_SEARCH
    }
}
