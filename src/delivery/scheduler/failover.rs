//! `failover`: a pass that ends in an outage is followed by one with the next output.
//!
//! So an outage is whatever it is without failover, after rules and probes. A pass ends only when all its
//! requests have been answered, so no event overtakes another by way of a second output.

use std::time::Duration;

use super::ending::Outage;
use super::protocol::Now;
use crate::event::Time;
use crate::output::Cause;

/// How long the first output is left alone after an outage. The wait doubles while the outage lasts.
const SHORTEST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// A pass's place among the outputs. The default is for a queue that has one.
#[derive(Clone, Copy, Default)]
pub struct Turn {
    /// Whether another output is tried after an outage, which is then not the queue's and is not recorded.
    pub has_next: bool,
    /// Whether this output's last pass ended in an outage.
    pub was_down: bool,
    /// When to give way to the first output, by the steady clock.
    pub yield_at: Option<Duration>,
    /// When the outputs before this one may be tried again. This one's `Retry-After` must not hold them up.
    pub other_due: Option<Time>,
}

/// Outputs are numbered from 0, which is `to`. In a round, each is tried at most once.
#[derive(Default)]
pub struct Failover {
    current: usize,
    /// Whether the last pass with each output ended in an outage.
    is_down: Vec<bool>,
    /// How many outputs the round has left after the current one.
    untried: usize,
    other_due: Option<Time>,
    wait: Duration,
    /// When the first output is tried again, by the steady clock.
    return_at: Duration,
}

impl Failover {
    pub fn current(&self) -> usize {
        self.current
    }

    pub fn begin_round(&mut self, outputs: usize, now: Now) {
        self.is_down.resize(outputs, false);
        self.begin_next_round(now);
    }

    pub fn begin_next_round(&mut self, now: Now) {
        let outputs = self.is_down.len();
        if now.steady >= self.return_at || self.current >= outputs {
            self.current = 0;
        }
        self.untried = outputs - 1;
        self.other_due = None;
    }

    pub fn turn(&self) -> Turn {
        Turn {
            has_next: self.untried > 0,
            was_down: self.is_down.len() > 1 && self.is_down[self.current],
            yield_at: (self.current > 0).then_some(self.return_at),
            other_due: self.other_due,
        }
    }

    pub fn note_delivery(&mut self) {
        self.is_down[self.current] = false;
    }

    /// The round's last output is down too. The next round begins with the first.
    pub fn note_all_down(&mut self) {
        self.is_down[self.current] = true;
        self.return_at = Duration::ZERO;
    }

    /// Goes on to the next output. Returns whether this one's outage is news.
    pub fn move_on(&mut self, outage: &Outage, now: Now) -> bool {
        let was_down = std::mem::replace(&mut self.is_down[self.current], true);
        if self.current == 0 {
            self.wait = match was_down {
                // Each try of an output that hangs holds the queue up for a whole timeout.
                _ if outage.cause == Cause::Timeout => LONGEST_WAIT,
                true => (self.wait * 2).clamp(SHORTEST_WAIT, LONGEST_WAIT),
                false => SHORTEST_WAIT,
            };
            let asked = outage.until.map(|until| until.since(now.wall));
            self.return_at = now.steady + self.wait.max(asked.unwrap_or_default());
        }
        let due = outage.until.unwrap_or(now.wall);
        self.other_due = Some(self.other_due.map_or(due, |other| other.min(due)));
        self.current = (self.current + 1) % self.is_down.len();
        self.untried -= 1;
        !was_down
    }
}
