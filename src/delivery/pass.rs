//! One pass over what is waiting. Each commit settles the requests that have been answered and marks the next as in
//! flight, so after a crash exactly those are in doubt.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use super::batch::{Batch, Tick};
use super::feed::{BatchLimits, Feed};
use super::ledger::{self, Fate, Ledger, News};
use super::policy::Action;
use super::pool::Pool;
use super::probe::{Trial, Witnesses};
use super::{Memory, RunOptions, Summary};
use crate::config::InDoubt;
use crate::error::{Error, Kind, Result};
use crate::event::{Lane, Reason, Time};
use crate::output::{Class, Failure};
use crate::queue::Queue;
use crate::store::{Flight, MAX_FLIGHT_SPANS, Pos, State, Stored, Txn};

/// How often a waiting forwarder looks to see whether it has been told to stop.
pub const NAP: Duration = Duration::from_millis(50);

/// Why no more requests are begun.
#[derive(Debug)]
pub enum Stop {
    /// With the news to record once the last answer is in, so that no straggler's success can cancel it.
    Outage(Option<Box<News>>),
    /// The queue is paused or blocked, or an event must not be passed.
    Held,
    /// A request went unanswered, and its events are now for a person to decide on.
    Doubt,
    /// A signal, `--limit` or `--max-time`.
    Asked,
    /// Somebody has replayed events, which go first: begin again.
    Replayed,
}

pub struct Pass<'a> {
    pub queue: &'a Queue,
    pub orders: &'a RunOptions<'a>,
    pub pool: &'a mut Pool,
    pub memory: &'a mut Memory,
    pub summary: &'a mut Summary,
    pub feed: Feed,
    pub due_by: Time,
    /// Read and waiting to be sent, in order.
    pub ready: VecDeque<Batch>,
    /// The requests that are in flight, by when they set out, with how many events each has.
    pub flying: HashMap<Tick, (Flight, usize)>,
    pub ledger: Ledger,
    pub witnesses: Witnesses,
    pub trial: Option<Trial>,
    pub tick: Tick,
    pub stop: Option<Stop>,
    /// The state that our last commit left.
    pub state: State,
    /// When the first event that this pass put in the retry lane is due.
    pub postponed_until: Option<Time>,
    /// Why some rejected event had to stay where it was.
    pub no_room: Option<Error>,
    /// Events in doubt that there was no room to hold. They stay recorded as in flight, or the next run would send them.
    pub unheld: Batch,
}

