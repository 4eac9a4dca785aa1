//! The events that wait to be sent, and which of them may go.
//!
//! Two things keep an event waiting. One is a time: the `timetable` says when each part of the retry lane is next due, and
//! `sections` refines that in memory. The other is an earlier event that it may not overtake: see `blockers`. Both are
//! worked out from the lanes, so losing either costs only some reading.

mod blocked_keys;
mod blockers;
mod due;
mod expiry;
mod key_map;
mod lanes;
mod outgoing;
mod reader;
mod sections;
pub(super) mod timetable;

pub use blocked_keys::{BlockedKey, BlockedKeys};
pub use blockers::Blockers;
pub use due::{NextDue, is_due, retry_after};
pub use key_map::{OrderKey, hash};
pub use lanes::Waiting;
pub use outgoing::{Outgoing, count_within_spans, spans_of};
pub use reader::{Resume, WaitingReader};
pub use sections::Sections;
