//! The passes of one visit, and what their ending means for the next visit.

use std::time::Duration;

use super::{FOLLOW_RUN, Forwarder, Next, Run};
use crate::alert::Alerter;
use crate::delivery::Halt;
use crate::delivery::driver::{Driver, Host};
use crate::delivery::scheduler::{Scheduler, Stop, Turn};
use crate::error::Result;
use crate::event::{Lane, Time};
use crate::output::Route;
use crate::queue::outbox::{BlockedKeys, Notice, Outbox, retry_after};
use crate::queue::{Condition, Queue, State};

/// The shortest wait of a follower, so that retries with no delay do not flood the endpoint.
const MIN_WAIT: Duration = Duration::from_millis(50);

pub(super) struct PassEnd {
    pub stop: Option<Stop>,
    /// When the first retry is due, or the endpoint's `Retry-After` ends.
    next_due: Option<Time>,
    /// When the first scheduled event is due.
    next_scheduled: Option<Time>,
    /// Whether the pass sent nothing because of that `Retry-After`.
    pub was_kept_waiting: bool,
    /// The outage that it ended in, if another output is to be tried.
    pub unrecorded_outage: Option<Notice>,
    state: State,
}

impl PassEnd {
    fn halt(&self) -> Option<Condition> {
        if self.state.paused {
            return Some(Condition::Paused);
        }
        if self.state.blocked_by.is_some() {
            return Some(Condition::Blocked);
        }
        match self.stop {
            Some(Stop::Outage) => Some(Condition::Outage),
            _ if BlockedKeys::of(&self.state).count > 0 => Some(Condition::KeysBlocked),
            _ if self.has_retries_waiting() => Some(Condition::RetriesWaiting),
            _ => None,
        }
    }

    fn is_held_up(&self) -> bool {
        self.state.paused || self.state.blocked_by.is_some()
    }

    fn has_retries_waiting(&self) -> bool {
        matches!(self.stop, Some(Stop::HeldUp) | None) && self.next_due.is_some()
    }
}

fn has_work(state: &State) -> bool {
    state.count(Lane::Pending) + state.count(Lane::Retry) > 0
}

impl Forwarder {
    pub(super) fn make_passes(
        &mut self,
        queue: &Queue,
        route: &Route,
        run: &Run<'_>,
        host: &mut dyn Host,
    ) -> Result<Next> {
        let delivered_before = self.summary.delivered;
        let mut end = self.pass_with_failover(queue, route, run, host)?;
        while self.has_more_now(&end, queue, run, host) {
            if host.interrupt().is_some() && end.stop != Some(Stop::Replayed) {
                return Ok(Next::Again);
            }
            end = self.pass_with_failover(queue, route, run, host)?;
        }
        end.state = queue.record_keys(&mut self.cache, end.state, !run.options.follow)?;
        end.state = queue.clear_own_fault(end.state)?;
        if end.stop == Some(Stop::Yielded) {
            return Ok(Next::After(self.run_state.pause(host.now())));
        }
        let has_delivered = self.summary.delivered > delivered_before;
        if has_delivered && self.halt == Some(Condition::Outage) {
            // Any outage from here on is a new one.
            self.halt = None;
        }
        self.set_halt(end.halt(), queue, &end.state, run)?;
        if !run.options.follow || self.run_state.is_at_limit() {
            return Ok(Next::Never);
        }
        if has_delivered {
            self.last_warning = None;
            if end.stop.is_some() {
                queue.give_space_back()?;
            }
        }
        Ok(self.next_visit(&end, queue, host))
    }

    fn has_more_now(
        &self,
        end: &PassEnd,
        queue: &Queue,
        run: &Run<'_>,
        host: &mut dyn Host,
    ) -> bool {
        // Retries that came due during a run are tried in it, unless they would never run out.
        let has_due_retries = !run.options.follow
            && end.has_retries_waiting()
            && !end.is_held_up()
            && !queue.settings.policy.may_retry_for_ever()
            && end.next_due.is_some_and(|due| due <= host.now().wall);
        has_due_retries || end.stop == Some(Stop::Replayed)
    }

    fn next_visit(&mut self, end: &PassEnd, queue: &Queue, host: &mut dyn Host) -> Next {
        let is_held_up = end.is_held_up();
        let is_troubled = matches!(end.stop, Some(Stop::Outage | Stop::Doubt));
        if is_troubled && !is_held_up && !end.was_kept_waiting {
            // The trouble may be a password or a certificate that has been renewed since.
            self.must_reopen_route = true;
            return Next::BackOff;
        }
        let mut waits = Vec::new();
        let next_due = end.next_due.into_iter().chain(end.next_scheduled).min();
        if !is_held_up && let Some(due) = next_due {
            let wait = due.since(host.now().wall);
            if wait < MIN_WAIT {
                return Next::After(MIN_WAIT);
            }
            waits.push(wait);
        }
        waits.extend(self.next_chore(queue, &end.state));
        Next::OnChange(waits.into_iter().min())
    }