impl Pass<'_> {
    pub fn run(&mut self) -> Result<()> {
        self.take_up_flights()?;
        loop {
            let count = self.prepare()?;
            let is_over = self.flying.is_empty()
                && (self.stop.is_some() || self.ready.is_empty())
                && self.trial.is_none();
            if is_over && let Some(Stop::Outage(news)) = &mut self.stop {
                self.ledger.news.extend(news.take().map(|news| *news));
            }
            if count > 0 || is_over || !self.ledger.is_empty() {
                self.commit(count)?;
            }
            if is_over {
                return Ok(());
            }
            // Reading ahead now, while the endpoint is at work.
            self.read_ahead(1)?;
            let pause = self
                .memory
                .next_launch
                .saturating_duration_since(Instant::now());
            let mut wait = if pause.is_zero() { NAP } else { pause.min(NAP) };
            while (!self.flying.is_empty() || !pause.is_zero())
                && let Some((batch, sent)) = self.pool.answer(wait)
            {
                self.flying.remove(&batch.launched);
                self.judge(batch, sent);
                wait = Duration::ZERO;
            }
        }
    }

    pub fn stop_for(&mut self, stop: Stop) {
        if !matches!(
            (&self.stop, &stop),
            (Some(Stop::Outage(_)), _)
                | (Some(Stop::Doubt), Stop::Held)
                | (Some(_), Stop::Asked | Stop::Replayed)
        ) {
            self.stop = Some(stop);
        }
    }

    /// Deals with the requests that an earlier run left unanswered.
    fn take_up_flights(&mut self) -> Result<()> {
        for flight in self.state.flights.clone() {
            let batch = self.feed.take_flight(&flight, &self.state)?;
            if flight.sending && self.queue.settings.in_doubt == Some(InDoubt::Hold) {
                let what = "the forwarder stopped while this was in flight, so it may or may not have arrived";
                let failure = Failure::new(Class::InDoubt, "spool:interrupted", what);
                batch
                    .events
                    .into_iter()
                    .for_each(|stored| self.fail(stored, Action::Die(Reason::InDoubt), &failure));
            } else {
                self.ready.push_back(batch);
            }
        }
        Ok(())
    }

    fn limits(&self) -> BatchLimits {
        let settings = &self.queue.settings;
        // A tenth of a second's worth at a time keeps the rate even.
        let paced = settings
            .rate
            .map_or(usize::MAX, |rate| (rate / 10.0) as usize);
        let allowed = self.orders.limit.map_or(usize::MAX, |limit| limit as usize);
        BatchLimits {
            events: self.pool.route.batch.min(paced).min(allowed).max(1),
            bytes: settings.batch_bytes(),
            spans: MAX_FLIGHT_SPANS / settings.concurrency(),
            isolates_raw: self.pool.route.isolates_raw,
        }
    }

    /// Reads until `batches` are ready, or there is nothing more, or so much has expired that it needs a commit.
    fn read_ahead(&mut self, batches: usize) -> Result<()> {
        self.ready.retain(|batch| !batch.events.is_empty());
        while self.stop.is_none() && self.ready.len() < batches {
            let mut events = self.feed.next_batch(self.limits())?;
            if events.is_empty() {
                break;
            }
            let cutoff = self
                .queue
                .settings
                .expire_after
                .map(|after| Time::now().minus(after.0));
            let is_expired = |stored: &mut Stored| {
                cutoff.is_some_and(|cutoff| stored.event.meta.waiting_since() < cutoff)
            };
            let expired: Vec<Stored> = events.extract_if(.., is_expired).collect();
            let has_expired = !expired.is_empty();
            for stored in expired {
                let mut meta = stored.event.meta.clone();
                meta.expire();
                self.settle(
                    stored,
                    Fate::Moved(Lane::Dead, Box::new((meta, Vec::new()))),
                );
            }
            // Even if it is empty now, it keeps the pass from seeming over.
            self.ready.push_back(Batch::of(events));
            if has_expired {
                break;
            }
        }
        Ok(())
    }

    /// Lines up the next requests at the front of `ready`, and returns how many may set out.
    fn prepare(&mut self) -> Result<usize> {
        let begun = self.ledger.fates.len()
            + self
                .flying
                .values()
                .map(|(_, events)| events)
                .sum::<usize>();
        let mut allowed = self.orders.limit.map_or(u64::MAX, |limit| {
            limit.saturating_sub(self.summary.settled + begun as u64)
        });
        if self.orders.must_stop() || (allowed == 0 && self.flying.is_empty()) {
            self.stop_for(Stop::Asked);
        }
        let free = self
            .advance_trial()?
            .min(self.queue.settings.concurrency() - self.flying.len());
        if self.stop.is_some() {
            self.trial = None;
            return Ok(0);
        }
        self.read_ahead(free.max(1))?;
        let mut spans: usize = self
            .flying
            .values()
            .map(|(flight, _)| flight.spans.len())
            .sum();
        let most_events = self.pool.route.batch;
        let mut count = 0;
        while count < free && allowed > 0 && self.memory.next_launch <= Instant::now() {
            let Some(batch) = self.ready.get_mut(count) else {
                break;
            };
            // A batch that may have arrived keeps its members, unless the output no longer takes batches.
            let most = if batch.is_pinned && most_events > 1 {
                usize::MAX
            } else {
                most_events.min(allowed as usize)
            };
            // Whoever held some of its events may have left it in more pieces than can be recorded as in flight.
            let most = most.min(batch.events_within(MAX_FLIGHT_SPANS));
            let rest = (batch.events.len() > most).then(|| batch.split_off(most));
            let events = batch.events.len();
            spans += batch.flight(true).spans.len();
            rest.into_iter()
                .for_each(|rest| self.ready.insert(count + 1, rest));
            if spans > MAX_FLIGHT_SPANS {
                break;
            }
            if let Some(rate) = self.queue.settings.rate {
                // A little lateness is made up for, or the time that commits take would lower the rate.
                let from = self.memory.next_launch.max(Instant::now() - NAP);
                self.memory.next_launch = from + Duration::from_secs_f64(events as f64 / rate);
            }
            count = count + 1;
            allowed = allowed.saturating_sub(events as u64);
        }
        Ok(count)
    }

    /// Puts the next probe first, if a trial is on. Returns how many requests the trial lets set out.
    fn advance_trial(&mut self) -> Result<usize> {
        let Some(trial) = self.trial.as_mut().filter(|_| self.stop.is_none()) else {
            return Ok(usize::MAX);
        };
        // Probes are chosen from the lanes, which must first be rid of what has been answered.
        if !self.flying.is_empty() || !self.ledger.fates.is_empty() {
            return Ok(0);
        }
        if self
            .ready
            .front()
            .is_some_and(|batch| batch.is_probe && !batch.events.is_empty())
        {
            return Ok(1);
        }
        if trial.probes.is_none() {
            self.witnesses
                .choose_probes(self.queue, trial, self.due_by)?;
        }
        if let Some(probe) = trial.probes.as_mut().and_then(Vec::pop) {
            self.ready.push_front(Batch {
                is_probe: true,
                ..Batch::of(vec![probe])
            });
            return Ok(1);
        }
        if let Some(trial) = self.trial.take() {
            self.close_trial(&trial);
        }
        Ok(0)
    }

    /// Records the ledger, and then sends the first `count` batches.
    fn commit(&mut self, count: usize) -> Result<()> {
        let mut has_freed_space = false;
        let mut has_waited = false;
        loop {
            let queue = self.queue;
            let ((written, count), state) = match queue.store.change(|txn| self.write(txn, count)) {
                // Giving up would forget the answers, and the next run would send those events again.
                Err(error)
                    if error.kind == Kind::Busy
                        && !self.ledger.fates.is_empty()
                        && !self.orders.must_stop() =>
                {
                    if !std::mem::replace(&mut has_waited, true) {
                        queue.warn(&format!("{error}; waiting on, to record what was sent"));
                    }
                    continue;
                }
                Err(error)
                    if error.kind == Kind::DiskFull
                        && !std::mem::replace(&mut has_freed_space, true) =>
                {
                    // If this fails too, the next try says why.
                    let _ = queue.give_space_back();
                    continue;
                }
                Err(error) if error.kind == Kind::DiskFull && self.leave_in_place() => {
                    self.no_room = Some(
                        error.context("a rejected event cannot be moved, so it stays where it is"),
                    );
                    continue;
                }
                other => other?,
            };
            self.state = state;
            self.ledger.news.clear();
            for mut batch in self
                .ready
                .drain(..count)
                .filter(|batch| !batch.events.is_empty())
            {
                self.tick += 1;
                batch.launched = self.tick;
                self.flying
                    .insert(self.tick, (batch.flight(true), batch.events.len()));
                self.pool.send(batch);
            }
            self.queue.log(
                self.ledger
                    .fates
                    .iter()
                    .take(written)
                    .map(ledger::log_entry),
            );
            self.ledger
                .fates
                .drain(..written)
                .for_each(|(_, fate)| self.summary.count(&fate));
            self.orders.listener.advanced(written as u64);
            self.memory.alerter.nudge(&self.state);
            if self.ledger.is_empty() {
                return Ok(());
            }
        }
    }

    /// Gives up on the moves in the ledger, so that deliveries, which free space, can still be recorded.
    fn leave_in_place(&mut self) -> bool {
        let before = self.ledger.fates.len();
        for (stored, fate) in std::mem::take(&mut self.ledger.fates) {
            match fate {
                Fate::Moved(Lane::Dead, after) if after.0.died_of == Some(Reason::InDoubt) => {
                    self.unheld.events.push(stored)
                }
                Fate::Moved(..) => {}
                _ => self.ledger.fates.push_back((stored, fate)),
            }
        }
        if self.queue.settings.is_sequential() {
            self.stop_for(Stop::Held);
        }
        self.ledger.fates.len() < before
    }

    /// Fills in one transaction. Returns how many fates it took, and how many batches it marked as in flight.
    fn write(&mut self, txn: &mut Txn<'_>, count: usize) -> Result<(usize, usize)> {
        let ends = |state: &State| -> Pos { state.lane(Lane::Retry).end };
        if ends(&txn.state) != ends(&self.state) {
            self.stop_for(Stop::Replayed);
        }
        if [Lane::Retry, Lane::Pending]
            .iter()
            .any(|lane| txn.state.lane(*lane).epoch != self.state.lane(*lane).epoch)
        {
            self.drop_what_others_took(txn)?;
        }
        let written = self.ledger.write(self.queue, txn)?;
        if written < self.ledger.fates.len() {
            // The flights stand until the last of their events is settled.
            return Ok((written, 0));
        }
        if txn.state.paused || txn.state.blocked_by.is_some() {
            self.stop_for(Stop::Held);
        }
        let mut flights: Vec<Flight> = self
            .flying
            .values()
            .map(|(flight, _)| flight.clone())
            .collect();
        flights.extend((!self.unheld.events.is_empty()).then(|| self.unheld.flight(true)));
        // Nothing sets out unrecorded, and what others took since `prepare` may have broken a batch into pieces.
        let mut spans: usize = flights.iter().map(|flight| flight.spans.len()).sum();
        let fits = |batch: &&Batch| {
            spans += batch.flight(true).spans.len();
            spans <= MAX_FLIGHT_SPANS
        };
        let count = self
            .ready
            .iter()
            .take(if self.stop.is_some() { 0 } else { count })
            .take_while(fits)
            .count();
        let listed = self
            .ready
            .iter()
            .enumerate()
            .filter(|(n, batch)| (*n < count || batch.is_pinned) && !batch.events.is_empty());
        flights.extend(listed.map(|(n, batch)| batch.flight(n < count)));
        // Only batches that are waiting to go again can be too many. Those left out are resent, but in new company.
        let mut spans = 0;
        flights.retain(|flight| {
            spans += flight.spans.len();
            spans <= MAX_FLIGHT_SPANS
        });
        txn.state.flights = flights;
        Ok((written, count))
    }

    fn drop_what_others_took(&mut self, txn: &Txn<'_>) -> Result<()> {
        self.feed.refresh(
            txn,
            txn.state.lane(Lane::Retry).epoch != self.state.lane(Lane::Retry).epoch,
        )?;
        let probes = self.trial.iter_mut().flat_map(|trial| &mut trial.probes);
        for events in self
            .ready
            .iter_mut()
            .map(|batch| &mut batch.events)
            .chain(probes)
        {
            txn.retain_live(events, |stored| stored.span)?;
        }
        let mut fates: Vec<(Stored, Fate)> = std::mem::take(&mut self.ledger.fates).into();
        let checked = txn.retain_live(&mut fates, |(stored, _)| stored.span);
        self.ledger.fates = fates.into();
        checked
    }
}
