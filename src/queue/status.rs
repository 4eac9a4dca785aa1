//! A queue's status line, in constant time.

use std::io;
use std::time::Duration;

use serde::Serialize;

use super::pace::{Pace, backlog};
use super::waiting::timetable::Timetable;
use super::waiting::{BlockedKey, BlockedKeys, is_due};
use super::{Age, Copier, Incidents, InputStatus, Purpose, Queue, Spool};
use crate::config::QueueName;
use crate::error::{Error, Result};
use crate::event::{AlertKind, Id, Lane, Meta, Mode, Time};
use crate::store::{Note, Role, State, Totals};

/// The code in `last_error` of a forwarder that could not use the queue's settings. It sets
/// `storing` as well, and the two together are [`Health::Misconfigured`].
pub const MISCONFIGURED_CODE: &str = "spool:misconfigured";
/// The code in `last_error` of a forwarder that failed for any other reason of its own.
pub const FAILED_CODE: &str = "spool:failed";

/// How many scheduled events are passed over in the search for the oldest one that is to be sent.
const MAX_PASSED_OVER: usize = 4096;
/// How long a look at a queue waits for its write lock. A commit takes far less.
const LOCK_WAIT: Duration = Duration::from_secs(1);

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
    /// When the first pending event or the first retry arrived, whichever is further from now.
    pub oldest_pending_at: Option<Time>,
    /// Events a second that the forwarder is finishing with, while a backlog drains.
    pub rate: Option<f64>,
    /// How long until the backlog is gone, if it is shrinking.
    pub eta_seconds: Option<u64>,
    pub blocked_by: Option<Id>,
    /// How many values of `order_key` a dead letter holds up, and the first few.
    pub blocked_keys: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub first_blocked_keys: Vec<BlockedKey>,
    /// The end of the endpoint's `Retry-After`, while it lasts.
    pub not_before: Option<Time>,
    pub last_error: Option<Note>,
    /// When a forwarder last looked at the queue.
    pub last_forward_at: Option<Time>,
    /// The output that took the last delivery, if that was not the first.
    pub failover: Option<String>,
    pub inputs: Vec<InputStatus>,
    /// Whether events are waiting that nothing will send.
    pub stranded: bool,
    /// Whether the configuration gives the queue somewhere to send.
    pub has_output: bool,
    /// The kinds of incident that are open.
    pub incidents: Vec<AlertKind>,
    pub totals: Totals,
    /// About how much `tail` has yet to store, if it feeds the queue. The caller fills it in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tail_behind_bytes: Option<u64>,
    /// Why `tail` could not store some files at its last look. The caller fills it in.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tail_troubles: Vec<String>,
    /// The age of the oldest event that is to be sent, or of a wait that began in the future.
    #[serde(skip)]
    pub oldest_age: Option<Age>,
    /// For how long a look at its inputs has been due.
    #[serde(skip)]
    pub uncollected_for: Option<Duration>,
    #[serde(skip)]
    pub purpose: Purpose,
    /// Why a follower goes on with the settings from before.
    #[serde(skip)]
    pub reload_fault: Option<String>,
    #[serde(skip)]
    pub settings_fault: Option<Error>,
    /// Whether there is damage at the front of the pending or retry lane.
    #[serde(skip)]
    pub has_unreadable_events: bool,
    /// Whether the write lock stays taken while events wait. Only [`Spool::metrics`] finds out.
    #[serde(skip)]
    pub is_locked: bool,
}

impl Status {
    /// The name of each input that is failing, and why.
    pub fn failing_inputs(&self) -> impl Iterator<Item = (&str, &str)> {
        let inputs = self.inputs.iter();
        inputs.filter_map(|input| Some((input.name.as_str(), input.error.as_deref()?)))
    }

    /// Whether a forwarder would send something now, if it got the write lock.
    pub fn has_work(&self) -> bool {
        self.state == Health::Ready && self.oldest_age.is_some()
    }

    pub fn is_damaged(&self) -> bool {
        self.has_unreadable_events || self.incidents.contains(&AlertKind::Damage)
    }
}

/// What is at the front of the lanes that are sent.
#[derive(Default)]
struct Front {
    /// The first readable event of each.
    events: Vec<Meta>,
    /// Since when an event has waited that lies behind scheduled ones.
    waiting_since: Option<Time>,
    is_damaged: bool,
}

impl Front {
    fn read(&mut self, queue: &Queue, lane: Lane, state: &State) -> Result<()> {
        let mut scanner = queue.store.scan(lane, state)?;
        let now = Time::now();
        let mut passed_over = 0;
        while let Some(item) = scanner.next()? {
            match item.and_then(|frame| frame.meta()) {
                Ok(meta) if meta.is_scheduled() && !is_due(&meta, now) => {
                    passed_over += 1;
                    if let Some(waits) = Timetable::of(state).whole(state) {
                        self.waiting_since = Some(waits.earliest_waiting_since);
                        self.waiting_since.take_if(|since| *since > now);
                        return Ok(());
                    }
                    if passed_over == MAX_PASSED_OVER {
                        return Ok(());
                    }
                }
                Ok(meta) => {
                    self.events.push(meta);
                    return Ok(());
                }
                Err(_) => self.is_damaged = true,
            }
        }
        if queue
            .store
            .miscount(lane, state, passed_over as u64)?
            .is_some()
        {
            self.is_damaged = true;
        }
        Ok(())
    }

