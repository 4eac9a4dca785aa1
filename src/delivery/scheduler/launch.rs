//! What a pass reads, and how many requests it begins.

use std::time::Duration;

use super::backlog::FreeKeys;
use super::batch::Batch;
use super::pass::Pass;
use super::protocol::{BatchLimits, Command, Now};
use crate::config::Order;
use crate::queue::waiting::{Outgoing, count_within_spans, spans_of};
use crate::queue::{Disposition, MAX_FLIGHT_SPANS};

/// A batch may cover this many spans whatever the concurrency. Where events lie scattered, fewer
/// and fuller requests are then in flight.
const MIN_BATCH_SPANS: usize = 32;
/// A batch may take this much memory whatever `batch_bytes` is, since that counts only payloads.
const MIN_BATCH_MEMORY: usize = 8 << 20;
/// Under `rate`, this much lateness is made up for. Otherwise the time of commits would lower it.
const RATE_CATCH_UP: Duration = Duration::from_millis(50);
/// How soon to ask again for memory, when only other queues can free some.
const MEMORY_RETRY: Duration = Duration::from_millis(10);
/// The same with requests in flight, whose answers end the wait too.
const MEMORY_RETRY_WHILE_SENDING: Duration = Duration::from_millis(500);
/// For each request that may be in flight, this many events are read ahead to find one whose key is free.
const KEYED_READ_AHEAD: usize = 32;
const MAX_KEYED_READ_AHEAD: usize = 2048;

