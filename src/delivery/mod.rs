//! Sending what waits in queues: one run, or `--follow`.
//!
//! The `scheduler` decides, the `driver` carries out its commands for one pass, a `forwarder` makes
//! the passes of one queue, and the `supervisor` shares a few threads among all the queues.

mod budget;
pub mod check;
mod driver;
mod dry_run;
mod forwarder;
mod safeguard;
mod scheduler;
mod supervisor;

use serde::Serialize;

pub use dry_run::dry_run;
pub use supervisor::{Queues, Supervisor};

use crate::config::{QueueName, Settings, setting};
use crate::error::{Error, Result};
use crate::output::Route;
use crate::queue::outbox::Disposition;
use crate::queue::{Condition, Copier, Health, Queue, State};

/// The parts that the simulation puts together in its own way.
#[cfg(test)]
pub mod testing {
    pub use super::budget::Budget;
    pub use super::driver::Host;
    pub use super::forwarder::{Forwarder, Next, Run, Setup};
    pub use super::safeguard::Safeguard;
    pub use super::scheduler::{Batch, Interrupt, Now};
    pub use super::supervisor::agenda::Agenda;
}

#[derive(Clone, Copy, Debug, Default)]
pub struct RunOptions {
    pub follow: bool,
    /// The most events of each queue that the run may settle.
    pub limit: Option<u64>,
    /// Whether to try the endpoint before its `Retry-After` has passed.
    pub force: bool,
}

/// Whoever started the run. It makes the outputs, and is told what happens.
pub trait Owner: Sync {
    /// Checks a queue's settings, and makes its output ready.
    fn open_route(&self, settings: &Settings) -> Result<Route>;
    /// Checks the settings of a queue that has `copy_to`.
    fn open_copier(&self, settings: &Settings) -> Result<Copier> {
        Copier::new(settings)
    }
    /// So many more events have left their lanes.
    fn advanced(&self, _events: u64) {}
    fn halted(&self, _queue: &Queue, _halt: Halt<'_>) {}
    /// One output is down, and the next is being tried.
    fn failed_over(&self, _queue: &Queue, _message: &str) {}
    /// The run is over for this queue.
    fn finished(&self, _report: Report<'_>) {}
}

/// Where a queue's events go, checked and ready.
enum Destination {
    Output(Route),
    Queues(Copier),
}

impl Destination {
    fn open(settings: &Settings, owner: &dyn Owner) -> Result<Self> {
        settings.check()?;
        if settings.has(&setting::COPY_TO) {
            return owner.open_copier(settings).map(Self::Queues);
        }
        settings.expression(&setting::ORDER_KEY)?;
        owner.open_route(settings).map(Self::Output)
    }
}

/// What has begun to hold a queue up.
pub struct Halt<'a> {
    pub condition: Condition,
    pub state: &'a State,
    /// Whether no earlier run has told of it.
    pub is_news: bool,
    /// False for a follower, which waits for it to end.
    pub ends_run: bool,
}

/// How a run ended for one queue.
pub struct Report<'a> {
    pub queue: &'a QueueName,
    pub summary: &'a Summary,
    pub health: Health,
    /// What is holding the queue up. A follower has none, because it waits for those to end.
    pub halt: Option<Condition>,
    pub error: Option<Error>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Summary {
    pub delivered: u64,
    pub dead: u64,
    pub discarded: u64,
    pub retrying: u64,
}

impl Summary {
    fn count(&mut self, disposition: &Disposition) {
        match disposition {
            Disposition::Delivered => self.delivered += 1,
            Disposition::Discarded(_) => self.discarded += 1,
            Disposition::Postponed(_) => self.retrying += 1,
            Disposition::Dead(_) => self.dead += 1,
        }
    }
}
