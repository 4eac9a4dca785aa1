//! The visit to a queue that has `copy_to` in place of an output.

use std::ops::ControlFlow;
use std::time::Duration;

use super::one_queue::{Forwarder, Shared};
use crate::config::QueueName;
use crate::delivery::driver::Host;
use crate::delivery::scheduler::{Interrupt, Next, QueueRun};
use crate::error::{Error, Kind, Result};
use crate::event::{Fault, Lane, Reason};
use crate::queue::{Condition, Copier, Disposition, Queue, Settlement};

/// How soon a follower tries a target again. It does not back off, since that would delay the other targets.
const TARGET_RETRY: Duration = Duration::from_millis(500);

impl Forwarder {
    pub(super) fn copy(
        &mut self,
        queue: &Queue,
        copier: &Copier,
        shared: &Shared<'_>,
        host: &mut dyn Host,
    ) -> Result<Next> {
        let mut state = self.prepare(queue)?;
        let mut halt = state.paused.then_some(Condition::Paused);
        let mut interrupt = None;
        if halt.is_none() {
            let summary = &mut self.totals;
            let settled_before = summary.delivered + summary.dead;
            let limit = shared.options.limit.unwrap_or(u64::MAX);
            let mut on_settled = |settled: &[Settlement]| {
                for settlement in settled {
                    summary.count(&settlement.disposition);
                    warn_if_dead(queue, settlement);
                }
                shared.caller.advanced(settled.len() as u64);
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
                Some((name, error)) => queue.record_own_fault(&Fault {
                    at: queue.now(),
                    ..fault_of(name, error)
                })?,
                None => queue.record_all_copied()?,
            };
            halt = (!failures.is_empty()).then_some(Condition::Outage);
        }
        self.alerter(queue).nudge(&state);
        let alert_due = self.alerter(queue).next_due(&state);
        self.set_halt(halt, queue, &state, shared)?;

        let settled = self.totals.delivered + self.totals.dead;
        let is_at_limit = shared.options.limit.is_some_and(|limit| settled >= limit);
        Ok(match halt {
            _ if is_at_limit => Next::Never,
            _ if interrupt == Some(Interrupt::Yield) => Next::Again,
            _ if !shared.options.follow => Next::Never,
            Some(Condition::Outage) => Next::After(TARGET_RETRY),
            _ => Next::OnChange(QueueRun::next_chore(&queue.settings, &state, alert_due)),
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
