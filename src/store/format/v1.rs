//! The state of version 1, which is only read. What it held for alerts, `--quiet` and imports becomes their records.

use bincode::Decode;

use crate::event::{Id, Mode, Time};
use crate::store::codec;
use crate::store::records::Owner;
use crate::store::state::{Flight, LaneState, Note, Pos, Removal, State, Tally, Totals};

#[derive(Decode)]
struct StoredLane {
    start: Pos,
    end: Pos,
    newest: Pos,
    events: u64,
    bytes: u64,
    died_of: [u64; 9],
    epoch: u64,
    last_arrival: u64,
    in_order: bool,
}

/// A note, and when it was last sent by command and by mail.
type Incident = (Note, [Option<Time>; 2]);

#[derive(Decode)]
struct StoredState {
    lanes: [StoredLane; 4],
    removals: Vec<Removal>,
    flights: Vec<Flight>,
    totals: [u64; 6],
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
    incidents: [Option<Incident>; 6],
    announced: u8,
    /// A file's id, the position of the last entry imported from it, and that entry's checksum.
    bookmark: Option<(Id, u64, u32)>,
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

pub fn decode(bytes: &[u8]) -> Option<State> {
    let stored: StoredState = codec::decode(bytes)?;
    let mut state = State {
        removals: stored.removals,
        flights: stored.flights,
        totals: Totals::from_list(&stored.totals),
        last_arrival: stored.last_arrival,
        mode: stored.mode,
        paused: stored.paused,
        storing: stored.storing,
        sequential: stored.sequential,
        blocked_by: stored.blocked_by,
        blocks_since: stored.blocks_since,
        not_before: stored.not_before,
        rejects_running: stored.rejects_running,
        last_error: stored.last_error,
        ..State::default()
    };
    for (lane, stored) in state.lanes.iter_mut().zip(stored.lanes) {
        *lane = stored.into();
    }

    // Each record is made in its first version.
    let incidents: Vec<(u8, Incident)> = (0..)
        .zip(stored.incidents)
        .filter_map(|(kind, incident)| Some((kind, incident?)))
        .collect();
    if !incidents.is_empty() {
        state.set_record(Owner::Alerts, Some(codec::encode(&(1_u8, incidents))));
    }
    if stored.announced != 0 {
        state.set_record(Owner::Announced, Some(vec![1, stored.announced]));
    }
    if let Some((source, position, check)) = stored.bookmark {
        let key = (0_u8, source.0.to_vec());
        let bookmarks = vec![(key, Some(codec::encode(&(position, check))))];
        state.set_record(Owner::Bookmarks, Some(codec::encode(&(1_u8, bookmarks))));
    }
    Some(state)
}
