//! One pass over a queue, to one output: its parts, and the choice of each next command.

use std::collections::VecDeque;
use std::time::Duration;

use super::backlog::Backlog;
use super::commits::Commits;
use super::ending::{Ending, Stop};
use super::failover::Turn;
use super::flights::Flights;
use super::investigation::Investigation;
use super::memory::RunMemory;
use super::protocol::{Command, Input, Interrupt, Now};
use crate::config::{Policy, Settings};
use crate::error::Error;
use crate::event::Lane;
use crate::output::Route;
use crate::queue::{State, is_in_outage};

/// How long to wait when there is nothing to wait for but an answer.
pub(super) const UNTIL_ANSWERED: Duration = Duration::MAX;

/// What does not change during a pass.
pub(super) struct Terms<'a> {
    pub policy: &'a Policy,
    pub route: &'a Route,
    pub turn: Turn,
    pub keeps_delivered: bool,
    /// From the host, for the one choice that is left to chance.
    pub random: u64,
}

pub struct Pass<'a> {
    pub(super) terms: Terms<'a>,
    pub(super) run: &'a mut RunMemory,
    pub(super) backlog: Backlog,
    pub(super) flights: Flights,
    pub(super) commits: Commits,
    pub(super) investigation: Investigation,
    pub(super) ending: Ending,
    /// Commands that have been decided on, and go before any other.
    pub(super) commands: VecDeque<Command>,
    pub(super) interrupt: Option<Interrupt>,
    pub(super) is_finished: bool,
}

impl<'a> Pass<'a> {
    pub(super) fn new(
        settings: &'a Settings,
        route: &'a Route,
        run: &'a mut RunMemory,
        turn: Turn,
        state: &State,
        random: u64,
    ) -> Self {
        Self {
            terms: Terms {
                policy: &settings.policy,
                route,
                turn,
                keeps_delivered: settings.storage.keep_delivered.is_some(),
                random,
            },
            run,
            backlog: Backlog::of(state.count(Lane::Pending) + state.count(Lane::Retry)),
            flights: Flights::default(),
            commits: Commits::after(state.rejects_running),
            investigation: Investigation::new(turn.was_down || is_in_outage(state)),
            ending: Ending::default(),
            commands: VecDeque::new(),
            interrupt: None,
            is_finished: false,
        }
    }

    pub fn handle(&mut self, now: Now, input: Input) {
        match input {
            Input::FlightRead(flight, events) => self.take_up_flight(&flight, events, now),
            Input::BatchRead(events) => self.take_batch(events, now),
            Input::Keyless(event, why) => self.reject_keyless(event, &why, now),
            Input::KeyBlocked(key) => self.backlog.block(key),
            Input::NoMemory => self.wait_for_memory(now),
            Input::WitnessRead(found) => self.take_witness(found, now),
            Input::Senders(count) => self.flights.set_senders(count, now.steady),
            Input::Answer(batch, outcomes) => self.take_answer(batch, outcomes, now),
            Input::Removed(spans) => self.drop_removed(&spans),
            Input::Reordered => self.stop(Stop::Reordered),
            Input::Halted => self.stop(Stop::Halted),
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
        self.backlog.drop_empty();
        if let Some(command) = self.advance_trial(now) {
            return command;
        }
        let is_only_late = self.ending.stop == Some(Stop::Asked) && self.ending.error.is_none();
        if self.interrupt == Some(Interrupt::Deadline) && is_only_late && self.flights.is_empty() {
            self.set_suspects_aside(now);
        }
        self.commands.extend(self.backlog.drop_blocked());
        let free = self.free_senders(now);
        if let Some(limits) = self.read_to_have(free, now) {
            return Command::ReadBatch(limits);
        }
        self.flights.launching = self.line_up(free, now);
        if self.flights.launching < free
            && self.may_read_past_busy_keys()
            && let Some(limits) = self.read_to_have(usize::MAX, now)
        {
            return Command::ReadBatch(limits);
        }
        if let Some(wanted) = self.flights.senders_wanted() {
            return Command::AddSenders(wanted);
        }
        self.commits.is_last = self.is_over();
        if self.commits.is_last {
            self.record_outage();
        }
        if self.flights.launching > 0 || self.commits.is_last || !self.commits.pending.is_empty() {
            return Command::Commit;
        }
        // Reading ahead while the endpoint is at work.
        if let Some(limits) = self.read_to_have(1, now) {
            return Command::ReadBatch(limits);
        }
        let timers = [self.run.next_launch, self.backlog.memory_short_until];
        let next_timer = timers.into_iter().filter(|at| *at > now.steady).min();
        Command::Wait(next_timer.map_or(UNTIL_ANSWERED, |at| at - now.steady))
    }

    fn record_outage(&mut self) {
        let turn = self.terms.turn;
        if let Some(mut outage) = self.ending.outage.take_if(|_| !turn.has_next) {
            if let Some(due) = turn.other_due {
                outage.until = outage.until.map(|until| until.min(due));
            }
            self.commits.notice(outage.into_notice());
        }
    }

    fn is_over(&self) -> bool {
        self.flights.is_empty() && (self.is_stopping() || self.backlog.is_spent())
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.ending.stop.is_some()
    }

    /// Begins no more requests.
    pub(super) fn stop(&mut self, stop: Stop) {
        self.ending.stop = self.ending.stop.max(Some(stop));
        self.flights.launching = 0;
    }

    fn stop_if_asked(&mut self, now: Now) {
        let is_at_limit = self.allowance() == 0 && self.flights.is_empty();
        let is_turn_over = self.terms.turn.yield_at.is_some_and(|at| now.steady >= at);
        match self.interrupt.or(is_turn_over.then_some(Interrupt::Yield)) {
            _ if is_at_limit => self.stop(Stop::Asked),
            Some(Interrupt::Deadline | Interrupt::Signal) => self.stop(Stop::Asked),
            Some(Interrupt::Yield) if self.can_yield(now) => self.stop(Stop::Yielded),
            _ => {}
        }
    }

    /// A search for a guilty event is lost with its pass, so a pass that yielded during one might never finish it.
    fn can_yield(&self, now: Now) -> bool {
        let mut ready = self.backlog.ready.iter();
        let is_searching =
            self.investigation.is_probing() || ready.any(|batch| batch.first_failure.is_some());
        let is_only_pacing = self.flights.next_request() == 0 && !self.run.pause(now).is_zero();
        (self.commits.has_made_headway() && !is_searching) || is_only_pacing
    }

    pub(super) fn fail(&mut self, error: Error) {
        self.ending.error.get_or_insert(error);
        self.stop(Stop::Asked);
    }

    pub(super) fn warn(&mut self, message: String) {
        self.commands.push_back(Command::Warn(message));
    }

    /// How much memory its events take: those that are read, in flight, or settled but not recorded.
    pub fn memory_bytes(&self) -> usize {
        self.backlog.memory_bytes() + self.flights.memory_bytes() + self.commits.memory_bytes()
    }

    pub fn finish(self) -> Ending {
        self.ending
    }
}
