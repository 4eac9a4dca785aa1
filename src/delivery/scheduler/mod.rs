//! The decisions of one pass over a queue, as a state machine with no I/O, threads, clock or
//! randomness of its own.
//!
//! The driver calls [`Scheduler::poll`] for the next [`Command`], carries it out, and reports what
//! happened with [`Scheduler::handle`]. Each commit settles the requests that have been answered and
//! records the next ones as in flight, so after a crash exactly those are in doubt.

mod answers;
mod batch;
mod blame;
mod chance;
mod commits;
mod launch;
mod order;
mod policy;
mod probing;
#[cfg(test)]
mod tests;
mod witnesses;

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::time::Duration;

pub use batch::Batch;
pub use launch::batch_limits;

use self::batch::RequestNumber;
use self::chance::History;
use self::commits::CommitTrouble;
use self::order::Order;
use self::probing::Investigation;
use self::witnesses::Witnesses;
use super::safeguard::Safeguard;
use crate::config::Settings;
use crate::error::Error;
use crate::event::{Lane, Time};
use crate::output::{Outcomes, Route};
use crate::queue::State;
use crate::queue::outbox::{
    BatchLimits, Flight, Key, Notice, Outgoing, PendingCommit, Place, Settlement, Span,
    is_in_outage,
};

/// One moment, by both clocks.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// For what is stored. It may step either way.
    pub wall: Time,
    /// For waits. It counts from any fixed moment, and never steps.
    pub steady: Duration,
}

/// What the scheduler is told.
pub enum Input {
    /// What is left of a request that an earlier pass recorded. These come before the first poll.
    FlightRead(Flight, Vec<Outgoing>),
    /// The next batch, which is empty if there are no more events.
    BatchRead(Vec<Outgoing>),
    /// This event's key cannot be worked out, for this reason.
    Keyless(Outgoing, String),
    /// A key of the flights that were read is held up.
    KeyHeld(Key),
    /// The byte budget has no room for the next batch.
    NoMemory,
    WitnessRead(Option<Outgoing>),
    /// This many requests can be in flight at once.
    Senders(usize),
    Answer(Batch, Outcomes),
    /// During a commit: somebody else has taken these events out of their lanes.
    Removed(HashSet<Span>),
    /// During a commit: somebody has replayed events.
    Replayed,
    /// During a commit: the queue is paused or blocked.
    HeldUp,
    /// The commit recorded every notice, and this many settlements.
    Committed(usize),
    CommitFailed(Error),
    /// A command other than a commit has failed.
    Failed(Error),
    Interrupt(Interrupt),
}

/// A request from outside to end the pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interrupt {
    /// Other queues are waiting for a worker, or the settings have changed.
    Yield,
    /// `--max-time` has passed.
    Deadline,
    /// SIGINT or SIGTERM.
    Signal,
}

/// What the scheduler wants done.
#[derive(Debug)]
pub enum Command {
    ReadBatch(BatchLimits),
    ReadWitness {
        place: Place,
        avoiding: Vec<Span>,
    },
    /// Leave this event out of the batches to come.
    PassOver(Span),
    /// Leave these keys out of the batches to come. `events` had been read, and are not sent.
    HoldKeys {
        keys: Vec<Key>,
        events: Vec<(Key, Span)>,
    },
    /// Make ready to have this many requests in flight at once.
    AddSenders(usize),
    /// Record [`Scheduler::pending_commit`], and if all of it fits, [`Scheduler::flights`].
    Commit,
    /// Give the space of delivered events back to the disk.
    FreeSpace,
    Send(Batch),
    /// These have been committed.
    Report(Vec<Settlement>),
    Warn(String),
    /// Wait for an answer, but no longer than this.
    Wait(Duration),
    Finish,
}

/// Why no more requests are begun.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stop {
    Yielded,
    /// Somebody has replayed events, which go first: begin again.
    Replayed,
    /// A signal, `--limit`, `--max-time` or an error.
    Asked,
    /// The queue is paused or blocked, or an event must not be overtaken.
    HeldUp,
    /// A request went unanswered, and its events are now for a person to decide on.
    Doubt,
    Outage,
}

