//! Telling a slip in an expression from a few bad events.
//!
//! An event on which an expression fails is rejected. But `{{ .payload.ordr }}` fails on every event, and would kill them
//! all. So where many events wait, they are tried without being sent, until one passes. Usually the first does.

use std::ops::ControlFlow;

use super::outbox::{BatchEnd, Outbox};
use super::scheduler::BatchLimits;
use crate::error::{Error, Result};
use crate::event::{Event, Lane};
use crate::output::{Cause, Class, Failure, Route};
use crate::queue::waiting::Waiting;
use crate::queue::{Copier, Queue, QueueCache, State, Stray};

/// An expression that has failed on this many events in a row, and passes none that waits, is taken for a slip.
const MANY_EVENTS: u64 = 20;

const ONE_EVENT: BatchLimits = BatchLimits {
    events: 1,
    payload_bytes: 0,
    memory_bytes: 0,
    spans: 1,
    isolates_raw: false,
    separates_keys: false,
};

/// Fails if the expressions of the queue's output and order fail on many events, and pass none.
pub fn check(queue: &Queue, route: &Route, cache: &mut QueueCache, state: &State) -> Result<()> {
    let waiting = state.count(Lane::Pending) + state.count(Lane::Retry);
    if waiting + u64::from(state.rejects_running) < MANY_EVENTS || !queue.settings.has_expressions()
    {
        return Ok(());
    }
    let lanes = Waiting::new(queue, &mut cache.sections, state.clone(), queue.now());
    let mut outbox = Outbox::open(
        lanes,
        cache.blockers.as_mut(),
        state.lane(Lane::Pending).end,
    )?;
    let mut output = (route.new_output)();
    let mut slip = Slip::default();
    loop {
        let failure = match outbox.read_batch(ONE_EVENT)? {
            (_, BatchEnd::Keyless(_, why)) => Failure::of_event("order_key", &why),
            (events, BatchEnd::Plain) if events.is_empty() => return slip.verdict(state),
            (events, BatchEnd::Plain) => {
                outbox.forget(&events);
                let events: Vec<&Event> = events.iter().map(|it| &*it.event).collect();
                let previews = output.preview(&events, &events).into_iter();
                let mut failures = previews.filter_map(|it| it.request.err());
                match failures.find(|failure| failure.cause == Cause::Expression) {
                    Some(failure) => failure,
                    None => return Ok(()),
                }
            }
        };
        slip.add(failure);
    }
}

/// The same for the conditions of `copy_to`.
pub fn check_conditions(queue: &Queue, copier: &Copier, state: &State) -> Result<()> {
    let waiting = state.count(Lane::Pending) + state.count(Lane::Retry);
    if waiting < MANY_EVENTS || !copier.has_conditions() {
        return Ok(());
    }
    let mut slip = Slip::default();
    copier.preview(queue, |_, queues| match queues {
        Err(stray) if stray.code == Stray::FAILED_CONDITION => {
            slip.add(Failure::new(Class::Rejected, stray.code, &stray.why));
            Ok(ControlFlow::Continue(()))
        }
        _ => {
            slip = Slip::default();
            Ok(ControlFlow::Break(()))
        }
    })?;
    slip.verdict(state)
}

/// The failures of an expression that has passed no event.
#[derive(Default)]
struct Slip {
    events: u64,
    first: Option<Failure>,
}

impl Slip {
    fn add(&mut self, failure: Failure) {
        self.events += 1;
        self.first.get_or_insert(failure);
    }

    /// The events that earlier runs rejected count too, if the last of them failed in the same way.
    fn verdict(self, state: &State) -> Result<()> {
        let Some(first) = self.first else {
            return Ok(());
        };
        let last = state.last_error.as_ref();
        let last_code = last.and_then(|note| note.fault.code.as_deref());
        let has_same_cause = last_code == Some(&first.code) || state.storing;
        let earlier = u64::from(state.rejects_running) * u64::from(has_same_cause);
        let events = self.events + earlier;
        if events < MANY_EVENTS {
            return Ok(());
        }
        let why = first.message();
        let error = Error::usage(format!("{why}; it has failed on {events} events in a row"));
        Err(error.hint(
            "nothing more dies: mend the setting, or if the events are at fault, `spool hold` them",
        ))
    }
}
