//! The ids that a command was given, and which of them it has found.
//!
//! `copy_to` gives one id to several queues. An id alone stands for the event in each of them, and
//! an id from a record stands only for the one in the queue that the record names.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::config::QueueName;
use crate::event::Id;

/// In place of the number of a queue.
const ANY_QUEUE: u32 = 0;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    /// In full, or in the form of [`Id::short`].
    id: Id,
    queue: u32,
    /// The number of the last visit in which it was found, or 0.
    found_in: u32,
}

/// The ids for an [`IdSet`], as they are read.
#[derive(Default)]
pub struct IdList {
    entries: Vec<Entry>,
    /// The queues that are named, numbered from 1.
    queues: BTreeMap<QueueName, u32>,
}

impl IdList {
    pub fn push(&mut self, id: Id, queue: Option<&str>) {
        let next = self.queues.len() as u32 + 1;
        let queue = match queue.and_then(|name| name.parse().ok()) {
            Some(name) => *self.queues.entry(name).or_insert(next),
            None => ANY_QUEUE,
        };
        self.entries.push(Entry {
            id,
            queue,
            found_in: 0,
        });
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }
}

/// The search of one queue.
struct Visit {
    /// `None` for events that are not in a spool. Every entry applies to those.
    queue: Option<QueueName>,
    queue_number: u32,
    number: u32,
    /// How many of the entries that apply have yet to be found here.
    missing: usize,
}

pub struct IdSet {
    /// Sorted, without repeats.
    entries: Vec<Entry>,
    queues: BTreeMap<QueueName, u32>,
    /// How many entries there are for each queue's number.
    counts: Vec<usize>,
    visit: Visit,
    has_checked_queues: bool,
    wants_every_copy: bool,
}

impl From<IdList> for IdSet {
    fn from(list: IdList) -> Self {
        let mut set = Self {
            counts: vec![0; list.queues.len() + 1],
            entries: list.entries,
            has_checked_queues: list.queues.is_empty(),
            queues: list.queues,
            visit: Visit {
                queue: None,
                queue_number: ANY_QUEUE,
                number: 1,
                missing: 0,
            },
            wants_every_copy: false,
        };
        set.sort_and_count();
        set
    }
}

impl IdSet {
    pub fn new(ids: Vec<Id>) -> Self {
        let mut list = IdList::default();
        for id in ids {
            list.push(id, None);
        }
        list.into()
    }

    fn sort_and_count(&mut self) {
        self.entries.sort_unstable();
        self.entries.dedup();
        self.counts.fill(0);
        for entry in &self.entries {
            self.counts[entry.queue as usize] += 1;
        }
        self.visit.missing = self.entries.len();
    }

    /// Goes on looking in a queue for an id that has been found there. An event that was delivered
    /// and then imported is in two lanes.
    pub fn look_for_every_copy(&mut self) {
        self.wants_every_copy = true;
    }

    pub(super) fn has_checked_queues(&self) -> bool {
        self.has_checked_queues
    }

    /// Lets a record stand for its id alone if it names none of these, as one from Logstash or from
    /// another spool may.
    pub(super) fn check_queues(&mut self, existing: &BTreeSet<QueueName>) {
        self.queues.retain(|name, _| existing.contains(name));
        let known: BTreeSet<u32> = self.queues.values().copied().collect();
        for entry in &mut self.entries {
            if !known.contains(&entry.queue) {
                entry.queue = ANY_QUEUE;
            }
        }
        self.sort_and_count();
        self.has_checked_queues = true;
    }

    /// The events from here on are this queue's.
    pub(super) fn enter_queue(&mut self, name: &QueueName) {
        if self.visit.queue.as_ref() == Some(name) {
            return;
        }
        let queue_number = self.queues.get(name).copied();
        let own = queue_number.map_or(0, |number| self.counts[number as usize]);
        self.visit = Visit {
            queue: Some(name.clone()),
            queue_number: queue_number.unwrap_or(ANY_QUEUE),
            number: self.visit.number + 1,
            missing: self.counts[ANY_QUEUE as usize] + own,
        };
    }

    /// Whether the set names the event with this id. If so, that id counts as found.
    pub(super) fn mark_found(&mut self, id: Id) -> bool {
        let is_named_in_full = self.mark(id, true);
        // A short id selects one event of a queue, even if two events' ids end in the same digits.
        self.mark(id.short(), self.wants_every_copy) || is_named_in_full
    }

    fn mark(&mut self, id: Id, may_repeat: bool) -> bool {
        let places = self.places_of(id);
        let visit = &mut self.visit;
        let mut is_named = false;
        for entry in &mut self.entries[places] {
            if visit.queue.is_some() && ![ANY_QUEUE, visit.queue_number].contains(&entry.queue) {
                continue;
            }
            let is_new = entry.found_in != visit.number;
            entry.found_in = visit.number;
            visit.missing -= usize::from(is_new);
            is_named |= is_new || may_repeat;
        }
        is_named
    }

    fn places_of(&self, id: Id) -> Range<usize> {
        let start = self.entries.partition_point(|entry| entry.id < id);
        let same = self.entries[start..].iter();
        start..start + same.take_while(|entry| entry.id == id).count()
    }

    /// Whether nothing more can be found in the queue that is being searched.
    pub(super) fn are_all_found(&self) -> bool {
        self.visit.missing == 0 && !self.wants_every_copy
    }

    pub(super) fn forget_found(&mut self) {
        for entry in &mut self.entries {
            entry.found_in = 0;
        }
        self.visit.queue = None;
        self.visit.missing = self.entries.len();
    }

    pub fn ids(&self) -> impl Iterator<Item = Id> {
        self.entries.iter().map(|entry| entry.id)
    }

    /// Each id that was not found, with the queue that it had to be in, if any.
    pub fn missing(&self) -> impl Iterator<Item = (Id, Option<&QueueName>)> {
        let names: BTreeMap<_, _> = self.queues.iter().map(|(name, n)| (*n, name)).collect();
        let missing = self.entries.iter().filter(|entry| entry.found_in == 0);
        missing.map(move |entry| (entry.id, names.get(&entry.queue).copied()))
    }
}