/// A pass's place among the outputs of `failover`. The default is for a queue that has one output.
#[derive(Clone, Copy, Default)]
pub struct Turn {
    /// Whether another output is tried after an outage, which is then not the queue's and is not recorded.
    pub has_next: bool,
    /// Whether this output's last pass ended in an outage.
    pub was_down: bool,
    /// When to give way to the first output, by the steady clock.
    pub yield_at: Option<Duration>,
    /// When the outputs before this one may be tried again. This one's `Retry-After` must not hold them up.
    pub other_due: Option<Time>,
}

/// How a pass ended.
pub struct Ending {
    /// `None` if it sent all that there was.
    pub stop: Option<Stop>,
    /// When the first event that it put in the retry lane is due.
    pub postponed_until: Option<Time>,
    pub unrecorded_outage: Option<Notice>,
    pub error: Option<Error>,
}

/// What a run keeps from one pass over a queue to the next.
#[derive(Default)]
pub struct RunState {
    /// `--limit`: the most events that the run may settle.
    limit: Option<u64>,
    settled: u64,
    /// How long after a soft error the next is announced again. `None` if that waits for the next run.
    soft_error_period: Option<Duration>,
    last_soft_error: Option<Duration>,
    /// The earliest that `rate` lets the next request be sent, by the steady clock.
    next_launch: Duration,
    history: History,
    warned_labels: HashSet<String>,
}

impl RunState {
    pub fn new(limit: Option<u64>, soft_error_period: Option<Duration>) -> Self {
        Self {
            limit,
            soft_error_period,
            ..Self::default()
        }
    }

    pub fn is_at_limit(&self) -> bool {
        self.limit.is_some_and(|limit| self.settled >= limit)
    }

    /// How long `rate` still keeps the next request waiting.
    pub fn pause(&self, now: Now) -> Duration {
        self.next_launch.saturating_sub(now.steady)
    }

    /// The endpoint may be another one now.
    pub fn forget_endpoint(&mut self) {
        self.history = History::default();
    }
}

struct InFlight {
    flight: Flight,
    keys: Vec<Key>,
    events: usize,
    memory_bytes: usize,
}

pub struct Scheduler<'a> {
    settings: &'a Settings,
    route: &'a Route,
    turn: Turn,
    order: Order,
    run: &'a mut RunState,
    /// Commands that have been decided on, and go before any other.
    commands: VecDeque<Command>,

    /// Read and waiting to be sent, in order.
    ready: VecDeque<Batch>,
    has_read_all: bool,
    /// About how many events the queue still has to send.
    waiting: u64,
    /// Nothing is read before this, by the steady clock.
    memory_short_until: Duration,
    has_unrecorded_expiry: bool,
    /// Keys that are held up, and may still have events in `ready`.
    newly_held: HashSet<Key>,

    /// How many of `ready` are sent once the commit in progress has recorded them.
    launching: usize,
    in_flight: BTreeMap<RequestNumber, InFlight>,
    next_request: RequestNumber,
    senders: usize,
    /// No more senders are asked for before this, by the steady clock.
    senders_short_until: Duration,

    pending: PendingCommit,
    trouble: CommitTrouble,
    /// Whether an answer has come since the flights were last recorded.
    has_new_answers: bool,
    has_settled: bool,
    /// Whether a retry has been postponed again, and no pending event has been settled since.
    is_cycling_retries: bool,
    /// Events in doubt that there was no room to hold. They stay recorded as in flight, or the next
    /// run would send them.
    unheld: Batch,

    /// The newest request that was delivered.
    last_delivered: Option<RequestNumber>,
    /// Whether the last run ended in an outage, and the endpoint has not answered since.
    is_outage_known: bool,
    investigation: Option<Investigation>,
    witnesses: Witnesses,
    /// How many events have been convicted after their witnesses ran out.
    unwitnessed_convictions: u64,

    interrupt: Option<Interrupt>,
    /// Recorded only when the last answer is in, so that a late success cannot cancel it.
    outage: Option<Notice>,
    is_last_commit: bool,
    is_finished: bool,
    ending: Ending,
}

