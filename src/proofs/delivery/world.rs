//! All that is outside the forwarder: the clocks, the disk, the endpoints and the other processes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::endpoint::{Endpoint, Manner, Nature};
use super::ledger::{Contents, Ledger};
use super::sabotage::{Moment, Rule};
use super::scenario::{Ordering, SOURCE, STANDBY, Scenario, fits};
use crate::config::{Config, QueueName};
use crate::delivery::testing::{Batch, Host, Interrupt, Now};
use crate::error::Result;
use crate::event::{Lane, Time};
use crate::output::{Class, Outcomes, Route};
use crate::proofs::model::{Heard, Op, Verdict, number};
use crate::queue::waiting::{BlockedKeys, retry_after};
use crate::queue::{Opener, Queue, Spool};
use crate::store::sim::{Cut, Fault, Sim, Trouble};

/// Each of these must happen under some seed, or the simulation proves less than it seems to.
pub const HAPPENINGS: [&str; 23] = [
    "request",
    "request alongside another",
    "enqueue",
    "copy",
    "scheduled event",
    "retry now",
    "blocked key",
    "hold",
    "replay",
    "purge",
    "pause",
    "outage",
    "busy lock",
    "disk error",
    "kill",
    "power cut",
    "clock step",
    "bad setting",
    "reload",
    "yield",
    "conviction",
    "failover",
    "retry-after",
];

const YEAR_MILLIS: i64 = 365 * 86_400_000;
/// A simulation that takes more steps than this is going round in circles.
const MAX_STEPS: u64 = 100_000;

struct Request {
    answered_at: Duration,
    batch: Batch,
    outcomes: Outcomes,
}

pub struct World {
    pub rng: Rng,
    /// The rule that is broken on purpose.
    pub broken: Option<Rule>,
    pub disk: Sim,
    config: Arc<Config>,
    pub steady: Duration,
    wall_offset: i64,
    pub ledgers: Vec<Ledger>,
    pub endpoints: Vec<Endpoint>,
    /// The number of the queue that has `copy_to`. It comes after the others, and has no ledger.
    pub source: Option<usize>,
    /// The queue that is being visited, and its requests.
    pub visiting: usize,
    in_flight: Vec<Request>,
    is_sending_to_standby: bool,
    /// For each queue, whether somebody has paused it, and the end of its `Retry-After` by the steady clock.
    paused: Vec<bool>,
    left_alone_until: Vec<Duration>,
    pub visit_began: Duration,
    /// The queues that other processes have committed to.
    pub changed: Vec<usize>,
    fault: Option<Fault>,
    pub is_calm: bool,
    next_event: u32,
    steps: u64,
    pub happened: BTreeMap<&'static str, u64>,
    /// The first broken promise.
    pub verdict: Verdict,
}

impl World {
    pub fn new(scenario: &Scenario, broken: Option<Rule>, rng: Rng) -> Self {
        let endpoints = scenario.queues.iter().map(|plan| Endpoint {
            manner: plan.manner,
            outage: None,
            is_standby_down: false,
            keeps_order: plan.ordering == Ordering::Sequential,
            may_take_behind_gateway: !plan.holds_doubt,
            requests: 0,
        });
        let mut told = scenario.clone();
        if let Some(rule) = broken {
            told.queues
                .iter_mut()
                .for_each(|plan| rule.break_settings(plan));
        }
        let config = Config::parse(&told.settings());
        let mut world = Self {
            rng,
            broken,
            is_sending_to_standby: false,
            paused: vec![false; scenario.queues.len()],
            left_alone_until: vec![Duration::ZERO; scenario.queues.len() + 1],
            disk: Sim::new(),
            config: Arc::new(config.unwrap()),
            steady: Duration::ZERO,
            wall_offset: 50 * YEAR_MILLIS,
            ledgers: scenario.queues.iter().cloned().map(Ledger::new).collect(),
            endpoints: endpoints.collect(),
            source: scenario.copies.then_some(scenario.queues.len()),
            visiting: 0,
            in_flight: Vec::new(),
            visit_began: Duration::ZERO,
            changed: Vec::new(),
            fault: None,
            is_calm: false,
            next_event: 1,
            steps: 0,
            happened: BTreeMap::new(),
            verdict: Ok(()),
        };
        world.advance(Duration::ZERO);
        for queue in 0..world.ledgers.len() {
            let count = world.rng.u32(1..40);
            world.enqueue(queue, count);
        }
        world
    }

    pub fn note(&mut self, what: &'static str) {
        *self.happened.entry(what).or_insert(0) += 1;
    }

    pub fn check(&mut self, queue: usize, verdict: Verdict) {
        if let (Ok(()), Err(broken)) = (&self.verdict, verdict) {
            let plan = self.ledgers.get(queue).map(|ledger| &ledger.plan);
            self.verdict = Err(format!("{broken}, at {:?} in {plan:?}", self.steady));
        }
    }

