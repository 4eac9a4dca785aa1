//! The state of version 2.
//!
//! Lanes, reasons and totals are counted lists, and what a list leaves off its end is empty. So a later release can add
//! to them and still read this. It leaves its additions off until it uses them, so this release can read what it writes.

use std::collections::BTreeMap;

use bincode::{Decode, Encode};

use super::Unreadable;
use crate::event::{Id, Lane, Mode, Reason, Time};
use crate::store::codec;
use crate::store::state::{Flight, LaneState, Note, Pos, Removal, State, Tally, Totals};

#[derive(Encode, Decode)]
struct StoredLane {
    start: Pos,
    end: Pos,
    newest: Pos,
    events: u64,
    bytes: u64,
    died_of: Vec<u64>,
    epoch: u64,
    last_arrival: u64,
    in_order: bool,
}

/// What follows the lanes.
#[derive(Encode, Decode)]
struct StoredQueue {
    removals: Vec<Removal>,
    flights: Vec<Flight>,
    totals: Vec<u64>,
    last_arrival: u64,
    mode: Mode,
    paused: bool,
    storing: bool,
    sequential: bool,
    blocked_by: Option<(Id, Time)>,
    blocks_since: Time,
    not_before: Option<Time>,
    rejects_running: u32,
    last_error: Option<Note>,
    damage: Option<Note>,
    records: BTreeMap<u32, Vec<u8>>,
}

/// `items` without the default ones at its end.
fn trimmed<T: Default + PartialEq>(items: &[T]) -> &[T] {
    let empty = T::default();
    let last_used = items.iter().rposition(|item| *item != empty);
    &items[..last_used.map_or(0, |last| last + 1)]
}

impl From<&LaneState> for StoredLane {
    fn from(lane: &LaneState) -> Self {
        Self {
            start: lane.start,
            end: lane.end,
            newest: lane.newest,
            events: lane.tally.events,
            bytes: lane.tally.bytes,
            died_of: trimmed(&lane.tally.died_of).to_vec(),
            epoch: lane.epoch,
            last_arrival: lane.last_arrival,
            in_order: lane.in_order,
        }
    }
}

impl From<StoredLane> for LaneState {
    fn from(lane: StoredLane) -> Self {
        Self {
            start: lane.start,
            end: lane.end,
            newest: lane.newest,
            tally: Tally::new(lane.events, lane.bytes, &lane.died_of),
            epoch: lane.epoch,
            last_arrival: lane.last_arrival,
            in_order: lane.in_order,
        }
    }
}

pub fn encode(state: &State) -> Vec<u8> {
    let lanes: Vec<StoredLane> = trimmed(&state.lanes).iter().map(Into::into).collect();
    let queue = StoredQueue {
        removals: state.removals.clone(),
        flights: state.flights.clone(),
        totals: trimmed(&state.totals.to_list()).to_vec(),
        last_arrival: state.last_arrival,
        mode: state.mode,
        paused: state.paused,
        storing: state.storing,
        sequential: state.sequential,
        blocked_by: state.blocked_by,
        blocks_since: state.blocks_since,
        not_before: state.not_before,
        rejects_running: state.rejects_running,
        last_error: state.last_error.clone(),
        damage: state.damage.clone(),
        records: state.records.clone(),
    };
    codec::encode(&(lanes, queue))
}

pub fn decode(bytes: &[u8]) -> Result<State, Unreadable> {
    let (lanes, rest) =
        codec::decode_prefix::<Vec<StoredLane>>(bytes).ok_or(Unreadable::Malformed)?;
    let has_unknown_reason = |lane: &StoredLane| lane.died_of.len() > Reason::ALL.len();
    if lanes.len() > Lane::STORED.len() || lanes.iter().any(has_unknown_reason) {
        return Err(Unreadable::Later);
    }
    let queue: StoredQueue = codec::decode(rest).ok_or(Unreadable::Malformed)?;
    let mut state = State {
        lanes: Default::default(),
        removals: queue.removals,
        flights: queue.flights,
        totals: Totals::from_list(&queue.totals),
        last_arrival: queue.last_arrival,
        mode: queue.mode,
        paused: queue.paused,
        storing: queue.storing,
        sequential: queue.sequential,
        blocked_by: queue.blocked_by,
        blocks_since: queue.blocks_since,
        not_before: queue.not_before,
        rejects_running: queue.rejects_running,
        last_error: queue.last_error,
        damage: queue.damage,
        records: queue.records,
    };
    for (lane, stored) in state.lanes.iter_mut().zip(lanes) {
        *lane = stored.into();
    }
    Ok(state)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_total_or_record_is_carried_along() {
        let mut state = State {
            totals: Totals::from_list(&[1, 2, 3, 4, 5, 6, 7, 8, 9]),
            ..State::default()
        };
        state.records.insert(999, vec![7, 7]);
        let read = decode(&encode(&state)).unwrap();
        assert_eq!(read.totals.to_list(), [1, 2, 3, 4, 5, 6, 7, 8, 9]);
        assert_eq!(read, state);
    }

    #[test]
    fn a_later_lane_or_reason_is_refused_rather_than_taken_for_damage() {
        let lane = |reasons| StoredLane {
            died_of: vec![1; reasons],
            ..(&LaneState::default()).into()
        };
        for lanes in [vec![lane(10)], (0..8).map(|_| lane(0)).collect()] {
            let read = decode(&codec::encode(&lanes));
            assert!(matches!(read, Err(Unreadable::Later)), "{read:?}");
        }
    }
}