/// How long to wait when there is nothing to wait for but an answer.
const UNTIL_ANSWERED: Duration = Duration::MAX;

impl<'a> Scheduler<'a> {
    pub fn new(
        settings: &'a Settings,
        route: &'a Route,
        run: &'a mut RunState,
        state: &State,
    ) -> Self {
        Self {
            settings,
            route,
            turn: Turn::default(),
            order: Order::of(settings),
            run,
            commands: VecDeque::new(),
            ready: VecDeque::new(),
            has_read_all: false,
            waiting: state.count(Lane::Pending) + state.count(Lane::Retry),
            memory_short_until: Duration::ZERO,
            has_unrecorded_expiry: false,
            newly_held: HashSet::new(),
            launching: 0,
            in_flight: BTreeMap::new(),
            next_request: 0,
            senders: 0,
            senders_short_until: Duration::ZERO,
            pending: PendingCommit::default(),
            trouble: CommitTrouble::default(),
            has_new_answers: false,
            has_settled: false,
            is_cycling_retries: false,
            unheld: Batch::default(),
            last_delivered: None,
            is_outage_known: is_in_outage(state),
            investigation: None,
            witnesses: Witnesses::new(),
            unwitnessed_convictions: 0,
            interrupt: None,
            outage: None,
            is_last_commit: false,
            is_finished: false,
            ending: Ending {
                stop: None,
                postponed_until: None,
                unrecorded_outage: None,
                error: None,
            },
        }
    }

    pub fn take_turn(&mut self, turn: Turn) {
        self.turn = turn;
        self.is_outage_known |= turn.was_down;
    }

    pub fn handle(&mut self, now: Now, input: Input) {
        match input {
            Input::FlightRead(flight, events) => self.take_up_flight(&flight, events, now),
            Input::BatchRead(events) => self.take_batch(events, now),
            Input::Keyless(event, why) => self.reject_keyless(event, &why, now),
            Input::KeyHeld(key) => drop(self.newly_held.insert(key)),
            Input::NoMemory => self.wait_for_memory(now),
            Input::WitnessRead(found) => self.take_witness(found, now),
            Input::Senders(count) => self.take_senders(count, now),
            Input::Answer(batch, outcomes) => self.take_answer(batch, outcomes, now),
            Input::Removed(spans) if Safeguard::DropRemoved.is_on() => self.drop_removed(&spans),
            Input::Replayed if Safeguard::RestartForReplays.is_on() => self.stop(Stop::Replayed),
            Input::HeldUp if Safeguard::StopWhenHeldUp.is_on() => self.stop(Stop::HeldUp),
            Input::Removed(_) | Input::Replayed | Input::HeldUp => {}
            Input::Committed(settled) => self.committed(settled, now),
            Input::CommitFailed(error) => self.commit_failed(error, now),
            Input::Failed(error) => self.fail(error),
            Input::Interrupt(interrupt) => self.interrupt = Some(interrupt),
        }
    }

    pub fn poll(&mut self, now: Now) -> Command {
        if self.commands.is_empty() && !self.is_finished {
            let command = self.decide(now);
            self.commands.push_back(command);
        }
        self.commands.pop_front().unwrap_or(Command::Finish)
    }

