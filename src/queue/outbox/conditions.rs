//! What a forwarder does to a queue between passes: taking its role, and keeping its conditions true.

use super::expiry::Expiry;
use super::keys::KeyIndex;
use super::record::{Notice, end_outage};
use super::retry_index::RetryIndex;
use super::{FolderId, Lock, Pos, retry_after};
use crate::config::setting;
use crate::error::{Kind, Result};
use crate::event::{Fault, Lane, Time};
use crate::queue::{Condition, FAILED_CODE, MISCONFIGURED_CODE, Queue};
use crate::store::{Note, Owner, Role, State};

/// A follower saves the index of keys when that would spare the next process this many reads.
const READS_WORTH_SAVING: u64 = 10_000;

/// What a forwarder remembers of one queue's files, so that it need not read them again.
#[derive(Default)]
pub struct QueueCache {
    pub(super) retries: RetryIndex,
    /// No letter before this position blocks the queue.
    blockers_from: Pos,
    pub(super) keys: Option<KeyIndex>,
}

impl QueueCache {
    /// For a dry run: what a forwarder would know of `state`, found without changing anything.
    pub fn read_only(queue: &Queue, state: &State) -> Result<Self> {
        let mut keys = KeyIndex::load(queue, state)?;
        if let Some(index) = &mut keys {
            index.read_changes(queue, state)?;
        }
        Ok(Self {
            keys,
            ..Self::default()
        })
    }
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
        let is_sequential = self.settings.policy.is_sequential();
        let mut state = self.store.update(|state| {
            state.sequential = is_sequential;
            if !self.settings.has(&setting::ORDER_KEY) {
                state.set_record(Owner::Order, None);
            }
        })?;
        if state.count(Lane::Delivered) > 0 {
            state = self.forget_old_deliveries(state)?;
        }
        let mut cutoff = Time::default();
        if let Some(after) = self.settings.policy.expire_after {
            let now = Time::now();
            cutoff = now.minus(after);
            let mut expiry = Expiry::new(self, &state, now, cutoff);
            let outcome = expiry.run(&state, &mut cache.retries);
            *expired += expiry.expired;
            match outcome {
                // Delivery goes on, because that is what frees space.
                Err(error) if error.kind == Kind::DiskFull => {}
                other => other?,
            }
            state = self.store.snapshot()?;
        }
        if !self.settings.policy.keeps_order() {
            return Ok(state);
        }
        // A replay takes letters in the order in which they died, over many commits. Its earliest
        // arrival is known only when it has finished.
        let _no_replays = self.store.exclude_replays()?;
        if !cache.keys.as_ref().is_some_and(|it| it.belongs_to(&state)) {
            cache.keys = KeyIndex::load(self, &state)?;
        }
        match &mut cache.keys {
            Some(index) => index.catch_up(self),
            None => self.update_blocker(cutoff, &mut cache.blockers_from),
        }
    }

    /// After a pass, records which keys it has left blocked. Returns the state, which was `state` before.
    pub fn record_keys(
        &self,
        cache: &mut QueueCache,
        state: State,
        ends_run: bool,
    ) -> Result<State> {
        let Some(index) = &mut cache.keys else {
            return Ok(state);
        };
        let state = index.catch_up(self)?;
        if ends_run || index.unsaved_reads >= READS_WORTH_SAVING {
            match index.save(self, &state) {
                // Without the file, the next run only reads more.
                Err(error) if error.kind == Kind::DiskFull => {}
                other => other?,
            }
        }
        Ok(state)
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
            if !(is_held_up || (state.storing && is_recorded)) {
                Notice::Outage { note, until: None }.apply(&self.settings, state);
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
