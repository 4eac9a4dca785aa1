//! The keys by which duplicates are told: of an event, of a request, and of another spool's events.

use std::collections::BTreeMap;
use std::sync::Arc;

use aws_lc_rs::digest::{Context, SHA256};

use crate::config::{Settings, setting};
use crate::error::Result;
use crate::event::relay::Sender;
use crate::event::{Event, Fault, Format, Id, Labels, Meta, Reason, Record};
use crate::expr::Expression;
use crate::queue::{NewEvents, Queue};
use crate::store::{Digest, Frames};

/// The first byte of what is hashed, so that an event's key never matches a request's.
const EVENT_TAG: u8 = b'E';
#[cfg(any(feature = "serve", test))]
const REQUEST_TAG: u8 = b'R';
#[cfg(feature = "serve")]
const RELAYED_TAG: u8 = b'S';

/// What a request has in common with its repeats, and with nothing else.
#[derive(Clone)]
#[cfg_attr(not(feature = "serve"), allow(dead_code))]
pub enum RequestKey {
    /// It is repeated as a whole.
    Whole(Digest),
    /// It is another spool's, whose events may come again in any grouping.
    Relayed(Arc<Relayed>),
}

#[cfg_attr(not(feature = "serve"), allow(dead_code))]
pub struct Relayed {
    pub(super) sender: Sender,
    pub(super) first_id: Id,
    /// One for each event as it came, before `prepare`.
    pub(super) keys: Vec<Digest>,
}

impl RequestKey {
    #[cfg(any(feature = "serve", test))]
    pub fn of(parts: &[&[u8]]) -> Self {
        Self::Whole(digest(REQUEST_TAG, parts))
    }

    /// An event is a resend if it has the id, the `sending` and the payload of an earlier one. So what a person has
    /// imported or edited is never dropped.
    #[cfg(feature = "serve")]
    pub fn relayed(sender: Sender, frames: &Frames) -> Self {
        let key_of = |n| {
            let event = frames.event(n);
            let sending = event.meta.sending.to_le_bytes();
            let mut key = digest(RELAYED_TAG, &[&event.meta.id.0, &sending, &event.payload]);
            key[crate::queue::senders::KEY_BYTES..].fill(0);
            key
        };
        Self::Relayed(Arc::new(Relayed {
            sender,
            first_id: frames.id(0),
            keys: (0..frames.len()).map(key_of).collect(),
        }))
    }

    /// Whether the sender keeps what is refused, and sends no event twice by trying again.
    pub fn is_relayed(&self) -> bool {
        matches!(self, Self::Relayed(_))
    }
}

fn digest(tag: u8, parts: &[&[u8]]) -> Digest {
    let mut context = Context::new(&SHA256);
    context.update(&[tag]);
    for part in parts {
        context.update(&(part.len() as u64).to_le_bytes());
        context.update(part);
    }
    let digest = context.finish();
    digest.as_ref().try_into().expect("SHA-256 gives 32 bytes")
}

/// The keys of one [`NewEvents`].
#[derive(Default)]
pub struct Keys {
    pub(super) request: Option<RequestKey>,
    /// Each event that has a key, by its number in the batch.
    pub(super) events: Vec<(usize, Digest)>,
}

impl Keys {
    pub(super) fn is_empty(&self) -> bool {
        self.request.is_none() && self.events.is_empty()
    }
}

/// Works out the keys of events.
struct KeyMaker<'a> {
    queue: &'a str,
    expression: &'a Expression,
    buffer: Vec<u8>,
    /// The labels of the last event that was a part, and the key that they give by themselves.
    last_labels: Option<(Labels, Option<Digest>)>,
}

impl<'a> KeyMaker<'a> {
    fn new(queue: &'a str, expression: &'a Expression) -> Self {
        Self {
            queue,
            expression,
            buffer: Vec::new(),
            last_labels: None,
        }
    }

    /// A key that the labels alone give stands for a whole delivery. Its parts are not duplicates of each other, so each
    /// matches only the same part of a repeat.
    fn key_of(&mut self, event: &Event) -> Result<Option<Digest>, String> {
        let key = self.evaluate(event)?;
        let Meta { part, labels, .. } = &event.meta;
        if *part == 0 || key != self.key_of_labels(labels) {
            return Ok(key);
        }
        Ok(key.map(|key| digest(EVENT_TAG, &[&key, &part.to_le_bytes()])))
    }

