//! Finding witnesses: events that are sent out of turn, to see if the endpoint works.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use super::gate::Gate;
use crate::delivery::scheduler::WitnessPlace;
use crate::error::Result;
use crate::event::Lane;
use crate::queue::Span;
use crate::queue::waiting::{OrderKey, Outgoing, Resume, Waiting, WaitingReader, is_due};

/// A queue of at most this many events is read through to find a random one.
const SHORT_QUEUE_EVENTS: u64 = 64;
/// A search from the front gives up after it has met this many keys, or passed over this many events.
const MAX_SEARCH: usize = 20_000;

/// How far the searches of one pass have got.
#[derive(Default)]
pub struct WitnessSearch {
    front: Option<FromFront>,
    last_newest: Option<Span>,
    last_random: Option<Span>,
}

impl WitnessSearch {
    pub fn find(
        &mut self,
        waiting: &mut Waiting<'_>,
        gate: Option<&Gate<'_>>,
        place: WitnessPlace,
        avoiding: &[Span],
        random: u64,
    ) -> Result<Option<Outgoing>> {
        let is_fit = |event: &Outgoing| !avoiding.iter().any(|span| span.contains(event.span));
        let found = match (place, gate) {
            (WitnessPlace::First | WitnessPlace::Next, _) => {
                let front = match self.front.take() {
                    Some(front) if place == WitnessPlace::Next => front,
                    _ => FromFront::new(waiting, gate)?,
                };
                return self.front.insert(front).next_fit(waiting, gate, is_fit);
            }
            (_, None) => self.read_distant(waiting, place, random)?,
            (WitnessPlace::Random, Some(_)) => first_of_random_key(waiting, gate, random)?,
            // Nothing is known of what goes before a distant event.
            (_, Some(_)) => None,
        };
        Ok(found.filter(is_fit))
    }

    /// Once the first event of a key is settled, the next to be met is the first.
    pub fn settled(&mut self, key: OrderKey, span: Span) {
        if let Some(front) = &mut self.front
            && front.met.get(&key) == Some(&Some(span))
        {
            front.met.remove(&key);
        }
    }

    fn read_distant(
        &mut self,
        waiting: &mut Waiting<'_>,
        place: WitnessPlace,
        random: u64,
    ) -> Result<Option<Outgoing>> {
        let pending = waiting.state.count(Lane::Pending);
        let all = pending + waiting.state.count(Lane::Retry);
        // A random position favours the events that lie before gaps, and could hide the others.
        if place == WitnessPlace::Random && (1..=SHORT_QUEUE_EVENTS).contains(&all) {
            let mut front = FromFront::new(waiting, None)?;
            for _ in 0..random % all {
                front.next(waiting, None)?;
            }
            let found = front.next(waiting, None)?;
            self.last_random = found.as_ref().map(|event| event.span);
            return Ok(found);
        }
        let lane_for = |is_pending| {
            if is_pending {
                Lane::Pending
            } else {
                Lane::Retry
            }
        };
        let (lane, before) = match (place, self.last_newest, self.last_random) {
            (WitnessPlace::Newest, Some(last), _) | (WitnessPlace::BesideRandom, _, Some(last)) => {
                (last.lane, last.start())
            }
            (WitnessPlace::Newest, None, _) => {
                let lane = lane_for(pending > 0);
                (lane, waiting.state.lane(lane).end)
            }
            _ => {
                let lane = lane_for(random % all.max(1) < pending);
                (lane, waiting.position_by_chance(lane, random >> 16)?)
            }
        };
        let Some(event) = waiting.event_before(lane, before)? else {
            return Ok(None);
        };
        if place == WitnessPlace::Newest {
            self.last_newest = Some(event.span);
        } else {
            self.last_random = Some(event.span);
        }
        Ok(is_due(&event.event.meta, waiting.due_by).then_some(event))
    }
}

/// Each key that a search from the front meets has the same chance.
fn first_of_random_key(
    waiting: &mut Waiting<'_>,
    gate: Option<&Gate<'_>>,
    random: u64,
) -> Result<Option<Outgoing>> {
    let mut front = FromFront::new(waiting, gate)?;
    let mut rng = fastrand::Rng::with_seed(random);
    let mut candidates = 0;
    let mut chosen = None;
    while let Some(event) = front.next(waiting, gate)? {
        candidates += 1;
        if rng.u32(..candidates) == 0 {
            chosen = Some(event);
        }
    }
    Ok(chosen)
}

/// A search in the order of delivery. In a keyed queue, only the first waiting event of a free key may go out of turn.
struct FromFront {
    reader: WaitingReader,
    /// The event that was met for each key. `None` once a second has been.
    met: HashMap<OrderKey, Option<Span>>,
    passed_over: usize,
}

impl FromFront {
    fn new(waiting: &Waiting<'_>, gate: Option<&Gate<'_>>) -> Result<Self> {
        let resume = gate.map_or(Resume::default(), Gate::resume);
        Ok(Self {
            reader: WaitingReader::new(waiting, resume, waiting.state.lane(Lane::Pending).end)?
                .merging_lanes(gate.is_some()),
            met: HashMap::new(),
            passed_over: 0,
        })
    }

    fn next_fit(
        &mut self,
        waiting: &mut Waiting<'_>,
        gate: Option<&Gate<'_>>,
        is_fit: impl Fn(&Outgoing) -> bool,
    ) -> Result<Option<Outgoing>> {
        // What it has buffered may have been delivered since.
        self.reader.refresh(&waiting.state);
        loop {
            let found = self.next(waiting, gate)?;
            if found.as_ref().is_none_or(&is_fit) {
                return Ok(found);
            }
        }
    }

    fn next(
        &mut self,
        waiting: &mut Waiting<'_>,
        gate: Option<&Gate<'_>>,
    ) -> Result<Option<Outgoing>> {
        let Some(gate) = gate else {
            return self.reader.next(waiting);
        };
        while self.met.len().max(self.passed_over) < MAX_SEARCH
            && let Some(mut event) = self.reader.next(waiting)?
        {
            // A blocked key is not counted, so that no number of those can end the search.
            if let Some((key, false)) = gate.judge(waiting.queue, event.span.lane, &event.event)?
                && self.is_first(key, event.span)
            {
                event.key = Some(key);
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    fn is_first(&mut self, key: OrderKey, span: Span) -> bool {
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
}
