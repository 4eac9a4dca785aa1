//! The passes of one visit. The scheduler says what each is to be, and what follows it.

use super::one_queue::{Forwarder, Shared};
use crate::alert::Alerter;
use crate::delivery::caller::Halt;
use crate::delivery::driver::{Driver, Host};
use crate::delivery::expressions;
use crate::delivery::outbox::Outbox;
use crate::delivery::scheduler::{AfterPass, Next, PassResult, VisitEnd};
use crate::error::Result;
use crate::event::{Fault, Reason};
use crate::output::Route;
use crate::queue::waiting::Waiting;
use crate::queue::{Condition, Queue, State};

/// `to` is the output 0, and those of `failover` follow it.
fn output_of(route: &Route, number: usize) -> &Route {
    number.checked_sub(1).map_or(route, |n| &route.failover[n])
}

impl Forwarder {
    pub(super) fn make_passes(
        &mut self,
        queue: &Queue,
        route: &Route,
        shared: &Shared<'_>,
        host: &mut dyn Host,
    ) -> Result<Next> {
        self.run.begin_visit(route, host.now());
        let mut state = loop {
            let (result, state) = self.pass(queue, route, shared, host)?;
            let (now, interrupt) = (host.now(), host.interrupt());
            match self
                .run
                .end_pass(result, &queue.settings, &state, now, interrupt)
            {
                AfterPass::Again => {}
                AfterPass::FailOver { from, to, why } => {
                    let [from, to] = [from, to].map(|n| &output_of(route, n).name);
                    let why = why.fault.message;
                    let message = format!("cannot deliver to {from}: {why}; failing over to {to}");
                    shared.caller.failed_over(queue, &message);
                    if *from == route.name {
                        self.failover_cause = why;
                    }
                }
                AfterPass::Yield => return Ok(Next::Again),
                AfterPass::EndVisit => break state,
            }
        };
        state = queue.record_blockers(&mut self.cache, state, !shared.options.follow)?;
        state = queue.clear_own_fault(state)?;
        let alert_due = self.alerter(queue).next_due(&state);
        let VisitEnd {
            next,
            new_halt,
            reopens_output,
            frees_space,
        } = self
            .run
            .end_visit(&queue.settings, &state, alert_due, host.now());
        self.must_reopen_route |= reopens_output;
        announce(new_halt, queue, &state, shared)?;
        if frees_space {
            queue.give_space_back()?;
        }
        Ok(next)
    }

    /// Returns what the pass did, and the state that it left.
    fn pass(
        &mut self,
        queue: &Queue,
        route: &Route,
        shared: &Shared<'_>,
        host: &mut dyn Host,
    ) -> Result<(PassResult, State)> {
        let mut state = self.prepare(queue)?;
        if route.failover.is_empty() {
            state = queue.record_failover(None, state)?;
        }
        let now = host.now();
        let plan = self.run.plan_pass(&state, now);
        if plan.is_new_output {
            host.drop_senders();
        }
        let alerter = self.alerter.get_or_insert_with(|| Alerter::new(queue));
        alerter.nudge(&state);
        let Some(pending_end) = plan.pending_end else {
            return Ok((PassResult::default(), state));
        };
        let (first, route) = (route, output_of(route, plan.output));
        if plan.may_send {
            expressions::check(queue, route, &mut self.cache, &state)?;
        }
        let mut pass = self
            .run
            .begin_pass(&queue.settings, route, &state, host.random());
        let waiting = Waiting::new(queue, &mut self.cache.sections, state, now.wall);
        let mut outbox = Outbox::open(waiting, self.cache.blockers.as_mut(), pending_end)?;
        let delivered_before = self.totals.delivered;
        Driver {
            queue,
            route,
            pass: &mut pass,
            outbox: &mut outbox,
            host,
            share: shared.budget.share(),
            alerter,
            totals: &mut self.totals,
            caller: shared.caller,
        }
        .run()?;
        let mut ending = pass.finish();
        if let Some(error) = ending.error.take() {
            return Err(error);
        }
        let next_due = outbox.next_due();
        let mut state = outbox.close(ending.stop.is_none())?;
        let has_delivered = self.totals.delivered > delivered_before;
        if has_delivered {
            let fault = (plan.output > 0).then(|| self.failover_fault(queue, first, route));
            state = queue.record_failover(fault, state)?;
            self.alerter(queue).nudge(&state);
        }
        let result = PassResult {
            ending,
            next_due,
            has_delivered,
        };
        Ok((result, state))
    }

    fn failover_fault(&self, queue: &Queue, first: &Route, in_use: &Route) -> Fault {
        let (from, to, why) = (&first.name, &in_use.name, &self.failover_cause);
        let message = format!("failed over from {from} to {to}: {why}");
        Fault {
            at: queue.now(),
            output: Some(to.to_string()),
            ..Fault::new(Reason::Unavailable, &message)
        }
    }

    pub(super) fn prepare(&mut self, queue: &Queue) -> Result<State> {
        let mut expired = 0;
        let state = queue.prepare_to_send(&mut self.cache, &mut expired);
        self.totals.dead += expired;
        if expired > 0 {
            queue.warn(&format!(
                "{expired} of its events waited past expire_after, and are dead"
            ));
        }
        queue.record_reload(self.reload_fault(queue), state?)
    }

    /// Notes what is holding the queue up, and tells the caller if that has changed.
    pub(super) fn set_halt(
        &mut self,
        halt: Option<Condition>,
        queue: &Queue,
        state: &State,
        shared: &Shared<'_>,
    ) -> Result<()> {
        announce(self.run.set_halt(halt), queue, state, shared)
    }
}

fn announce(
    halt: Option<Condition>,
    queue: &Queue,
    state: &State,
    shared: &Shared<'_>,
) -> Result<()> {
    let Some(condition) = halt else {
        return Ok(());
    };
    let is_news = !state.has_announced(condition);
    let halt = Halt {
        condition,
        state,
        is_news,
        ends_run: !shared.options.follow,
    };
    shared.caller.halted(queue, halt);
    if is_news {
        queue.record_announced(condition)?;
    }
    Ok(())
}
