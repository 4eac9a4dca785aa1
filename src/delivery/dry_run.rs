//! The requests that a run would begin with. The scheduler makes a pass in which nothing is sent or recorded.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::driver::{read_batch, read_flights};
use super::outbox::Outbox;
use super::scheduler::{Batch, Command, Input, Now, QueueRun, RunOptions};
use crate::error::Result;
use crate::event::{Event, Id, Reason};
use crate::output::{Class, Failure, Outcome, Outcomes, Preview, Route};
use crate::queue::waiting::{Blockers, Sections, Waiting};
use crate::queue::{Disposition, Queue, Settlement, State};

/// Shows what would become of the first `limit` events. Without a limit it shows the first request, and the events
/// before it that would fail unsent. Returns how many events it showed.
pub fn dry_run(
    queue: &Queue,
    route: &Route,
    limit: Option<u64>,
    mut show: impl FnMut(Preview) -> Result<()>,
) -> Result<usize> {
    let state = State {
        // What it would send once resumed is worth seeing.
        paused: false,
        blocked_by: None,
        sequential: queue.settings.policy.is_sequential(),
        ..queue.snapshot()?
    };
    let mut now = Now {
        wall: queue.now(),
        steady: Duration::ZERO,
    };
    let mut run = QueueRun::new(RunOptions {
        follow: false,
        limit,
        force: true,
    });
    run.begin_visit(route, now);
    let Some(pending_end) = run.plan_pass(&state, now).pending_end else {
        return Ok(0);
    };
    let mut pass = run.begin_pass(&queue.settings, route, &state, 0);
    let mut blockers = Blockers::load(queue, &state)?;
    let mut sections = Sections::default();
    let waiting = Waiting::new(queue, &mut sections, state, now.wall).without_mending();
    let mut outbox = Outbox::open(waiting, blockers.as_mut(), pending_end)?;
    let mut output = (route.new_output)();
    let mut inputs = read_flights(&mut outbox)?;
    // The events that have been shown and are not yet settled.
    let mut unsettled = HashSet::new();
    let mut shown = 0;
    loop {
        for input in inputs.drain(..) {
            pass.handle(now, input);
        }
        let mut previews = Vec::new();
        match pass.poll(now) {
            Command::ReadBatch(limits) => inputs = read_batch(&mut outbox, limits)?,
            Command::BlockKeys { keys, events } => outbox.block_keys(&keys, &events)?,
            Command::AddSenders(_) => inputs.push(Input::Senders(1)),
            Command::Commit => {
                let settled = &pass.pending_commit().settlements;
                let unsent = settled
                    .iter()
                    .filter(|it| !unsettled.remove(&it.event.event.meta.id));
                previews.extend(unsent.filter_map(failure_of));
                inputs.push(Input::Committed(settled.len()));
            }
            Command::Send(batch) => {
                let events: Vec<&Event> = batch.events.iter().map(|it| &*it.event).collect();
                previews = output.preview(&events, &events);
                let outcomes = outcomes_of(&batch, &previews);
                inputs.push(Input::Answer(batch, outcomes));
                // A batch that is rejected comes again in parts.
                previews.retain(|it| it.ids.len() == 1 || !is_rejection(it));
                previews.retain(|it| it.ids.iter().all(|id| unsettled.insert(*id)));
            }
            Command::Report(settled) => outbox.finish_with(settled),
            Command::Wait(wait) => now.steady = now.steady.saturating_add(wait),
            // Only the endpoint could say what follows an unexplained failure.
            Command::ReadWitness { .. } | Command::Finish => return Ok(shown),
            Command::PassOver(_) | Command::FreeSpace | Command::Warn(_) => {}
        }
        let is_last = limit.is_none() && !previews.is_empty();
        for preview in previews {
            let is_request = preview.request.is_ok();
            shown += preview.ids.len();
            show(preview)?;
            if is_request && limit.is_none() {
                break;
            }
        }
        if is_last {
            return Ok(shown);
        }
    }
}

fn is_rejection(preview: &Preview) -> bool {
    matches!(&preview.request, Err(failure) if failure.class == Class::Rejected)
}

/// The outcomes of a batch at an endpoint that takes every request.
fn outcomes_of(batch: &Batch, previews: &[Preview]) -> Outcomes {
    let mut numbers: HashMap<Id, usize> = HashMap::new();
    let mut runs = Vec::new();
    for (number, preview) in previews.iter().enumerate() {
        numbers.extend(preview.ids.iter().map(|id| (*id, number)));
        let failure = preview.request.as_ref().err().cloned();
        runs.push((
            preview.ids.len(),
            failure.map_or(Outcome::Delivered, Outcome::Failed),
        ));
    }
    let number_of = |id: Id| numbers.get(&id).copied().unwrap_or(previews.len());
    let ids = batch.events.iter().map(|it| it.event.meta.id);
    Outcomes::Sorted(ids.map(number_of).collect(), runs)
}

/// Why an event leaves its lane without being sent. Those that have expired are not shown, since there may be any number.
fn failure_of(settlement: &Settlement) -> Option<Preview> {
    let (Disposition::Dead(after) | Disposition::Postponed(after) | Disposition::Discarded(after)) =
        &settlement.disposition
    else {
        return None;
    };
    let fault = after
        .meta
        .error
        .as_ref()
        .filter(|it| it.reason != Reason::Expired)?;
    let code = fault.code.as_deref().unwrap_or_default();
    let failure = Failure::new(Class::Rejected, code, &fault.message);
    Some(Preview::of(&[&settlement.event.event], Err(failure)))
}
