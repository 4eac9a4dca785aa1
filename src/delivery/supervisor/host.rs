//! The real clocks, signals and threads, as a pass sees them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::senders::{SenderPool, Senders};
use crate::delivery::driver::Host;
use crate::delivery::scheduler::{Batch, Interrupt, Now};
use crate::error::Result;
use crate::event::Time;
use crate::output::{Outcomes, Route};
use crate::sys::signals;

/// How often a pass that is waiting looks to see whether it has been interrupted.
const INTERRUPT_CHECK: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
pub struct Clock {
    began: Instant,
    /// `--max-time`.
    longest_run: Option<Duration>,
}

impl Clock {
    pub fn start(longest_run: Option<Duration>) -> Self {
        Self {
            began: Instant::now(),
            longest_run,
        }
    }

    pub fn now(self) -> Now {
        Now {
            wall: Time::now(),
            steady: self.began.elapsed(),
        }
    }

    pub fn is_half_over(self) -> bool {
        self.longest_run
            .is_some_and(|longest| self.began.elapsed() >= longest / 2)
    }

    /// Why the whole run must end, if it must.
    pub fn reason_to_stop(self) -> Option<Interrupt> {
        if signals::is_stopping() {
            return Some(Interrupt::Signal);
        }
        if self.began.elapsed() >= self.longest_run? {
            return Some(Interrupt::Deadline);
        }
        None
    }
}

/// One queue's host.
pub struct SystemHost {
    pub clock: Clock,
    pub pool: Arc<SenderPool>,
    pub senders: Option<Senders>,
    /// Set by the supervisor, to have the visit end early.
    pub must_yield: Arc<AtomicBool>,
}

impl Host for SystemHost {
    fn now(&mut self) -> Now {
        self.clock.now()
    }

    fn random(&mut self) -> u64 {
        fastrand::u64(..)
    }

    fn interrupt(&mut self) -> Option<Interrupt> {
        let must_yield = self.must_yield.load(Ordering::Relaxed);
        let reason = self.clock.reason_to_stop();
        reason.or(must_yield.then_some(Interrupt::Yield))
    }

    fn add_senders(&mut self, route: &Route, wanted: usize) -> Result<usize> {
        let senders = self.senders.get_or_insert_with(Senders::new);
        senders.grow(route, wanted, &self.pool)?;
        Ok(senders.count())
    }

    fn drop_senders(&mut self) {
        self.senders = None;
    }

    fn send(&mut self, batch: Batch) {
        let senders = self.senders.as_mut();
        senders.expect("senders are added first").send(batch);
    }

    fn wait(&mut self, longest: Duration) -> Option<(Batch, Outcomes)> {
        let senders = self.senders.get_or_insert_with(Senders::new);
        senders.wait(longest.min(INTERRUPT_CHECK))
    }
}
