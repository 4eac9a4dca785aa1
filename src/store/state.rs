//! What a commit records. The types that derive `Encode` are stored by position: changing them changes the format.

use std::collections::BTreeMap;

use bincode::{Decode, Encode};
use serde::Serialize;

use crate::event::{Fault, Id, Lane, Mode, Reason, Time, clip};

/// The most removals that one commit lists.
pub const MAX_REMOVALS: usize = 320;
/// The most spans that all requests in flight cover together.
pub const MAX_FLIGHT_SPANS: usize = 256;
/// As the end of a span: whatever is left of the segment.
pub const REST: u64 = u64::MAX;

/// A place in a lane. Offset 0 stands for a segment that has not been created yet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub struct Pos {
    pub segment: u64,
    pub offset: u64,
}

impl Pos {
    pub fn start_of(segment: u64) -> Self {
        Self { segment, offset: 0 }
    }

    pub fn next_byte(self) -> Self {
        Self {
            offset: self.offset + 1,
            ..self
        }
    }
}

/// The bytes `from..to` of one segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub struct Span {
    pub lane: Lane,
    pub segment: u64,
    pub from: u64,
    pub to: u64,
}

impl Span {
    pub fn start(self) -> Pos {
        Pos {
            segment: self.segment,
            offset: self.from,
        }
    }

    pub fn end(self) -> Pos {
        Pos {
            segment: self.segment,
            offset: self.to,
        }
    }

    pub fn bytes(self) -> u64 {
        self.to - self.from
    }

    pub fn in_segment_of(self, other: Self) -> bool {
        (self.lane, self.segment) == (other.lane, other.segment)
    }

    pub fn contains(self, other: Self) -> bool {
        self.in_segment_of(other) && self.from <= other.from && other.to <= self.to
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub events: u64,
    pub bytes: u64,
    /// How many of the events last died of each [`Reason`].
    pub died_of: [u64; Reason::ALL.len()],
}

impl Tally {
    /// `died_of` may leave off the last reasons.
    pub(super) fn new(events: u64, bytes: u64, died_of: &[u64]) -> Self {
        Self {
            events,
            bytes,
            died_of: std::array::from_fn(|n| died_of.get(n).copied().unwrap_or(0)),
        }
    }

    pub fn add(&mut self, bytes: u64, died_of: Option<Reason>) {
        self.events += 1;
        self.bytes += bytes;
        if let Some(reason) = died_of {
            self.died_of[reason as usize] += 1;
        }
    }

    pub fn remove(&mut self, bytes: u64, died_of: Option<Reason>) {
        self.events = self.events.saturating_sub(1);
        self.bytes = self.bytes.saturating_sub(bytes);
        if let Some(reason) = died_of {
            self.died_of[reason as usize] = self.died_of[reason as usize].saturating_sub(1);
        }
    }

    /// Corrects for a part of the lane that was thought to hold `believed` and turned out to hold `found`.
    pub fn correct(&mut self, believed: &Self, found: &Self) {
        let corrected =
            |now: u64, believed: u64, found: u64| (now + found).saturating_sub(believed);
        self.events = corrected(self.events, believed.events, found.events);
        self.bytes = corrected(self.bytes, believed.bytes, found.bytes);
        for (n, count) in self.died_of.iter_mut().enumerate() {
            *count = corrected(*count, believed.died_of[n], found.died_of[n]);
        }
    }

    pub fn count(&self, wanted: impl Fn(Reason) -> bool) -> u64 {
        Reason::ALL
            .into_iter()
            .filter(|reason| wanted(*reason))
            .map(|reason| self.died_of[reason as usize])
            .sum()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LaneState {
    /// Everything before this has left the lane.
    pub start: Pos,
    /// Nothing from here on is committed.
    pub end: Pos,
    /// The event appended last, which may have been removed since.
    pub newest: Pos,
    pub tally: Tally,
    /// Counts the commits that removed something. While it stands still, every position read is still live.
    pub epoch: u64,
    /// The highest arrival number appended since the lane was last empty.
    pub last_arrival: u64,
    /// Whether the lane's order is also the order of arrival.
    pub in_order: bool,
}

impl Default for LaneState {
    fn default() -> Self {
        let first = Pos::start_of(1);
        let tally = Tally::default();
        Self {
            start: first,
            end: first,
            newest: first,
            tally,
            epoch: 0,
            last_arrival: 0,
            in_order: true,
        }
    }
}

/// Bytes that no longer hold events, and may not have been wiped yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Removal {
    /// The gap to be, with the gaps it merges with. Ending at [`REST`] cuts the segment there, or from 0 unlinks it.
    pub span: Span,
    /// The part of it that is not zeros already.
    pub wipe_from: u64,
    pub wipe_to: u64,
}

/// The events of one request that may have reached the endpoint.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Flight {
    /// Every live event in these is a member. They may have gaps in them.
    pub spans: Vec<Span>,
    /// Whether a forwarder was waiting for the answer. If not, the request is waiting to be sent again.
    pub sending: bool,
    /// How many times running it went unanswered.
    pub doubts: u8,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Totals {
    pub accepted: u64,
    pub delivered: u64,
    pub purged: u64,
    pub discarded: u64,
    pub damaged: u64,
    /// Steps that the transaction log could not take. They are not events, so `accepted` leaves them out.
    pub unlogged: u64,
    /// Events that were not accepted, because their dedup key had been.
    pub duplicates: u64,
    /// Events that were not accepted, because `prepare` gave nothing for them.
    pub filtered: u64,
    /// Totals that a later release added.
    #[serde(skip)]
    later: Vec<u64>,
}

impl Totals {
    /// From the order in which they are stored. The list may leave off the last ones.
    pub(super) fn from_list(list: &[u64]) -> Self {
        let total = |n: usize| list.get(n).copied().unwrap_or(0);
        Self {
            accepted: total(0),
            delivered: total(1),
            purged: total(2),
            discarded: total(3),
            damaged: total(4),
            unlogged: total(5),
            duplicates: total(6),
            filtered: total(7),
            later: list.get(8..).unwrap_or_default().to_vec(),
        }
    }

