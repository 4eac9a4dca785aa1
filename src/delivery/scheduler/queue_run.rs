//! One queue's run, above its passes: whether to make one, to which output, and when to visit the queue again.

use std::time::Duration;

use super::ending::{Ending, Stop};
use super::failover::Failover;
use super::memory::{FOLLOW_RUN, RunMemory};
use super::pass::Pass;
use super::protocol::{Interrupt, Next, Now, RunOptions};
use crate::config::Settings;
use crate::event::{Lane, Time};
use crate::output::Route;
use crate::queue::waiting::{BlockedKeys, NextDue, retry_after};
use crate::queue::{Condition, Note, Pos, State};

/// The shortest wait of a follower, so that retries with no delay do not flood the endpoint.
const MIN_WAIT: Duration = Duration::from_millis(50);

pub struct QueueRun {
    memory: RunMemory,
    failover: Failover,
    /// The output of the last pass. The host's senders belong to it.
    output: usize,
    /// Whether the next pass ignores the endpoint's `Retry-After`.
    force: bool,
    /// Without `--follow`, events that arrive after the run began are left for the next.
    pending_end: Option<Pos>,
    /// What is holding the queue up.
    halt: Option<Condition>,
    visit: VisitSoFar,
}

/// What the passes of the present visit have come to.
#[derive(Default)]
struct VisitSoFar {
    has_delivered: bool,
    has_met_outage: bool,
    /// Whether events were put in the retry lane as the time ran out.
    has_set_aside: bool,
    /// These are of the last pass.
    stop: Option<Stop>,
    /// The end of the `Retry-After` that kept it from sending.
    kept_until: Option<Time>,
    /// When the first retry is due, and when the first scheduled event is.
    next_retry: Option<Time>,
    next_scheduled: Option<Time>,
}

pub struct PassPlan {
    /// The number of the output, where 0 is `to`.
    pub output: usize,
    /// Whether the last pass had another, whose senders are of no more use.
    pub is_new_output: bool,
    /// False if the pass is only to settle what a killed forwarder left in flight.
    pub may_send: bool,
    /// How far to read the pending lane. `None` if there is nothing to do.
    pub pending_end: Option<Pos>,
}

/// What a pass did.
#[derive(Default)]
pub struct PassResult {
    pub ending: Ending,
    pub next_due: NextDue,
    pub has_delivered: bool,
}

pub enum AfterPass {
    /// Make another pass.
    Again,
    /// The same, after saying that this output is down, for this reason, and that the next is tried.
    FailOver {
        from: usize,
        to: usize,
        why: Note,
    },
    /// There is more to send, after the other queues have had their turn.
    Yield,
    EndVisit,
}

pub struct VisitEnd {
    pub next: Next,
    /// What has just begun to hold the queue up.
    pub new_halt: Option<Condition>,
    /// The trouble may be a password or a certificate that has been renewed since.
    pub reopens_output: bool,
    /// A follower that has stopped sending gives back the space of what it has delivered.
    pub frees_space: bool,
}

fn has_work(state: &State) -> bool {
    state.count(Lane::Pending) + state.count(Lane::Retry) > 0
}

fn is_halted(state: &State) -> bool {
    state.paused || state.blocked_by.is_some()
}

impl QueueRun {
    pub fn new(options: RunOptions) -> Self {
        Self {
            memory: RunMemory::new(options),
            failover: Failover::default(),
            output: 0,
            force: options.force,
            pending_end: None,
            halt: None,
            visit: VisitSoFar::default(),
        }
    }

    fn follows(&self) -> bool {
        self.memory.options.follow
    }

    pub fn halt(&self) -> Option<Condition> {
        self.halt
    }

    /// The settings may name other outputs now.
    pub fn forget_outputs(&mut self) {
        self.memory.forget_endpoint();
        self.failover = Failover::default();
    }