    /// How long until something may expire, or an alert is due.
    pub(super) fn next_chore(&self, queue: &Queue, state: &State) -> Option<Duration> {
        let mut waits = Vec::new();
        let is_held_up = state.paused || state.blocked_by.is_some();
        if let Some(after) = queue.settings.policy.expire_after
            && (has_work(state) || is_held_up)
        {
            waits.push(FOLLOW_RUN.min(after / 4));
        }
        if let Some(kept) = queue.settings.storage.keep_delivered
            && state.count(Lane::Delivered) > 0
        {
            waits.push(FOLLOW_RUN.min(kept / 4));
        }
        if let Some(alerter) = &self.alerter {
            waits.extend(alerter.next_due(state));
        }
        Some(waits.into_iter().min()?.max(MIN_WAIT))
    }

    /// Notes what is holding the queue up, and tells the owner if that has changed.
    pub(super) fn set_halt(
        &mut self,
        halt: Option<Condition>,
        queue: &Queue,
        state: &State,
        run: &Run<'_>,
    ) -> Result<()> {
        let has_changed = self.halt != halt;
        self.halt = halt;
        if let Some(halt) = halt
            && has_changed
        {
            let is_news = !state.has_announced(halt);
            let news = Halt {
                condition: halt,
                state,
                is_news,
                ends_run: !run.options.follow,
            };
            run.owner.halted(queue, news);
            if is_news {
                queue.record_announced(halt)?;
            }
        }
        Ok(())
    }

    pub(super) fn pass(
        &mut self,
        queue: &Queue,
        route: &Route,
        turn: Turn,
        run: &Run<'_>,
        host: &mut dyn Host,
    ) -> Result<PassEnd> {
        let state = self.prepare(queue)?;
        let now = host.now().wall;
        let mut kept_until = retry_after(&state, now);
        if self.force || !has_work(&state) {
            kept_until = None;
        }
        self.force &= !run.options.follow;
        let mut end = PassEnd {
            stop: None,
            next_due: kept_until,
            next_scheduled: None,
            was_kept_waiting: kept_until.is_some(),
            unrecorded_outage: None,
            state,
        };
        if end.is_held_up() {
            end.stop = Some(Stop::HeldUp);
        } else if end.was_kept_waiting {
            end.stop = Some(Stop::Outage);
        }
        let alerter = self.alerter.get_or_insert_with(|| Alerter::new(queue));
        alerter.nudge(&end.state);
        // What a killed forwarder left in flight is settled even if nothing may be sent. Otherwise
        // `hold` would take it for a request of ours.
        let has_flights = end.state.flights.iter().any(|flight| flight.sending);
        if !has_flights && (end.stop.is_some() || !has_work(&end.state)) {
            return Ok(end);
        }

        let mut pending_end = end.state.lane(Lane::Pending).end;
        if !run.options.follow {
            pending_end = *self.pending_end.get_or_insert(pending_end);
        }
        let mut scheduler = Scheduler::new(&queue.settings, route, &mut self.run_state, &end.state);
        scheduler.take_turn(turn);
        if let Some(stop) = end.stop {
            scheduler.stop(stop);
        }
        let mut outbox = Outbox::open(queue, &mut self.cache, end.state, now, pending_end)?;
        let mut driver = Driver {
            queue,
            route,
            scheduler: &mut scheduler,
            outbox: &mut outbox,
            host,
            share: run.budget.share(),
            alerter,
            summary: &mut self.summary,
            owner: run.owner,
        };
        driver.run()?;
        drop(driver);
        let ending = scheduler.finish();
        if let Some(error) = ending.error {
            return Err(error);
        }
        end.stop = ending.stop;
        end.unrecorded_outage = ending.unrecorded_outage;
        let next_due = outbox.next_due();
        end.state = outbox.close(end.stop.is_none())?;
        if !end.was_kept_waiting && end.state.count(Lane::Retry) > 0 {
            let due_times = [next_due.retry.map(|wait| wait.ends), ending.postponed_until];
            end.next_due = due_times.into_iter().flatten().min();
            end.next_scheduled = next_due.scheduled;
        }
        Ok(end)
    }

    pub(super) fn prepare(&mut self, queue: &Queue) -> Result<State> {
        let mut expired = 0;
        let state = queue.prepare_to_send(&mut self.cache, &mut expired);
        self.summary.dead += expired;
        if expired > 0 {
            queue.warn(&format!(
                "{expired} of its events waited past expire_after, and are dead"
            ));
        }
        state
    }
}