    fn oldest_arrival(&self) -> Option<Time> {
        let since = |meta: &Meta| meta.scheduled_for.unwrap_or_default().max(meta.enqueued_at);
        let arrivals = self.events.iter().map(since).chain(self.waiting_since);
        arrivals.max_by_key(|time| Age::of(*time).distance())
    }

    fn oldest_age(&self, state: &State) -> Option<Age> {
        // The time that an event spent as a dead letter does not count.
        let waits = self.events.iter().map(Meta::waiting_since);
        let mut ages: Vec<Age> = waits.chain(self.waiting_since).map(Age::of).collect();
        if ages.is_empty() {
            return None;
        }
        let postponed = self.events.iter().filter(|meta| meta.due_at.is_some());
        let retry_waits = postponed.filter_map(|meta| meta.error.as_ref().map(|fault| fault.at));
        for began in retry_waits.chain(retry_after_began(state)) {
            let age = Age::of(began);
            if age.is_future() {
                ages.push(age);
            }
        }
        ages.into_iter().max_by_key(|age| age.distance())
    }
}

/// When the endpoint asked to be left alone, if it did.
fn retry_after_began(state: &State) -> Option<Time> {
    state.not_before?;
    Some(state.last_error.as_ref()?.fault.at)
}

impl Queue {
    /// Whether a forwarder has its role. It takes the role under the write lock, so one that is starting is not put
    /// off by this look.
    pub fn has_forwarder(&self) -> bool {
        let Ok(Some(_writers)) = self.store.exclude_writers(LOCK_WAIT) else {
            return false;
        };
        matches!(self.store.try_role(Role::Forwarder), Ok(None))
    }

    pub(super) fn stays_locked(&self) -> bool {
        matches!(self.store.exclude_writers(LOCK_WAIT), Ok(None))
    }

    /// Fails if a forwarder could not take the write lock within the lock timeout. A caller that
    /// may only read the spool cannot tell, and gets no error.
    pub fn check_write_lock(&self) -> Result<()> {
        let Err(error) = self.store.begin() else {
            return Ok(());
        };
        let source = error.source.as_deref();
        let cause = source.and_then(|source| source.downcast_ref::<io::Error>());
        match cause.map(io::Error::kind) {
            Some(io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem) => Ok(()),
            _ => Err(error),
        }
    }
}

impl Spool {
    /// A queue that only the settings know of is empty.
    pub fn status(&self, name: &QueueName) -> Result<Status> {
        let mut state = State::default();
        let mut front = Front::default();
        let mut last_visit = None;
        let mut last_collecting = None;
        let queue = self.queue(name)?;
        if let Some(queue) = &queue {
            last_visit = queue.store.last_visit();
            last_collecting = queue.store.last_collecting();
            state = queue.snapshot()?;
            front.read(queue, Lane::Retry, &state)?;
            front.read(queue, Lane::Pending, &state)?;
        }
        let settings = self.config.settings(name);
        let has_output = settings.has_destination();
        let settings_fault = settings
            .check()
            .err()
            .or_else(|| settings.fault_of_expressions())
            .or_else(|| Copier::new(&settings).err());
        let purpose = self.purpose_of(name, last_visit.as_ref())?;
        let mut oldest_age = None;
        if purpose != Purpose::Log {
            oldest_age = front.oldest_age(&state);
        }
        let incidents = Incidents::of(&state);
        let blocked = BlockedKeys::of(&state);
        let is_open = |kind: &AlertKind| incidents.get(*kind).is_some();
        let fault_of = |kind: AlertKind| Some(incidents.get(kind)?.note.fault.clone());
        let health = match settings_fault {
            Some(_) => Health::Misconfigured,
            None => Health::of(&state),
        };
        let pace = Pace::of(&state, Time::now()).filter(|_| health == Health::Ready);
        // What waits behind a blocked key will not go at any rate.
        let pace = pace.filter(|_| BlockedKeys::of(&state).count == 0);
        Ok(Status {
            queue: name.to_string(),
            state: health,
            mode: state.mode,
            pending: state.count(Lane::Pending),
            retry: state.count(Lane::Retry),
            dead: state.count(Lane::Dead),
            deferred: state.count(Lane::Deferred),
            bytes: state.bytes(),
            oldest_pending_at: front.oldest_arrival(),
            rate: pace.map(|pace| pace.rate),
            eta_seconds: pace.and_then(|pace| pace.eta_seconds),
            blocked_by: state.blocked_by.map(|(id, _)| id),
            blocked_keys: blocked.count,
            first_blocked_keys: blocked.named,
            not_before: super::waiting::retry_after(&state, Time::now()),
            last_forward_at: last_visit.map(|visit| visit.at).max(last_collecting),
            uncollected_for: queue.as_ref().and_then(Queue::uncollected_for),
            failover: fault_of(AlertKind::Failover).and_then(|fault| fault.output),
            inputs: InputStatus::all(&settings, queue.as_ref())?,
            stranded: purpose == Purpose::Abandoned && backlog(&state) > 0,
            has_output,
            incidents: AlertKind::ALL.into_iter().filter(is_open).collect(),
            last_error: state.last_error,
            totals: state.totals,
            tail_behind_bytes: None,
            tail_troubles: Vec::new(),
            oldest_age,
            purpose,
            reload_fault: fault_of(AlertKind::Reload).map(|fault| fault.message),
            settings_fault,
            has_unreadable_events: front.is_damaged,
            is_locked: false,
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
