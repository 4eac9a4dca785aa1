//! What a forwarder does to a queue between passes: taking its role, and keeping its conditions true.

use super::Queue;
use super::incidents::Condition;
use super::settling::{Notice, end_outage};
use super::status::{FAILED_CODE, MISCONFIGURED_CODE};
use super::waiting::{BlockedKeys, Blockers, Sections, retry_after};
use crate::config::setting;
use crate::error::{Kind, Result};
use crate::event::{Fault, Lane};
use crate::store::{FolderId, Lock, Note, Owner, Role, State};

/// A follower saves the index of keys when that would spare the next process this many reads.
const READS_WORTH_SAVING: u64 = 10_000;

/// What a forwarder remembers of one queue's files, so that it need not read them again.
#[derive(Default)]
pub struct QueueCache {
    pub sections: Sections,
    /// Only in a queue that keeps an order.
    pub blockers: Option<Blockers>,
}

impl Queue {
    pub fn folder_id(&self) -> Result<FolderId> {
        self.store.folder_id()
    }

    pub fn has_state(&self) -> Result<bool> {
        self.store.has_state()
    }

    /// Makes the caller the queue's one forwarder. `None` if another is.
    pub fn try_lock_forwarding(&self) -> Result<Option<Lock>> {
        let mut role = None;
        // `hold` tries this lock to see if a forwarder is running. Both do so under the write lock,
        // so that `hold` is never mistaken for a forwarder.
        self.store.transact(|txn| {
            if role.is_none() {
                txn.ensure_lane(Lane::Pending)?;
                role = self.store.try_role(Role::Forwarder)?;
            }
            if role.is_some() {
                txn.state.set_announced(Condition::OtherForwarder, false);
            }
            Ok(())
        })?;
        Ok(role)
    }

    /// Whether a forwarder seems to be running. It waits for no lock, and so may be wrong.
    pub fn seems_to_have_forwarder(&self) -> bool {
        matches!(self.store.try_role(Role::Forwarder), Ok(None))
    }

    /// Brings the queue up to date with the settings and the clock: what has expired, and what
    /// blocks. Adds the number of expired events to `expired`, and returns the state to send from.
    pub fn prepare_to_send(&self, cache: &mut QueueCache, expired: &mut u64) -> Result<State> {
        let policy = &self.settings.policy;
        let mut state = self.store.update(|state| {
            state.sequential = policy.is_sequential();
            if !policy.keeps_order() {
                state.set_record(Owner::Order, None);
            }
        })?;
        state = self.finish_copying(state)?;
        if state.count(Lane::Delivered) > 0 {
            state = self.forget_old_deliveries(state)?;
        }
        if let Some(cutoff) = policy.expiry_cutoff(self.now()) {
            match self.expire(&state, &mut cache.sections, cutoff, expired) {
                // Delivery goes on, because that is what frees space.
                Err(error) if error.kind == Kind::DiskFull => {}
                other => other?,
            }
            state = self.store.snapshot()?;
        }
        let is_source = self.settings.has(&setting::COPY_TO);
        if !policy.keeps_order() && !is_source {
            return Ok(state);
        }
        // A replay takes letters in the order in which they died, over many commits. Its earliest
        // arrival is known only when it has finished.
        let _no_replays = self.store.exclude_replays()?;
        if is_source {
            return self.store.update(|_| ());
        }
        if !cache
            .blockers
            .as_ref()
            .is_some_and(|it| it.belongs_to(&state))
        {
            cache.blockers = Blockers::load(self, &state)?;
        }
        match &mut cache.blockers {
            Some(blockers) => blockers.catch_up(self),
            None => Ok(state),
        }
    }

    /// After a pass, records what it has left blocked. Returns the state, which was `state` before.
    pub fn record_blockers(
        &self,
        cache: &mut QueueCache,
        state: State,
        ends_run: bool,
    ) -> Result<State> {
        let Some(blockers) = &mut cache.blockers else {
            return Ok(state);
        };
        let state = blockers.catch_up(self)?;
        if ends_run || blockers.unsaved_reads >= READS_WORTH_SAVING {
            match blockers.save(self, &state) {
                // Without the file, the next run only reads more.
                Err(error) if error.kind == Kind::DiskFull => {}
                other => other?,
            }
        }
        Ok(state)
    }

    /// Brings what the state says is blocked up to date, after dead letters have been changed.
    pub fn recount_blockers(&self) -> Result<()> {
        let state = self.snapshot()?;
        let was_ordered = state.sequential || BlockedKeys::stored_in(&state).is_some();
        // A bad expression is for `forward` to report.
        if was_ordered && let Ok(Some(mut blockers)) = Blockers::load(self, &state) {
            blockers.catch_up(self)?;
        }
        Ok(())
    }

    /// Notes that `--quiet` has mentioned this condition.
    pub fn record_announced(&self, condition: Condition) -> Result<()> {
        self.store
            .update(|state| state.set_announced(condition, true))?;
        Ok(())
    }

    /// Records that the forwarder itself cannot send, as an outage that `status` shows and that alerts.
    pub fn record_own_fault(&self, fault: &Fault) -> Result<State> {
        self.store.update(|state| {
            let last = state.last_error.as_ref().map(|note| &note.fault);
            let note = Note::new(None, fault, &[]);
            // Each commit wakes a follower, so one that says nothing new is not made.
            let is_recorded = last.is_some_and(|last| last.message == note.fault.message);
            // A pause or a `Retry-After` shows already, and its last error says why.
            let is_held_up = state.paused || retry_after(state, fault.at).is_some();
            // That it still lasts is news until `alert_after` has passed.
            let is_alert_due = self
                .settings
                .get(&setting::ALERT_AFTER)
                .is_some_and(|after| {
                    let has_passed = last.is_some_and(|last| fault.at.since(last.at) >= after.0);
                    has_passed && !state.has_outage_lasted(after.0)
                });
            if !is_held_up && (!state.storing || !is_recorded || is_alert_due) {
                Notice::Outage { note, until: None }.apply(state);
            }
        })
    }

    /// Records that every queue of `copy_to` has taken all that it was given.
    pub fn record_all_copied(&self) -> Result<State> {
        self.store.update(end_outage)
    }

    /// Undoes `record_own_fault`. Returns the state, which was `state` before.
    pub fn clear_own_fault(&self, state: State) -> Result<State> {
        if !has_own_fault(&state) {
            return Ok(state);
        }
        self.store.update(|state| {
            if has_own_fault(state) {
                end_outage(state);
            }
        })
    }
}

/// Whether the last run met an outage at the endpoint.
pub fn is_in_outage(state: &State) -> bool {
    state.storing && !has_own_fault(state)
}

fn has_own_fault(state: &State) -> bool {
    let last = state.last_error.as_ref();
    let code = last.and_then(|note| note.fault.code.as_deref());
    state.storing && matches!(code, Some(MISCONFIGURED_CODE | FAILED_CODE))
}
