//! The requests that a run would begin with, found without sending or changing anything.

use super::scheduler::batch_limits;
use crate::error::Result;
use crate::event::{Event, Lane, Time};
use crate::output::{Failure, Preview, Route};
use crate::queue::Queue;
use crate::queue::outbox::{Outbox, QueueCache};

/// Shows the requests for the first `limit` events. Without a limit it shows the first request, and
/// the events before it in its batch that would be rejected unsent. Returns how many events it showed.
pub fn dry_run(
    queue: &Queue,
    route: &Route,
    limit: Option<u64>,
    mut show: impl FnMut(Preview) -> Result<()>,
) -> Result<usize> {
    let settings = &queue.settings;
    let state = queue.snapshot()?;
    let mut flights = state.flights.clone().into_iter();
    let pending_end = state.lane(Lane::Pending).end;
    let now = Time::now();
    let expired_before = settings.policy.expire_after.map(|after| now.minus(after));
    let mut cache = QueueCache::read_only(queue, &state)?;
    let mut outbox = Outbox::open(queue, &mut cache, state, now, pending_end)?.without_mending();
    let mut output = (route.new_output)();
    let most = limit.map_or(usize::MAX, |limit| limit as usize);
    let mut shown = 0;
    while shown < most {
        if let Some((event, why)) = outbox.take_keyless() {
            let failure = Failure::of_event("order_key", &why);
            show(Preview::of(&[&event.event], Err(failure)))?;
            shown += 1;
            continue;
        }
        // A request that may have arrived goes first, with the members that it had.
        let events = match flights.next() {
            Some(flight) => outbox.read_flight(&flight)?,
            None => {
                let mut events = outbox.read_batch(batch_limits(settings, route, most - shown))?;
                if events.is_empty() && !outbox.has_keyless() {
                    break;
                }
                events.retain(|it| Some(it.event.meta.waiting_since()) >= expired_before);
                events
            }
        };
        let batch_size = if route.batch > 1 { usize::MAX } else { 1 };
        for batch in events.chunks(batch_size) {
            let batch: Vec<&Event> = batch.iter().map(|it| &*it.event).collect();
            for preview in output.preview(&batch, &batch) {
                let is_request = preview.request.is_ok();
                shown += preview.ids.len();
                show(preview)?;
                if is_request && limit.is_none() {
                    return Ok(shown);
                }
            }
        }
        if shown > 0 && limit.is_none() {
            break;
        }
    }
    Ok(shown)
}
