//! What to read, and how many requests to begin.

use std::time::Duration;

use super::batch::Batch;
use super::{Command, InFlight, Now, Scheduler};
use crate::config::Settings;
use crate::delivery::safeguard::Safeguard;
use crate::event::{Meta, Time};
use crate::output::Route;
use crate::queue::outbox::{
    BatchLimits, Disposition, MAX_FLIGHT_SPANS, Outgoing, count_within_spans, spans_of,
};

/// A batch may cover this many spans whatever the concurrency. Where events lie scattered, fewer
/// and fuller requests are then in flight.
const MIN_BATCH_SPANS: usize = 32;
/// A batch may take this much memory whatever `batch_bytes` is, since that counts only payloads.
const MIN_BATCH_MEMORY: usize = 8 << 20;
/// Under `rate`, this much lateness is made up for. Otherwise the time of commits would lower it.
const RATE_CATCH_UP: Duration = Duration::from_millis(50);
/// How soon to ask again for senders that other queues have.
const SENDERS_RETRY: Duration = Duration::from_secs(1);
/// How soon to ask again for memory, when only other queues can free some.
const MEMORY_RETRY: Duration = Duration::from_millis(10);
/// The same with requests in flight, whose answers end the wait too.
const MEMORY_RETRY_WHILE_SENDING: Duration = Duration::from_millis(500);

/// The limits of a batch of at most `allowed` events.
pub fn batch_limits(settings: &Settings, route: &Route, allowed: usize) -> BatchLimits {
    // A tenth of a second's worth at a time keeps the rate even.
    let paced = settings
        .policy
        .rate
        .map_or(usize::MAX, |rate| (rate / 10.0) as usize);
    let payload_bytes = settings.policy.batch_bytes;
    BatchLimits {
        events: route.batch.min(paced).min(allowed).max(1),
        payload_bytes,
        memory_bytes: payload_bytes.saturating_mul(2).max(MIN_BATCH_MEMORY),
        spans: MIN_BATCH_SPANS.max(MAX_FLIGHT_SPANS / settings.policy.concurrency),
        isolates_raw: route.isolates_raw,
        separates_keys: route.fails_by_item,
    }
}

