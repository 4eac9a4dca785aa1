//! An account of one queue that is kept apart from the spool, and the promises checked against it.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use super::endpoint::{Nature, Reply};
use super::scenario::{Ordering, QueuePlan};
use crate::event::{Lane, Reason, Time};
use crate::output::{Class, Outcome};
use crate::proofs::model::{Verdict, number, require};
use crate::queue::{Health, Queue};
use crate::store::{Span, State};

/// Where an event is in the spool.
#[derive(Clone, Copy, Debug)]
pub struct Seen {
    pub span: Span,
    pub arrival: u64,
    pub is_scheduled: bool,
    pub due_at: Option<Time>,
    pub died_of: Option<Reason>,
}

/// A queue as a reader finds it.
pub struct Contents {
    pub state: State,
    pub events: BTreeMap<u32, Seen>,
    /// Those in the delivered lane.
    kept: Vec<u32>,
}

impl Contents {
    pub fn of(queue: &Queue) -> Result<Self, String> {
        let state = queue.snapshot().unwrap();
        let mut events = BTreeMap::new();
        let mut kept = Vec::new();
        for lane in Lane::ALL.into_iter().chain([Lane::Delivered]) {
            let mut scanner = queue.store.scan(lane, &state).unwrap();
            let mut count = 0;
            while let Some(item) = scanner.next().unwrap() {
                let frame = item.map_err(|damage| damage.to_string())?;
                let meta = frame.meta().unwrap();
                let seen = Seen {
                    span: frame.span,
                    arrival: frame.arrival,
                    is_scheduled: meta.is_scheduled(),
                    due_at: meta.due_at,
                    died_of: meta.died_of,
                };
                let n = number(meta.id);
                count += 1;
                if lane == Lane::Delivered {
                    kept.push(n);
                    continue;
                }
                require!(
                    events.insert(n, seen).is_none(),
                    "event {n} is in two places"
                );
            }
            require!(count == state.count(lane), "the {lane} lane is miscounted");
        }
        Ok(Self {
            state,
            events,
            kept,
        })
    }

    pub fn in_lanes<'a>(&'a self, lanes: &'a [Lane]) -> impl Iterator<Item = (u32, Seen)> + 'a {
        let events = self.events.iter().map(|(n, seen)| (*n, *seen));
        events.filter(|(_, seen)| lanes.contains(&seen.span.lane))
    }

    pub fn waiting(&self) -> impl Iterator<Item = (u32, Seen)> {
        self.in_turn(Ordering::Continuous)
    }

    /// The waiting events, in the order of delivery. Retries go first only where no order is kept.
    pub fn in_turn(&self, ordering: Ordering) -> impl Iterator<Item = (u32, Seen)> {
        let goes_first =
            |seen: &Seen| ordering == Ordering::Continuous && seen.span.lane == Lane::Retry;
        let mut waiting: Vec<_> = self.in_lanes(&[Lane::Retry, Lane::Pending]).collect();
        waiting.sort_by_key(|(_, seen)| (!goes_first(seen), seen.arrival));
        waiting.into_iter()
    }

    /// The keys that a dead letter blocks.
    fn blocked_keys(&self, ordering: Ordering) -> HashSet<u8> {
        let letters = self.in_lanes(&[Lane::Dead]);
        let blockers = letters.filter(|(_, seen)| seen.died_of.is_some_and(Reason::blocks));
        blockers.filter_map(|(n, _)| ordering.key_of(n)).collect()
    }

    fn is_in_flight(&self, seen: Seen, must_be_sending: bool) -> bool {
        let flights = self.state.flights.iter();
        let flights = flights.filter(|flight| flight.sending || !must_be_sending);
        let mut spans = flights.flat_map(|flight| &flight.spans);
        spans.any(|span| span.contains(seen.span))
    }
}

#[derive(Debug)]
pub struct Account {
    pub nature: Nature,
    pub is_taken: bool,
    /// Whether the endpoint may get it once more, though it has taken it.
    pub may_repeat: bool,
    /// Whether it is in a request that may have arrived, which goes before replayed events.
    pub may_go_first: bool,
    pub is_purged: bool,
    /// The time that it is scheduled for, until the clock has shown that time.
    pub not_before: Option<Time>,
    /// The request that it was last in, if that went unanswered.
    pub unanswered_with: Option<Vec<u32>>,
    doubts: u32,
}

pub struct Ledger {
    pub plan: QueuePlan,
    pub events: BTreeMap<u32, Account>,
    /// Whether a probe may have run, which may take a batch in doubt apart.
    may_have_probed: bool,
    /// Since when, by the steady clock, the queue has seemed ready, had work and sent nothing.
    pub idle_since: Option<Duration>,
}

