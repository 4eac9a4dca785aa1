//! Why a pass begins no more requests, and what it leaves for the run to act on.

use crate::error::Error;
use crate::event::Time;
use crate::output::Cause;
use crate::queue::{Note, Notice};

/// Of several reasons, the last in this list is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stop {
    Yielded,
    /// Somebody has changed what may go first: begin again.
    Reordered,
    /// A signal, `--limit`, `--max-time` or an error.
    Asked,
    /// The queue is paused or blocked, or an event must not be overtaken.
    Halted,
    /// A request went unanswered, and its events are now for a person to decide on.
    Doubt,
    Outage,
}

/// The failure that ended a pass.
#[derive(Clone, Debug)]
pub struct Outage {
    pub note: Note,
    pub cause: Cause,
    /// The end of the endpoint's `Retry-After`.
    pub until: Option<Time>,
    /// False if the endpoint may well be working, so that no alert is raised yet.
    pub is_sure: bool,
}

impl Outage {
    pub fn into_notice(self) -> Notice {
        let Self { note, until, .. } = self;
        if self.is_sure {
            return Notice::Outage { note, until };
        }
        Notice::Doubt(note)
    }
}

#[derive(Default)]
pub struct Ending {
    /// `None` if the pass sent all that there was.
    pub stop: Option<Stop>,
    /// When the first event that it put in the retry lane is due.
    pub postponed_until: Option<Time>,
    /// It is taken out and recorded when the last answer is in, so that a late success cannot cancel it. It stays here if
    /// another output is to be tried.
    pub outage: Option<Outage>,
    pub error: Option<Error>,
    /// Whether the time ran out before a failure was explained, and its events now wait.
    pub has_set_aside: bool,
}

impl Ending {
    /// The first outage is kept, unless this one is surer or has a longer `Retry-After`.
    pub fn add_outage(&mut self, outage: Outage) {
        let is_better = |kept: &Outage| (outage.is_sure, outage.until) > (kept.is_sure, kept.until);
        if self.outage.as_ref().is_none_or(is_better) {
            self.outage = Some(outage);
        }
    }

    pub fn add_postponed(&mut self, due: Time) {
        let first = self.postponed_until.get_or_insert(due);
        *first = due.min(*first);
    }
}
