//! The run of a queue that has `copy_to`: whether to wait for a target that is full or busy, and when that is a fault.

use std::time::Duration;

use super::protocol::{Next, Now, RunOptions};
use crate::queue::{Patience, ShutTarget};

/// How soon a follower tries a shut target again: at once while it is making room, and never so late as to delay the others.
const FIRST_WAIT: Duration = Duration::from_millis(2);
const LONGEST_WAIT: Duration = Duration::from_millis(500);
/// A follower reports a target that has made no room for this long.
const FOLLOWER_PATIENCE: Duration = Duration::from_secs(10);

/// What the targets that a pass left shut have in common.
#[derive(Clone, Copy)]
pub struct Shortfall {
    all_may_open_soon: bool,
    /// How many events have ever left them.
    departures: u64,
}

impl Shortfall {
    pub fn of(shut: &[ShutTarget]) -> Option<Self> {
        (!shut.is_empty()).then(|| Self {
            all_may_open_soon: shut.iter().all(|target| target.may_open_soon),
            departures: shut.iter().map(|target| target.departures).sum(),
        })
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum AfterCopy {
    /// Make another pass now.
    Again,
    /// Nothing is wrong yet: come back when the targets have had time to make room.
    Wait(Next),
    /// Record whether a target is shut. If one is, a follower tries again after this long.
    EndVisit { retry_after: Option<Duration> },
}

pub struct CopyRun {
    follows: bool,
    /// How many more events `--limit` allows.
    allowance: u64,
    has_advanced: bool,
    patience: Patience,
    /// The departures from the shut targets after the last pass, and since when they have been that many.
    last_seen: Option<(u64, Duration)>,
}

fn first_patience(follows: bool) -> Patience {
    match follows {
        true => Patience::Watchful,
        false => Patience::Hopeful,
    }
}

impl CopyRun {
    pub fn new(options: RunOptions) -> Self {
        Self {
            follows: options.follow,
            allowance: options.limit.unwrap_or(u64::MAX),
            has_advanced: false,
            patience: first_patience(options.follow),
            last_seen: None,
        }
    }

    pub fn allowance(&self) -> u64 {
        self.allowance
    }

    pub fn patience(&self) -> Patience {
        self.patience
    }

    pub fn note_advance(&mut self, events: u64) {
        self.allowance -= events;
        self.has_advanced |= events > 0;
    }

    /// After the source's own disk was full: whether to let the targets free some space, and then try again.
    ///
    /// That is worth it the first time, and whenever an event has got further since the last.
    pub fn is_making_room(&mut self) -> bool {
        let is_first = self.last_seen.is_none();
        self.last_seen.get_or_insert((u64::MAX, Duration::ZERO));
        !self.follows && (std::mem::take(&mut self.has_advanced) || is_first)
    }

    /// `is_over` if the run is to make no more passes.
    pub fn end_pass(&mut self, shortfall: Option<Shortfall>, is_over: bool, now: Now) -> AfterCopy {
        let patience = std::mem::replace(&mut self.patience, first_patience(self.follows));
        let Some(shortfall) = shortfall else {
            self.last_seen = None;
            return AfterCopy::EndVisit { retry_after: None };
        };
        let unchanged = self
            .last_seen
            .filter(|(seen, _)| *seen == shortfall.departures);
        let since = unchanged.map_or(now.steady, |(_, since)| since);
        self.last_seen = Some((shortfall.departures, since));
        if self.follows {
            return self.end_followers_pass(shortfall, now.steady - since);
        }
        if is_over || patience == Patience::LastTry {
            return AfterCopy::EndVisit { retry_after: None };
        }
        if unchanged.is_none() {
            return AfterCopy::Wait(Next::AfterTargets);
        }
        self.patience = Patience::LastTry;
        AfterCopy::Again
    }

    fn end_followers_pass(&mut self, shortfall: Shortfall, stalled: Duration) -> AfterCopy {
        let wait = stalled.clamp(FIRST_WAIT, LONGEST_WAIT);
        if stalled >= FOLLOWER_PATIENCE {
            self.patience = Patience::Spent;
        } else if shortfall.all_may_open_soon {
            return AfterCopy::Wait(Next::After(wait));
        }
        AfterCopy::EndVisit {
            retry_after: Some(wait),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::Time;

    fn end_pass(run: &mut CopyRun, departures: u64, seconds: u64) -> AfterCopy {
        let shortfall = Shortfall {
            all_may_open_soon: true,
            departures,
        };
        let now = Now {
            wall: Time(0),
            steady: Duration::from_secs(seconds),
        };
        run.end_pass(Some(shortfall), false, now)
    }

    fn run(follow: bool) -> CopyRun {
        CopyRun::new(RunOptions {
            follow,
            ..RunOptions::default()
        })
    }

    #[test]
    fn a_run_goes_on_for_as_long_as_a_full_target_makes_room() {
        let run = &mut run(false);
        for departures in [0, 10, 20] {
            assert_eq!(
                end_pass(run, departures, 0),
                AfterCopy::Wait(Next::AfterTargets)
            );
        }
        assert_eq!(end_pass(run, 20, 0), AfterCopy::Again);
        assert!(run.patience() == Patience::LastTry);
        assert_eq!(
            end_pass(run, 20, 0),
            AfterCopy::EndVisit { retry_after: None }
        );
    }

    #[test]
    fn a_follower_reports_a_full_target_only_when_it_has_stopped_making_room() {
        let run = &mut run(true);
        assert_eq!(
            end_pass(run, 0, 0),
            AfterCopy::Wait(Next::After(FIRST_WAIT))
        );
        assert_eq!(
            end_pass(run, 5, 60),
            AfterCopy::Wait(Next::After(FIRST_WAIT))
        );
        assert_eq!(
            end_pass(run, 5, 65),
            AfterCopy::Wait(Next::After(LONGEST_WAIT))
        );
        let retry_after = Some(LONGEST_WAIT);
        assert_eq!(end_pass(run, 5, 70), AfterCopy::EndVisit { retry_after });
    }
}