    pub fn wall(&self) -> Time {
        Time((self.wall_offset + self.steady.as_millis() as i64) as u64)
    }

    pub fn advance(&mut self, time: Duration) {
        self.steady += time;
        let wall = self.wall();
        self.disk.set_clock(wall);
        for ledger in &mut self.ledgers {
            ledger.clock_shows(wall);
        }
    }

    pub fn spool(&self) -> Spool {
        self.spool_on(&self.disk)
    }

    fn spool_on(&self, disk: &Sim) -> Spool {
        let opener = Opener {
            dir: "spool".into(),
            config: self.config.clone(),
            reporter: Arc::<Heard>::default(),
            lock_timeout: Duration::ZERO,
        };
        opener.on(disk.root())
    }

    pub fn name(&self, queue: usize) -> QueueName {
        let ledger = self.ledgers.get(queue);
        ledger.map_or(SOURCE, |it| &it.plan.name).parse().unwrap()
    }

    pub fn queue(&self, queue: usize) -> Queue {
        self.spool().ensure_queue(&self.name(queue)).unwrap()
    }

    /// The events that the source still has.
    pub fn upstream(&mut self) -> Vec<u32> {
        let contents = self.source.and_then(|source| self.contents(source));
        contents.map_or(Vec::new(), |it| it.events.into_keys().collect())
    }

    /// Checks a queue after its visit, or every target after the source's.
    pub fn check_contents(&mut self, visited: usize) {
        let upstream = self.upstream();
        let mut queues = visited..visited + 1;
        if self.source == Some(visited) {
            queues = 0..self.ledgers.len();
        }
        for queue in queues {
            if let Some(contents) = self.contents(queue) {
                let verdict = self.ledgers[queue].check_contents(&contents, &upstream);
                self.check(queue, verdict);
                if BlockedKeys::of(&contents.state).count > 0 {
                    self.note("blocked key");
                }
            }
        }
    }

    /// Reads a queue without meeting the faults that await the forwarder.
    pub fn contents(&mut self, queue: usize) -> Option<Contents> {
        match self.disk.unobserved(|| Contents::of(&self.queue(queue))) {
            Ok(contents) => Some(contents),
            Err(broken) => {
                self.check(queue, Err(broken));
                None
            }
        }
    }

    fn operate(&mut self, queue: usize, op: &Op) {
        let run = || op.run_on(self.queue(queue), &Arc::default());
        self.disk.unobserved(run).unwrap();
        self.changed.push(queue);
    }

    pub fn enqueue(&mut self, queue: usize, count: u32) {
        let numbers: Vec<u32> = (self.next_event..self.next_event + count).collect();
        self.next_event += count;
        let is_scheduled = !self.is_calm && self.rng.u8(..5) == 0;
        let delay = Duration::from_secs(self.rng.u64(1..100));
        let due = is_scheduled.then(|| self.wall().plus(delay));
        for n in &numbers {
            for (number, ledger) in self.ledgers.iter_mut().enumerate() {
                let nature = match self.rng.u32(..100) {
                    _ if self.is_calm => Nature::Good,
                    roll if roll < ledger.plan.rejected_percent => Nature::Rejected,
                    roll if roll >= 100 - ledger.plan.poison_percent => Nature::Poison,
                    _ => Nature::Good,
                };
                if self.source.map_or(number == queue, |_| fits(*n, number)) {
                    ledger.accept(*n, nature, due);
                }
            }
        }
        let op = match due {
            Some(due) => Op::Schedule(numbers, due),
            None => Op::Enqueue(numbers),
        };
        self.operate(self.source.unwrap_or(queue), &op);
        self.note(due.map_or("enqueue", |_| "scheduled event"));
    }

    pub fn make_due(&mut self, queue: usize, chosen: Vec<u32>) {
        for n in &chosen {
            let account = self.ledgers[queue].account(*n);
            account.not_before = None;
            account.unanswered_with = None;
            self.note("retry now");
        }
        self.operate(queue, &Op::MakeDue(chosen));
    }

    fn some_in(&mut self, queue: usize, lanes: &[Lane], one_in: u8) -> Vec<u32> {
        let Some(contents) = self.contents(queue) else {
            return Vec::new();
        };
        let numbers = contents.in_lanes(lanes).map(|(n, _)| n);
        numbers.filter(|_| self.rng.u8(..one_in) == 0).collect()
    }

    fn hold_some(&mut self, queue: usize) {
        let chosen = self.some_in(queue, &[Lane::Pending, Lane::Retry], 5);
        let state = self
            .disk
            .unobserved(|| self.queue(queue).snapshot())
            .unwrap();
        let epochs = [Lane::Pending, Lane::Retry].map(|lane| state.lane(lane).epoch);
        self.operate(queue, &Op::Hold(chosen));
        self.sabotage(queue, Moment::AfterHold(epochs));
        for n in self.some_in(queue, &[Lane::Dead], 1) {
            self.ledgers[queue].account(n).unanswered_with = None;
            self.note("hold");
        }
    }

