//! Instants as they are stored and shown.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bincode::{Decode, Encode};
use jiff::{Timestamp, civil, tz::TimeZone};
use serde::{Serialize, Serializer};

/// Milliseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct Time(pub u64);

/// The last instant that RFC 3339 can spell.
const LATEST: Time = Time(253_402_300_799_999);

fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}

impl Time {
    /// Later than any clock shows.
    pub const NEVER: Self = Self(u64::MAX);

    pub fn now() -> Self {
        Self(millis(
            SystemTime::now()
                .duration_since(UNIX_EPOCH)
                .unwrap_or_default(),
        ))
    }

    /// RFC 3339, or a date or a date and time on this machine's clock.
    pub fn parse_instant(text: &str) -> Result<Self, String> {
        let local = || {
            text.parse::<civil::DateTime>()?
                .to_zoned_datetime(TimeZone::system())
                .map(|zoned| zoned.timestamp())
        };
        let stamp = text.parse::<Timestamp>().or_else(|_| local());
        stamp.map(Self::from).map_err(|_| {
            "write it like 2026-03-01, '2026-03-01 14:30' or 2026-03-01T14:30:00+02:00".to_owned()
        })
    }

    pub fn plus(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(millis(duration))).min(LATEST)
    }

    pub fn minus(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(millis(duration)))
    }

    /// Zero if `earlier` is not earlier.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }
}

/// When new events are first due.
#[derive(Clone, Copy, Debug)]
pub enum Schedule {
    After(Duration),
    At(Time),
}

impl Schedule {
    /// For an event that arrives at `now`. `None` if it is due at once.
    pub fn due(self, now: Time) -> Option<Time> {
        let due = match self {
            Self::After(delay) => now.plus(delay),
            Self::At(time) => time,
        };
        (due > now).then_some(due)
    }
}

impl From<Timestamp> for Time {
    fn from(stamp: Timestamp) -> Self {
        Self(u64::try_from(stamp.as_millisecond()).unwrap_or(0))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(self.min(&LATEST).0))
            .fmt(f)
    }
}

impl FromStr for Time {
    type Err = String;

    /// An instant, or a duration meaning that long ago.
    fn from_str(text: &str) -> Result<Self, String> {
        let ago = || {
            super::parse_duration(text.trim_end_matches(" ago")).map(|span| Self::now().minus(span))
        };
        Self::parse_instant(text).or_else(|_| ago()).map_err(|_| {
            "write it like 2026-03-01, '2026-03-01 14:30', 2026-03-01T14:30:00+02:00 or 2h"
                .to_owned()
        })
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