/// The longest back-off, and a little more.
const LONGEST_IDLE: Duration = Duration::from_secs(35);

impl Ledger {
    pub fn new(plan: QueuePlan) -> Self {
        Self {
            plan,
            events: BTreeMap::new(),
            may_have_probed: false,
            idle_since: None,
        }
    }

    pub fn accept(&mut self, n: u32, nature: Nature, not_before: Option<Time>) {
        let account = Account {
            nature,
            not_before,
            is_taken: false,
            may_repeat: false,
            may_go_first: false,
            is_purged: false,
            unanswered_with: None,
            doubts: 0,
        };
        self.events.insert(n, account);
    }

    pub fn account(&mut self, n: u32) -> &mut Account {
        self.events.get_mut(&n).unwrap()
    }

    pub fn clock_shows(&mut self, wall: Time) {
        for account in self.events.values_mut() {
            account.not_before.take_if(|time| *time <= wall);
        }
    }

    /// A wait is over at its time, or at once if more of it seems to be left than was asked for.
    fn is_due(&self, seen: Seen, wall: Time) -> bool {
        let longest = self.plan.retry_delay + Duration::from_secs(1);
        seen.due_at
            .is_none_or(|due| due <= wall || (!seen.is_scheduled && due.since(wall) > longest))
    }

    pub fn check_request(&mut self, request: &[u32], contents: &Contents) -> Verdict {
        self.idle_since = None;
        let state = &contents.state;
        require!(!state.paused, "{request:?} was sent by a paused queue");
        require!(
            state.blocked_by.is_none(),
            "{request:?} was sent by a blocked queue"
        );
        let waiting: BTreeMap<u32, Seen> = contents.waiting().collect();
        for n in request {
            let Some(seen) = waiting.get(n) else {
                return Err(format!("event {n} was sent, and is not waiting"));
            };
            require!(
                contents.is_in_flight(*seen, true),
                "event {n} was sent unrecorded"
            );
            let account = &self.events[n];
            require!(
                !account.is_taken || account.may_repeat,
                "event {n} was sent twice"
            );
            require!(account.not_before.is_none(), "event {n} was sent early");
            if let Some(before) = &account.unanswered_with
                && !self.may_have_probed
            {
                let mut members = before.clone();
                members.retain(|n| self.events[n].unanswered_with.as_ref() == Some(before));
                require!(
                    members == request,
                    "{before:?} was in doubt, and went again as {request:?}"
                );
            }
        }
        let recorded = waiting
            .values()
            .filter(|seen| contents.is_in_flight(**seen, true));
        require!(
            recorded.count() <= self.plan.batch * self.plan.concurrency,
            "events that were not sent are recorded as in flight"
        );
        self.check_order(request, contents)
    }

    /// Within each key, the request has the first of the events that wait. A scheduled event has no place in that order.
    fn check_order(&self, request: &[u32], contents: &Contents) -> Verdict {
        let ordering = self.plan.ordering;
        if self.events[&request[0]].may_go_first {
            return Ok(());
        }
        let blocked = contents.blocked_keys(ordering);
        let keys: HashSet<u8> = request.iter().filter_map(|n| ordering.key_of(*n)).collect();
        for key in keys {
            require!(
                !(ordering.is_keyed() && blocked.contains(&key)),
                "{request:?} passed the letter that blocks key {key}"
            );
            let has_place =
                |n: &u32| ordering.key_of(*n) == Some(key) && !contents.events[n].is_scheduled;
            let sent: Vec<u32> = request.iter().copied().filter(has_place).collect();
            let in_order = contents.in_turn(ordering).map(|(n, _)| n).filter(has_place);
            let first: Vec<u32> = in_order.take(sent.len()).collect();
            require!(first == sent, "{request:?} overtook {first:?}");
        }
        Ok(())
    }

    pub fn record_reply(&mut self, request: &[u32], reply: &Reply) {
        let runs = reply.outcomes.clone().into_runs(request.len());
        let outcomes = runs
            .into_iter()
            .flat_map(|(count, outcome)| vec![outcome; count]);
        let holds_doubt = self.plan.holds_doubt;
        for ((n, is_taken), outcome) in request.iter().zip(&reply.taken).zip(outcomes) {
            let class = match outcome {
                Outcome::Failed(failure) => Some(failure.class),
                _ => None,
            };
            let is_doubt = matches!(class, Some(Class::InDoubt | Class::BadGateway));
            let account = self.account(*n);
            if *is_taken {
                account.is_taken = true;
                account.may_repeat = is_doubt && !holds_doubt;
            }
            account.may_go_first |= is_doubt;
            account.doubts += u32::from(is_doubt);
            account.unanswered_with = (is_doubt && !holds_doubt).then(|| request.to_vec());
            self.may_have_probed |= account.doubts >= 3
                || matches!(class, Some(Class::Unexplained | Class::BadGateway));
        }
    }