impl Scheduler<'_> {
    pub(super) fn wait_for_memory(&mut self, now: Now) {
        let wait = if self.in_flight.is_empty() {
            MEMORY_RETRY
        } else {
            MEMORY_RETRY_WHILE_SENDING
        };
        self.memory_short_until = now.steady + wait;
    }

    /// How many more events `--limit` lets this run send.
    pub(super) fn allowance(&self) -> usize {
        let Some(limit) = self.run.limit else {
            return usize::MAX;
        };
        let in_flight: usize = self.in_flight.values().map(|sent| sent.events).sum();
        let begun = self.run.settled + (self.pending.settlements.len() + in_flight) as u64;
        usize::try_from(limit.saturating_sub(begun)).unwrap_or(usize::MAX)
    }

    /// How many more requests may be in flight.
    pub(super) fn free_senders(&self, now: Now) -> usize {
        if self.ending.stop.is_some() {
            return 0;
        }
        if self.investigation.is_some() {
            return usize::from(self.can_probe_now());
        }
        let most = if now.steady < self.senders_short_until {
            self.senders
        } else {
            self.settings.policy.concurrency
        };
        most.saturating_sub(self.in_flight.len())
    }

    pub(super) fn take_senders(&mut self, count: usize, now: Now) {
        if count < self.in_flight.len() + self.launching {
            self.senders_short_until = now.steady + SENDERS_RETRY;
        }
        self.senders = count.min(self.settings.policy.concurrency);
    }

    pub(super) fn ready_events(&self) -> usize {
        self.ready.iter().map(|batch| batch.events.len()).sum()
    }

    /// The limits of the next batch, if another must be read in order to have `batches` ready.
    pub(super) fn read_to_have(&self, batches: usize, now: Now) -> Option<BatchLimits> {
        let may_read = self.ending.stop.is_none()
            && !self.has_read_all
            && !self.has_unrecorded_expiry
            && now.steady >= self.memory_short_until;
        if !may_read || self.ready.len() >= batches {
            return None;
        }
        let allowed = self.allowance().saturating_sub(self.ready_events());
        if allowed == 0 {
            return None;
        }
        Some(batch_limits(self.settings, self.route, allowed))
    }

    pub(super) fn take_batch(&mut self, mut events: Vec<Outgoing>, now: Now) {
        self.has_read_all = events.is_empty();
        if self.settings.policy.expire_after.is_some() {
            let is_expired = |event: &mut Outgoing| self.is_expired(&event.event.meta, now.wall);
            let expired: Vec<Outgoing> = events.extract_if(.., is_expired).collect();
            self.expire(expired, now);
        }
        self.ready.push_back(Batch::of(events));
    }

    pub(super) fn expire(&mut self, events: Vec<Outgoing>, now: Now) {
        for event in events {
            let disposition = Disposition::expired(&event.event.meta, now.wall);
            self.settle(event, disposition);
            self.has_unrecorded_expiry = true;
        }
    }

    pub(super) fn is_expired(&self, meta: &Meta, now: Time) -> bool {
        let after = self.settings.policy.expire_after;
        after.is_some_and(|after| meta.waiting_since() < now.minus(after))
    }

    /// Cuts the batches at the front of `ready` to size. Returns how many of them may be sent now.
    pub(super) fn line_up(&mut self, free: usize, now: Now) -> usize {
        if free == 0 {
            return 0;
        }
        let mut allowed = self.allowance();
        let flights = self.in_flight.values().map(|sent| &sent.flight);
        let mut spans: usize = flights.map(|flight| flight.spans.len()).sum();
        let mut next_launch = self.run.next_launch;
        let mut search = self.begin_key_search();
        let mut count = 0;
        while count < free.min(self.ready.len()) && allowed > 0 && next_launch <= now.steady {
            if !self.bring_forward(&mut search, count) {
                break;
            }
            let batch = &mut self.ready[count];
            // A batch that may have arrived keeps its members, unless the output no longer takes batches.
            let mut most = if batch.is_pinned && self.route.batch > 1 {
                usize::MAX
            } else {
                self.route.batch.min(allowed)
            };
            most = most.min(count_within_spans(&batch.events, MAX_FLIGHT_SPANS));
            if batch.events.len() > most {
                let rest = batch.split_off(most);
                self.ready.insert(count + 1, rest);
            }
            let events = &self.ready[count].events;
            spans += spans_of(events).len();
            if spans > MAX_FLIGHT_SPANS {
                break;
            }
            next_launch = self.launch_after(next_launch, events.len(), now);
            allowed = allowed.saturating_sub(events.len());
            count += 1;
        }
        count
    }

    /// When `rate` allows the request after one of this many events, which it allowed at `launch`.
    fn launch_after(&self, launch: Duration, events: usize, now: Now) -> Duration {
        let Some(rate) = self.settings.policy.rate else {
            return launch;
        };
        let from = launch.max(now.steady.saturating_sub(RATE_CATCH_UP));
        from + Duration::from_secs_f64(events as f64 / rate)
    }

    /// Sends the batches that a commit has just recorded as in flight.
    pub(super) fn launch(&mut self, now: Now) {
        for _ in 0..std::mem::take(&mut self.launching) {
            let Some(mut batch) = self.ready.pop_front() else {
                break;
            };
            if batch.events.is_empty() {
                continue;
            }
            batch.request = self.next_request;
            batch.was_sent_in_outage = self.is_outage_known;
            self.next_request += 1;
            self.run.next_launch = self.launch_after(self.run.next_launch, batch.events.len(), now);
            let sent = InFlight {
                flight: batch.flight_sent(),
                keys: batch.keys().collect(),
                events: batch.events.len(),
                memory_bytes: batch.memory_bytes(),
            };
            self.in_flight.insert(batch.request, sent);
            self.commands.push_back(Command::Send(batch));
        }
    }

    /// Puts batches back to be sent again, in this order and before anything that was read after them.
    pub(super) fn send_again(&mut self, batches: Vec<Batch>) {
        if !Safeguard::ResendFirst.is_on() {
            self.ready.extend(batches);
            return;
        }
        for batch in batches.into_iter().rev() {
            self.ready.push_front(batch);
        }
    }
}
