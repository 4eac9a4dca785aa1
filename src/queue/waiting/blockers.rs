//! What blocks: the dead letters and the waiting retries that later events of the same key may not overtake.
//!
//! A sequential queue is one whose events all have one key. The events behind a blocker stay where they are, and a cursor
//! keeps them from being read again until their key is free.
//!
//! There is one rule for staleness. A lane's blockers are looked for again when something has left that lane, or the
//! time has left the range in which none of its waits begins or ends. While the keys are few, all this is kept from one run
//! to the next in the `order` file. Their number changes what a run costs, and never what it sends.

use std::ops::Range;

use bincode::{Decode, Encode};

use super::blocked_keys::{BlockedKey, BlockedKeys};
use super::due::{NextDue, Wait};
use super::key_map::{KeyMap, OrderKey, Value, hash};
use super::reader::Resume;
use super::timetable::Timetable;
use crate::config::order_key;
use crate::error::Result;
use crate::event::{Event, Lane, Meta, Reason, Record, Time, clip};
use crate::expr::Expression;
use crate::queue::Queue;
use crate::store::{AuxFile, Pos, Span, State};

/// Changes whenever `Saved` does, so that an older file is not used.
const LAYOUT: u8 = 2;
const NAMED_KEYS: usize = 3;
const NAMED_KEY_BYTES: usize = 48;
/// How often the lanes are read without the lock, before they are read with writers kept waiting.
const UNLOCKED_TRIES: u32 = 3;
/// The lanes that blockers lie in.
const LANES: [Lane; 2] = [Lane::Dead, Lane::Retry];
const LETTERS: usize = 0;
const RETRIES: usize = 1;

/// How far one lane has been searched.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
struct Search {
    to: Pos,
    epoch: u64,
    /// From the first to the last event that blocks at some time.
    extent: Option<Range<Pos>>,
    /// The times at which the same events block.
    valid: Range<Time>,
    /// The first blocker of each of the first few keys.
    first: Vec<Span>,
}