    fn replay_some(&mut self, queue: usize) {
        let chosen = self.some_in(queue, &[Lane::Dead], 2);
        for n in &chosen {
            let account = self.ledgers[queue].account(*n);
            account.may_repeat = true;
            account.may_go_first = false;
            account.not_before = None;
            account.unanswered_with = None;
            self.note("replay");
        }
        self.operate(queue, &Op::Replay(chosen));
        self.sabotage(queue, Moment::AfterReplay);
    }

    pub fn purge(&mut self, queue: usize, one_in: u8) {
        let chosen = self.some_in(queue, &[Lane::Dead], one_in);
        for n in &chosen {
            self.ledgers[queue].account(*n).is_purged = true;
            self.note("purge");
        }
        self.operate(queue, &Op::Purge(chosen));
    }

    pub fn set_paused(&mut self, queue: usize, is_paused: bool) {
        let set = || self.queue(queue).set_paused(is_paused);
        self.disk.unobserved(set).unwrap();
        self.paused[queue] = is_paused;
        self.sabotage(queue, Moment::AfterPause);
        self.changed.push(queue);
    }

    /// Lets something happen, as it may at any moment.
    pub fn stir(&mut self) {
        // A forwarder that has been killed has not yet let go of its locks here.
        if self.is_calm || self.is_forwarder_dead() || self.verdict.is_err() {
            return;
        }
        let queue = self.rng.usize(..self.ledgers.len());
        match self.rng.u32(..100) {
            0..=7 => {
                let count = self.rng.u32(1..8);
                self.enqueue(queue, count);
            }
            8..=10 => self.hold_some(queue),
            11..=15 => self.replay_some(queue),
            16..=18 => self.purge(queue, 2),
            19 => {
                self.set_paused(queue, true);
                self.note("pause");
            }
            20..=27 => self.set_paused(queue, false),
            28 => self.begin_outage(queue),
            29 => {
                self.disk.refuse_locks(self.rng.u32(1..4));
                self.note("busy lock");
            }
            30..=32 => self.plan_fault(),
            33 => {
                let steps = [YEAR_MILLIS, -YEAR_MILLIS, 100_000, -100_000];
                self.wall_offset += steps[self.rng.usize(..steps.len())];
                self.advance(Duration::ZERO);
                self.left_alone_until.fill(Duration::ZERO);
                self.note("clock step");
            }
            34..=35 => {
                let chosen = self.some_in(queue, &[Lane::Retry], 2);
                self.make_due(queue, chosen);
            }
            _ => {}
        }
    }

    fn begin_outage(&mut self, queue: usize) {
        let classes = [
            Class::Unavailable,
            Class::Unexplained,
            Class::InDoubt,
            Class::BadGateway,
        ];
        let class = classes[self.rng.usize(..classes.len())];
        let until = self.steady + Duration::from_secs(self.rng.u64(1..60));
        self.endpoints[queue].outage = Some((class, until));
        self.endpoints[queue].is_standby_down = self.rng.bool();
        self.note("outage");
    }

    fn plan_fault(&mut self) {
        let troubles = [Trouble::Kill, Trouble::Kill, Trouble::Io, Trouble::NoSpace];
        let trouble = troubles[self.rng.usize(..troubles.len())];
        self.fault = Some(Fault {
            at_call: self.disk.calls() + self.rng.u64(..80),
            trouble,
            lasts: trouble == Trouble::Kill,
        });
        self.disk.set_fault(self.fault);
        if trouble != Trouble::Kill {
            self.note("disk error");
        }
    }

    pub fn is_forwarder_dead(&self) -> bool {
        self.fault
            .is_some_and(|fault| fault.lasts && self.disk.calls() > fault.at_call)
    }

    /// Leaves the disk as a kill, or a power cut, would.
    pub fn recover_from_death(&mut self) {
        self.fault = None;
        self.in_flight.clear();
        self.left_alone_until.fill(Duration::ZERO);
        if self.rng.bool() {
            self.disk = self.disk.fork();
            self.note("kill");
        } else {
            self.disk = self.disk.after(Cut::Scramble(self.rng.u64(..)));
            self.note("power cut");
        }
        for queue in 0..self.ledgers.len() {
            if let Some(contents) = self.contents(queue) {
                self.ledgers[queue].forwarder_died(&contents);
            }
            self.sabotage(queue, Moment::AfterDeath);
        }
    }

