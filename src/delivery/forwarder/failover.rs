//! `failover`: a pass that ends in an outage is followed by one with the next output.
//!
//! So an outage is whatever it is without failover, after rules and probes. A pass ends only when all its
//! requests have been answered, so no event overtakes another by way of a second output.

use std::time::Duration;

use super::passes::PassEnd;
use super::{Forwarder, Run};
use crate::delivery::driver::Host;
use crate::delivery::scheduler::{Stop, Turn};
use crate::error::Result;
use crate::event::Time;
use crate::output::Route;
use crate::queue::Queue;
use crate::queue::outbox::Notice;

/// How long the first output is left alone after an outage. The wait doubles while the outage lasts.
const SHORTEST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// Outputs are numbered from 0, which is `to`.
#[derive(Default)]
pub struct Failover {
    /// The output of the last pass. The host's senders belong to it.
    current: usize,
    /// Whether the last pass with each output ended in an outage.
    is_down: Vec<bool>,
    wait: Duration,
    /// When the first output is tried again, by the steady clock.
    return_at: Duration,
}

impl Failover {
    /// The settings may name other outputs now.
    pub fn forget(&mut self) {
        *self = Self {
            current: self.current,
            ..Self::default()
        };
    }

    fn next_wait(&mut self, was_down: bool, code: &str) -> Duration {
        self.wait = match was_down {
            // Each try of an output that hangs holds the queue up for a whole timeout.
            _ if code.ends_with("timeout") => LONGEST_WAIT,
            true => (self.wait * 2).clamp(SHORTEST_WAIT, LONGEST_WAIT),
            false => SHORTEST_WAIT,
        };
        self.wait
    }
}

impl Forwarder {
    pub(super) fn pass_with_failover(
        &mut self,
        queue: &Queue,
        first: &Route,
        run: &Run<'_>,
        host: &mut dyn Host,
    ) -> Result<PassEnd> {
        if first.failover.is_empty() {
            self.failover.current = 0;
            return self.pass(queue, first, Turn::default(), run, host);
        }
        let routes: Vec<&Route> = [first].into_iter().chain(&first.failover).collect();
        self.failover.is_down.resize(routes.len(), false);
        let mut place = self.failover.current % routes.len();
        if host.now().steady >= self.failover.return_at {
            place = 0;
        }
        let mut untried = routes.len();
        let mut other_due = None;
        loop {
            untried -= 1;
            if std::mem::replace(&mut self.failover.current, place) != place {
                host.drop_senders();
                self.run_state.forget_endpoint();
            }
            let turn = Turn {
                has_next: untried > 0,
                was_down: self.failover.is_down[place],
                yield_at: (place > 0).then_some(self.failover.return_at),
                other_due,
            };
            let delivered_before = self.summary.delivered;
            let end = self.pass(queue, routes[place], turn, run, host)?;
            if self.summary.delivered > delivered_before {
                self.failover.is_down[place] = false;
            }
            if end.stop != Some(Stop::Outage) || end.was_kept_waiting {
                return Ok(end);
            }
            let was_down = std::mem::replace(&mut self.failover.is_down[place], true);
            let (note, until) = match &end.unrecorded_outage {
                Some(Notice::Outage { note, until }) => (note, *until),
                Some(Notice::Doubt(note)) => (note, None),
                _ => {
                    self.failover.return_at = Duration::ZERO;
                    return Ok(end);
                }
            };
            let now = host.now();
            if place == 0 {
                let code = note.fault.code.as_deref().unwrap_or_default();
                let wait = self.failover.next_wait(was_down, code);
                let asked = until.map(|until| until.since(now.wall));
                self.failover.return_at = now.steady + wait.max(asked.unwrap_or_default());
            }
            let due = until.unwrap_or(now.wall);
            other_due = Some(other_due.map_or(due, |other: Time| other.min(due)));
            // The trouble may be a password or a certificate that will have been renewed.
            self.must_reopen_route = true;
            let from = &routes[place].name;
            place = (place + 1) % routes.len();
            if !was_down {
                let (why, to) = (&note.fault.message, &routes[place].name);
                let message = format!("cannot deliver to {from}: {why}; failing over to {to}");
                run.owner.failed_over(queue, &message);
            }
        }
    }
}