impl Default for Search {
    fn default() -> Self {
        Self {
            to: Pos::default(),
            epoch: 0,
            extent: None,
            valid: Time::default()..Time::NEVER,
            first: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
struct Progress {
    searches: [Search; LANES.len()],
    /// Every pending event before this has a key in `first_passed`, and lies at or after that key's position.
    cursor: Pos,
    /// The retry lane's end when a pass had sent all that it could of it, and when the rest is due.
    spent_retries: Option<(Pos, NextDue)>,
}

/// The content of the `order` file.
#[derive(Clone, Default, PartialEq, Eq, Encode, Decode)]
struct Saved {
    token: u64,
    /// A hash of the settings that all this depends on.
    settings: u64,
    progress: Progress,
    /// The keys of each lane, and then `first_passed`.
    maps: [Vec<(OrderKey, Value)>; LANES.len() + 1],
}

pub struct Blockers {
    /// `None` in a sequential queue.
    key: Option<Expression>,
    progress: Progress,
    /// For each lane, the keys that are blocked, with the lowest arrival number of their blockers.
    keys: [KeyMap; LANES.len()],
    /// The keys that have become blocked since the lanes were last searched.
    newly_blocked: KeyMap,
    /// For each key, the first pending event that was passed over because the key was blocked.
    first_passed: KeyMap,
    saved: Saved,
    /// How many events have been read since then, which a new process would have to read again.
    pub unsaved_reads: u64,
}

impl Blockers {
    /// `None` if the queue keeps no order.
    pub fn load(queue: &Queue, state: &State) -> Result<Option<Self>> {
        let settings = &queue.settings;
        let mut key = None;
        if !state.sequential {
            key = settings.order_expression()?;
            if key.is_none() {
                return Ok(None);
            }
        }
        let expiry = settings.policy.expire_after.map(|it| it.as_millis());
        let code = order_key(settings).map(|(_, code)| code);
        let described = crate::store::encode(&(LAYOUT, state.sequential, code, expiry));
        let stored = BlockedKeys::stored_in(state);
        let fresh = Saved {
            token: stored.map_or_else(|| fastrand::u64(..), |it| it.token),
            settings: hash(&described).get(),
            ..Saved::default()
        };
        let in_file: Option<Saved> = queue.store.read_aux_file(AuxFile::Order)?;
        let saved = in_file.filter(|it| (it.token, it.settings) == (fresh.token, fresh.settings));
        let saved = saved.unwrap_or(fresh);
        let map_of = |entries: &[(OrderKey, Value)]| -> Result<KeyMap> {
            let most = queue.store.surroundings().keys_in_memory;
            let mut map = KeyMap::new(queue.spool.dir.clone(), most);
            for (key, value) in entries {
                map.keep_lowest(*key, *value)?;
            }
            Ok(map)
        };
        Ok(Some(Self {
            key,
            progress: saved.progress.clone(),
            keys: [map_of(&saved.maps[LETTERS])?, map_of(&saved.maps[RETRIES])?],
            newly_blocked: map_of(&[])?,
            first_passed: map_of(&saved.maps[LANES.len()])?,
            saved,
            unsaved_reads: 0,
        }))
    }

    /// False if the state has been rebuilt since this was loaded.
    pub fn belongs_to(&self, state: &State) -> bool {
        BlockedKeys::stored_in(state).is_some_and(|stored| stored.token == self.saved.token)
    }

    pub fn has_one_key(&self) -> bool {
        self.key.is_none()
    }

    /// An event's key as text. Events without one share the empty key.
    fn text_of(&self, queue: &Queue, event: &Event) -> Result<String, String> {
        let text = match &self.key {
            Some(key) => key.text(Record::of(queue.name().as_str(), event))?,
            None => None,
        };
        Ok(text.unwrap_or_default())
    }

    pub fn key_of(&self, queue: &Queue, event: &Event) -> Result<OrderKey, String> {
        if self.has_one_key() {
            return Ok(OrderKey::MIN);
        }
        Ok(hash(self.text_of(queue, event)?.as_bytes()))
    }

    /// Whether an event with this key must wait. A replayed one may go before a retry that arrived after it.
    pub fn blocks(&self, key: OrderKey, lane: Lane, arrival: u64) -> Result<bool> {
        let is_behind = |[retry, _]: Value| lane == Lane::Pending || retry < arrival;
        Ok(self.newly_blocked.get(key)?.is_some()
            || self.keys[LETTERS].get(key)?.is_some()
            || self.keys[RETRIES].get(key)?.is_some_and(is_behind))
    }

    /// An event with this key has just died or been postponed.
    pub fn block(&mut self, key: OrderKey) -> Result<()> {
        self.newly_blocked
            .keep_lowest(key, Value::default())
            .map(drop)
    }

    /// Notes that a pending event stays where it is, behind its key's blocker.
    pub fn pass_over(&mut self, key: OrderKey, at: Pos) -> Result<()> {
        self.first_passed
            .keep_lowest(key, [at.segment, at.offset])
            .map(drop)
    }

    /// When the first retry that blocks is due.
    pub fn next_due(&self) -> NextDue {
        let ends = self.progress.searches[RETRIES].valid.end;
        let began = Time::default();
        NextDue {
            retry: (!self.keys[RETRIES].is_empty()).then_some(Wait { began, ends }),
            scheduled: None,
        }
    }

    /// What earlier passes have shown need not be read.
    pub fn resume(&self, state: &State, now: Time) -> Resume {
        let is_spent = |(end, next_due): &(Pos, NextDue)| {
            *end == state.lane(Lane::Retry).end && !next_due.has_come(now)
        };
        Resume {
            pending: self.progress.cursor,
            spent_retries: self.progress.spent_retries.filter(is_spent).map(|it| it.1),
        }
    }

    /// Notes where the next pass is to resume. `spent` is the state, if the pass read all of its retry lane.
    pub fn end_pass(&mut self, cursor: Pos, spent: Option<(&State, NextDue)>) {
        self.progress.cursor = cursor;
        if let Some((state, next_due)) = spent {
            self.progress.spent_retries = Some((state.lane(Lane::Retry).end, next_due));
        }
    }

    /// Takes in what has happened to the lanes, and records what is blocked. Returns the state that it is true of.
    pub fn catch_up(&mut self, queue: &Queue) -> Result<State> {
        let mut tries = 0;
        loop {
            tries += 1;
            let seen = queue.snapshot()?;
            self.read_changes(queue, &seen, queue.now())?;
            let (is_current, state) = queue.store.transact(|txn| {
                if tries > UNLOCKED_TRIES {
                    self.read_changes(queue, &txn.state, queue.now())?;
                } else if LANES.iter().any(|it| txn.state.lane(*it) != seen.lane(*it)) {
                    // A letter that was edited meanwhile has left its place, and is past the part that was read.
                    return Ok(false);
                }
                self.record(queue, &mut txn.state)?;
                Ok(true)
            })?;
            if is_current {
                return Ok(state);
            }
        }
    }

    /// Takes in what has happened to the lanes by this time, and writes nothing. After an error it must not be used.
    pub fn read_changes(&mut self, queue: &Queue, state: &State, now: Time) -> Result<()> {
        let mut may_have_freed = !self.newly_blocked.take().is_empty();
        may_have_freed |= self.update(LETTERS, queue, state, now)?;
        let waits = Timetable::of(state).whole(state);
        let is_idle = waits.is_some_and(|it| !it.next_due.has_come(now));
        if !is_idle || state.count(Lane::Pending) > 0 {
            may_have_freed |= self.update(RETRIES, queue, state, now)?;
        }
        if may_have_freed {
            self.progress.spent_retries = None;
            self.rewind_for_free_keys()?;
        }
        Ok(())
    }

    /// Brings one lane's keys up to date. Returns whether any may have become free.
    fn update(&mut self, n: usize, queue: &Queue, state: &State, now: Time) -> Result<bool> {
        let lane = state.lane(LANES[n]);
        let search = &mut self.progress.searches[n];
        let has_lost_events = std::mem::replace(&mut search.epoch, lane.epoch) != lane.epoch;
        let is_stale =
            (has_lost_events && !self.keys[n].is_empty()) || !search.valid.contains(&now);
        if is_stale {
            let old = std::mem::take(search);
            (search.to, search.epoch) = (old.to, old.epoch);
            self.keys[n].take();
            if let Some(extent) = old.extent {
                let reached = self.search(n, queue, state, extent.clone(), now)?;
                if reached < extent.end {
                    self.progress.searches[n].to = reached;
                }
            }
        }
        let unsearched = without_harmless(n, self.progress.searches[n].to, queue, state)..lane.end;
        self.progress.searches[n].to = self.search(n, queue, state, unsearched, now)?;
        Ok(is_stale)
    }

    /// Looks for blockers in a part of one lane. Returns how far it looked.
    fn search(
        &mut self,
        n: usize,
        queue: &Queue,
        state: &State,
        part: Range<Pos>,
        now: Time,
    ) -> Result<Pos> {
        // One letter blocks a sequential queue as well as many do.
        let is_complete =
            |this: &Self| n == LETTERS && this.has_one_key() && !this.keys[n].is_empty();
        if part.is_empty() || is_complete(self) {
            return Ok(part.start);
        }
        let mut scanner = queue.store.scan(LANES[n], state)?;
        scanner.seek(part.start, part.end);
        while let Some(item) = scanner.next_stored()? {
            let Ok(stored) = item else { continue };
            self.unsaved_reads += 1;
            let Some(wait) = blocking_wait(n, &stored.event.meta, queue) else {
                continue;
            };
            // An event that replaces no row has its id for a key, so nothing can wait behind it.
            let is_own = |key: &OrderKey| *key == hash(stored.event.meta.id.to_string().as_bytes());
            let key = self.key_of(queue, &stored.event).ok();
            let key = key.filter(|key| !(queue.settings.policy.guards_replacing && is_own(key)));
            let search = &mut self.progress.searches[n];
            search.include(stored.span, wait.unchanged_around(now));
            if let Some(key) = key.filter(|_| !wait.is_over(now))
                && self.keys[n].keep_lowest(key, [stored.event.arrival, 0])?
                && search.first.len() < NAMED_KEYS
            {
                search.first.push(stored.span);
            }
            if is_complete(self) {
                return Ok(stored.span.end());
            }
        }
        Ok(part.end)
    }

    /// Moves the cursor back to the first event that was passed over and whose key is now free.
    fn rewind_for_free_keys(&mut self) -> Result<()> {
        let passed = self.first_passed.take();
        passed.for_each(|key, [segment, offset]| {
            let at = Pos { segment, offset };
            if self.blocks(key, Lane::Pending, 0)? {
                return self.pass_over(key, at);
            }
            self.progress.cursor = self.progress.cursor.min(at);
            Ok(())
        })
    }

    /// Says in the state which letters block.
    fn record(&self, queue: &Queue, state: &mut State) -> Result<()> {
        let mut letters = Vec::new();
        for span in &self.progress.searches[LETTERS].first {
            let mut scanner = queue.store.scan(Lane::Dead, state)?;
            scanner.seek(span.start(), span.end());
            letters.extend(scanner.next_stored()?.and_then(Result::ok));
        }
        let mut blocked = BlockedKeys {
            token: self.saved.token,
            ..BlockedKeys::default()
        };
        if self.has_one_key() {
            let first = letters.first().map(|letter| &letter.event.meta);
            state.blocked_by = first.and_then(|meta| Some((meta.id, meta.error.as_ref()?.at)));
        } else {
            blocked.count = self.keys[LETTERS].len() as u64;
            for letter in letters {
                let text = self.text_of(queue, &letter.event).unwrap_or_default();
                blocked.named.push(BlockedKey {
                    key: clip(&text, NAMED_KEY_BYTES),
                    id: letter.event.meta.id,
                });
            }
        }
        blocked.store(state);
        Ok(())
    }

    /// Writes the file, if it would spare the next run any reading.
    pub fn save(&mut self, queue: &Queue, state: &State) -> Result<()> {
        self.unsaved_reads = 0;
        let maps = [&self.keys[LETTERS], &self.keys[RETRIES], &self.first_passed];
        let [Some(letters), Some(retries), Some(passed)] = maps.map(KeyMap::entries) else {
            return Ok(());
        };
        let now = Saved {
            progress: self.progress.clone(),
            maps: [letters, retries, passed],
            ..self.saved
        };
        if LANES.iter().any(|lane| state.count(*lane) > 0) && now != self.saved {
            queue.store.begin()?.write_aux_file(AuxFile::Order, &now)?;
            self.saved = now;
        }
        Ok(())
    }
}

impl Search {
    /// Takes in an event that blocks at some time, and the times at which it does as it does now.
    fn include(&mut self, span: Span, unchanged: Range<Time>) {
        let start = self.extent.as_ref().map_or(span.start(), |it| it.start);
        self.extent = Some(start..span.end());
        self.valid = self.valid.start.max(unchanged.start)..self.valid.end.min(unchanged.end);
    }
}

/// `from`, moved past what the state shows to hold no blocker.
fn without_harmless(n: usize, mut from: Pos, queue: &Queue, state: &State) -> Pos {
    let lane = state.lane(LANES[n]);
    let may_block = |reason: Reason| reason.blocks() || queue.settings.policy.guards_replacing;
    if lane.tally.events == 0 || (n == LETTERS && lane.tally.count(may_block) == 0) {
        return lane.end;
    }
    if n == RETRIES {
        for zone in Timetable::of(state).zones(state) {
            if zone.to > from && zone.waits.next_due.retry.is_some() {
                break;
            }
            from = from.max(zone.to);
        }
    }
    from
}

/// The time during which an event of this lane blocks. `None` if it never does.
fn blocking_wait(n: usize, meta: &Meta, queue: &Queue) -> Option<Wait> {
    if n == RETRIES {
        return (meta.due_at.is_some() && !meta.is_scheduled()).then(|| Wait::of(meta));
    }
    let policy = &queue.settings.policy;
    let died = policy.blocking_death(meta)?;
    let expiry = policy.expire_after.filter(|_| !policy.guards_replacing);
    Some(Wait {
        began: Time::default(),
        ends: expiry.map_or(Time::NEVER, |after| died.plus(after)),
    })
}