    /// The queue's folder is another one now, or the run is to take what has been copied to it since it began.
    pub fn forget_positions(&mut self) {
        self.pending_end = None;
    }

    /// Notes what is holding the queue up. Returns it if it is new.
    pub fn set_halt(&mut self, halt: Option<Condition>) -> Option<Condition> {
        let before = std::mem::replace(&mut self.halt, halt);
        halt.filter(|_| before != halt)
    }

    pub fn begin_visit(&mut self, route: &Route, now: Now) {
        self.visit = VisitSoFar::default();
        self.failover.begin_round(1 + route.failover.len(), now);
    }

    pub fn plan_pass(&mut self, state: &State, now: Now) -> PassPlan {
        let output = self.failover.current();
        let is_new_output = std::mem::replace(&mut self.output, output) != output;
        if is_new_output {
            self.memory.forget_endpoint();
        }
        let obeys_endpoint = !self.force && has_work(state);
        self.force &= !self.follows();
        let visit = &mut self.visit;
        visit.kept_until = retry_after(state, now.wall).filter(|_| obeys_endpoint);
        visit.stop = match visit.kept_until {
            _ if is_halted(state) => Some(Stop::Halted),
            Some(_) => Some(Stop::Outage),
            None => None,
        };
        // What a killed forwarder left in flight is settled even if nothing may be sent. Otherwise
        // `hold` would take it for a request of ours.
        let has_flights = state.flights.iter().any(|flight| flight.sending);
        let is_needed = has_flights || (visit.stop.is_none() && has_work(state));
        PassPlan {
            output,
            is_new_output,
            may_send: visit.stop.is_none(),
            pending_end: is_needed.then(|| self.pending_end(state)),
        }
    }

    /// How far the run reads the pending lane.
    pub fn pending_end(&mut self, state: &State) -> Pos {
        let end = state.lane(Lane::Pending).end;
        if self.follows() {
            return end;
        }
        *self.pending_end.get_or_insert(end)
    }

