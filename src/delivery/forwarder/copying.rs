//! The visit to a queue that has `copy_to` in place of an output.

use std::time::Duration;

use super::one_queue::{Forwarder, Shared};
use crate::delivery::driver::Host;
use crate::delivery::expressions;
use crate::delivery::scheduler::{AfterCopy, Interrupt, Next, QueueRun, Shortfall};
use crate::error::{Error, Kind, Result};
use crate::event::{Fault, Lane, Reason};
use crate::queue::{Condition, Copier, CopyPass, Disposition, Patience, Queue, ShutTarget, State};

/// How soon it looks again for memory that other queues have.
const MEMORY_RETRY: Duration = Duration::from_millis(5);

/// How a pass ended.
#[derive(Default)]
struct Copied {
    shut: Vec<ShutTarget>,
    interrupt: Option<Interrupt>,
}

impl Forwarder {
    pub(super) fn copy(
        &mut self,
        queue: &Queue,
        copier: &Copier,
        shared: &Shared<'_>,
        host: &mut dyn Host,
    ) -> Result<Next> {
        let (copied, retry_after) = loop {
            let patience = self.copy_run.patience();
            let copied = match self.copy_pass(queue, copier, patience, shared, host) {
                // Space is freed by sending what the targets have taken.
                Err(error) if error.kind == Kind::DiskFull && self.copy_run.is_making_room() => {
                    return Ok(Next::AfterTargets);
                }
                outcome => outcome?,
            };
            if copied.interrupt == Some(Interrupt::Yield) {
                return Ok(Next::Again);
            }
            let is_over = copied.interrupt.is_some() || self.copy_run.allowance() == 0;
            let shortfall = Shortfall::of(&copied.shut);
            match self.copy_run.end_pass(shortfall, is_over, host.now()) {
                AfterCopy::Again => {}
                AfterCopy::Wait(next) => {
                    queue.give_space_back()?;
                    return Ok(next);
                }
                AfterCopy::EndVisit { retry_after } => break (copied, retry_after),
            }
        };
        let state = self.record_outcome(queue, &copied, shared)?;
        let alert_due = self.alerter(queue).next_due(&state);
        if !shared.options.follow || self.copy_run.allowance() == 0 {
            return Ok(Next::Never);
        }
        Ok(match retry_after {
            Some(wait) => Next::After(wait),
            None => Next::OnChange(QueueRun::next_chore(&queue.settings, &state, alert_due)),
        })
    }

    fn copy_pass(
        &mut self,
        queue: &Queue,
        copier: &Copier,
        patience: Patience,
        shared: &Shared<'_>,
        host: &mut dyn Host,
    ) -> Result<Copied> {
        let state = self.prepare(queue)?;
        let mut copied = Copied::default();
        if state.paused || state.count(Lane::Pending) + state.count(Lane::Retry) == 0 {
            return Ok(copied);
        }
        expressions::check_conditions(queue, copier, &state)?;
        let pending_end = self.run.pending_end(&state);
        let sections = &mut self.cache.sections;
        let mut pass = CopyPass::begin(queue, copier, sections, state, pending_end, patience)?;
        let mut share = shared.budget.share();
        let mut memory_before = 0;
        while copied.interrupt.is_none()
            && self.copy_run.allowance() > 0
            && let Some((least, most)) = pass.memory_wanted()?
        {
            let granted = share.exchange_for(least, most);
            if granted.unwrap_or(0) < std::mem::replace(&mut memory_before, granted.unwrap_or(0)) {
                pass.free_buffers();
            }
            if let Some(memory) = granted {
                let mut settled = |disposition: &Disposition| {
                    if !matches!(disposition, Disposition::Postponed(_)) {
                        self.totals.count(disposition);
                    }
                    warn_if_dead(queue, disposition);
                };
                let most_events = self.copy_run.allowance();
                let Some(events) = pass.copy_chunk(memory, most_events, &mut settled)? else {
                    break;
                };
                self.copy_run.note_advance(events);
                shared.caller.advanced(events);
            } else {
                host.wait(MEMORY_RETRY);
            }
            copied.interrupt = host.interrupt();
        }
        copied.shut = pass.end()?;
        Ok(copied)
    }

    /// Makes `status` show the first target that is shut, or that none is. Returns the state.
    fn record_outcome(
        &mut self,
        queue: &Queue,
        copied: &Copied,
        shared: &Shared<'_>,
    ) -> Result<State> {
        let mut state = queue.snapshot()?;
        let worst = copied.shut.iter().min_by_key(|it| it.may_open_soon);
        let halt = match worst {
            _ if state.paused => Some(Condition::Paused),
            Some(target) => {
                state = queue.record_own_fault(&Fault {
                    at: queue.now(),
                    ..fault_of(target)
                })?;
                Some(Condition::Outage)
            }
            None => {
                state = queue.record_all_copied()?;
                None
            }
        };
        self.alerter(queue).nudge(&state);
        self.set_halt(halt, queue, &state, shared)?;
        Ok(state)
    }
}

fn warn_if_dead(queue: &Queue, disposition: &Disposition) {
    if let Disposition::Dead(letter) = disposition
        && let Some(Fault {
            reason, message, ..
        }) = &letter.meta.error
    {
        queue.warn(&format!("{} is dead ({reason}): {message}", letter.meta.id));
    }
}

fn fault_of(target: &ShutTarget) -> Fault {
    let Error { kind, message, .. } = &target.error;
    let code = match kind {
        Kind::QueueFull | Kind::DiskFull => "route:full",
        Kind::Closed => "route:closed",
        _ => "route:failed",
    };
    Fault {
        code: Some(code.to_owned()),
        output: Some(format!("the queue {}", target.name)),
        ..Fault::new(Reason::Unavailable, message)
    }
}
