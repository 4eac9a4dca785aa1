//! Replacing the payloads of dead letters.

use std::collections::HashMap;

use super::{Change, Changed, IdSet, Queue, Selection, Spool};
use crate::config::QueueName;
use crate::error::Result;
use crate::event::{Event, Format, Id, Lane};

/// A payload that has been checked against its format and against `max_event_size`.
pub type Payload = (Format, Vec<u8>);

/// Where an edit gets its new payloads.
pub trait Edits {
    /// The letter's new payload, or `None` to leave the letter as it is. No lock is held.
    fn payload_for(&self, queue: &Queue, letter: &Event) -> Result<Option<Payload>>;
}

impl Edits for HashMap<Id, Payload> {
    fn payload_for(&self, _: &Queue, letter: &Event) -> Result<Option<Payload>> {
        Ok(self.get(&letter.meta.id).cloned())
    }
}

impl Spool {
    /// The dead letter with this id, which may be short, and the queue that it is in.
    pub fn find_letter(&self, names: &[QueueName], id: Id) -> Result<Option<(Queue, Event)>> {
        let mut selection = Selection::of_ids(IdSet::new(vec![id]));
        let mut found = None;
        self.select(
            names,
            &[Lane::Dead],
            &mut selection,
            drop,
            |queue, picked| {
                Ok(picked.into_stored().map(|stored| {
                    found = Some((queue.clone(), *stored.event));
                }))
            },
        )?;
        Ok(found)
    }

    /// Makes a change to the events with these ids, reading each queue once. Returns the ids
    /// that no queue has.
    pub fn change_by_id(
        &self,
        names: &[QueueName],
        change: &Change<'_>,
        ids: IdSet,
        is_dry_run: bool,
        changed: &mut Changed,
    ) -> Result<Vec<Id>> {
        let mut selection = Selection::of_ids(ids);
        for queue in self.queues(names) {
            queue?.change(change, &mut selection, is_dry_run, &mut (), changed)?;
        }
        Ok(selection.ids.iter().flat_map(IdSet::missing).collect())
    }
}
