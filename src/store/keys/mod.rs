//! The dedup keys that a queue remembers.
//!
//! The keys lane is the record: its frames hold whole digests, and are committed with their events. The index only says
//! which frames to read. So a fault in the index can never make a new key pass for a known one.

mod index;
mod lost;
mod run;

use std::collections::HashMap;

use bincode::{Decode, Encode};

use super::{Frames, Scanner, Span, Store, Txn, codec};
use crate::error::Result;
use crate::event::{Format, Labels, Lane, Meta, Time};

/// The SHA-256 of a key.
pub type Digest = [u8; 32];

/// Confirming a match reads a whole frame, so frames are small.
const DIGESTS_PER_FRAME: usize = 64;
/// How much of the lane one commit forgets at most. It is more than one commit adds.
const MAX_FORGOTTEN_BYTES: u64 = 16 << 20;

/// In place of an answer: the frames before this one no longer count for these keys.
const WITHDRAWN: [u8; 1] = [0xFF];

/// The payload of a frame in the keys lane.
#[derive(Encode, Decode)]
struct Payload {
    digests: Vec<Digest>,
    /// What to give back with a match. It is empty for the keys of events.
    answer: Vec<u8>,
}

struct KeyFrame {
    span: Span,
    accepted_at: Time,
    payload: Payload,
}

impl Store {
    /// Those of `digests` that were accepted after `cutoff`, each with its answer. Call it before the transaction adds
    /// any keys.
    pub fn find_keys(
        &self,
        txn: &mut Txn<'_>,
        digests: &[Digest],
        cutoff: Time,
    ) -> Result<HashMap<Digest, Vec<u8>>> {
        let mut found = HashMap::new();
        if txn.state.count(Lane::Keys) == 0 {
            index::disown(&mut txn.state);
            return Ok(found);
        }
        lost::look_for_segments(self, &mut txn.state)?;
        let mut candidates = index::candidates(self, &mut txn.state, digests)?;
        candidates.sort_unstable();
        let mut scanner = self.scan(Lane::Keys, &txn.state)?;
        for group in candidates.chunk_by(|a, b| a.frame == b.frame) {
            let start = group[0].frame;
            scanner.seek(start, start.next_byte());
            let frame = self.next_key_frame(&mut scanner)?;
            let Some(frame) = frame.filter(|frame| frame.accepted_at > cutoff) else {
                continue;
            };
            for candidate in group {
                let digest = digests[candidate.digest];
                if !frame.payload.digests.contains(&digest) {
                    continue;
                }
                if frame.payload.answer == WITHDRAWN {
                    found.remove(&digest);
                } else {
                    found.insert(digest, frame.payload.answer.clone());
                }
            }
        }
        Ok(found)
    }

    /// Removes the oldest keys, if they were accepted at `cutoff` or before.
    pub fn forget_keys(&self, txn: &mut Txn<'_>, cutoff: Time) -> Result<()> {
        if txn.state.count(Lane::Keys) == 0 {
            return Ok(());
        }
        let mut scanner = self.scan(Lane::Keys, &txn.state)?;
        let end = txn.state.lane(Lane::Keys).end;
        let first = self.pass_frames_ahead(txn, Lane::Keys, |meta| meta.enqueued_at)?;
        scanner.seek(first, end);
        let mut bytes = 0;
        while bytes < MAX_FORGOTTEN_BYTES
            && txn.has_room()
            && let Some(frame) = self.next_key_frame(&mut scanner)?
            && frame.accepted_at <= cutoff
        {
            let lane = txn.state.lane_mut(Lane::Keys);
            lane.tally.remove(frame.span.bytes(), None);
            txn.remove_bytes(frame.span, false);
            bytes += frame.span.bytes();
        }
        if txn.state.count(Lane::Keys) == 0 {
            index::remove(self)?;
        }
        Ok(())
    }

    /// Damage is reported and passed over. Its keys are forgotten, which can let a duplicate in but loses no event.
    fn next_key_frame(&self, scanner: &mut Scanner) -> Result<Option<KeyFrame>> {
        while let Some(item) = scanner.next()? {
            let problem = match item.and_then(|frame| Ok((frame, frame.meta()?))) {
                Ok((frame, meta)) => match codec::decode(frame.payload) {
                    Some(payload) => {
                        return Ok(Some(KeyFrame {
                            span: frame.span,
                            accepted_at: meta.enqueued_at,
                            payload,
                        }));
                    }
                    None => format!(
                        "{} has keys that are unreadable",
                        self.folder.path().display()
                    ),
                },
                Err(damage) => damage.to_string(),
            };
            self.report_damage(&format!("{problem}; the dedup keys there are forgotten"));
        }
        Ok(None)
    }
}

/// Keys that are ready to be appended to the keys lane.
pub struct NewKeys {
    frames: Frames,
    meta: Meta,
}

impl NewKeys {
    pub fn accepted_at(time: Time) -> Self {
        let mut meta = Meta::new(Format::Raw, Labels::new());
        meta.enqueued_at = time;
        Self {
            frames: Frames::default(),
            meta,
        }
    }

    pub fn add(&mut self, digests: &[Digest]) {
        for part in digests.chunks(DIGESTS_PER_FRAME) {
            self.push(part.to_vec(), Vec::new());
        }
    }

    /// Lets events with these keys in again.
    pub fn withdraw(&mut self, digests: &[Digest]) {
        for part in digests.chunks(DIGESTS_PER_FRAME) {
            self.push(part.to_vec(), WITHDRAWN.to_vec());
        }
    }

    pub fn add_with_answer(&mut self, digest: Digest, answer: Vec<u8>) {
        self.push(vec![digest], answer);
    }

    fn push(&mut self, digests: Vec<Digest>, answer: Vec<u8>) {
        // With an arrival number of its own, the frame does not use up one of the events'.
        let arrival = 1;
        let payload = codec::encode(&Payload { digests, answer });
        self.frames.push(arrival, &self.meta, &payload);
    }

    pub fn append(mut self, txn: &mut Txn<'_>) -> Result<()> {
        txn.append_all(Lane::Keys, &mut self.frames)
    }
}
