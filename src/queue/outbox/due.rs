//! When a stored wait is over.
//!
//! A wait is stored as the time when it began and the time when it ends. If the clock now reads
//! earlier than the beginning, it has been set back, and nobody can tell how much of the wait has
//! passed. The wait is then taken to be over, so what is left of it is never more than was asked for.
//! A step back within `CLOCK_TOLERANCE` is an ordinary correction, and ends no wait.

use crate::event::{Meta, Time};
use crate::queue::age::CLOCK_TOLERANCE;
use crate::store::State;

#[derive(Clone, Copy, Debug)]
pub struct Wait {
    pub began: Time,
    pub ends: Time,
}

impl Wait {
    /// An event that was never postponed has a wait that ended long ago.
    pub fn of(meta: &Meta) -> Self {
        match (meta.due_at, &meta.error) {
            (Some(ends), Some(fault)) => Self {
                began: fault.at,
                ends,
            },
            (ends, _) => Self {
                began: Time::default(),
                ends: ends.unwrap_or_default(),
            },
        }
    }

    pub fn is_over(self, now: Time) -> bool {
        self.ends <= now || now.plus(CLOCK_TOLERANCE) < self.began
    }

    /// A wait that is over whenever either of these is.
    pub fn either(self, other: Self) -> Self {
        Self {
            began: self.began.max(other.began),
            ends: self.ends.min(other.ends),
        }
    }
}

pub fn is_due(meta: &Meta, now: Time) -> bool {
    Wait::of(meta).is_over(now)
}

/// The end of the endpoint's `Retry-After`, while it lasts.
pub fn retry_after(state: &State, now: Time) -> Option<Time> {
    let wait = Wait {
        // The commit that records an outage sets both.
        began: state.last_error.as_ref()?.fault.at,
        ends: state.not_before?,
    };
    if wait.is_over(now) {
        return None;
    }
    Some(wait.ends)
}
