//! What a run needs from whoever started it, and what it tells them.

use serde::Serialize;

use crate::config::{QueueName, Settings, setting};
use crate::error::{Error, Result};
use crate::output::Route;
use crate::queue::{Condition, Copier, Disposition, Health, Queue, Spool, State};

/// Whoever started the run. It makes the outputs, and is told what happens.
pub trait Caller: Sync {
    /// Checks a queue's settings, and makes its output ready.
    fn open_route(&self, settings: &Settings) -> Result<Route>;
    /// Checks the settings of a queue that has `copy_to`.
    fn open_copier(&self, settings: &Settings) -> Result<Copier> {
        Copier::new(settings)
    }
    /// Checks the settings of one of a queue's inputs, and makes it ready.
    fn open_input(
        &self,
        _spool: &Spool,
        input: &Settings,
        _queue: &Settings,
    ) -> Result<Box<dyn Inlet>> {
        Err(input.bad(input.input_kind().key(), "this run collects nothing"))
    }
    /// The queue has taken so many more events from an input, of which some may be dead letters.
    fn collected(&self, _queue: &QueueName, _taken: u64, _dead: u64) {}
    fn input_failed(&self, _trouble: InputTrouble<'_>) {}
    /// So many more events have left their lanes.
    fn advanced(&self, _events: u64) {}
    fn halted(&self, _queue: &Queue, _halt: Halt<'_>) {}
    /// One output is down, and the next is being tried.
    fn failed_over(&self, _queue: &Queue, _message: &str) {}
    /// The run is over for this queue.
    fn finished(&self, _report: Report<'_>) {}
}

/// One of a queue's inputs, with its way into the queue.
pub trait Inlet: Send {
    /// Stores what is new, until there is no more or `should_stop` says so.
    fn collect(&mut self, should_stop: &dyn Fn() -> bool) -> Haul;
}

pub struct Haul {
    pub taken: u64,
    pub dead: u64,
    /// The files or rows that were left while the rest flowed, or what stopped them all.
    pub troubles: Result<Vec<Error>>,
}

pub struct InputTrouble<'a> {
    pub input: &'a Settings,
    pub error: &'a Error,
    /// Whether no earlier run has told of it.
    pub is_news: bool,
}

/// Where a queue's events go, checked and ready.
pub(super) enum Onward {
    Output(Route),
    Queues(Copier),
}

impl Onward {
    pub fn open(settings: &Settings, caller: &dyn Caller) -> Result<Self> {
        settings.check()?;
        if settings.has(&setting::COPY_TO) {
            return caller.open_copier(settings).map(Self::Queues);
        }
        settings.order_expression()?;
        caller.open_route(settings).map(Self::Output)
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
    pub totals: &'a RunTotals,
    pub health: Health,
    /// What is holding the queue up. A follower has none, because it waits for those to end.
    pub halt: Option<Condition>,
    pub error: Option<Error>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct RunTotals {
    pub delivered: u64,
    pub dead: u64,
    pub discarded: u64,
    pub retrying: u64,
}

impl RunTotals {
    pub(super) fn count(&mut self, disposition: &Disposition) {
        match disposition {
            Disposition::Delivered => self.delivered += 1,
            Disposition::Discarded(_) => self.discarded += 1,
            Disposition::Postponed(_) => self.retrying += 1,
            Disposition::Dead(_) => self.dead += 1,
        }
    }
}
