//! How fast a backlog is draining. The forwarder notes it in the commits that it makes anyway.

use std::time::Duration;

use bincode::{Decode, Encode};

use super::waiting::timetable::Timetable;
use crate::event::{Lane, Time};
use crate::store::{Owner, State};

const RECORD_VERSION: u8 = 1;
/// The figures cover between one and two of these.
const WINDOW: Duration = Duration::from_secs(30);
/// After this long without progress, the backlog is not draining. It allows for cron's minute.
const MAX_PAUSE: Duration = Duration::from_secs(90);

#[derive(Clone, Copy, Encode, Decode)]
struct Sample {
    at: Time,
    /// How many events the forwarder had finished with since the first sample.
    finished: u64,
    backlog: u64,
}

#[derive(Encode, Decode)]
struct Samples {
    /// The start of the window that the figures cover.
    older: Sample,
    /// The start of the next window.
    newer: Sample,
    last: Sample,
}

impl Samples {
    /// `None` if they are stale, or the clock has been set back.
    fn of(state: &State, now: Time) -> Option<Self> {
        let samples: Self = state.decode_record(Owner::Rate, RECORD_VERSION)?;
        let last_at = samples.last.at;
        (last_at <= now && now.since(last_at) <= MAX_PAUSE).then_some(samples)
    }
}

pub fn backlog(state: &State) -> u64 {
    state.count(Lane::Pending) + state.count(Lane::Retry)
}

/// Notes that this commit of the forwarder's has brought the backlog down from `backlog_before`.
pub fn note_progress(state: &mut State, backlog_before: u64, now: Time) {
    let backlog = backlog(state);
    if backlog >= backlog_before {
        return;
    }
    let mut last = Sample {
        at: now,
        finished: 0,
        backlog,
    };
    let (mut older, mut newer) = (last, last);
    if let Some(samples) = Samples::of(state, now) {
        last.finished = samples.last.finished + (backlog_before - backlog);
        (older, newer) = (samples.older, samples.newer);
        if now.since(newer.at) >= WINDOW {
            (older, newer) = (newer, last);
        }
    }
    let samples = Samples { older, newer, last };
    // The next backlog starts afresh, so that the idle time before it does not count.
    let record = Some(&samples).filter(|_| backlog > 0);
    state.encode_record(Owner::Rate, RECORD_VERSION, record);
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pace {
    /// Events a second.
    pub rate: f64,
    /// `None` if events arrive as fast as they leave.
    pub eta_seconds: Option<u64>,
}

impl Pace {
    /// `None` unless a backlog is being worked on.
    pub fn of(state: &State, now: Time) -> Option<Self> {
        let Samples { older, last, .. } = Samples::of(state, now)?;
        let finished = last.finished.saturating_sub(older.finished);
        let seconds = now.since(older.at).as_secs_f64();
        let backlog = backlog(state);
        if finished == 0 || seconds == 0.0 || backlog == 0 || is_nothing_due(state, now) {
            return None;
        }
        // What a hold or a purge took is not progress that will go on.
        let shrinkage = older.backlog.saturating_sub(backlog).min(finished);
        let mut eta_seconds = None;
        if shrinkage > 0 {
            eta_seconds = Some((backlog as f64 * seconds / shrinkage as f64).ceil() as u64);
        }
        let rate = (finished as f64 / seconds * 1000.0).round() / 1000.0;
        Some(Self { rate, eta_seconds })
    }
}

/// Whether all that is left waits for a later time, which no rate brings nearer.
fn is_nothing_due(state: &State, now: Time) -> bool {
    let waits = Timetable::of(state).whole(state);
    state.count(Lane::Pending) == 0 && waits.is_some_and(|waits| !waits.next_due.has_come(now))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In each of these seconds, `arriving` events come in and `sent` go out.
    fn run(state: &mut State, seconds: std::ops::Range<u64>, arriving: u64, sent: u64) {
        for second in seconds {
            state.lane_mut(Lane::Pending).tally.events += arriving;
            let before = backlog(state);
            state.lane_mut(Lane::Pending).tally.events -= sent;
            note_progress(state, before, Time(second * 1000));
        }
    }

    #[test]
    fn the_figures_follow_the_last_minute_and_allow_for_arrivals() {
        let mut state = State::default();
        state.lane_mut(Lane::Pending).tally.events = 100_000;
        let figures = |state: &State, second: u64| {
            Pace::of(state, Time(second * 1000)).map(|pace| (pace.rate, pace.eta_seconds))
        };
        run(&mut state, 1..101, 0, 100);
        assert_eq!(figures(&state, 100), Some((100.0, Some(900))));
        run(&mut state, 101..201, 400, 500);
        assert_eq!(figures(&state, 200), Some((500.0, Some(800))));
        run(&mut state, 201..301, 60, 50);
        assert_eq!(figures(&state, 300), Some((50.0, None)));
        assert_eq!([figures(&state, 391), figures(&state, 299)], [None; 2]);
        run(&mut state, 1000..1002, 0, 1000);
        assert_eq!(figures(&state, 1001), Some((1000.0, Some(79))));
        run(&mut state, 1002..1003, 0, 79_000);
        assert!(state.record(Owner::Rate).is_none());
    }
}
