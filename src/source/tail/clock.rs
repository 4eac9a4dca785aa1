//! The time by which `tail` judges how long a file has stood still. The model of rotation supplies its own.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub trait Clock: Send {
    /// How far a file's time is from now. One in the future counts as old, so that a wrong clock holds nothing up.
    fn age(&self, time: u64) -> Duration;
    fn sleep(&mut self, period: Duration);
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn age(&self, time: u64) -> Duration {
        Duration::from_nanos(nanoseconds(SystemTime::now()).abs_diff(time))
    }

    fn sleep(&mut self, period: Duration) {
        std::thread::sleep(period);
    }
}

pub fn nanoseconds(time: SystemTime) -> u64 {
    let since = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    u64::try_from(since.as_nanos()).unwrap_or(u64::MAX)
}

pub fn is_past(time: u64) -> bool {
    time < nanoseconds(SystemTime::now())
}
