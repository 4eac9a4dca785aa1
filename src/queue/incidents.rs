//! Recording that an incident's alert has been sent.

use super::Queue;
use crate::error::Result;
use crate::event::{AlertKind, Time};
use crate::store::{Lock, Note, Role};

impl Queue {
    /// Makes the caller the one process that sends this queue's alerts. `None` if another is.
    pub fn try_lock_alerts(&self) -> Result<Option<Lock>> {
        self.store.try_role(Role::Alerter)
    }

    /// Records that the alert about `note` has just gone out by one channel. `channel` is an
    /// index into `Incident::sent_at`.
    pub fn record_alert_sent(&self, kind: AlertKind, note: &Note, channel: usize) -> Result<()> {
        self.store.update(|state| {
            // That incident may have closed meanwhile, and another of its kind opened.
            if let Some(incident) = &mut state.incidents[kind as usize]
                && incident.note == *note
            {
                incident.sent_at[channel] = Some(Time::now());
            }
        })?;
        Ok(())
    }
}