impl Pass<'_> {
    /// The limits of a batch of at most `allowed` events.
    fn batch_limits(&self, allowed: usize) -> BatchLimits {
        let (policy, route) = (self.terms.policy, self.terms.route);
        // A tenth of a second's worth at a time keeps the rate even.
        let paced = policy
            .rate
            .map_or(usize::MAX, |rate| (rate / 10.0) as usize);
        BatchLimits {
            events: route.batch.min(paced).min(allowed).max(1),
            payload_bytes: policy.batch_bytes,
            memory_bytes: policy.batch_bytes.saturating_mul(2).max(MIN_BATCH_MEMORY),
            spans: MIN_BATCH_SPANS.max(MAX_FLIGHT_SPANS / policy.concurrency),
            isolates_raw: route.isolates_raw,
            separates_keys: route.fails_by_item,
        }
    }

    pub(super) fn wait_for_memory(&mut self, now: Now) {
        let wait = if self.flights.is_empty() {
            MEMORY_RETRY
        } else {
            MEMORY_RETRY_WHILE_SENDING
        };
        self.backlog.memory_short_until = now.steady + wait;
    }

    /// How many more events `--limit` lets this run send.
    pub(super) fn allowance(&self) -> usize {
        if self.run.options.limit.is_none() {
            return usize::MAX;
        }
        let begun = self.commits.pending.settlements.len() + self.flights.events();
        let allowed = usize::try_from(self.run.allowance()).unwrap_or(usize::MAX);
        allowed.saturating_sub(begun)
    }

    /// How many more requests may be in flight.
    pub(super) fn free_senders(&self, now: Now) -> usize {
        if self.is_stopping() {
            return 0;
        }
        if self.investigation.is_probing() {
            return usize::from(self.can_probe_now());
        }
        // Only what is sent after a failure can show the endpoint to work. Sent together, the few
        // events that a quiet queue gains would be used up without showing that.
        let is_in_outage = self.investigation.is_outage_known;
        let most = if is_in_outage {
            1
        } else {
            self.terms.policy.concurrency
        };
        self.flights.room(most, now.steady)
    }

    /// The limits of the next batch, if another must be read in order to have `batches` ready.
    pub(super) fn read_to_have(&self, batches: usize, now: Now) -> Option<BatchLimits> {
        let may_read = !self.is_stopping() && self.backlog.may_read(now.steady);
        if !may_read || self.backlog.ready.len() >= batches {
            return None;
        }
        let allowed = self.allowance().saturating_sub(self.backlog.events());
        (allowed > 0).then(|| self.batch_limits(allowed))
    }

    /// Whether reading on might find work for a sender that the keys of the ready batches leave idle.
    pub(super) fn may_read_past_busy_keys(&self) -> bool {
        let policy = self.terms.policy;
        let most = (KEYED_READ_AHEAD * policy.concurrency).min(MAX_KEYED_READ_AHEAD);
        policy.order == Order::Keyed && self.backlog.events() < most
    }

    pub(super) fn take_batch(&mut self, mut events: Vec<Outgoing>, now: Now) {
        self.backlog.has_read_all = events.is_empty();
        if self.terms.policy.expire_after.is_some() {
            let is_expired = |event: &mut Outgoing| self.is_expired(event, now);
            let expired: Vec<Outgoing> = events.extract_if(.., is_expired).collect();
            self.expire(expired, now);
        }
        self.backlog.ready.push_back(Batch::of(events));
    }

    pub(super) fn expire(&mut self, events: Vec<Outgoing>, now: Now) {
        for event in events {
            let disposition = Disposition::expired(&event.event.meta, now.wall);
            self.settle(event, disposition);
            self.backlog.has_unrecorded_expiry = true;
        }
    }

    pub(super) fn is_expired(&self, event: &Outgoing, now: Now) -> bool {
        Some(event.event.meta.waiting_since()) < self.terms.policy.expiry_cutoff(now.wall)
    }

    /// Cuts the first of the ready batches to size. Returns how many of them may be sent now.
    pub(super) fn line_up(&mut self, free: usize, now: Now) -> usize {
        if free == 0 {
            return 0;
        }
        let route_batch = self.terms.route.batch;
        let mut allowed = self.allowance();
        let mut spans: usize = self.flights.records().map(|it| it.spans.len()).sum();
        let mut next_launch = self.run.next_launch;
        let is_keyed = self.terms.policy.order == Order::Keyed;
        let mut search = FreeKeys::beside(self.flights.keys());
        let mut count = 0;
        while count < free.min(self.backlog.ready.len()) && allowed > 0 && next_launch <= now.steady
        {
            if is_keyed && !self.backlog.bring_forward(&mut search, count) {
                break;
            }
            let ready = &mut self.backlog.ready;
            let batch = &mut ready[count];
            // A batch that may have arrived keeps its members, unless the output no longer takes batches.
            let mut most = if batch.is_pinned && route_batch > 1 {
                usize::MAX
            } else {
                route_batch.min(allowed)
            };
            most = most.min(count_within_spans(&batch.events, MAX_FLIGHT_SPANS));
            if batch.events.len() > most {
                let rest = batch.split_off(most);
                ready.insert(count + 1, rest);
            }
            let events = ready[count].events.len();
            spans += spans_of(&ready[count].events).len();
            if spans > MAX_FLIGHT_SPANS {
                break;
            }
            next_launch = self.launch_after(next_launch, events, now);
            allowed = allowed.saturating_sub(events);
            count += 1;
        }
        count
    }

    /// When `rate` allows the request after one of this many events, which it allowed at `launch`.
    fn launch_after(&self, launch: Duration, events: usize, now: Now) -> Duration {
        let Some(rate) = self.terms.policy.rate else {
            return launch;
        };
        let from = launch.max(now.steady.saturating_sub(RATE_CATCH_UP));
        from + Duration::from_secs_f64(events as f64 / rate)
    }

    /// Sends the batches that a commit has just recorded as in flight.
    pub(super) fn launch(&mut self, now: Now) {
        for _ in 0..std::mem::take(&mut self.flights.launching) {
            let Some(mut batch) = self.backlog.ready.pop_front() else {
                break;
            };
            if batch.events.is_empty() {
                continue;
            }
            batch.was_sent_in_outage = self.investigation.is_outage_known;
            self.flights.begin(&mut batch);
            self.run.next_launch = self.launch_after(self.run.next_launch, batch.events.len(), now);
            self.commands.push_back(Command::Send(batch));
        }
    }
}