    /// The forwarder has died, and with it the answers that it had not recorded.
    pub fn forwarder_died(&mut self, contents: &Contents) {
        for (n, seen) in contents.waiting() {
            if contents.is_in_flight(seen, true) && !self.plan.holds_doubt {
                self.account(n).may_repeat = true;
            }
        }
    }

    /// What must hold whenever no forwarder is at work. The events of `upstream` may not have been copied yet.
    pub fn check_contents(&mut self, contents: &Contents, upstream: &[u32]) -> Verdict {
        for n in &contents.kept {
            require!(self.events[n].is_taken, "event {n} is kept as delivered");
        }
        let mut not_copied = 0;
        for (n, account) in &mut self.events {
            let Some(seen) = contents.events.get(n) else {
                if !(account.is_taken || account.is_purged) {
                    require!(upstream.contains(n), "event {n} is lost");
                    not_copied += 1;
                }
                continue;
            };
            account.may_go_first |= contents.is_in_flight(*seen, false);
            let is_condemned = (seen.due_at.is_some() && !seen.is_scheduled)
                || (seen.span.lane == Lane::Dead && seen.died_of == Some(Reason::Rejected));
            require!(
                !is_condemned || account.nature != Nature::Good,
                "the good event {n} was blamed"
            );
            require!(
                seen.died_of != Some(Reason::InDoubt) || self.plan.holds_doubt,
                "event {n} died in doubt"
            );
        }
        let totals = &contents.state.totals;
        let held = contents.events.len() as u64;
        require!(
            totals.accepted + not_copied == self.events.len() as u64
                && totals.accepted == held + totals.delivered + totals.purged,
            "the books do not balance: {totals:?} with {held} held"
        );
        Ok(())
    }

    /// The waiting events that no other event or letter holds up.
    fn first_of_each_key(&self, contents: &Contents) -> Vec<(u32, Seen)> {
        let ordering = self.plan.ordering;
        let mut held = contents.blocked_keys(ordering);
        let retries = contents.in_lanes(&[Lane::Retry]);
        let postponed = retries.filter(|(_, seen)| seen.due_at.is_some() && !seen.is_scheduled);
        let postponed: Vec<(u32, Seen)> = postponed.collect();
        let is_free = |(n, seen): &(u32, Seen)| match ordering.key_of(*n) {
            None => true,
            // A replay can put an event before a retry of its key, and it then waits as long as that does.
            Some(key)
                if postponed
                    .iter()
                    .any(|(m, _)| m != n && ordering.key_of(*m) == Some(key)) =>
            {
                false
            }
            Some(key) if seen.is_scheduled => !held.contains(&key),
            Some(key) => held.insert(key),
        };
        contents.in_turn(ordering).filter(is_free).collect()
    }

    /// Whether all that could be sent is poison, which nothing can then tell from an outage.
    pub fn has_only_poison(&self, contents: &Contents) -> bool {
        let mut keys = HashSet::new();
        let is_first = |(n, _): &(u32, Seen)| {
            let key = self.plan.ordering.key_of(*n);
            key.is_none_or(|key| keys.insert(key))
        };
        let mut first = contents.in_turn(self.plan.ordering).filter(is_first);
        first.all(|(n, _)| self.events[&n].nature == Nature::Poison)
    }

    /// Under `--follow`: a queue that has work is being sent, or its status says why not.
    pub fn check_not_stuck(
        &mut self,
        contents: &Contents,
        wall: Time,
        steady: Duration,
    ) -> Verdict {
        let mut free = self.first_of_each_key(contents).into_iter();
        let has_work = free.any(|(_, seen)| self.is_due(seen, wall));
        if !has_work || Health::of(&contents.state) != Health::Ready {
            self.idle_since = None;
            return Ok(());
        }
        let idle = steady - *self.idle_since.get_or_insert(steady);
        require!(
            idle <= LONGEST_IDLE,
            "it has had work for {idle:?}, and its status is ready"
        );
        Ok(())
    }

    /// After the trouble is over: all that could be delivered is, and the rest is dead.
    pub fn check_drained(&self, contents: &Contents) -> Verdict {
        let describe = |(n, seen): (u32, Seen)| (n, seen.span.lane, self.events[&n].nature);
        let left: Vec<_> = contents.waiting().map(describe).collect();
        require!(
            self.has_only_poison(contents),
            "these are still waiting: {left:?}"
        );
        Ok(())
    }
}
