//! The forwarder of one queue: a single run, or `--follow`.

mod batch;
mod feed;
mod judge;
mod ledger;
mod pass;
mod policy;
mod pool;
mod probe;

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use serde::Serialize;

use crate::alert::Alerter;
use crate::error::{Error, Kind, Result};
use crate::event::{Lane, Reason, Time};
use crate::output::{Route, Stdout};
use crate::queue::{Change, Changed, Health, Queue, Selection};
use crate::store::{Condition, Lock, Pos, Role, State};
use feed::Feed;
use ledger::Fate;
use pass::{NAP, Pass, Stop};
use pool::Pool;

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// Under `--follow`, how long counts as one run for what is done once a run.
const FOLLOW_RUN: Duration = Duration::from_secs(60);

pub trait Listener: Sync {
    /// So many more events have left their lanes.
    fn advanced(&self, _events: u64) {}
    /// Forwarding is held up. `is_news` if no earlier run has said so.
    fn halted(&self, _queue: &Queue, _halt: Condition, _state: &State, _is_news: bool) {}
}

impl Listener for () {}

pub struct RunOptions<'a> {
    pub follow: bool,
    pub limit: Option<u64>,
    pub deadline: Option<Instant>,
    /// Whether to try the endpoint before its `Retry-After` has passed.
    pub force: bool,
    pub stop: &'a AtomicBool,
    pub listener: &'a dyn Listener,
}

