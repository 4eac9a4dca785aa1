//! What a queue knows of the inputs in its `from`: which are in trouble, and whose turn it is to take files.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use super::{Bookmark, BookmarkOwner, Incidents, Queue};
use crate::config::{Settings, setting};
use crate::error::Result;
use crate::event::{AlertKind, Fault, Lane, Reason, Time, clip};
use crate::store::{Lock, Note, decode, encode};

const MAX_TROUBLE_BYTES: usize = 500;
/// A follower notes that it is collecting no more often than this.
pub const COLLECTING_NOTE_INTERVAL: Duration = Duration::from_secs(30);

/// Since when an input has been in trouble, and why it is now. It is kept as a bookmark, under the input's id.
type Trouble = (Time, String);

#[derive(Clone, Debug, Serialize)]
pub struct InputStatus {
    pub kind: &'static str,
    pub name: String,
    /// Why its last collecting failed, in whole or in part.
    pub error: Option<String>,
    pub failing_since: Option<Time>,
}

impl InputStatus {
    /// `queue` is `None` if nothing has created it yet.
    pub(super) fn all(settings: &Settings, queue: Option<&Queue>) -> Result<Vec<Self>> {
        let troubles = match queue {
            Some(queue) if settings.has_inputs() => {
                queue.peek_bookmarks(BookmarkOwner::InputTrouble)?
            }
            _ => BTreeMap::new(),
        };
        let status_of = |input: &Settings| {
            let trouble = troubles.get(&input.input_id());
            let (failing_since, error) = trouble.and_then(|it| decode::<Trouble>(it)).unzip();
            Self {
                kind: input.input_kind().key().name,
                name: input.input_name(),
                error,
                failing_since,
            }
        };
        Ok(settings.inputs().iter().map(status_of).collect())
    }
}

impl Queue {
    /// Notes that a forwarder is looking at an input now. Collecting goes on if that cannot be written.
    pub fn note_collecting(&self) {
        let _ = self.store.note_collecting();
    }

    /// For how long a look at its inputs has been due. `None` if it has none, or they were never looked at.
    pub(super) fn uncollected_for(&self) -> Option<Duration> {
        let inputs = self.settings.inputs();
        let intervals = inputs.iter().map(|it| it.value(&setting::INTERVAL).0);
        let wait = intervals.min()?.max(COLLECTING_NOTE_INTERVAL);
        Some(Time::now().since(self.store.last_collecting()?.plus(wait)))
    }

    /// Waits until no other process is taking files from a folder for this queue, and keeps them out.
    pub fn begin_taking_files(&self) -> Result<Lock> {
        self.store.begin()?.ensure_lane(Lane::Bookmarks)?;
        self.store.begin_taking_files()
    }

    /// Records why an input is in trouble, or that it is not. Returns whether that is news.
    ///
    /// The incident is open while any input is in trouble.
    pub fn record_input_trouble(&self, input: &Settings, why: Option<&str>) -> Result<bool> {
        let why = why.map(|why| clip(why, MAX_TROUBLE_BYTES));
        let id = input.input_id();
        let mut is_news = false;
        self.update_input_troubles(|troubles| {
            let before = troubles.remove(&id);
            is_news = before.as_ref().map(|(_, why)| why) != why.as_ref();
            if let Some(why) = &why {
                let since = before.map_or_else(|| self.now(), |(since, _)| since);
                troubles.insert(id.clone(), (since, why.clone()));
            }
        })?;
        Ok(is_news)
    }

    /// Forgets the troubles of inputs that the settings no longer have.
    pub fn forget_former_inputs(&self) -> Result<()> {
        if Incidents::of(&self.snapshot()?)
            .get(AlertKind::Input)
            .is_none()
        {
            return Ok(());
        }
        self.update_input_troubles(|_| {})
    }

    fn update_input_troubles(
        &self,
        mut change: impl FnMut(&mut BTreeMap<Vec<u8>, Trouble>),
    ) -> Result<()> {
        let ids: Vec<Vec<u8>> = self
            .settings
            .inputs()
            .iter()
            .map(Settings::input_id)
            .collect();
        self.store.transact(|txn| {
            let stored = self.bookmarks_in(&txn.state, BookmarkOwner::InputTrouble)?;
            let mut troubles = BTreeMap::new();
            for id in &ids {
                let trouble = stored.get(id).and_then(|it| decode(it));
                troubles.extend(trouble.map(|trouble| (id.clone(), trouble)));
            }
            change(&mut troubles);
            let mut changes = Vec::new();
            for id in stored.keys().chain(&ids) {
                let value = troubles.get(id).map(encode);
                if stored.get(id) != value.as_ref() {
                    changes.push(Bookmark {
                        key: id.clone(),
                        value,
                    });
                }
            }
            self.set_bookmarks(txn, BookmarkOwner::InputTrouble, changes)?;
            match troubles.values().next() {
                Some((since, why)) => txn.state.raise(AlertKind::Input, || {
                    let fault = Fault {
                        at: *since,
                        ..Fault::new(Reason::Unavailable, why)
                    };
                    Note::new(None, &fault, &[])
                }),
                None => txn.state.resolve(AlertKind::Input),
            }
            Ok(())
        })?;
        Ok(())
    }
}
