//! What a queue remembers of the spools that send to it.
//!
//! Keys are forgotten after `dedup_window`, but a request that went unanswered is sent again however long the outage
//! was. That is always the last request of its slot. So the keys of each slot's last request are also a bookmark, and
//! they become new again when a sender returns after a long time.

use std::collections::BTreeMap;

use super::{Bookmark, BookmarkOwner, Queue};
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::event::relay::Sender;
use crate::event::{Id, Time};
use crate::store::{Digest, State, Txn};
use crate::sys::process;

/// The rest of a relayed event's digest is zeros, which halves these bookmarks.
pub(super) const KEY_BYTES: usize = 16;
/// Past this, the oldest are forgotten. All of a queue's bookmarks have to fit in a file of 4 MiB.
const MAX_BOOKMARK_BYTES: usize = 2 << 20;
/// What a bookmark counts for besides its keys, which bounds their number.
const OVERHEAD_BYTES: usize = 256;

/// What a queue calls itself when it sends to another spool. Two that share it lose only the memory of long outages.
pub fn sender_id(settings: &Settings) -> Id {
    let file = std::path::absolute(settings.file()).unwrap_or_default();
    let (host, queue) = (process::host_name(), &settings.queue);
    Id::derived_from(format!("{host}\n{}\n{queue}", file.display()).as_bytes())
}

/// The last requests that one commit looks at or changes.
#[derive(Default)]
pub(super) struct LastRequests {
    /// Of the commit's senders: the keys of each recent request.
    recent: BTreeMap<Sender, Vec<Digest>>,
    /// The time and the size of every bookmark that stays.
    sizes: BTreeMap<Sender, (Time, usize)>,
    /// The bookmarks to remove, unless they are written anew.
    forgotten: Vec<Vec<u8>>,
    /// The keys that the queue has of the requests in this commit.
    present: BTreeMap<Sender, Vec<Digest>>,
}

impl Queue {
    /// Also returns the keys of these senders' requests that are halfway to being forgotten, or past it.
    pub(super) fn last_requests(
        &self,
        state: &State,
        senders: &[Id],
    ) -> Result<(LastRequests, Vec<Digest>)> {
        let mut requests = LastRequests::default();
        let mut fading = Vec::new();
        if senders.is_empty() {
            return Ok((requests, fading));
        }
        let halfway = self.now().minus(self.settings.storage.dedup_window / 2);
        self.visit_bookmarks(state, BookmarkOwner::Sender, |key, value| {
            let (Some(sender), Some((at, keys))) = (sender_of(key), value.split_first_chunk())
            else {
                return;
            };
            let at = Time(u64::from_le_bytes(*at));
            if senders.contains(&sender.queue) {
                if at <= halfway {
                    fading.extend(digests_in(keys));
                    requests.forgotten.push(key.to_vec());
                    return;
                }
                requests.recent.insert(sender, digests_in(keys).collect());
            }
            requests.sizes.insert(sender, (at, value.len()));
        })?;
        Ok((requests, fading))
    }

    /// Refuses an event that this queue is itself sending. It would go round once, and then be dropped as a resend.
    pub(super) fn refuse_own_event(&self, state: &State, sender: Sender, id: Id) -> Result<()> {
        if state.flights.is_empty() || sender.queue != sender_id(&self.settings) {
            return Ok(());
        }
        for span in state.flights.iter().flat_map(|flight| &flight.spans) {
            let mut scanner = self.store.scan(span.lane, state)?;
            scanner.seek(span.start(), span.end());
            while let Some(item) = scanner.next()? {
                let meta = item.and_then(|frame| frame.meta());
                if meta.is_ok_and(|meta| meta.id == id) {
                    let message = format!("the queue {} sends to itself", self.name());
                    return Err(Error::usage(message).in_file(self.settings.file()));
                }
            }
        }
        Ok(())
    }
}

impl LastRequests {
    /// Notes that the queue has these events of the sender's request, from now or from before.
    pub fn note(&mut self, sender: Sender, keys: impl Iterator<Item = Digest>) {
        self.present.entry(sender).or_default().extend(keys);
    }

    /// Writes the bookmarks, and returns the keys that are to be remembered from now.
    pub fn write(mut self, queue: &Queue, txn: &mut Txn<'_>, now: Time) -> Result<Vec<Digest>> {
        let removed = |key| Bookmark { key, value: None };
        let mut bookmarks: Vec<Bookmark> = self.forgotten.into_iter().map(removed).collect();
        let mut renewed = Vec::new();
        for (sender, keys) in self.present {
            // A request that a full queue keeps refusing writes nothing.
            if keys.is_empty() || self.recent.get(&sender) == Some(&keys) {
                continue;
            }
            let mut value = now.0.to_le_bytes().to_vec();
            value.extend(keys.iter().flat_map(|digest| &digest[..KEY_BYTES]));
            self.sizes.insert(sender, (now, value.len()));
            bookmarks.push(Bookmark {
                key: key_of(sender),
                value: Some(value),
            });
            renewed.extend(keys);
        }
        bookmarks.extend(oldest_past_limit(&self.sizes).into_iter().map(removed));
        queue.set_bookmarks(txn, BookmarkOwner::Sender, bookmarks)?;
        Ok(renewed)
    }
}

fn key_of(sender: Sender) -> Vec<u8> {
    [&sender.queue.0[..], &sender.slot.to_le_bytes()].concat()
}

fn sender_of(key: &[u8]) -> Option<Sender> {
    let (queue, slot) = key.split_first_chunk()?;
    Some(Sender {
        queue: Id(*queue),
        slot: u16::from_le_bytes(slot.try_into().ok()?),
    })
}

fn digests_in(keys: &[u8]) -> impl Iterator<Item = Digest> {
    keys.chunks_exact(KEY_BYTES).map(|key| {
        let mut digest = Digest::default();
        digest[..KEY_BYTES].copy_from_slice(key);
        digest
    })
}

/// The keys of the bookmarks that there is no room for, given each one's time and size.
fn oldest_past_limit(sizes: &BTreeMap<Sender, (Time, usize)>) -> Vec<Vec<u8>> {
    let bookmarks = sizes.iter();
    let bookmarks = bookmarks.map(|(sender, (at, bytes))| (*at, *sender, bytes + OVERHEAD_BYTES));
    let mut bookmarks: Vec<_> = bookmarks.collect();
    let mut bytes: usize = bookmarks.iter().map(|(_, _, bytes)| bytes).sum();
    let mut keys = Vec::new();
    if bytes > MAX_BOOKMARK_BYTES {
        bookmarks.sort_unstable();
    }
    for (_, sender, size) in bookmarks {
        if bytes <= MAX_BOOKMARK_BYTES {
            break;
        }
        bytes -= size;
        keys.push(key_of(sender));
    }
    keys
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_as_many_of_the_oldest_are_forgotten_as_bring_the_rest_within_the_limit() {
        let sender = |slot| Sender {
            queue: Id([1; 16]),
            slot,
        };
        let bookmark = |slot: u16| {
            (
                sender(slot),
                (Time(9 - u64::from(slot)), MAX_BOOKMARK_BYTES / 3),
            )
        };
        assert!(oldest_past_limit(&[1, 2].map(bookmark).into()).is_empty());
        let forgotten = oldest_past_limit(&[1, 2, 3, 4].map(bookmark).into());
        assert_eq!(forgotten, [4, 3].map(sender).map(key_of));
    }
}
