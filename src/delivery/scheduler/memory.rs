//! What a run keeps from one pass over a queue to the next.

use std::collections::HashSet;
use std::time::Duration;

use super::chance::History;
use super::protocol::{Now, RunOptions};

/// Under `--follow`, how long counts as one run for what is done once a run.
pub const FOLLOW_RUN: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct RunMemory {
    pub options: RunOptions,
    /// How many events have left their lanes, which is what `--limit` counts.
    pub settled: u64,
    /// The earliest that `rate` lets the next request be sent, by the steady clock.
    pub next_launch: Duration,
    pub history: History,
    last_soft_error: Option<Duration>,
    warned_labels: HashSet<String>,
}

impl RunMemory {
    pub fn new(options: RunOptions) -> Self {
        Self {
            options,
            ..Self::default()
        }
    }

    /// How many more events `--limit` lets the run settle.
    pub fn allowance(&self) -> u64 {
        let limit = self.options.limit;
        limit.map_or(u64::MAX, |limit| limit.saturating_sub(self.settled))
    }

    /// How long `rate` still keeps the next request waiting.
    pub fn pause(&self, now: Now) -> Duration {
        self.next_launch.saturating_sub(now.steady)
    }

    /// The endpoint may be another one now.
    pub fn forget_endpoint(&mut self) {
        self.history = History::default();
    }

    /// Notes a soft error. Returns whether it is the run's first, which is announced.
    pub fn note_soft_error(&mut self, now: Now) -> bool {
        let is_past = |last| self.options.follow && now.steady > last + FOLLOW_RUN;
        let is_first = self.last_soft_error.is_none_or(is_past);
        if is_first {
            self.last_soft_error = Some(now.steady);
        }
        is_first
    }

    /// Notes that an event lacks a label which a rule names. Returns whether that is news.
    pub fn note_missing_label(&mut self, label: &str) -> bool {
        self.warned_labels.insert(label.to_owned())
    }
}
