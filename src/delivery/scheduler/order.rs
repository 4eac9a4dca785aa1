//! What an ordering allows. The order in which events are read is the outbox's business.

use std::collections::HashSet;

use super::{Command, Scheduler};
use crate::config::{Settings, setting};
use crate::delivery::safeguard::Safeguard;
use crate::queue::outbox::Key;

/// For each request that may be in flight, this many events are read ahead to find one whose key is free.
const KEYED_READ_AHEAD: usize = 32;
const MAX_KEYED_READ_AHEAD: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Other events go on past one that has failed.
    Continuous,
    /// Nothing overtakes.
    Sequential,
    /// Nothing overtakes an event with the same key.
    Keyed,
}

impl Order {
    pub fn of(settings: &Settings) -> Self {
        if settings.policy.is_sequential() {
            Self::Sequential
        } else if settings.has(&setting::ORDER_KEY) {
            Self::Keyed
        } else {
            Self::Continuous
        }
    }

    /// Whether an event may be sent out of turn, to see if the endpoint works.
    pub fn allows_witnesses(self) -> bool {
        self != Self::Sequential
    }

    /// Whether any later event may go while an earlier one has failed and is still to be delivered.
    pub fn allows_overtaking(self) -> bool {
        self == Self::Continuous
    }
}

/// A search of the batches that are ready, for those that share no key with one in flight or before them.
pub struct FreeKeys {
    busy: HashSet<Key>,
    /// The batches before this have been considered.
    next: usize,
}

impl Scheduler<'_> {
    pub(super) fn begin_key_search(&self) -> FreeKeys {
        let in_flight = self.in_flight.values().flat_map(|sent| &sent.keys);
        FreeKeys {
            busy: in_flight.copied().collect(),
            next: 0,
        }
    }

    /// Puts the next batch that may be sent at `place` in `ready`. Returns false if there is none.
    pub(super) fn bring_forward(&mut self, search: &mut FreeKeys, place: usize) -> bool {
        if self.order != Order::Keyed || !Safeguard::OneRequestForEachKey.is_on() {
            return true;
        }
        while let Some(batch) = self.ready.get(search.next) {
            let is_free = !batch.keys().any(|key| search.busy.contains(&key));
            search.busy.extend(batch.keys());
            search.next += 1;
            if is_free {
                let batch = self.ready.remove(search.next - 1);
                self.ready
                    .insert(place, batch.expect("it was just looked at"));
                return true;
            }
        }
        false
    }

    /// Whether reading on might find work for a sender that the keys of `ready` leave idle.
    pub(super) fn may_read_past_busy_keys(&self) -> bool {
        let most = (KEYED_READ_AHEAD * self.settings.policy.concurrency).min(MAX_KEYED_READ_AHEAD);
        self.order == Order::Keyed && self.ready_events() < most
    }

    /// Lets go of the events whose keys have just been held up. They stay in their lanes.
    pub(super) fn drop_held_keys(&mut self) {
        if self.newly_held.is_empty() {
            return;
        }
        let keys = std::mem::take(&mut self.newly_held);
        if !Safeguard::HoldKeys.is_on() {
            return;
        }
        let mut events = Vec::new();
        for batch in &mut self.ready {
            batch.events.retain(|event| match event.key {
                Some(key) if keys.contains(&key) => {
                    events.push((key, event.span));
                    false
                }
                _ => true,
            });
        }
        self.ready.retain(|batch| !batch.events.is_empty());
        let keys = keys.into_iter().collect();
        self.commands.push_back(Command::HoldKeys { keys, events });
    }
}
