//! Blame, tried on the scheduler alone with a queue in memory, so that a million events are quick.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use fastrand::Rng;

use super::{Command, Input, Now, Pass, QueueRun, RunOptions, WitnessPlace};
use crate::config::Config;
use crate::event::{Event, Format, Id, Lane, Meta, Time};
use crate::output::{Class, Failure, Outcome, Outcomes};
use crate::proofs::delivery::inline::route;
use crate::proofs::effort;
use crate::queue::waiting::Outgoing;
use crate::queue::{Disposition, Notice, Span, State, Stored};

#[derive(Clone, Copy, Debug)]
enum Failing {
    Never,
    Always,
    /// This many percent of requests.
    AtRandom(u64),
    /// The first so many of every so many requests.
    InRotation(u64, u64),
    /// All but the request with this number.
    AllBut(u64),
}

struct Rig {
    batch: usize,
    concurrency: usize,
    failing: Failing,
    guilty: BTreeSet<u64>,
    rng: Rng,
    waiting: BTreeMap<u64, Outgoing>,
    dead: BTreeSet<u64>,
    /// Whether the endpoint answers for each event.
    is_by_item: bool,
    is_storing: bool,
    /// How many outages have been announced.
    alerts: u64,
    requests: u64,
}

/// Event `n` is the byte at offset `n`.
fn event(n: u64, meta: &Meta) -> Outgoing {
    let meta = Meta {
        id: Id(u128::from(n).to_be_bytes()),
        ..meta.clone()
    };
    let span = Span {
        lane: Lane::Pending,
        segment: 1,
        from: n,
        to: n + 1,
    };
    let event = Box::new(Event {
        arrival: n,
        meta,
        payload: Vec::new(),
    });
    Outgoing::alone(Stored { span, event })
}

impl Rig {
    fn new(events: u64, batch: usize, concurrency: usize, failing: Failing) -> Self {
        let meta = Meta::new(Format::Json, Default::default());
        Self {
            batch,
            concurrency,
            failing,
            guilty: BTreeSet::new(),
            rng: Rng::with_seed(events + batch as u64),
            waiting: (0..events).map(|n| (n, event(n, &meta))).collect(),
            dead: BTreeSet::new(),
            is_by_item: false,
            is_storing: false,
            alerts: 0,
            requests: 0,
        }
    }

    fn with_guilty(mut self, guilty: impl IntoIterator<Item = u64>) -> Self {
        self.guilty = guilty.into_iter().collect();
        self
    }

    fn answer(&mut self, events: &[Outgoing]) -> Outcomes {
        if !self.is_by_item {
            return self.outcome(events).into();
        }
        Outcomes::Runs(events.chunks(1).map(|it| (1, self.outcome(it))).collect())
    }

    fn outcome(&mut self, events: &[Outgoing]) -> Outcome {
        let fails = match self.failing {
            Failing::Never => false,
            Failing::Always => true,
            Failing::AllBut(number) => self.requests != number,
            Failing::AtRandom(percent) => self.rng.u64(..100) < percent,
            Failing::InRotation(bad, of) => self.requests % of < bad,
        };
        self.requests += 1;
        if fails || events.iter().any(|it| self.guilty.contains(&it.span.from)) {
            return Outcome::Failed(Failure::new(Class::Unexplained, "http:500", "no"));
        }
        Outcome::Delivered
    }

