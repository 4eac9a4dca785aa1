//! Telling apart letters that share an id, as those of two targets of `copy_to` do, by what has happened to them.

use crate::event::{Fault, MAX_HISTORY_STEPS, Meta, Reason, Step, Time};

/// A step's time, and a checksum of what kind of step it was.
type Mark = (Time, u32);

/// An event's failures, edits and replays. It only grows, until the history is full.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Trail {
    marks: Box<[Mark]>,
    /// Steps until then may have been forgotten.
    forgotten_until: Time,
}

impl Trail {
    pub fn of(meta: &Meta) -> Self {
        let steps = meta.history.iter().filter_map(|step| match step {
            Step::Failed(fault) => mark_of(fault),
            Step::Edited { at, .. } => Some((*at, 0)),
            Step::Replayed { at } | Step::ReplayedBy { at, .. } => Some((*at, 1)),
            Step::Held { at, .. } => Some((*at, 2)),
        });
        let mut marks: Vec<Mark> = steps.collect();
        let mut forgotten_until = Time::default();
        if meta.history.len() == MAX_HISTORY_STEPS {
            forgotten_until = marks.first().map_or(forgotten_until, |(at, _)| *at);
        }
        marks.extend(meta.error.as_ref().and_then(mark_of));
        Self {
            marks: marks.into(),
            forgotten_until,
        }
    }

    /// Whether this can be the same letter as `earlier`, then or later.
    pub fn continues(&self, earlier: &Self) -> bool {
        let is_known = |mark: &Mark| mark.0 <= self.forgotten_until || self.marks.contains(mark);
        earlier.marks.iter().all(is_known)
    }
}

/// A record with no error is given one at each import, which says nothing of the letter.
fn mark_of(fault: &Fault) -> Option<Mark> {
    let kind = crate::store::encode(&(fault.reason, &fault.output));
    (fault.reason != Reason::Imported).then(|| (fault.at, crc32fast::hash(&kind)))
}