    /// The pass that has just been planned. `route` is that of its output.
    pub fn begin_pass<'a>(
        &'a mut self,
        settings: &'a Settings,
        route: &'a Route,
        state: &State,
        random: u64,
    ) -> Pass<'a> {
        let turn = self.failover.turn();
        let mut pass = Pass::new(settings, route, &mut self.memory, turn, state, random);
        if let Some(stop) = self.visit.stop {
            pass.stop(stop);
        }
        pass
    }

    /// `result` is the default if the plan needed no pass.
    pub fn end_pass(
        &mut self,
        result: PassResult,
        settings: &Settings,
        state: &State,
        now: Now,
        interrupt: Option<Interrupt>,
    ) -> AfterPass {
        self.take_result(&result, state);
        let stop = self.visit.stop;
        if stop == Some(Stop::Outage) && self.visit.kept_until.is_none() {
            self.visit.has_met_outage = true;
            let Some(outage) = result.ending.outage else {
                self.failover.note_all_down();
                return AfterPass::EndVisit;
            };
            let from = self.failover.current();
            if !self.failover.move_on(&outage, now) {
                return AfterPass::Again;
            }
            let (to, why) = (self.failover.current(), outage.note);
            return AfterPass::FailOver { from, to, why };
        }
        // Retries that came due during a run are tried in it, unless they would never run out.
        let has_due_retries = !self.follows()
            && self.has_retries_waiting()
            && !is_halted(state)
            && !settings.policy.may_retry_for_ever()
            && self.visit.next_retry.is_some_and(|due| due <= now.wall);
        if stop == Some(Stop::Reordered) || (has_due_retries && interrupt.is_none()) {
            self.failover.begin_next_round(now);
            return AfterPass::Again;
        }
        if has_due_retries {
            return AfterPass::Yield;
        }
        AfterPass::EndVisit
    }

    fn take_result(&mut self, result: &PassResult, state: &State) {
        let visit = &mut self.visit;
        if result.has_delivered {
            visit.has_delivered = true;
            self.failover.note_delivery();
        }
        visit.stop = visit.stop.max(result.ending.stop);
        visit.has_set_aside |= result.ending.has_set_aside;
        (visit.next_retry, visit.next_scheduled) = (visit.kept_until, None);
        if visit.kept_until.is_none() && state.count(Lane::Retry) > 0 {
            let of_lane = result.next_due.retry.map(|wait| wait.ends);
            visit.next_retry = of_lane
                .into_iter()
                .chain(result.ending.postponed_until)
                .min();
            visit.next_scheduled = result.next_due.scheduled;
        }
    }

    fn has_retries_waiting(&self) -> bool {
        matches!(self.visit.stop, Some(Stop::Halted) | None) && self.visit.next_retry.is_some()
    }

    /// `alert_due` is how long until an alert is.
    pub fn end_visit(
        &mut self,
        settings: &Settings,
        state: &State,
        alert_due: Option<Duration>,
        now: Now,
    ) -> VisitEnd {
        let mut end = VisitEnd {
            next: Next::After(self.memory.pause(now)),
            new_halt: None,
            reopens_output: self.visit.has_met_outage,
            frees_space: false,
        };
        if self.visit.stop == Some(Stop::Yielded) {
            return end;
        }
        if self.visit.has_delivered && self.halt == Some(Condition::Outage) {
            // Any outage from here on is a new one.
            self.halt = None;
        }
        end.new_halt = self.set_halt(self.halt_in(state));
        end.next = Next::Never;
        if self.follows() && self.memory.allowance() > 0 {
            end.next = self.next_visit(settings, state, alert_due, now);
            end.reopens_output |= end.next == Next::BackOff;
            end.frees_space = self.visit.has_delivered && self.visit.stop.is_some();
        }
        end
    }

    fn halt_in(&self, state: &State) -> Option<Condition> {
        match self.visit.stop {
            _ if state.paused => Some(Condition::Paused),
            _ if state.blocked_by.is_some() => Some(Condition::Blocked),
            Some(Stop::Outage) => Some(Condition::Outage),
            _ if BlockedKeys::of(state).count > 0 => Some(Condition::KeysBlocked),
            _ if self.has_retries_waiting() || self.visit.has_set_aside => {
                Some(Condition::RetriesWaiting)
            }
            _ => None,
        }
    }

    fn next_visit(
        &self,
        settings: &Settings,
        state: &State,
        alert_due: Option<Duration>,
        now: Now,
    ) -> Next {
        let visit = &self.visit;
        let chore = Self::next_chore(settings, state, alert_due);
        if is_halted(state) {
            return Next::OnChange(chore);
        }
        if matches!(visit.stop, Some(Stop::Outage | Stop::Doubt)) && visit.kept_until.is_none() {
            return Next::BackOff;
        }
        let next_due = visit
            .next_retry
            .into_iter()
            .chain(visit.next_scheduled)
            .min();
        match next_due.map(|due| due.since(now.wall)) {
            Some(wait) if wait < MIN_WAIT => Next::After(MIN_WAIT),
            wait => Next::OnChange(wait.into_iter().chain(chore).min()),
        }
    }

    /// How long until something may expire, or an alert is due.
    pub fn next_chore(
        settings: &Settings,
        state: &State,
        alert_due: Option<Duration>,
    ) -> Option<Duration> {
        let may_expire = has_work(state) || is_halted(state) || BlockedKeys::of(state).count > 0;
        let expiry = settings.policy.expire_after.filter(|_| may_expire);
        let keeping = settings.storage.keep_delivered;
        let keeping = keeping.filter(|_| state.count(Lane::Delivered) > 0);
        let periods = expiry.into_iter().chain(keeping);
        let waits = periods.map(|period| FOLLOW_RUN.min(period / 4));
        Some(waits.chain(alert_due).min()?.max(MIN_WAIT))
    }
}