    /// One run from cron, which knows nothing of the runs before it.
    fn run(&mut self) {
        let text = format!("[defaults]\nconcurrency = {}", self.concurrency);
        let config = Config::parse(&text).unwrap();
        let settings = config.settings(&Default::default());
        let mut route = route(self.batch);
        route.fails_by_item = self.is_by_item;
        let mut state = State {
            storing: self.is_storing,
            ..State::default()
        };
        state.lane_mut(Lane::Pending).tally.events = self.waiting.len() as u64;
        let now = Now {
            wall: Time(1),
            steady: Duration::ZERO,
        };
        let mut run = QueueRun::new(RunOptions::default());
        run.begin_visit(&route, now);
        let mut scheduler = run.begin_pass(&settings, &route, &state, self.rng.u64(..));
        let mut cursors = Cursors::default();
        let mut answers = VecDeque::new();
        loop {
            let input = match scheduler.poll(now) {
                Command::ReadBatch(limits) => Input::BatchRead(cursors.batch(self, limits.events)),
                Command::ReadWitness { place, avoiding } => {
                    Input::WitnessRead(cursors.witness(self, place, &avoiding))
                }
                Command::AddSenders(count) => Input::Senders(count),
                Command::Commit => Input::Committed(self.commit(&scheduler)),
                Command::Send(batch) => {
                    answers.push_back((self.answer(&batch.events), batch));
                    continue;
                }
                Command::Wait(_) => {
                    let (outcomes, batch) = answers.pop_front().unwrap();
                    Input::Answer(batch, outcomes)
                }
                Command::Finish => return,
                _ => continue,
            };
            scheduler.handle(now, input);
        }
    }

    fn commit(&mut self, scheduler: &Pass<'_>) -> usize {
        let pending = scheduler.pending_commit();
        for notice in &pending.notices {
            self.is_storing = matches!(notice, Notice::Outage { .. } | Notice::Doubt(_));
            self.alerts += u64::from(matches!(notice, Notice::Outage { .. }));
        }
        for settlement in &pending.settlements {
            let n = settlement.event.span.from;
            assert!(self.waiting.remove(&n).is_some(), "{n} was settled twice");
            if !matches!(settlement.disposition, Disposition::Delivered) {
                self.dead.insert(n);
            }
        }
        pending.settlements.len()
    }

    /// Runs until only guilty events are left, if any.
    fn drain(&mut self) {
        for _ in 0..1000 {
            if self.waiting.keys().all(|n| self.guilty.contains(n)) {
                return;
            }
            self.run();
        }
        panic!(
            "{} events are stuck: {:?}",
            self.waiting.len(),
            self.failing
        );
    }
}

#[derive(Default)]
struct Cursors {
    unread: u64,
    next: u64,
    newest: Option<u64>,
    random: u64,
}

impl Cursors {
    fn batch(&mut self, rig: &Rig, count: usize) -> Vec<Outgoing> {
        let unread = rig.waiting.range(self.unread..).take(count);
        let mut events: Vec<Outgoing> = unread.map(|(_, event)| event.clone()).collect();
        for event in &mut events {
            event.gap_start = self.unread;
            self.unread = event.span.to;
        }
        events
    }

    fn witness(
        &mut self,
        rig: &mut Rig,
        place: WitnessPlace,
        avoiding: &[Span],
    ) -> Option<Outgoing> {
        let is_fit = |event: &&Outgoing| !avoiding.iter().any(|span| span.contains(event.span));
        let last = *rig.waiting.keys().next_back()?;
        let first = *rig.waiting.keys().next()?;
        let cursor = match place {
            WitnessPlace::First | WitnessPlace::Next => {
                let from = if place == WitnessPlace::First {
                    0
                } else {
                    self.next
                };
                let mut events = rig.waiting.range(from..).map(|(_, event)| event);
                let found = events.find(is_fit)?;
                self.next = found.span.to;
                return Some(found.clone());
            }
            WitnessPlace::Newest => self.newest.get_or_insert(last + 1),
            WitnessPlace::Random => {
                self.random = rig.rng.u64(first..=last) + 1;
                &mut self.random
            }
            WitnessPlace::BesideRandom => &mut self.random,
        };
        let (n, found) = rig.waiting.range(..*cursor).next_back()?;
        *cursor = *n;
        Some(found).filter(is_fit).cloned()
    }
}

const SHAPES: [(usize, usize); 4] = [(1, 1), (1, 16), (10, 1), (10, 4)];