    pub(super) fn to_list(&self) -> Vec<u64> {
        let known = [
            self.accepted,
            self.delivered,
            self.purged,
            self.discarded,
            self.damaged,
            self.unlogged,
            self.duplicates,
            self.filtered,
        ];
        [&known[..], &self.later].concat()
    }
}

/// A failure, cut down to fit in the state.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode, Serialize)]
pub struct Note {
    pub id: Option<Id>,
    #[serde(flatten)]
    pub fault: Fault,
    /// What led to it, outermost first.
    pub causes: Vec<String>,
}

impl Note {
    pub fn new(id: Option<Id>, fault: &Fault, causes: &[String]) -> Self {
        let fault = Fault {
            code: fault.code.as_deref().map(|code| clip(code, 40)),
            message: clip(&fault.message, 360),
            output: fault.output.as_deref().map(|output| clip(output, 120)),
            ..*fault
        };
        let mut causes: Vec<String> = causes
            .iter()
            .take(3)
            .map(|cause| clip(cause, 140))
            .collect();
        if causes.is_empty() {
            causes.push(fault.message.clone());
        }
        Self { id, fault, causes }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct State {
    pub lanes: [LaneState; Lane::STORED.len()],
    pub removals: Vec<Removal>,
    pub flights: Vec<Flight>,
    pub totals: Totals,
    pub last_arrival: u64,
    pub mode: Mode,
    pub paused: bool,
    /// Whether the last attempt met an outage.
    pub storing: bool,
    /// The ordering that the last forwarder used.
    pub sequential: bool,
    /// The dead letter that holds up a sequential queue, and when it died.
    pub blocked_by: Option<(Id, Time)>,
    /// Letters that died before this have expired, and no longer block.
    pub blocks_since: Time,
    /// The end of the endpoint's `Retry-After`.
    pub not_before: Option<Time>,
    pub rejects_running: u32,
    pub last_error: Option<Note>,
    /// Damage that the store has found, until the owner of the alerts takes it over.
    pub damage: Option<Note>,
    /// By the number of their `Owner`.
    pub records: BTreeMap<u32, Vec<u8>>,
}

impl Default for State {
    fn default() -> Self {
        Self {
            lanes: Default::default(),
            removals: Vec::new(),
            flights: Vec::new(),
            totals: Totals::default(),
            last_arrival: 0,
            mode: Mode::Open,
            paused: false,
            storing: false,
            sequential: false,
            blocked_by: None,
            blocks_since: Time::default(),
            not_before: None,
            rejects_running: 0,
            last_error: None,
            damage: None,
            records: BTreeMap::new(),
        }
    }
}

impl State {
    pub fn lane(&self, lane: Lane) -> &LaneState {
        &self.lanes[lane as usize]
    }

    pub fn lane_mut(&mut self, lane: Lane) -> &mut LaneState {
        &mut self.lanes[lane as usize]
    }

    pub fn count(&self, lane: Lane) -> u64 {
        self.lane(lane).tally.events
    }

    /// Whether this event is in a request whose answer a forwarder is, or was, waiting for.
    pub fn is_sending(&self, event: Span) -> bool {
        let sending = self.flights.iter().filter(|flight| flight.sending);
        let mut spans = sending.flat_map(|flight| &flight.spans);
        spans.any(|span| span.contains(event))
    }

    /// The size of the live events in the counted lanes, as stored.
    pub fn bytes(&self) -> u64 {
        let lanes = Lane::ALL.into_iter();
        lanes.map(|lane| self.lane(lane).tally.bytes).sum()
    }
}