    pub fn become_calm(&mut self) {
        self.is_calm = true;
        self.fault = None;
        self.disk.set_fault(None);
        for endpoint in &mut self.endpoints {
            endpoint.outage = None;
            if matches!(endpoint.manner, Manner::HangsUp | Manner::BehindGateway) {
                endpoint.manner = Manner::Healthy;
            }
        }
    }

    pub fn sabotage(&mut self, queue: usize, moment: Moment) {
        if let Some(rule) = self.broken.filter(|_| !self.is_forwarder_dead()) {
            let update = || {
                self.queue(queue)
                    .store
                    .update(|state| rule.break_state(moment, state))
            };
            self.disk.unobserved(update).unwrap();
        }
    }

    /// Checks that nobody has asked for this request not to be sent.
    fn check_leave(&mut self, queue: usize) {
        let (is_paused, asked) = (self.paused[queue], self.left_alone_until[queue]);
        if is_paused || self.steady + Duration::from_millis(1) < asked {
            let broken =
                format!("a request was sent, though paused is {is_paused}, or before {asked:?}");
            self.check(queue, Err(broken));
        }
    }

    /// Notes a `Retry-After` that has been recorded, and so binds every later run.
    pub fn note_retry_after(&mut self, queue: usize) {
        let state = self.contents(queue).map(|contents| contents.state);
        if let Some(until) = state.and_then(|state| retry_after(&state, self.wall())) {
            self.left_alone_until[queue] = self.steady + until.since(self.wall());
            self.note("retry-after");
        }
    }
}

impl Host for World {
    fn now(&mut self) -> Now {
        Now {
            wall: self.wall(),
            steady: self.steady,
        }
    }

    fn random(&mut self) -> u64 {
        self.rng.u64(..)
    }

    fn interrupt(&mut self) -> Option<Interrupt> {
        self.steps += 1;
        if self.steps > MAX_STEPS {
            self.check(self.visiting, Err("the work has no end".to_owned()));
        }
        if self.verdict.is_err() {
            return Some(Interrupt::Signal);
        }
        let is_overdue = self.steady > self.visit_began + Duration::from_secs(1);
        (is_overdue && self.ledgers.len() > 1).then_some(Interrupt::Yield)
    }

    fn add_senders(&mut self, route: &Route, wanted: usize) -> Result<usize> {
        self.is_sending_to_standby = route.name == STANDBY;
        // Other queues sometimes have the rest.
        Ok(self
            .rng
            .usize(1..=wanted * 4)
            .clamp(self.in_flight.len().max(1), wanted))
    }

    fn drop_senders(&mut self) {}

    fn send(&mut self, batch: Batch) {
        let queue = self.visiting;
        let request: Vec<u32> = batch
            .events
            .iter()
            .map(|it| number(it.event.meta.id))
            .collect();
        self.sabotage(queue, Moment::BeforeRequest);
        self.check_leave(queue);
        let mut is_out_of_turn = false;
        if let Some(contents) = self.contents(queue) {
            let verdict = self.ledgers[queue].check_request(&request, &contents);
            self.check(queue, verdict);
            let in_turn = contents.in_turn(self.ledgers[queue].plan.ordering);
            let mut before = in_turn.take_while(|(n, _)| *n != request[0]);
            is_out_of_turn =
                before.any(|(_, it)| it.due_at.is_none() && !contents.state.is_sending(it.span));
        }
        self.note("request");
        let is_standby = self.is_sending_to_standby;
        if is_standby {
            self.note("failover");
        }
        if !self.in_flight.is_empty() {
            self.note("request alongside another");
        }
        let ledger = &mut self.ledgers[queue];
        let natures: Vec<Nature> = request.iter().map(|n| ledger.events[n].nature).collect();
        let mut reply =
            self.endpoints[queue].answer(&natures, is_standby, self.steady, &mut self.rng);
        ledger.record_reply(&request, &reply);
        if let Some(rule) = self.broken {
            let has_fault = self.fault.is_some_and(|it| !it.lasts);
            rule.break_answer(
                &mut reply.outcomes,
                request.len(),
                has_fault,
                is_out_of_turn,
            );
        }
        self.in_flight.push(Request {
            answered_at: self.steady + reply.delay,
            batch,
            outcomes: reply.outcomes,
        });
    }

    fn wait(&mut self, longest: Duration) -> Option<(Batch, Outcomes)> {
        if !longest.is_zero() {
            self.stir();
        }
        let first = (0..self.in_flight.len()).min_by_key(|n| self.in_flight[*n].answered_at);
        let until_answer = first.map(|n| self.in_flight[n].answered_at.saturating_sub(self.steady));
        if until_answer.is_none_or(|until| until > longest) {
            self.advance(longest.min(Duration::from_secs(1)));
            return None;
        }
        self.advance(until_answer?);
        let request = self.in_flight.remove(first?);
        Some((request.batch, request.outcomes))
    }
}
