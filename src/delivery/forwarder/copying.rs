//! The visit to a queue that has `copy_to` in place of an output.

use std::ops::ControlFlow;
use std::time::Duration;

use super::{Forwarder, Next, Run};
use crate::alert::Alerter;
use crate::config::QueueName;
use crate::delivery::driver::Host;
use crate::delivery::scheduler::Interrupt;
use crate::error::{Error, Kind, Result};
use crate::event::{Fault, Lane, Reason};
use crate::queue::outbox::{Disposition, Settlement};
use crate::queue::{Condition, Copier, Queue};

/// How soon a follower tries a target again. It does not back off, since that would delay the other targets.
const TARGET_RETRY: Duration = Duration::from_millis(500);

impl Forwarder {
    pub(super) fn copy(
        &mut self,
        queue: &Queue,
        copier: &Copier,
        run: &Run<'_>,
        host: &mut dyn Host,
    ) -> Result<Next> {
        let mut state = self.prepare(queue)?;
        let mut halt = state.paused.then_some(Condition::Paused);
        let mut interrupt = None;
        if halt.is_none() {
            let summary = &mut self.summary;
            let settled_before = summary.delivered + summary.dead;
            let limit = run.options.limit.unwrap_or(u64::MAX);
            let mut on_settled = |settled: &[Settlement]| {
                for settlement in settled {
                    summary.count(&settlement.disposition);
                    warn_if_dead(queue, settlement);
                }
                run.owner.advanced(settled.len() as u64);
                interrupt = host.interrupt();
                match interrupt {
                    Some(_) => ControlFlow::Break(()),
                    None => ControlFlow::Continue(()),
                }
            };
            let mut failures = Vec::new();
            if state.count(Lane::Pending) + state.count(Lane::Retry) > 0 {
                let limit = limit.saturating_sub(settled_before);
                failures = copier.copy(queue, state, limit, &mut on_settled)?;
            }
            state = match failures.first() {
                Some((name, error)) => queue.record_own_fault(&fault_of(name, error))?,
                None => queue.record_all_copied()?,
            };
            halt = (!failures.is_empty()).then_some(Condition::Outage);
        }
        let alerter = self.alerter.get_or_insert_with(|| Alerter::new(queue));
        alerter.nudge(&state);
        self.set_halt(halt, queue, &state, run)?;

        let settled = self.summary.delivered + self.summary.dead;
        let is_at_limit = run.options.limit.is_some_and(|limit| settled >= limit);
        Ok(match halt {
            _ if is_at_limit => Next::Never,
            _ if interrupt == Some(Interrupt::Yield) => Next::Again,
            _ if !run.options.follow => Next::Never,
            Some(Condition::Outage) => Next::After(TARGET_RETRY),
            _ => Next::OnChange(self.next_chore(queue, &state)),
        })
    }
}

fn warn_if_dead(queue: &Queue, settlement: &Settlement) {
    if let Disposition::Dead(letter) = &settlement.disposition
        && let Some(Fault {
            reason, message, ..
        }) = &letter.meta.error
    {
        queue.warn(&format!("{} is dead ({reason}): {message}", letter.meta.id));
    }
}

fn fault_of(target: &QueueName, error: &Error) -> Fault {
    let code = match error.kind {
        Kind::QueueFull | Kind::DiskFull => "route:full",
        Kind::Closed => "route:closed",
        _ => "route:failed",
    };
    Fault {
        code: Some(code.to_owned()),
        output: Some(format!("the queue {target}")),
        ..Fault::new(Reason::Unavailable, &error.message)
    }
}
