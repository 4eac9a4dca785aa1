//! Replacing the payloads and labels of dead letters.

use super::{IdSet, Queue, Selection, Spool};
use crate::config::QueueName;
use crate::error::Result;
use crate::event::{Event, Format, Id, Labels, Lane, Meta, Reason};

/// The most that `sending` adds to a frame.
const SENDING_BYTES: usize = 12;

/// A payload that has been checked against its format and against `max_event_size`.
pub type Payload = (Format, Vec<u8>);

/// What an edit changes in one letter. What is `None` stays as it is.
#[derive(Clone, Default)]
pub struct Correction {
    pub payload: Option<Payload>,
    pub labels: Option<Labels>,
}

impl Correction {
    pub fn is_empty(&self) -> bool {
        self.payload.is_none() && self.labels.is_none()
    }

    /// Returns by at most how many bytes the letter has grown.
    pub fn apply_to(self, letter: &mut Event) -> u64 {
        letter.meta.begin_new_sending();
        let mut growth = SENDING_BYTES;
        if let Some((format, payload)) = self.payload {
            growth += payload.len().saturating_sub(letter.payload.len());
            // The new payload keeps the `Content-Type` that the letter came with, if that can still be true of it.
            let is_same_kind = (format == Format::Json) == (letter.meta.format == Format::Json);
            match &mut letter.meta.packaging {
                Some(packaging) if is_same_kind => packaging.spacing.clear(),
                packaging => *packaging = None,
            }
            letter.meta.format = format;
            letter.payload = payload;
            // This gives it a new idempotency key. New labels alone do not, since an in-doubt
            // letter that was only tagged would then be taken twice.
            letter.meta.edits += 1;
            letter.meta.has_unrefused_key = letter.meta.was_refused();
        }
        if let Some(labels) = self.labels {
            for (name, value) in &labels {
                growth += name.len() + value.len();
            }
            letter.meta.labels = labels;
        }
        growth as u64
    }
}

/// Where an edit gets its corrections.
pub trait Edits {
    /// No lock is held. `warn` is told of whatever was asked for and cannot be done.
    fn correction_for(
        &self,
        queue: &Queue,
        letter: &Event,
        warn: &mut dyn FnMut(&str),
    ) -> Result<Correction>;
}

#[cfg(test)]
impl Edits for std::collections::HashMap<Id, Payload> {
    fn correction_for(
        &self,
        _: &Queue,
        letter: &Event,
        _: &mut dyn FnMut(&str),
    ) -> Result<Correction> {
        Ok(Correction {
            payload: self.get(&letter.meta.id).cloned(),
            labels: None,
        })
    }
}

/// Whether a letter is input that was not valid JSON, and still is not.
pub fn is_invalid_input(letter: &Meta) -> bool {
    letter.died_of == Some(Reason::Invalid) && letter.format != Format::Json
}

impl Spool {
    /// The dead letter with this id, which may be short, in each of the queues that has one.
    pub fn find_letters(&self, names: &[QueueName], id: Id) -> Result<Vec<(Queue, Event)>> {
        let mut selection = Selection::of_ids(IdSet::new(vec![id]));
        let mut found = Vec::new();
        self.select(
            names,
            &[Lane::Dead],
            &mut selection,
            drop,
            |queue, picked| {
                Ok(picked.into_stored().map(|stored| {
                    found.push((queue.clone(), *stored.event));
                }))
            },
        )?;
        Ok(found)
    }
}
