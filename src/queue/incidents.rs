//! The open incidents of a queue, and the conditions that `--quiet` has mentioned. Each is a record in the commit.

use std::collections::BTreeMap;
use std::time::Duration;

use bincode::{Decode, Encode};

use super::waiting::BlockedKeys;
use super::{OwedResolutions, Queue};
use crate::config::setting;
use crate::error::Result;
use crate::event::{AlertKind, Fault, Lane, Reason, Time};
use crate::store::{Lock, Note, Owner, Role, State};

const RECORD_VERSION: u8 = 1;

/// An open incident.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Incident {
    pub note: Note,
    /// When the alert last went out by command, and by mail.
    pub sent_at: [Option<Time>; 2],
}

/// By the number of their kind, so that a kind from a later release is carried along.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Incidents(BTreeMap<u8, Incident>);

impl Incidents {
    pub fn of(state: &State) -> Self {
        let stored: Option<Self> = state.decode_record(Owner::Alerts, RECORD_VERSION);
        let mut incidents = stored.unwrap_or_default();
        if let Some(note) = &state.damage {
            incidents.raise(AlertKind::Damage, || note.clone());
        }
        incidents
    }

    pub fn update(state: &mut State, change: impl FnOnce(&mut Self)) {
        let mut incidents = Self::of(state);
        state.damage = None;
        change(&mut incidents);
        let record = Some(&incidents).filter(|incidents| !incidents.0.is_empty());
        state.encode_record(Owner::Alerts, RECORD_VERSION, record);
    }

    pub fn get(&self, kind: AlertKind) -> Option<&Incident> {
        self.0.get(&(kind as u8))
    }

    pub fn get_mut(&mut self, kind: AlertKind) -> Option<&mut Incident> {
        self.0.get_mut(&(kind as u8))
    }

    pub(super) fn notes_mut(&mut self) -> impl Iterator<Item = &mut Note> {
        self.0.values_mut().map(|incident| &mut incident.note)
    }

    fn raise(&mut self, kind: AlertKind, note: impl FnOnce() -> Note) {
        self.0.entry(kind as u8).or_insert_with(|| Incident {
            note: note(),
            sent_at: [None; 2],
        });
    }

    fn resolve(&mut self, kind: AlertKind) {
        self.0.remove(&(kind as u8));
    }
}

/// Something that lasts from one run to the next, and that `--quiet` mentions once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Outage,
    Blocked,
    Paused,
    OtherForwarder,
    RetriesWaiting,
    KeysBlocked,
}

impl Condition {
    fn bit(self) -> u8 {
        1 << self as u8
    }
}

impl State {
    /// Opens an incident, unless one of this kind is open already.
    pub fn raise(&mut self, kind: AlertKind, note: impl FnOnce() -> Note) {
        Incidents::update(self, |incidents| incidents.raise(kind, note));
    }

    pub fn resolve(&mut self, kind: AlertKind) {
        Incidents::update(self, |incidents| incidents.resolve(kind));
    }

    /// Whether the outage has been seen to last this long. The time since the last attempt does not count, since the
    /// endpoint may be back. A `Retry-After` does, and a pause lasts until a person comes.
    pub fn has_outage_lasted(&self, period: Duration) -> bool {
        let incidents = Incidents::of(self);
        let (Some(outage), Some(last)) = (incidents.get(AlertKind::Outage), &self.last_error)
        else {
            return false;
        };
        let began = outage.note.fault.at;
        let seen_until = last.fault.at.max(self.not_before.unwrap_or_default());
        // Before its beginning, the clock has been set back.
        let has_lasted = seen_until < began || seen_until.since(began) >= period;
        self.paused || (self.storing && has_lasted)
    }

    fn announced(&self) -> u8 {
        self.decode_record(Owner::Announced, RECORD_VERSION)
            .unwrap_or(0)
    }

    pub fn has_announced(&self, condition: Condition) -> bool {
        self.announced() & condition.bit() != 0
    }