/// `SPOOL_TEST_EFFORT=25` makes it a million.
#[test]
fn no_good_event_dies_however_many_requests_fail_at_random_or_in_rotation() {
    use Failing::{AtRandom, InRotation};
    let patterns = [
        AtRandom(1),
        AtRandom(10),
        AtRandom(50),
        AtRandom(75),
        AtRandom(90),
        InRotation(1, 100),
        InRotation(1, 2),
        InRotation(2, 3),
        InRotation(9, 10),
        InRotation(20, 50),
    ];
    let mut events = 0;
    let mut requests = 0;
    for round in 0..effort() {
        for failing in patterns {
            for (batch, concurrency) in SHAPES {
                let mut rig = Rig::new(1000 + round, batch, concurrency, failing);
                events += rig.waiting.len();
                rig.drain();
                requests += rig.requests;
                assert!(
                    rig.dead.is_empty(),
                    "{failing:?} {batch} {concurrency}: {:?}",
                    rig.dead
                );
            }
        }
    }
    println!("{events} good events in {requests} requests, and none died");
}

#[test]
fn the_guilty_alone_die_at_a_flaky_endpoint() {
    use Failing::{AtRandom, InRotation};
    for failing in [
        AtRandom(10),
        AtRandom(50),
        AtRandom(90),
        InRotation(1, 2),
        InRotation(2, 3),
    ] {
        for (batch, concurrency) in SHAPES {
            let guilty = [0, 1, 250, 251, 600, 1200];
            let mut rig = Rig::new(2000, batch, concurrency, failing).with_guilty(guilty);
            rig.drain();
            assert_eq!(rig.dead, rig.guilty, "{failing:?} {batch} {concurrency}");
        }
    }
}

/// A queue of 300 with a run of guilty events at its head, and others scattered. The last
/// hundred are good, since a run at the head takes its witnesses from that end.
fn rigs_with_guilty(most_at_head: u64, most_percent: u64) -> impl Iterator<Item = (u64, Rig)> {
    (0..20 * effort()).flat_map(move |seed| {
        let mut rng = Rng::with_seed(seed);
        let head = rng.u64(..=most_at_head);
        let percent = rng.u64(..=most_percent);
        let is_guilty = |n: &u64| *n < head || rng.u64(..100) < percent;
        let guilty: Vec<u64> = (0..200).filter(is_guilty).collect();
        SHAPES.map(|(batch, concurrency)| {
            let rig = Rig::new(300, batch, concurrency, Failing::Never);
            (seed, rig.with_guilty(guilty.clone()))
        })
    })
}

#[test]
fn a_healthy_endpoint_convicts_in_one_run_wherever_the_guilty_lie() {
    for (seed, mut rig) in rigs_with_guilty(10, 5) {
        rig.run();
        assert_eq!(
            rig.dead, rig.guilty,
            "seed {seed} {} {}",
            rig.batch, rig.concurrency
        );
        assert!(rig.waiting.is_empty());
    }
}

/// The good ones may run out as witnesses before all the guilty have been tried.
#[test]
fn where_half_of_the_events_are_guilty_the_others_all_go_in_one_run() {
    for (seed, mut rig) in rigs_with_guilty(40, 50) {
        rig.run();
        assert!(rig.dead.is_subset(&rig.guilty));
        assert!(
            rig.waiting.keys().all(|n| rig.guilty.contains(n)),
            "seed {seed}"
        );
    }
}

#[test]
fn one_guilty_event_costs_a_few_requests() {
    for (guilty, most_failures) in [(0, 20), (900, 20)] {
        let mut rig = Rig::new(2000, 1, 1, Failing::Never).with_guilty([guilty]);
        rig.run();
        assert_eq!(rig.dead, rig.guilty);
        assert!(rig.requests - 1999 <= most_failures, "{}", rig.requests);
    }
}

