//! A forwarder that calls one output on its own thread, and whose waits take no time.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::Duration;

use crate::config::Settings;
use crate::delivery::testing::{
    Batch, Budget, Forwarder, Host, Interrupt, Next, Now, Setup, Shared,
};
use crate::delivery::{Caller, Report, RunOptions};
use crate::error::{Error, Result};
use crate::event::Event;
use crate::output::{Outcomes, Output, Route};
use crate::queue::Queue;

/// A route for a host that has its own endpoint.
pub fn route(batch: usize) -> Route {
    Route {
        name: "test".into(),
        secrets: Default::default(),
        batch,
        is_one_by_one: false,
        isolates_raw: false,
        fails_by_item: false,
        descriptors: 1,
        failover: Vec::new(),
        new_output: Box::new(|| Box::new(OnlyPreviewed)),
    }
}

struct OnlyPreviewed;

impl Output for OnlyPreviewed {
    fn send(&mut self, _batch: &[&Event]) -> Outcomes {
        unreachable!("the host sends")
    }
}

struct InlineHost<O> {
    output: O,
    queue: Queue,
    /// Each is answered when the driver next waits, and so after it has read ahead.
    in_flight: VecDeque<Batch>,
    steady: Duration,
}

impl<O: Output> Host for InlineHost<O> {
    fn now(&mut self) -> Now {
        Now {
            wall: self.queue.now(),
            steady: self.steady,
        }
    }

    fn random(&mut self) -> u64 {
        fastrand::Rng::with_seed(self.steady.as_nanos() as u64).u64(..)
    }

    fn interrupt(&mut self) -> Option<Interrupt> {
        self.steady += Duration::from_nanos(1);
        None
    }

    fn add_senders(&mut self, _route: &Route, wanted: usize) -> Result<usize> {
        Ok(wanted)
    }

    fn drop_senders(&mut self) {}

    fn send(&mut self, batch: Batch) {
        self.in_flight.push_back(batch);
    }

    fn wait(&mut self, longest: Duration) -> Option<(Batch, Outcomes)> {
        let Some(batch) = self.in_flight.pop_front() else {
            self.steady += longest;
            return None;
        };
        let events: Vec<&Event> = batch.events.iter().map(|event| &*event.event).collect();
        let outcomes = self.output.send(&events);
        Some((batch, outcomes))
    }
}

struct InlineCaller {
    batch: usize,
    error: Mutex<Option<Error>>,
}

impl Caller for InlineCaller {
    fn open_route(&self, _settings: &Settings) -> Result<Route> {
        Ok(route(self.batch))
    }

    fn finished(&self, report: Report<'_>) {
        *self.error.lock().unwrap() = report.error;
    }
}

pub struct InlineForwarder<O> {
    forwarder: Forwarder,
    host: InlineHost<O>,
    caller: InlineCaller,
    options: RunOptions,
}

impl<O: Output> InlineForwarder<O> {
    pub fn new(queue: &Queue, output: O, batch: usize, options: RunOptions) -> Self {
        let setup = Setup {
            spool: queue.spool.clone(),
            settings: Some(queue.settings.clone()),
            reload_error: None,
        };
        Self {
            forwarder: Forwarder::new(queue.name().clone(), setup, options),
            host: InlineHost {
                output,
                queue: queue.clone(),
                in_flight: VecDeque::new(),
                steady: Duration::ZERO,
            },
            caller: InlineCaller {
                batch,
                error: Mutex::new(None),
            },
            options,
        }
    }

    pub fn visit(&mut self) -> Result<Next> {
        let run = Shared {
            options: self.options,
            caller: &self.caller,
            budget: Budget::default(),
        };
        let visit = self.forwarder.visit(&run, &mut self.host);
        match self.caller.error.lock().unwrap().take() {
            Some(error) => Err(error),
            None => Ok(visit.next),
        }
    }
}