    pub fn set_announced(&mut self, condition: Condition, announced: bool) {
        let mut bits = self.announced() & !condition.bit();
        if announced {
            bits |= condition.bit();
        }
        let record = Some(&bits).filter(|bits| **bits != 0);
        self.encode_record(Owner::Announced, RECORD_VERSION, record);
    }
}

/// Closes whatever the counts show to be over. Every commit does this, so no command can forget to.
pub(super) fn close_finished(state: &mut State) {
    let has_letters = |kind: AlertKind| {
        let is_of_kind = |reason: Reason| reason.alert() == Some(kind);
        let mut lanes = Lane::ALL.into_iter();
        lanes.any(|lane| state.lane(lane).tally.count(is_of_kind) > 0)
    };
    let kinds = Reason::ALL.into_iter().filter_map(Reason::alert);
    let mut finished: Vec<AlertKind> = kinds.filter(|kind| !has_letters(*kind)).collect();
    if state.count(Lane::Pending) == 0 {
        finished.push(AlertKind::Dropped);
    }
    Incidents::update(state, |incidents| {
        for kind in finished {
            incidents.resolve(kind);
        }
    });
    if !state.sequential || state.lane(Lane::Dead).tally.count(Reason::blocks) == 0 {
        state.blocked_by = None;
    }
    for (condition, lasts) in [
        (Condition::Outage, state.storing),
        (Condition::Blocked, state.blocked_by.is_some()),
        (Condition::Paused, state.paused),
        (Condition::RetriesWaiting, state.count(Lane::Retry) > 0),
        (Condition::KeysBlocked, BlockedKeys::of(state).count > 0),
    ] {
        if !lasts {
            state.set_announced(condition, false);
        }
    }
}

impl Queue {
    /// Makes the caller the one process that sends this queue's alerts. `None` if another is.
    pub fn try_lock_alerts(&self) -> Result<Option<Lock>> {
        self.store.try_role(Role::Alerter)
    }

    /// Makes `fault` the open incident of its kind, or with `None` closes that. One that `is_same` stays as it is.
    fn set_incident(
        &self,
        kind: AlertKind,
        fault: Option<Fault>,
        is_same: fn(&Fault, &Fault) -> bool,
        state: State,
    ) -> Result<State> {
        let note = fault.map(|fault| Note::new(None, &fault, &[]));
        match (Incidents::of(&state).get(kind), &note) {
            (None, None) => return Ok(state),
            (Some(open), Some(note)) if is_same(&open.note.fault, &note.fault) => return Ok(state),
            _ => {}
        }
        self.store.update(|state| {
            state.resolve(kind);
            if let Some(note) = &note {
                state.raise(kind, || note.clone());
            }
        })
    }

    /// Records which output is in use, unless that is the first. Returns the state, which was `state` before.
    pub fn record_failover(&self, fault: Option<Fault>, state: State) -> Result<State> {
        self.set_incident(
            AlertKind::Failover,
            fault,
            |a, b| a.output == b.output,
            state,
        )
    }

    /// Records why the forwarder is not using the newest settings, or that it is. Returns the state, likewise.
    pub fn record_reload(&self, fault: Option<Fault>, state: State) -> Result<State> {
        self.set_incident(
            AlertKind::Reload,
            fault,
            |a, b| a.message == b.message,
            state,
        )
    }

    /// Records that the alert about `note` has just gone out by one channel. `channel` is an
    /// index into `Incident::sent_at`.
    pub fn record_alert_sent(&self, kind: AlertKind, note: &Note, channel: usize) -> Result<()> {
        self.store.update(|state| {
            if self.settings.is_on(&setting::ALERT_RESOLVED) {
                OwedResolutions::add(state, kind, channel);
            }
            Incidents::update(state, |incidents| {
                // That incident may have closed meanwhile, and another of its kind opened.
                if let Some(incident) = incidents.get_mut(kind)
                    && incident.note == *note
                {
                    incident.sent_at[channel] = Some(self.now());
                }
            });
        })?;
        Ok(())
    }
}
