//! Dropping the events and the requests that a queue has accepted before.
//!
//! Keys are worked out before the write lock is taken. Under it they are looked up, and those of the events that the
//! queue takes go into the same commit as the events.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use aws_lc_rs::digest::{Context, SHA256};

use super::senders::LastRequests;
use super::{Acknowledgement, NewEvents, Queue, Receipt};
use crate::config::{Settings, setting};
use crate::error::{Error, Result};
use crate::event::relay::Sender;
use crate::event::{Event, Fault, Format, Id, Labels, Meta, Mode, Reason, Record};
use crate::expr::Expression;
use crate::store::{self, Digest, Frames, NewKeys, Txn};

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
    sender: Sender,
    first_id: Id,
    /// One for each event as it came, before `prepare`.
    keys: Vec<Digest>,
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
            key[super::senders::KEY_BYTES..].fill(0);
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
pub(super) struct Keys {
    request: Option<RequestKey>,
    /// Each event that has a key, by its number in the batch.
    events: Vec<(usize, Digest)>,
}

impl Keys {
    fn is_empty(&self) -> bool {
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
    // Two events differ in their ids, so a key that has the id in it passes.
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
    pub(super) fn keys_of(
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
    pub(super) fn stored_key_of(&self, event: &Event) -> Result<Option<Digest>> {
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

    /// Admits each batch without its duplicates, and adds the keys of what was taken to the transaction. `keys` has an
    /// entry for each batch, or none at all.
    pub(super) fn admit_all(
        &self,
        txn: &mut Txn<'_>,
        batches: &mut [NewEvents<'_>],
        keys: &[Keys],
    ) -> Result<Vec<Receipt>> {
        let mut receipts = Vec::with_capacity(batches.len());
        if keys.iter().all(Keys::is_empty) {
            for batch in batches {
                receipts.push(self.admit(txn, batch)?);
            }
            return Ok(receipts);
        }
        let now = self.now();
        let cutoff = now.minus(self.settings.storage.dedup_window);
        let mut digests = Vec::new();
        let mut senders = Vec::new();
        for keys in keys {
            match &keys.request {
                Some(RequestKey::Whole(digest)) => digests.push(*digest),
                Some(RequestKey::Relayed(relayed)) => {
                    digests.extend(&relayed.keys);
                    senders.push(relayed.sender.queue);
                }
                None => {}
            }
            digests.extend(keys.events.iter().map(|(_, digest)| *digest));
        }
        digests.sort_unstable();
        digests.dedup();
        senders.dedup();
        let (last_requests, fading) = self.last_requests(&txn.state, &senders)?;
        let mut filter = Filter {
            queue: self,
            known: self.store.find_keys(txn, &digests, cutoff)?,
            new_keys: NewKeys::accepted_at(now),
            last_requests,
            refusals: BTreeMap::new(),
        };
        filter.new_keys.add(&fading);
        let fading = fading.into_iter().map(|key| (key, Vec::new()));
        filter.known.extend(fading);
        for (batch, keys) in batches.iter_mut().zip(keys) {
            let receipt = filter.admit(txn, batch, keys)?;
            txn.state.totals.duplicates += receipt.duplicates.len() as u64;
            receipts.push(receipt);
        }
        let relayed = filter.last_requests.write(self, txn, now)?;
        filter.new_keys.add(&relayed);
        filter.new_keys.append(txn)?;
        self.store.forget_keys(txn, cutoff)?;
        Ok(receipts)
    }

    pub(super) fn forget_old_keys(&self, txn: &mut Txn<'_>) -> Result<()> {
        let cutoff = self.now().minus(self.settings.storage.dedup_window);
        self.store.forget_keys(txn, cutoff)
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

/// What one commit knows of keys.
struct Filter<'a> {
    queue: &'a Queue,
    /// Those that were accepted before or by an earlier batch. A request's has its [`Acknowledgement`], encoded.
    known: HashMap<Digest, Vec<u8>>,
    new_keys: NewKeys,
    last_requests: LastRequests,
    /// Once a batch of a relayed request is refused, so are the rest, which keeps its events in order.
    refusals: BTreeMap<Sender, Error>,
}

impl Filter<'_> {
    fn admit(
        &mut self,
        txn: &mut Txn<'_>,
        batch: &mut NewEvents<'_>,
        keys: &Keys,
    ) -> Result<Receipt> {
        match &keys.request {
            None => self.admit_new_events(txn, batch, &keys.events, Vec::new()),
            Some(RequestKey::Whole(request)) => self.admit_whole(txn, batch, keys, *request),
            Some(RequestKey::Relayed(relayed)) => {
                let receipt = self.admit_relayed(txn, batch, keys, relayed)?;
                if let Some(refusal) = &receipt.refusal {
                    self.refusals.insert(relayed.sender, refusal.clone());
                }
                let keys = relayed.keys.iter().copied();
                let present = keys.filter(|key| self.known.contains_key(key));
                self.last_requests.note(relayed.sender, present);
                Ok(receipt)
            }
        }
    }

    fn admit_relayed(
        &mut self,
        txn: &mut Txn<'_>,
        batch: &mut NewEvents<'_>,
        keys: &Keys,
        relayed: &Relayed,
    ) -> Result<Receipt> {
        let may_go_on = match self.refusals.get(&relayed.sender) {
            Some(refusal) => Err(refusal.clone()),
            None => (self.queue).refuse_own_event(&txn.state, relayed.sender, relayed.first_id),
        };
        if let Err(refusal) = may_go_on {
            return Ok(Receipt::refused(Mode::Open, refusal));
        }
        let mut seen = HashSet::new();
        let is_known = |key| self.known.contains_key(key) || !seen.insert(key);
        let is_resend: Vec<bool> = relayed.keys.iter().map(is_known).collect();
        let origins = batch.frames.origins.clone();
        let is_of_resend = |n: &usize| is_resend[origins.as_ref().map_or(*n, |it| it.input_of(*n))];
        let resent = (0..batch.frames.len()).filter(is_of_resend).collect();
        let mut event_keys = keys.events.clone();
        event_keys.retain(|(n, _)| !is_of_resend(n));
        let mut receipt = self.admit_new_events(txn, batch, &event_keys, resent)?;

        let mut taken = receipt.taken;
        if let Some(origins) = &origins {
            taken = receipt.inputs_taken(origins);
            let again = (0..taken).filter(|n| is_resend[*n] && origins.gave_no_event(*n));
            receipt.filtered_before = again.count() as u64;
        }
        if receipt.mode != Mode::Discard {
            let stored = relayed.keys[..taken].iter();
            self.known.extend(stored.map(|key| (*key, Vec::new())));
        }
        self.queue.blame_oversized(batch.frames, &mut receipt);
        Ok(receipt)
    }

    fn admit_whole(
        &mut self,
        txn: &mut Txn<'_>,
        batch: &mut NewEvents<'_>,
        keys: &Keys,
        request: Digest,
    ) -> Result<Receipt> {
        // Whatever the mode is now, and however full the queue: the request has been dealt with.
        if let Some(first) = self.known.get(&request).and_then(|it| store::decode(it)) {
            let count = batch.frames.len();
            return Ok(Receipt {
                duplicates: (0..count).collect(),
                repeats: Some(first),
                ..Receipt::taking(Mode::Open, count)
            });
        }
        let receipt = self.admit_new_events(txn, batch, &keys.events, Vec::new())?;
        if receipt.refusal.is_none() {
            let answer = store::encode(&Acknowledgement::of(batch.frames, &receipt));
            self.new_keys.add_with_answer(request, answer.clone());
            self.known.insert(request, answer);
        }
        Ok(receipt)
    }

    /// `duplicates` are those that are known to be so without `keys`.
    fn admit_new_events(
        &mut self,
        txn: &mut Txn<'_>,
        batch: &mut NewEvents<'_>,
        keys: &[(usize, Digest)],
        mut duplicates: Vec<usize>,
    ) -> Result<Receipt> {
        let mut new = Vec::with_capacity(keys.len());
        self.known.reserve(keys.len());
        for &(n, digest) in keys {
            match self.known.entry(digest) {
                Entry::Occupied(_) => duplicates.push(n),
                Entry::Vacant(unknown) => {
                    unknown.insert(Vec::new());
                    new.push((n, digest));
                }
            }
        }
        duplicates.sort_unstable();
        let receipt = if duplicates.is_empty() {
            self.queue.admit(txn, batch)?
        } else {
            self.admit_without(txn, batch, duplicates)?
        };
        // An event that was refused or discarded is not here, so it must be able to come again.
        let mut stored = Vec::with_capacity(new.len());
        for (n, digest) in new {
            if n < receipt.taken && receipt.mode != Mode::Discard {
                stored.push(digest);
            } else {
                self.known.remove(&digest);
            }
        }
        self.new_keys.add(&stored);
        Ok(receipt)
    }

    /// `duplicates` are in order. The receipt is for the whole batch.
    fn admit_without(
        &self,
        txn: &mut Txn<'_>,
        batch: &NewEvents<'_>,
        mut duplicates: Vec<usize>,
    ) -> Result<Receipt> {
        let all = 0..batch.frames.len();
        let others: Vec<usize> = all
            .filter(|n| duplicates.binary_search(n).is_err())
            .collect();
        let mut rest = NewEvents {
            frames: &mut batch.frames.select(&others),
            ..*batch
        };
        let receipt = self.queue.admit(txn, &mut rest)?;
        let taken = match receipt.refusal {
            None => batch.frames.len(),
            Some(_) => others[..receipt.taken].last().map_or(0, |last| last + 1),
        };
        // The rest of that input's events are duplicates.
        let origins = batch.frames.origins.as_ref();
        let taken = origins.map_or(taken, |origins| origins.round_up(taken));
        duplicates.retain(|n| *n < taken);
        Ok(Receipt {
            taken,
            duplicates,
            ..receipt
        })
    }
}
