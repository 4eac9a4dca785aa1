//! Finding witnesses: events that are sent out of turn, to see if the endpoint works.

use super::keys::{FirstOfEachKey, Gate};
use super::reader::Reader;
use super::{Outbox, Outgoing, Span, due};
use crate::error::Result;
use crate::event::Lane;
use crate::queue::Queue;

/// A queue of at most this many events is read through to find a random one.
const SHORT_QUEUE_EVENTS: u64 = 64;

/// Where to look for a witness.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// The first event in the order of delivery.
    First,
    /// The event after the last one found by `First` or `Next`.
    Next,
    /// The newest event that this has not found before.
    Newest,
    Random,
    /// The event before the last one found by `Random` or `BesideRandom`.
    BesideRandom,
}

/// How far the searches of one pass have got.
#[derive(Default)]
pub(super) struct Search {
    reader: Option<Reader>,
    pub keys: FirstOfEachKey,
    last_newest: Option<Span>,
    last_random: Option<Span>,
}

impl Outbox<'_> {
    /// A copy of a waiting event that is in none of the spans of `avoiding`.
    pub fn read_witness(
        &mut self,
        place: Place,
        avoiding: &[Span],
        random: u64,
    ) -> Result<Option<Outgoing>> {
        let is_avoided = |event: &Outgoing| avoiding.iter().any(|span| span.contains(event.span));
        if matches!(place, Place::Newest | Place::Random | Place::BesideRandom) {
            let found = match (&self.gate, place) {
                (None, _) => self.read_distant(place, random)?,
                (Some(_), Place::Random) => self.read_first_of_random_key(random)?,
                // Nothing is known of what goes before a distant event.
                (Some(_), _) => None,
            };
            return Ok(found.filter(|event| !is_avoided(event)));
        }
        let mut reader = match self.search.reader.take() {
            Some(reader) if place == Place::Next => reader,
            _ => {
                self.search.keys = FirstOfEachKey::default();
                self.new_reader(self.state.lane(Lane::Pending).end)?
            }
        };
        // What it has buffered may have been delivered since.
        reader.refresh(&self.state);
        let mut found = None;
        while found.is_none() && !self.search.keys.is_exhausted() {
            let Some(mut event) = reader.next(&mut self.lanes)? else {
                break;
            };
            let keys = &mut self.search.keys;
            if may_go_out_of_turn(self.gate.as_ref(), self.lanes.queue, keys, &mut event)
                && !is_avoided(&event)
            {
                found = Some(event);
            }
        }
        self.search.reader = Some(reader);
        Ok(found)
    }

    /// Each key that a search from the front meets has the same chance.
    fn read_first_of_random_key(&mut self, random: u64) -> Result<Option<Outgoing>> {
        let mut reader = self.new_reader(self.state.lane(Lane::Pending).end)?;
        let mut keys = FirstOfEachKey::default();
        let mut rng = fastrand::Rng::with_seed(random);
        let mut candidates = 0;
        let mut chosen = None;
        while !keys.is_exhausted() {
            let Some(mut event) = reader.next(&mut self.lanes)? else {
                break;
            };
            if may_go_out_of_turn(self.gate.as_ref(), self.lanes.queue, &mut keys, &mut event) {
                candidates += 1;
                if rng.u32(..candidates) == 0 {
                    chosen = Some(event);
                }
            }
        }
        Ok(chosen)
    }

    /// The due event that has this many before it, in the order of delivery.
    fn read_nth(&mut self, n: u64) -> Result<Option<Outgoing>> {
        let mut reader = self.new_reader(self.state.lane(Lane::Pending).end)?;
        for _ in 0..n {
            reader.next(&mut self.lanes)?;
        }
        reader.next(&mut self.lanes)
    }

    fn read_distant(&mut self, place: Place, random: u64) -> Result<Option<Outgoing>> {
        let store = &self.lanes.queue.store;
        let pending = self.state.count(Lane::Pending);
        let waiting = pending + self.state.count(Lane::Retry);
        // A random position favours the events that lie before gaps, and could hide the others.
        if place == Place::Random && (1..=SHORT_QUEUE_EVENTS).contains(&waiting) {
            let found = self.read_nth(random % waiting)?;
            self.search.last_random = found.as_ref().map(|event| event.span);
            return Ok(found);
        }
        let (lane, before) = match (place, self.search.last_newest, self.search.last_random) {
            (Place::Newest, Some(last), _) | (Place::BesideRandom, _, Some(last)) => {
                (last.lane, last.start())
            }
            (Place::Newest, None, _) => {
                let lane = if pending > 0 {
                    Lane::Pending
                } else {
                    Lane::Retry
                };
                (lane, self.state.lane(lane).end)
            }
            _ => {
                let is_pending = random % waiting.max(1) < pending;
                let lane = if is_pending {
                    Lane::Pending
                } else {
                    Lane::Retry
                };
                let position = store.position_by_chance(lane, &self.state, random >> 16)?;
                (lane, position)
            }
        };
        let before = match lane {
            Lane::Retry => before.min(self.lanes.retry_end),
            _ => before,
        };
        let Some(stored) = store.event_before(lane, &self.state, before)? else {
            return Ok(None);
        };
        if place == Place::Newest {
            self.search.last_newest = Some(stored.span);
        } else {
            self.search.last_random = Some(stored.span);
        }
        if !due::is_due(&stored.event.meta, self.lanes.due_by) {
            return Ok(None);
        }
        Ok(Some(Outgoing::alone(stored)))
    }
}

/// In a keyed queue, only the first waiting event of a key that is not held up may.
fn may_go_out_of_turn(
    gate: Option<&Gate<'_>>,
    queue: &Queue,
    keys: &mut FirstOfEachKey,
    event: &mut Outgoing,
) -> bool {
    let Some(gate) = gate else {
        return true;
    };
    let Ok(key) = gate.key_of(queue, event) else {
        return false;
    };
    event.key = Some(key);
    let is_behind_unknown = gate.is_full() && event.span.lane == Lane::Pending;
    keys.is_first(key, event.span) && !gate.is_held(key) && !is_behind_unknown
}
