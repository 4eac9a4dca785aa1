//! Leaving a queue alone while somebody is copying it in, or deleting it.
//!
//! A follower hears of a folder the moment that it appears. To a transaction, half a queue is a
//! damaged one, and mending it would throw away the files that arrive next.

use std::time::Duration;

use crate::error::Result;
use crate::queue::Queue;

pub const LOOK_PERIOD: Duration = Duration::from_secs(1);
/// A queue that has looked the same this many times is taken to be really damaged.
const LOOKS_TO_SETTLE: u32 = 10;

#[derive(Default)]
pub struct NewFolder {
    is_expected: bool,
    /// How many sound events and how many faults the last look found.
    last_look: (u64, u64),
    same_looks: u32,
}

impl NewFolder {
    /// The folder is new, and is to be read whole before it is trusted.
    pub fn expect(&mut self) {
        self.is_expected = true;
    }

    /// Whether the queue may be changed. It writes nothing.
    pub fn is_settled(&mut self, queue: &Queue) -> Result<bool> {
        if !self.is_expected && queue.has_state()? {
            return Ok(true);
        }
        self.is_expected = true;
        let mut faults = 0;
        let (sound, _) = queue.verify(&mut |_| faults += 1, &mut drop)?;
        if self.last_look == (sound, faults) {
            self.same_looks += 1;
        } else {
            self.last_look = (sound, faults);
            self.same_looks = 1;
        }
        if faults > 0 && self.same_looks < LOOKS_TO_SETTLE {
            return Ok(false);
        }
        *self = Self::default();
        Ok(true)
    }
}
