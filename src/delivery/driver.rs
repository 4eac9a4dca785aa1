//! Carrying out a scheduler's commands for one pass. It decides nothing.

use std::time::Duration;

use super::budget::Share;
use super::caller::{Caller, RunTotals};
use super::outbox::{BatchEnd, Outbox};
use super::scheduler::{Batch, BatchLimits, Command, Input, Interrupt, Now, Pass};
use crate::alert::Alerter;
use crate::config::Secrets;
use crate::error::Result;
use crate::event::clip;
use crate::output::{Outcome, Outcomes, Route};
use crate::queue::{Queue, Settlement};

/// How much of an answer is kept beside each delivered event.
const KEPT_ANSWER_BYTES: usize = 256;

/// What a pass needs besides the disk: clocks, chance and the network. The simulation has its own.
pub trait Host {
    fn now(&mut self) -> Now;
    fn random(&mut self) -> u64;
    fn interrupt(&mut self) -> Option<Interrupt>;
    /// Makes ready to have `wanted` requests in flight, or as many as can be. Returns how many, which
    /// is at least one.
    fn add_senders(&mut self, route: &Route, wanted: usize) -> Result<usize>;
    /// Closes every connection. Nothing may be in flight.
    fn drop_senders(&mut self);
    fn send(&mut self, batch: Batch);
    /// The next answer. It may give up sooner than `longest`.
    fn wait(&mut self, longest: Duration) -> Option<(Batch, Outcomes)>;
}

pub struct Driver<'a, 'b> {
    pub queue: &'a Queue,
    pub route: &'a Route,
    pub pass: &'a mut Pass<'b>,
    pub outbox: &'a mut Outbox<'b>,
    pub host: &'a mut dyn Host,
    pub share: Share<'a>,
    pub alerter: &'a mut Alerter,
    pub totals: &'a mut RunTotals,
    pub caller: &'a dyn Caller,
}

impl Driver<'_, '_> {
    pub fn run(mut self) -> Result<()> {
        for input in read_flights(self.outbox)? {
            self.tell(input);
        }
        loop {
            if let Some(interrupt) = self.host.interrupt() {
                self.tell(Input::Interrupt(interrupt));
            }
            let command = self.pass.poll(self.host.now());
            if matches!(command, Command::Finish) {
                return Ok(());
            }
            if let Err(error) = self.carry_out(command) {
                self.tell(Input::Failed(error));
            }
        }
    }

    fn tell(&mut self, input: Input) {
        self.pass.handle(self.host.now(), input);
    }

    fn carry_out(&mut self, command: Command) -> Result<()> {
        match command {
            Command::ReadBatch(limits) => self.read_batch(limits)?,
            Command::ReadWitness { place, avoiding } => {
                let random = self.host.random();
                let found = self.outbox.read_witness(place, &avoiding, random)?;
                self.tell(Input::WitnessRead(found));
            }
            Command::PassOver(span) => self.outbox.pass_over(span),
            Command::BlockKeys { keys, events } => self.outbox.block_keys(&keys, &events)?,
            Command::AddSenders(wanted) => {
                let count = self.host.add_senders(self.route, wanted)?;
                self.tell(Input::Senders(count));
            }
            Command::Commit => self.commit(),
            // If this fails too, the next commit says why.
            Command::FreeSpace => drop(self.queue.give_space_back()),
            Command::Send(batch) => self.host.send(batch),
            Command::Report(settled) => self.report(settled),
            Command::Warn(message) => self.queue.warn(&message),
            Command::Wait(longest) => self.wait(longest),
            Command::Finish => {}
        }
        Ok(())
    }

    fn read_batch(&mut self, limits: BatchLimits) -> Result<()> {
        let first_bytes = self.outbox.next_event_bytes()?;
        self.share.set(self.pass.memory_bytes());
        let Some(limits) = self.share.reserve(first_bytes, limits) else {
            self.tell(Input::NoMemory);
            return Ok(());
        };
        for input in read_batch(self.outbox, limits)? {
            self.tell(input);
        }
        self.share.set(self.pass.memory_bytes());
        Ok(())
    }

    fn commit(&mut self) {
        let now = self.host.now();
        let pass = &mut *self.pass;
        let outcome = self.outbox.commit(|commit| {
            if commit.has_new_order {
                pass.handle(now, Input::Reordered);
            }
            if commit.has_lost_events {
                let removed = commit.removed_among(pass.spans_in_hand())?;
                pass.handle(now, Input::Removed(removed));
            }
            let settled = commit.record(pass.pending_commit())?;
            if settled == pass.pending_commit().settlements.len() {
                if commit.is_halted() {
                    pass.handle(now, Input::Halted);
                }
                commit.set_flights(pass.flight_records());
            }
            Ok(settled)
        });
        match outcome {
            Ok(settled) => self.tell(Input::Committed(settled)),
            Err(error) => self.tell(Input::CommitFailed(error)),
        }
        self.alerter.nudge(self.outbox.state());
    }

    fn report(&mut self, settled: Vec<Settlement>) {
        for settlement in &settled {
            self.totals.count(&settlement.disposition);
        }
        self.caller.advanced(settled.len() as u64);
        self.queue.log_settled(&settled);
        self.outbox.finish_with(settled);
        self.share.set(self.pass.memory_bytes());
    }

    /// Takes every answer that has come, so that one commit can record them all.
    fn wait(&mut self, mut longest: Duration) {
        while let Some((mut batch, mut outcomes)) = self.host.wait(longest) {
            if let Some(answer) = &mut batch.answer {
                *answer = clip(&self.route.secrets.hide(answer), KEPT_ANSWER_BYTES);
            }
            hide_secrets(&mut outcomes, &self.route.secrets);
            self.tell(Input::Answer(batch, outcomes));
            longest = Duration::ZERO;
        }
    }
}

/// What a pass is told of the requests that an earlier one recorded.
pub fn read_flights(outbox: &mut Outbox<'_>) -> Result<Vec<Input>> {
    let mut inputs = Vec::new();
    for flight in outbox.state().flights.clone() {
        let (events, blocked) = outbox.read_flight(&flight)?;
        inputs.push(Input::FlightRead(flight, events));
        inputs.extend(blocked.into_iter().map(Input::KeyBlocked));
    }
    Ok(inputs)
}

/// What a pass is told of its next batch.
pub fn read_batch(outbox: &mut Outbox<'_>, limits: BatchLimits) -> Result<Vec<Input>> {
    Ok(match outbox.read_batch(limits)? {
        (events, BatchEnd::Plain) => vec![Input::BatchRead(events)],
        // An empty batch would say that there are no more events.
        (events, BatchEnd::Keyless(event, why)) if events.is_empty() => {
            vec![Input::Keyless(event, why)]
        }
        (events, BatchEnd::Keyless(event, why)) => {
            vec![Input::BatchRead(events), Input::Keyless(event, why)]
        }
    })
}

/// An endpoint may quote the request, with its token, in what is about to be stored and shown.
fn hide_secrets(outcomes: &mut Outcomes, secrets: &Secrets) {
    let hide = |outcome: &mut Outcome| {
        if let Outcome::Failed(failure) = outcome {
            for cause in &mut failure.causes {
                *cause = secrets.hide(cause);
            }
        }
    };
    match outcomes {
        Outcomes::All(outcome) => hide(outcome),
        Outcomes::Runs(runs) | Outcomes::Sorted(_, runs) => {
            for (_, outcome) in runs {
                hide(outcome);
            }
        }
    }
}
