//! What is known of the keys that are held up, kept from one run to the next in an auxiliary file.
//!
//! Events only ever leave the part of a lane that the file describes. So a stale file costs some reading, but is never
//! wrong, and a lost one is worked out again from the lanes.

use std::collections::{BTreeMap, HashSet};

use bincode::{Decode, Encode};

use super::{BlockedKey, BlockedKeys, Key, hash, key_of, text_of};
use crate::config::setting;
use crate::error::Result;
use crate::event::{Lane, Meta, Time, clip};
use crate::expr::Expression;
use crate::queue::Queue;
use crate::queue::outbox::due::{NextDue, Wait};
use crate::store::{AuxFile, Pos, Span, State};

/// With this many keys held up, no more pending events are read. That bounds memory and the file.
pub const MAX_HELD_KEYS: usize = if cfg!(test) { 50 } else { 50_000 };
/// The requests in flight at that point can add some more.
const MAX_BLOCKERS: usize = MAX_HELD_KEYS / 5 * 6;
const NAMED_KEYS: usize = 3;
const NAMED_KEY_BYTES: usize = 48;
/// How often the lanes are read without the lock, before they are read with writers kept waiting.
const UNLOCKED_TRIES: u32 = 3;
/// The lanes that blockers lie in.
const LANES: [Lane; 2] = [Lane::Dead, Lane::Retry];

/// A dead letter that blocks, or a retry that has or had a wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
struct Blocker {
    key: Key,
    span: Span,
    /// For a dead letter, it began at the death and has no end.
    wait: Wait,
}

/// How far a lane has been searched for blockers, and its epoch then.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
struct Searched {
    to: Pos,
    epoch: u64,
}

/// The retry lane when a pass had read all of it, and sent all that it could.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct SpentRetries {
    pub end: Pos,
    pub epoch: u64,
    /// The dead lane's epoch when that pass began. A letter that has gone since may have held some of them back.
    pub dead_epoch: u64,
    pub next_due: NextDue,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Known {
    token: u64,
    /// A hash of the settings that all this depends on.
    settings: u64,
    blockers: Vec<Blocker>,
    searched: [Searched; LANES.len()],
    /// Every pending event before this has a key in `first_held`, and lies at or after that key's position.
    pub cursor: Pos,
    pub first_held: BTreeMap<Key, Pos>,
    pub spent_retries: Option<SpentRetries>,
}

pub struct KeyIndex {
    pub expression: Expression,
    pub known: Known,
    /// What the file holds.
    saved: Known,
    /// How many events have been read since then, which a new process would have to read again.
    pub unsaved_reads: u64,
    /// `None` if the dead letters have changed since it was worked out.
    blocked: Option<BlockedKeys>,
}

impl KeyIndex {
    /// `None` if the queue has no `order_key`.
    pub fn load(queue: &Queue, state: &State) -> Result<Option<Self>> {
        let settings = &queue.settings;
        let Some(expression) = settings.expression(&setting::ORDER_KEY)? else {
            return Ok(None);
        };
        let expire_after = settings
            .policy
            .expire_after
            .map(|period| period.as_millis());
        let described = crate::store::encode(&(settings.get(&setting::ORDER_KEY), expire_after));
        let stored = BlockedKeys::stored_in(state);
        let fresh = Known {
            token: stored
                .as_ref()
                .map_or_else(|| fastrand::u64(..), |it| it.token),
            settings: hash(&described).get(),
            ..Known::default()
        };
        let in_file: Option<Known> = queue.store.read_aux_file(AuxFile::Order)?;
        let known = in_file
            .filter(|known| (known.token, known.settings) == (fresh.token, fresh.settings))
            .unwrap_or(fresh);
        Ok(Some(Self {
            expression,
            saved: known.clone(),
            known,
            unsaved_reads: 0,
            blocked: stored,
        }))
    }

    /// False if the state has been rebuilt since this was loaded.
    pub fn belongs_to(&self, state: &State) -> bool {
        BlockedKeys::stored_in(state).is_some_and(|stored| stored.token == self.known.token)
    }

    /// Takes in what has happened to the lanes, and records the blocked keys. Returns the state that it is true of.
    pub fn catch_up(&mut self, queue: &Queue) -> Result<State> {
        let mut tries = 0;
        loop {
            tries += 1;
            let seen = queue.snapshot()?;
            self.read_changes(queue, &seen)?;
            let (is_current, state) = queue.store.transact(|txn| {
                if tries > UNLOCKED_TRIES {
                    self.read_changes(queue, &txn.state)?;
                } else if txn.state.lane(Lane::Dead) != seen.lane(Lane::Dead)
                    || txn.state.lane(Lane::Retry).epoch != seen.lane(Lane::Retry).epoch
                    || txn.state.lane(Lane::Retry).end != seen.lane(Lane::Retry).end
                {
                    // A letter that was edited meanwhile has left its place, and is past the part that was read.
                    return Ok(false);
                }
                self.blocked_keys(queue, &txn.state)?.store(&mut txn.state);
                Ok(true)
            })?;
            if is_current {
                return Ok(state);
            }
        }
    }