    fn decide(&mut self, now: Now) -> Command {
        if let Some(wait) = self.wait_to_commit_again(now) {
            return Command::Wait(wait);
        }
        self.stop_if_asked(now);
        self.ready.retain(|batch| !batch.events.is_empty());
        if let Some(command) = self.advance_probe(now) {
            return command;
        }
        self.drop_held_keys();
        let free = self.free_senders(now);
        if let Some(limits) = self.read_to_have(free, now) {
            return Command::ReadBatch(limits);
        }
        self.launching = self.line_up(free, now);
        if self.launching < free
            && self.may_read_past_busy_keys()
            && let Some(limits) = self.read_to_have(usize::MAX, now)
        {
            return Command::ReadBatch(limits);
        }
        let senders = self.in_flight.len() + self.launching;
        if senders > self.senders {
            return Command::AddSenders(senders);
        }
        self.is_last_commit = self.is_over();
        if self.is_last_commit
            && let Some(notice) = self.outage.take()
        {
            self.record_outage(notice);
        }
        if self.launching > 0 || self.is_last_commit || !self.pending.is_empty() {
            return Command::Commit;
        }
        // Reading ahead while the endpoint is at work.
        if let Some(limits) = self.read_to_have(1, now) {
            return Command::ReadBatch(limits);
        }
        let timers = [self.run.next_launch, self.memory_short_until];
        let next_timer = timers.into_iter().filter(|at| *at > now.steady).min();
        Command::Wait(next_timer.map_or(UNTIL_ANSWERED, |at| at - now.steady))
    }

    fn record_outage(&mut self, mut notice: Notice) {
        if self.turn.has_next {
            self.ending.unrecorded_outage = Some(notice);
            return;
        }
        if let (Notice::Outage { until, .. }, Some(due)) = (&mut notice, self.turn.other_due) {
            *until = until.map(|until| until.min(due));
        }
        self.pending.notices.push(notice);
    }

    fn is_over(&self) -> bool {
        let has_sent_all = self.has_read_all && self.ready.is_empty();
        self.in_flight.is_empty() && (self.ending.stop.is_some() || has_sent_all)
    }

    /// Begins no more requests. Of several reasons, the gravest is kept.
    pub fn stop(&mut self, stop: Stop) {
        self.ending.stop = self.ending.stop.max(Some(stop));
        self.launching = 0;
    }

    fn stop_if_asked(&mut self, now: Now) {
        let is_at_limit = self.allowance() == 0 && self.in_flight.is_empty();
        let is_turn_over = self.turn.yield_at.is_some_and(|at| now.steady >= at);
        match self.interrupt.or(is_turn_over.then_some(Interrupt::Yield)) {
            _ if is_at_limit => self.stop(Stop::Asked),
            Some(Interrupt::Deadline | Interrupt::Signal) => self.stop(Stop::Asked),
            Some(Interrupt::Yield) if self.can_yield(now) => self.stop(Stop::Yielded),
            _ => {}
        }
    }

    /// A search for a guilty event is lost with its pass, so a pass that yielded during one might
    /// never finish it. Likewise, each pass begins with the retries, and must get past them.
    fn can_yield(&self, now: Now) -> bool {
        let is_searching = self.investigation.is_some()
            || self.ready.iter().any(|batch| batch.first_failure.is_some());
        let is_only_pacing = self.next_request == 0 && !self.run.pause(now).is_zero();
        (self.has_settled && !is_searching && !self.is_cycling_retries) || is_only_pacing
    }

    fn fail(&mut self, error: Error) {
        self.ending.error.get_or_insert(error);
        self.stop(Stop::Asked);
        if !Safeguard::RecordAnswers.is_on() {
            self.is_finished = true;
        }
    }

    fn warn(&mut self, message: String) {
        self.commands.push_back(Command::Warn(message));
    }

    /// How much memory the events that are held take: read, in flight, or settled but not recorded.
    pub fn memory_bytes(&self) -> usize {
        let ready = self.ready.iter().map(Batch::memory_bytes);
        let in_flight = self.in_flight.values().map(|sent| sent.memory_bytes);
        let settled = self.pending.settlements.iter();
        let settled = settled.map(|settlement| settlement.event.memory_bytes());
        ready.chain(in_flight).chain(settled).sum()
    }

    pub fn finish(self) -> Ending {
        self.ending
    }
}