#[test]
fn one_witness_convicts_in_a_queue_of_two_and_none_in_a_queue_of_one() {
    let mut rig = Rig::new(1, 1, 1, Failing::Never).with_guilty([0]);
    rig.run();
    assert_eq!(
        (rig.waiting.len(), rig.requests, rig.is_storing),
        (1, 2, true)
    );
    let mut rig = Rig::new(2, 1, 1, Failing::Never).with_guilty([0]);
    rig.run();
    assert_eq!((rig.dead.len(), rig.requests), (1, 24 + 1));
}

#[test]
fn a_moments_recovery_in_an_outage_kills_nothing_in_a_backlog_and_at_most_one_in_a_short_queue() {
    for (batch, concurrency) in SHAPES {
        for passing in 0..12 {
            for (events, most_dead) in [(2, 1), (5, 1), (10, 1), (40, 0)] {
                let mut rig = Rig::new(events, batch, concurrency, Failing::AllBut(passing));
                rig.run();
                assert!(
                    rig.dead.len() <= most_dead,
                    "{batch} {concurrency} {passing} {events}: {:?}",
                    rig.dead
                );
            }
        }
    }
}

#[test]
fn no_rotation_keeps_a_good_event_behind_guilty_ones_for_ever() {
    for guilty in 1..=4 {
        for (bad, of) in [(1, 2), (2, 3), (3, 4)] {
            for first_request in 0..of {
                let failing = Failing::InRotation(bad, of);
                let mut rig = Rig::new(guilty + 1, 1, 1, failing).with_guilty(0..guilty);
                rig.requests = first_request;
                rig.drain();
                assert!(rig.dead.is_subset(&rig.guilty));
            }
        }
    }
}

#[test]
fn an_outage_takes_eleven_requests_to_find_and_five_to_confirm() {
    for batch in [1, 100] {
        let mut rig = Rig::new(1000, batch, 1, Failing::Always);
        rig.run();
        assert_eq!(rig.requests, 11);
        rig.run();
        assert_eq!((rig.requests, rig.waiting.len()), (11 + 5, 1000));
    }
}

#[test]
fn from_cron_a_guilty_event_in_a_trickle_dies_and_no_outage_is_announced_while_others_pass() {
    let meta = Meta::new(Format::Json, Default::default());
    for (batch, concurrency) in SHAPES {
        for (per_run, guilty) in [(1, 2), (2, 4), (2, 5), (3, 6), (3, 8), (5, 12)] {
            let mut rig = Rig::new(0, batch, concurrency, Failing::Never).with_guilty([guilty]);
            for run in 0..6 {
                let new = run * per_run..(run + 1) * per_run;
                rig.waiting.extend(new.map(|n| (n, event(n, &meta))));
                let (before, alerts) = (rig.waiting.len(), rig.alerts);
                rig.run();
                assert!(rig.waiting.len() == before || rig.alerts == alerts);
            }
            let shape = format!("{batch} {concurrency} {per_run} {guilty}");
            assert_eq!(rig.dead, rig.guilty, "{shape}");
            assert!(rig.waiting.is_empty(), "{shape}");
        }
    }
}

#[test]
fn events_that_fail_one_by_one_die_however_many_they_are_and_no_others_do() {
    use Failing::{Always, AtRandom, Never};
    for concurrency in [1, 4] {
        for (failing, one_in) in [(Never, 2), (Never, 5), (Never, 100), (AtRandom(30), 50)] {
            let guilty = (0..1950).step_by(one_in);
            let mut rig = Rig::new(2000, 200, concurrency, failing).with_guilty(guilty);
            rig.is_by_item = true;
            rig.drain();
            assert_eq!(rig.dead, rig.guilty, "{failing:?} {one_in} {concurrency}");
        }
        for failing in [Always, AtRandom(50), AtRandom(90)] {
            let mut rig = Rig::new(2000, 200, concurrency, failing);
            rig.is_by_item = true;
            (0..5).for_each(|_| rig.run());
            assert!(rig.dead.is_empty(), "{failing:?} {concurrency}");
        }
    }
}