    /// Takes in what has happened to the lanes, and writes nothing.
    pub fn read_changes(&mut self, queue: &Queue, state: &State) -> Result<()> {
        let before = self.known.blockers.len();
        if let Some(after) = queue.settings.policy.expire_after {
            let cutoff = Time::now().minus(after);
            let has_expired = |it: &Blocker| it.span.lane == Lane::Dead && it.wait.began < cutoff;
            self.known.blockers.retain(|blocker| !has_expired(blocker));
        }
        for (n, lane) in LANES.into_iter().enumerate() {
            let epoch = state.lane(lane).epoch;
            if std::mem::replace(&mut self.known.searched[n].epoch, epoch) != epoch {
                let is_in_lane = |blocker: &mut Blocker| blocker.span.lane == lane;
                let mut checked = self.known.blockers.extract_if(.., is_in_lane).collect();
                let outcome = queue.store.retain_live(state, &mut checked, |it| it.span);
                self.known.blockers.append(&mut checked);
                if outcome.is_err() {
                    self.known.searched[n].epoch = u64::MAX;
                    return outcome;
                }
            }
        }
        if self.known.blockers.len() < before {
            self.known.spent_retries = None;
            self.blocked = None;
        }
        for n in 0..LANES.len() {
            self.search(n, queue, state)?;
        }
        Ok(())
    }

    /// Looks for blockers in what has been added to one of the lanes.
    fn search(&mut self, n: usize, queue: &Queue, state: &State) -> Result<()> {
        let lane = LANES[n];
        let end = state.lane(lane).end;
        let cutoff = queue.settings.policy.expire_after;
        let cutoff = cutoff.map_or(Time::default(), |after| Time::now().minus(after));
        let mut scanner = queue.store.scan(lane, state)?;
        scanner.seek(self.known.searched[n].to, end);
        while self.known.blockers.len() < MAX_BLOCKERS {
            let Some(item) = scanner.next_stored()? else {
                self.known.searched[n].to = end;
                break;
            };
            let Ok(stored) = item else { continue };
            self.unsaved_reads += 1;
            self.known.searched[n].to = stored.span.end();
            if let Some(wait) = blocking_wait(lane, &stored.event.meta, cutoff)
                && let Ok(key) = key_of(&self.expression, queue, &stored.event)
            {
                let span = stored.span;
                self.known.blockers.push(Blocker { key, span, wait });
                if lane == Lane::Dead {
                    self.blocked = None;
                }
            }
        }
        Ok(())
    }

    fn blocked_keys(&mut self, queue: &Queue, state: &State) -> Result<BlockedKeys> {
        let is_recorded =
            |blocked: &&BlockedKeys| Some(*blocked) == BlockedKeys::stored_in(state).as_ref();
        if let Some(blocked) = self.blocked.as_ref().filter(is_recorded) {
            return Ok(blocked.clone());
        }
        let mut keys = HashSet::new();
        let mut named = Vec::new();
        let mut scanner = queue.store.scan(Lane::Dead, state)?;
        for Blocker { key, span, .. } in &self.known.blockers {
            if span.lane != Lane::Dead || !keys.insert(*key) || named.len() == NAMED_KEYS {
                continue;
            }
            scanner.seek(span.start(), span.end());
            if let Some(Ok(letter)) = scanner.next_stored()?
                && let Ok(text) = text_of(&self.expression, queue, &letter.event)
            {
                named.push(BlockedKey {
                    key: clip(&text, NAMED_KEY_BYTES),
                    id: letter.event.meta.id,
                });
            }
        }
        let blocked = BlockedKeys {
            token: self.known.token,
            count: keys.len() as u64,
            named,
        };
        Ok(self.blocked.insert(blocked).clone())
    }

    /// The dead lane's epoch when the blockers were last checked.
    pub fn dead_epoch(&self) -> u64 {
        self.known.searched[0].epoch
    }

    /// The keys whose events may not be sent at this time.
    pub fn held_keys(&self, now: Time) -> HashSet<Key> {
        let holds = |it: &&Blocker| it.span.lane == Lane::Dead || !it.wait.is_over(now);
        let holding = self.known.blockers.iter().filter(holds);
        holding.map(|blocker| blocker.key).collect()
    }

    /// Whether there may be blockers that it has no room for.
    pub fn is_full(&self) -> bool {
        self.known.blockers.len() >= MAX_BLOCKERS
    }

    /// Writes the file, if it would spare the next run any reading.
    pub fn save(&mut self, queue: &Queue, state: &State) -> Result<()> {
        let has_letters = LANES.iter().any(|lane| state.count(*lane) > 0);
        if has_letters && self.known != self.saved {
            let txn = queue.store.begin()?;
            txn.write_aux_file(AuxFile::Order, &self.known)?;
            self.saved.clone_from(&self.known);
        }
        self.unsaved_reads = 0;
        Ok(())
    }
}

/// `None` if this event holds up no other. A letter that died before `cutoff` has expired.
fn blocking_wait(lane: Lane, meta: &Meta, cutoff: Time) -> Option<Wait> {
    if lane == Lane::Retry {
        return (meta.due_at.is_some() && !meta.is_scheduled()).then(|| Wait::of(meta));
    }
    let (_, died) = Queue::as_blocker(meta).filter(|(_, died)| *died >= cutoff)?;
    Some(Wait {
        began: died,
        ends: Time::default(),
    })
}
