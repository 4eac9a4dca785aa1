//! Carrying out a scheduler's commands for one pass. It decides nothing.

use std::time::Duration;

use super::budget::Share;
use super::scheduler::{Batch, Command, Input, Interrupt, Now, Scheduler};
use super::{Owner, Summary};
use crate::alert::Alerter;
use crate::config::Secrets;
use crate::error::Result;
use crate::event::clip;
use crate::output::{Outcome, Outcomes, Route};
use crate::queue::Queue;
use crate::queue::outbox::{BatchLimits, Outbox, Settlement};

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
    pub scheduler: &'a mut Scheduler<'b>,
    pub outbox: &'a mut Outbox<'b>,
    pub host: &'a mut dyn Host,
    pub share: Share<'a>,
    pub alerter: &'a mut Alerter,
    pub summary: &'a mut Summary,
    pub owner: &'a dyn Owner,
}

impl Driver<'_, '_> {
    pub fn run(&mut self) -> Result<()> {
        for flight in self.outbox.state().flights.clone() {
            let events = self.outbox.read_flight(&flight)?;
            let keys = events.iter().filter_map(|event| event.key);
            let held: Vec<_> = keys.filter(|key| self.outbox.is_held(*key)).collect();
            self.tell(Input::FlightRead(flight, events));
            for key in held {
                self.tell(Input::KeyHeld(key));
            }
        }
        loop {
            if let Some(interrupt) = self.host.interrupt() {
                self.tell(Input::Interrupt(interrupt));
            }
            let command = self.scheduler.poll(self.host.now());
            if matches!(command, Command::Finish) {
                return Ok(());
            }
            if let Err(error) = self.carry_out(command) {
                self.tell(Input::Failed(error));
            }
        }
    }

    fn tell(&mut self, input: Input) {
        self.scheduler.handle(self.host.now(), input);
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
            Command::HoldKeys { keys, events } => self.outbox.hold_keys(&keys, &events),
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
        self.share.set(self.scheduler.memory_bytes());
        let Some(limits) = self.share.reserve(first_bytes, limits) else {
            self.tell(Input::NoMemory);
            return Ok(());
        };
        let events = self.outbox.read_batch(limits)?;
        let keyless = self.outbox.take_keyless();
        // An empty batch would say that there are no more events.
        if !events.is_empty() || keyless.is_none() {
            self.tell(Input::BatchRead(events));
        }
        if let Some((event, why)) = keyless {
            self.tell(Input::Keyless(event, why));
        }
        self.share.set(self.scheduler.memory_bytes());
        Ok(())
    }

    fn commit(&mut self) {
        let now = self.host.now();
        let scheduler = &mut *self.scheduler;
        let outcome = self.outbox.commit(|commit| {
            if commit.has_new_retries {
                scheduler.handle(now, Input::Replayed);
            }
            if commit.has_lost_events {
                let removed = commit.removed_among(scheduler.held_spans())?;
                scheduler.handle(now, Input::Removed(removed));
            }
            let settled = commit.record(scheduler.pending_commit())?;
            if settled == scheduler.pending_commit().settlements.len() {
                if commit.is_held_up() {
                    scheduler.handle(now, Input::HeldUp);
                }
                commit.set_flights(scheduler.flights());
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
            self.summary.count(&settlement.disposition);
        }
        self.owner.advanced(settled.len() as u64);
        self.outbox.finish_with(settled);
        self.share.set(self.scheduler.memory_bytes());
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
        for warning in self.route.warnings.take() {
            self.queue.warn(warning);
        }
    }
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