    fn key_of_labels(&mut self, labels: &Labels) -> Option<Digest> {
        if let Some((last, key)) = &self.last_labels
            && last == labels
        {
            return *key;
        }
        let bare = Event {
            arrival: 0,
            meta: Meta::new(Format::Json, labels.clone()),
            payload: b"null".to_vec(),
        };
        let key = self.evaluate(&bare).unwrap_or(None);
        self.last_labels = Some((bare.meta.labels, key));
        key
    }

    fn evaluate(&mut self, event: &Event) -> Result<Option<Digest>, String> {
        let key = &mut self.buffer;
        key.clear();
        let has_key = self.expression.json(Record::of(self.queue, event), key)?;
        Ok((has_key && !is_blank(key)).then(|| digest(EVENT_TAG, &[key])))
    }
}

/// Refuses a `dedup_key` that these labels give by themselves, for an input whose events all have them and never end.
pub fn refuse_key_of_labels(settings: &Settings, labels: &Labels) -> Result<()> {
    let Some(expression) = settings.expression(&setting::DEDUP_KEY)? else {
        return Ok(());
    };
    let mut maker = KeyMaker::new(settings.queue.as_str(), &expression);
    // Each call makes up an event with a new id. So a key that uses the id differs from call to call, and is allowed.
    let mut key = || {
        maker.last_labels = None;
        maker.key_of_labels(labels)
    };
    if expression.may_read_payload() || key().is_none() || key() != key() {
        return Ok(());
    }
    let problem =
        "it is the same for every line or row of this input, so all but the first would be dropped";
    Err(settings
        .bad(&setting::DEDUP_KEY, problem)
        .hint("use a field of .payload in it"))
}

impl Queue {
    /// Works out the keys of a batch. An event that `dedup_key` fails on becomes a dead letter.
    pub(in crate::queue) fn keys_of(
        &self,
        batch: &mut NewEvents<'_>,
        request: Option<RequestKey>,
    ) -> Result<Keys> {
        let mut keys = Keys {
            request,
            events: Vec::new(),
        };
        // What does not obey the mode is not new, and is being rescued.
        if !batch.obeys_mode {
            return Ok(keys);
        }
        let Some(expression) = self.dedup_expression()? else {
            return Ok(keys);
        };
        let mut failures = BTreeMap::new();
        let mut maker = KeyMaker::new(self.name().as_str(), expression);
        for n in 0..batch.frames.len() {
            if batch.frames.died_of(n).is_some() {
                continue;
            }
            let event = batch.frames.event(n);
            if event.meta.has_moved {
                continue;
            }
            match maker.key_of(&event) {
                Ok(digest) => keys.events.extend(digest.map(|digest| (n, digest))),
                Err(why) => drop(failures.insert(n, why)),
            }
        }
        if let Some(why) = failures.values().next() {
            let count = failures.len();
            self.warn(&format!(
                "dedup_key rejects {count} of the new events: {why}"
            ));
            *batch.frames = with_rejections(batch.frames, &failures);
        }
        Ok(keys)
    }

    /// The key under which a stored event was accepted, if it had one.
    pub(in crate::queue) fn stored_key_of(&self, event: &Event) -> Result<Option<Digest>> {
        let Some(expression) = self.dedup_expression()? else {
            return Ok(None);
        };
        Ok(KeyMaker::new(self.name().as_str(), expression)
            .key_of(event)
            .unwrap_or(None))
    }

    fn dedup_expression(&self) -> Result<Option<&Expression>> {
        let compiled = match self.dedup_key.get() {
            Some(compiled) => compiled,
            None => {
                let compiled = self.settings.expression(&setting::DEDUP_KEY)?;
                self.dedup_key.get_or_init(|| compiled)
            }
        };
        Ok(compiled.as_ref())
    }
}

/// Whether a key is an empty string, as an empty CSV cell gives, or an array of only those and nulls. Taken as a key, it
/// would drop all such events but the first.
fn is_blank(key: &[u8]) -> bool {
    let items = match key {
        [b'[', items @ .., b']'] => items,
        other => other,
    };
    let mut items = items.split(|byte| *byte == b',');
    items.all(|item| matches!(item, b"" | b"null" | b"\"\""))
}

/// The same events, with those that `failures` has a reason for as dead letters.
fn with_rejections(frames: &Frames, failures: &BTreeMap<usize, String>) -> Frames {
    let mut marked = Frames::default();
    marked.origins = frames.origins.clone();
    for n in 0..frames.len() {
        let Event {
            mut meta, payload, ..
        } = frames.event(n);
        if let Some(why) = failures.get(&n) {
            meta.die(Fault {
                code: Some("event:dedup_key".to_owned()),
                ..Fault::new(Reason::Rejected, &format!("dedup_key: {why}"))
            });
        }
        marked.push(0, &meta, &payload);
    }
    marked
}
