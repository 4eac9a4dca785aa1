//! A queue's status line, in constant time.

use serde::Serialize;

use super::{Queue, Spool};
use crate::config::QueueName;
use crate::error::Result;
use crate::event::{AlertKind, Id, Lane, Mode, Time};
use crate::store::{Note, State, Totals};

/// The code in `last_error` of a forwarder that could not use the queue's settings. It sets
/// `storing` as well, and the two together are [`Health::Misconfigured`].
pub const MISCONFIGURED_CODE: &str = "spool:misconfigured";
/// The code in `last_error` of a forwarder that failed for any other reason of its own.
pub const FAILED_CODE: &str = "spool:failed";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Ready,
    Storing,
    Paused,
    Blocked,
    Misconfigured,
}

impl Health {
    pub const ALL: [Self; 5] = [
        Self::Ready,
        Self::Storing,
        Self::Paused,
        Self::Blocked,
        Self::Misconfigured,
    ];

    pub fn of(state: &State) -> Self {
        let last_error = state.last_error.as_ref();
        let last_code = last_error.and_then(|note| note.fault.code.as_deref());
        if state.paused {
            Self::Paused
        } else if state.blocked_by.is_some() {
            Self::Blocked
        } else if state.storing && last_code == Some(MISCONFIGURED_CODE) {
            Self::Misconfigured
        } else if state.storing {
            Self::Storing
        } else {
            Self::Ready
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Ready => "ready",
            Self::Storing => "storing",
            Self::Paused => "paused",
            Self::Blocked => "blocked",
            Self::Misconfigured => "misconfigured",
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Status {
    pub queue: String,
    pub state: Health,
    pub mode: Mode,
    pub pending: u64,
    pub retry: u64,
    pub dead: u64,
    pub deferred: u64,
    pub bytes: u64,
    /// When the older of the first pending event and the first retry arrived.
    pub oldest_pending_at: Option<Time>,
    pub blocked_by: Option<Id>,
    /// The end of the endpoint's `Retry-After`, while it lasts.
    pub not_before: Option<Time>,
    pub last_error: Option<Note>,
    /// Whether the configuration gives the queue somewhere to send.
    pub has_output: bool,
    /// The kinds of incident that are open.
    pub incidents: Vec<AlertKind>,
    pub totals: Totals,
}

impl Queue {
    fn first_arrival_time(&self, lane: Lane, state: &State) -> Result<Option<Time>> {
        let mut scanner = self.store.scan(lane, state)?;
        while let Some(item) = scanner.next()? {
            if let Ok(meta) = item.and_then(|frame| frame.meta()) {
                return Ok(Some(meta.enqueued_at));
            }
        }
        Ok(None)
    }
}

impl Spool {
    /// A queue that only the configuration knows of is empty.
    pub fn status(&self, name: &QueueName) -> Result<Status> {
        let mut state = State::default();
        let mut first_arrivals = Vec::new();
        if let Some(queue) = self.queue(name)? {
            state = queue.snapshot()?;
            for lane in [Lane::Retry, Lane::Pending] {
                first_arrivals.extend(queue.first_arrival_time(lane, &state)?);
            }
        }
        Ok(Status {
            queue: name.to_string(),
            state: Health::of(&state),
            mode: state.mode,
            pending: state.count(Lane::Pending),
            retry: state.count(Lane::Retry),
            dead: state.count(Lane::Dead),
            deferred: state.count(Lane::Deferred),
            bytes: state.bytes(),
            oldest_pending_at: first_arrivals.into_iter().min(),
            blocked_by: state.blocked_by.map(|(id, _)| id),
            not_before: state.not_before.filter(|time| *time > Time::now()),
            has_output: self.config.settings(name).to.is_some(),
            incidents: AlertKind::ALL
                .into_iter()
                .filter(|kind| state.incidents[*kind as usize].is_some())
                .collect(),
            last_error: state.last_error,
            totals: state.totals,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::{Fault, Reason};

    #[test]
    fn a_queue_is_misconfigured_while_it_is_storing_with_that_code() {
        for (storing, code, expected) in [
            (true, MISCONFIGURED_CODE, Health::Misconfigured),
            (false, MISCONFIGURED_CODE, Health::Ready),
            (true, FAILED_CODE, Health::Storing),
            (true, "http:503", Health::Storing),
        ] {
            let mut fault = Fault::new(Reason::Unavailable, "no");
            fault.code = Some(code.to_owned());
            let state = State {
                storing,
                last_error: Some(Note::new(None, &fault, &[])),
                ..State::default()
            };
            assert_eq!(Health::of(&state), expected, "{storing} {code}");
        }
    }
}
