//! How far a stored time is from the present, on a clock that may have been wrong.

use std::time::Duration;

use crate::event::Time;

/// A time less than this far ahead is explained by an ordinary correction of the clock.
pub(super) const CLOCK_TOLERANCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Age {
    Past(Duration),
    /// The time is this far ahead, so the clock was wrong when it was stored, or is wrong now.
    Future(Duration),
}

impl Age {
    pub fn of(time: Time) -> Self {
        let now = Time::now();
        let ahead = time.since(now);
        if ahead > CLOCK_TOLERANCE {
            Self::Future(ahead)
        } else {
            Self::Past(now.since(time))
        }
    }

    pub fn is_future(self) -> bool {
        matches!(self, Self::Future(_))
    }

    /// The distance from the present, in either direction.
    pub fn distance(self) -> Duration {
        match self {
            Self::Past(distance) | Self::Future(distance) => distance,
        }
    }
}