impl RunOptions<'_> {
    pub fn must_stop(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
            || self
                .deadline
                .is_some_and(|deadline| Instant::now() >= deadline)
    }

    /// Waits until `is_over` says so, or it is time to stop.
    fn wait_until(&self, mut is_over: impl FnMut() -> bool) {
        while !self.must_stop() && !is_over() {
            std::thread::sleep(NAP);
        }
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Summary {
    pub delivered: u64,
    pub dead: u64,
    pub discarded: u64,
    pub retrying: u64,
    /// Events that this run has had an answer for, which is what `--limit` counts.
    #[serde(skip)]
    settled: u64,
}

impl Summary {
    fn count(&mut self, fate: &Fate) {
        self.settled += 1;
        match fate {
            Fate::Delivered => self.delivered += 1,
            Fate::Discarded(_) => self.discarded += 1,
            Fate::Moved(Lane::Dead, _) => self.dead += 1,
            Fate::Moved(..) => self.retrying += 1,
        }
    }
}

/// What a run keeps from one pass to the next.
pub struct Memory {
    alerter: Alerter,
    warned_labels: HashSet<String>,
    soft_error_at: Option<Instant>,
    is_following: bool,
    /// The earliest that `rate` lets the next request set out.
    next_launch: Instant,
    /// While the retry lane ends here, nothing in it is due before then.
    retries_wait: Option<(Pos, Time)>,
}

impl Memory {
    fn is_first_soft_error(&mut self) -> bool {
        self.soft_error_at
            .take_if(|at| self.is_following && at.elapsed() > FOLLOW_RUN);
        let is_first = self.soft_error_at.is_none();
        self.soft_error_at.get_or_insert_with(Instant::now);
        is_first
    }
}

/// How a pass ended.
struct Ending {
    halt: Option<Condition>,
    /// Whether another pass should follow at once.
    is_unfinished: bool,
    /// Whether the endpoint should be left alone for a while.
    is_troubled: bool,
    state: State,
}

pub struct Forwarder {
    queue: Queue,
    pool: Pool,
    memory: Memory,
    pub summary: Summary,
}

impl Forwarder {
    pub fn new(queue: Queue, route: Route) -> Self {
        let memory = Memory {
            alerter: Alerter::new(&queue),
            warned_labels: HashSet::new(),
            soft_error_at: None,
            is_following: false,
            next_launch: Instant::now(),
            retries_wait: None,
        };
        Self {
            queue,
            pool: Pool::new(route),
            memory,
            summary: Summary::default(),
        }
    }

    /// Returns what is holding the queue up, if anything is.
    pub fn run(&mut self, orders: &RunOptions<'_>, stdout: &Stdout) -> Result<Option<Condition>> {
        let mut role: Option<Lock> = None;
        let (_, state) = self.queue.store.change(|txn| {
            // Under the write lock, where `hold` also looks, so that its look is never taken for a forwarder.
            if role.is_none() {
                role = self.queue.store.try_role(Role::Forwarder)?;
            }
            if role.is_some() {
                txn.state.set_announced(Condition::OtherForwarder, false);
            }
            Ok(())
        })?;
        let Some(role) = role else {
            self.announce(Condition::OtherForwarder, &state, orders)?;
            return Ok(Some(Condition::OtherForwarder));
        };
        self.memory.is_following = orders.follow;
        let halt = if orders.follow {
            self.follow(orders, stdout)
        } else {
            self.run_once(orders, &state)
        };
        // Also after a failure, since a full disk is one.
        let freed = self.queue.give_space_back();
        drop(role);
        self.memory.alerter.finish();
        halt.and_then(|halt| freed.map(|()| halt))
    }

    pub fn health(&self) -> Result<Health> {
        Ok(Health::of(&self.queue.store.snapshot()?))
    }

    fn run_once(&mut self, orders: &RunOptions<'_>, at_start: &State) -> Result<Option<Condition>> {
        loop {
            let ending = self.pass(orders, orders.force, Some(at_start.lane(Lane::Pending).end))?;
            // Retries that came due during the run are tried in it, unless they would never run out.
            let has_due_retries = ending.halt == Some(Condition::RetriesWaiting)
                && self.queue.settings.max_tries() > 0
                && self
                    .memory
                    .retries_wait
                    .is_some_and(|(_, due)| due <= Time::now());
            if !ending.is_unfinished && !has_due_retries {
                ending
                    .halt
                    .map(|halt| self.announce(halt, &ending.state, orders))
                    .transpose()?;
                return Ok(ending.halt);
            }
        }
    }

    fn follow(&mut self, orders: &RunOptions<'_>, stdout: &Stdout) -> Result<Option<Condition>> {
        let mut backoff = FIRST_BACKOFF;
        let mut force = orders.force;
        let mut last_halt: Option<Condition> = None;
        let mut last_error: Option<String> = None;
        while !orders.must_stop()
            && orders
                .limit
                .is_none_or(|limit| self.summary.settled < limit)
        {
            let delivered = self.summary.delivered;
            let ending = match self.pass(orders, std::mem::take(&mut force), None) {
                Ok(ending) => Some(ending),
                Err(error) if matches!(error.kind, Kind::Busy | Kind::DiskFull) => {
                    if last_error.replace(error.message.clone()).as_ref() != Some(&error.message) {
                        self.queue.warn(&error.message);
                    }
                    None
                }
                Err(error) => return Err(error),
            };
            let has_progressed = self.summary.delivered > delivered;
            if has_progressed {
                backoff = FIRST_BACKOFF;
                last_halt = last_halt.filter(|halt| *halt != Condition::Outage);
            }
            if let Some(ending) = &ending
                && std::mem::replace(&mut last_halt, ending.halt) != ending.halt
                && let Some(halt) = ending.halt
            {
                self.announce(halt, &ending.state, orders)?;
            }
            match ending {
                Some(ending) if ending.is_unfinished => {}
                Some(ending) if !ending.is_troubled => {
                    self.wait_for_work(orders, &ending, has_progressed)
                }
                ending => {
                    // With jitter, so that the hosts that lost an endpoint together do not all return together.
                    let wait = backoff.mul_f64(0.5 + fastrand::f64() / 2.0);
                    let asked = ending.and_then(|ending| ending.state.not_before);
                    let until =
                        Instant::now() + wait.max(asked.unwrap_or_default().since(Time::now()));
                    orders.wait_until(|| Instant::now() >= until);
                    backoff = MAX_BACKOFF.min(backoff * 2);
                    // The trouble may be a token or a certificate that has been renewed since.
                    if let Ok(route) = Route::open(&self.queue.settings, stdout) {
                        self.pool = Pool::new(route);
                    }
                }
            }
        }
        Ok(None)
    }

    /// Sleeps until there are new events, a retry is due, or a pause or block may have ended.
    fn wait_for_work(&mut self, orders: &RunOptions<'_>, ending: &Ending, has_progressed: bool) {
        let is_held_up = matches!(ending.halt, Some(Condition::Paused | Condition::Blocked));
        let watched = |state: &State| {
            (
                state.paused,
                state.blocked_by,
                state.lane(Lane::Retry).end,
                state.lane(Lane::Retry).epoch,
            )
        };
        let due = self
            .memory
            .retries_wait
            .map(|(_, due)| due)
            .filter(|_| !is_held_up);
        let waits_for_retry = due.is_some() && self.queue.settings.is_sequential();
        let longest = self
            .queue
            .settings
            .expire_after
            .map_or(FOLLOW_RUN, |after| FOLLOW_RUN.min(after.0 / 4));
        let began = Instant::now();
        orders.wait_until(|| {
            let Ok(now) = self.queue.store.snapshot() else {
                return true;
            };
            self.memory.alerter.nudge(&now);
            watched(&now) != watched(&ending.state)
                || (now.count(Lane::Pending) > 0
                    && !is_held_up
                    && !waits_for_retry
                    && (has_progressed || began.elapsed() >= NAP))
                || (began.elapsed() >= NAP && due.is_some_and(|due| due <= Time::now()))
                || began.elapsed() >= longest.max(NAP)
        });
    }

    fn announce(&self, halt: Condition, state: &State, orders: &RunOptions<'_>) -> Result<()> {
        let is_news = !state.has_announced(halt);
        orders.listener.halted(&self.queue, halt, state, is_news);
        if is_news {
            self.queue
                .store
                .update(|state| state.set_announced(halt, true))?;
        }
        Ok(())
    }

    /// Brings the state up to date with the settings and the clock: what has expired, and what blocks.
    fn take_stock(&mut self) -> Result<State> {
        let settings = &self.queue.settings;
        let cutoff = settings
            .expire_after
            .map(|after| Time::now().minus(after.0));
        self.queue.store.update(|state| {
            state.sequential = settings.is_sequential();
            if state.sequential && state.lane(Lane::Dead).tally.count(Reason::blocks) > 0 {
                state.blocks_since = cutoff.unwrap_or_default();
                state
                    .blocked_by
                    .take_if(|(_, died)| *died < state.blocks_since);
            }
        })?;
        if let Some(cutoff) = cutoff {
            let mut expired = Changed::default();
            let outcome = self.queue.change(
                &Change::Expire(cutoff),
                &mut Selection::default(),
                false,
                &mut (),
                &mut expired,
            );
            self.summary.dead += expired.events;
            if expired.events > 0 {
                self.queue.warn(&format!(
                    "{} of its events waited past expire_after, and are dead",
                    expired.events
                ));
            }
            // Delivering is what frees space.
            outcome.or_else(|error: Error| {
                if error.kind == Kind::DiskFull {
                    Ok(())
                } else {
                    Err(error)
                }
            })?;
        }
        self.queue.find_blocker()
    }

    /// Sends what is waiting, as far as `pending_end` if one is given.
    fn pass(
        &mut self,
        orders: &RunOptions<'_>,
        force: bool,
        pending_end: Option<Pos>,
    ) -> Result<Ending> {
        let state = self.take_stock()?;
        let has_work = state.count(Lane::Pending) + state.count(Lane::Retry) > 0;
        let must_wait =
            has_work && !force && state.not_before.is_some_and(|time| time > Time::now());
        let halt = held_up_by(&state).or(must_wait.then_some(Condition::Outage));
        // What a killed forwarder left in flight is settled even so, or `hold` would take it for our request.
        if let Some(halt) = halt.filter(|_| !state.flights.iter().any(|flight| flight.sending)) {
            self.memory.alerter.nudge(&state);
            return Ok(Ending {
                halt: Some(halt),
                is_unfinished: false,
                is_troubled: halt == Condition::Outage,
                state,
            });
        }
        let due_by = Time::now();
        let retries = state.lane(Lane::Retry);
        let known_wait = (self.memory.retries_wait.take())
            .filter(|(end, due)| {
                *end == retries.end && *due > due_by && !self.queue.settings.is_sequential()
            })
            .map(|(_, due)| due);
        let pending_end = pending_end.unwrap_or(state.lane(Lane::Pending).end);
        let mut pass: Pass<'_> = Pass {
            queue: &self.queue,
            orders,
            pool: &mut self.pool,
            memory: &mut self.memory,
            summary: &mut self.summary,
            feed: Feed::new(
                &self.queue,
                &state,
                pending_end,
                due_by,
                known_wait.is_some(),
            )?,
            due_by,
            ready: Default::default(),
            flying: Default::default(),
            ledger: Default::default(),
            witnesses: Default::default(),
            trial: None,
            tick: 0,
            stop: halt.map(|halt| {
                if halt == Condition::Outage {
                    Stop::Outage(None)
                } else {
                    Stop::Held
                }
            }),
            state,
            postponed_until: None,
            no_room: None,
            unheld: Default::default(),
        };
        let outcome = pass.run();
        let Pass {
            stop,
            state,
            no_room,
            postponed_until,
            feed,
            ..
        } = pass;
        self.pool.abandon();
        outcome.and(no_room.map_or(Ok(()), Err))?;
        let next_due = [known_wait, feed.next_due, postponed_until]
            .into_iter()
            .flatten()
            .min();
        let next_due = next_due.filter(|_| state.count(Lane::Retry) > 0);
        // A pass that stopped early may have left retries that are due now.
        let has_read_all = stop.is_none() || self.queue.settings.is_sequential();
        self.memory.retries_wait = next_due
            .filter(|_| has_read_all)
            .map(|due| (state.lane(Lane::Retry).end, due));
        let halt = held_up_by(&state).or(match stop {
            Some(Stop::Outage(_)) => Some(Condition::Outage),
            Some(Stop::Asked | Stop::Replayed | Stop::Doubt) => None,
            Some(Stop::Held) | None => next_due.map(|_| Condition::RetriesWaiting),
        });
        let is_troubled = halt == Some(Condition::Outage) || matches!(stop, Some(Stop::Doubt));
        Ok(Ending {
            halt,
            is_unfinished: matches!(stop, Some(Stop::Replayed)),
            is_troubled,
            state,
        })
    }
}

fn held_up_by(state: &State) -> Option<Condition> {
    match Health::of(state) {
        Health::Paused => Some(Condition::Paused),
        Health::Blocked => Some(Condition::Blocked),
        Health::Ready | Health::Storing | Health::Misconfigured => None,
    }
}
