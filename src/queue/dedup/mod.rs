//! Dropping the events and the requests that a queue has accepted before.
//!
//! Keys are worked out before the write lock is taken. Under it they are looked up, and those of the events that the
//! queue takes go into the same commit as the events.

mod keys;

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};

pub(super) use self::keys::Keys;
pub use self::keys::{RequestKey, refuse_key_of_labels};

use self::keys::Relayed;
use super::senders::LastRequests;
use super::{Acknowledgement, NewEvents, Queue, Receipt};
use crate::error::{Error, Result};
use crate::event::Mode;
use crate::event::relay::Sender;
use crate::store::{self, Digest, NewKeys, Txn};

impl Queue {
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
