//! Keeping count of warnings, so that a flood of them is not shown.

use std::time::{Duration, Instant};

/// Warnings past this many in one period are counted rather than shown. A log file gets them all.
const MAX_WARNINGS: u32 = 20;
const WARNING_PERIOD: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Reports {
    period_start: Option<Instant>,
    shown_in_period: u32,
    pub hidden: u64,
    pub last_damage: String,
    pub is_log_muted: bool,
}

impl Reports {
    /// Starts a new period unless one is running. Returns whether it did.
    pub fn start_period_if_due(&mut self) -> bool {
        let start = self.period_start;
        if start.is_some_and(|start| start.elapsed() <= WARNING_PERIOD) {
            return false;
        }
        self.period_start = Some(Instant::now());
        self.shown_in_period = 0;
        true
    }

    /// Counts a warning. Returns whether it may be shown.
    pub fn admit_warning(&mut self) -> bool {
        if self.shown_in_period == MAX_WARNINGS {
            self.hidden += 1;
            return false;
        }
        self.shown_in_period += 1;
        true
    }
}
