//! When a stored wait is over.
//!
//! A wait is stored as the time when it began and the time when it ends. If the clock now reads
//! earlier than the beginning, it has been set back, and nobody can tell how much of the wait has
//! passed. The wait is then taken to be over, so what is left of it is never more than was asked for.
//! A step back within `CLOCK_TOLERANCE` is an ordinary correction, and ends no wait. A scheduled
//! event has no beginning: it waits for its time, whatever the clock does.

use std::ops::Range;

use bincode::{Decode, Encode};

use crate::event::{Meta, Time};
use crate::queue::age::CLOCK_TOLERANCE;
use crate::store::State;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Wait {
    pub began: Time,
    pub ends: Time,
}

impl Wait {
    /// An event that was never postponed has a wait that ended long ago.
    pub fn of(meta: &Meta) -> Self {
        match (meta.due_at, &meta.error) {
            (Some(ends), Some(fault)) if !meta.is_scheduled() => Self {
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

    /// The times at which `is_over` gives what it does at `now`.
    pub fn unchanged_around(self, now: Time) -> Range<Time> {
        let begins = self.began.minus(CLOCK_TOLERANCE).min(self.ends);
        if self.ends <= now {
            self.ends..Time::NEVER
        } else if now < begins {
            Time::default()..begins
        } else {
            begins..self.ends
        }
    }

    /// A wait that is over whenever either of these is.
    fn either(self, other: Self) -> Self {
        Self {
            began: self.began.max(other.began),
            ends: self.ends.min(other.ends),
        }
    }
}

/// The first ends of the waits of some events. The two kinds are apart, because only a retry holds anything up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct NextDue {
    pub retry: Option<Wait>,
    pub scheduled: Option<Time>,
}

impl NextDue {
    pub fn of(meta: &Meta) -> Self {
        if meta.is_scheduled() {
            return Self {
                retry: None,
                scheduled: meta.due_at,
            };
        }
        Self {
            retry: Some(Wait::of(meta)),
            scheduled: None,
        }
    }

    pub fn either(self, other: Self) -> Self {
        Self {
            retry: self
                .retry
                .into_iter()
                .chain(other.retry)
                .reduce(Wait::either),
            scheduled: self.scheduled.into_iter().chain(other.scheduled).min(),
        }
    }

    /// Whether any of the events is due.
    pub fn has_come(self, now: Time) -> bool {
        self.retry.is_some_and(|wait| wait.is_over(now))
            || self.scheduled.is_some_and(|time| time <= now)
    }
}

/// What is known of some events of the retry lane without reading them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Waits {
    pub events: u64,
    pub next_due: NextDue,
    pub earliest_waiting_since: Time,
}

impl Waits {
    pub fn of(meta: &Meta) -> Self {
        Self {
            events: 1,
            next_due: NextDue::of(meta),
            earliest_waiting_since: meta.waiting_since(),
        }
    }

    pub fn merged(self, other: Self) -> Self {
        Self {
            events: self.events + other.events,
            next_due: self.next_due.either(other.next_due),
            earliest_waiting_since: self
                .earliest_waiting_since
                .min(other.earliest_waiting_since),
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
