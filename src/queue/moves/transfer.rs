//! Moving dead letters to another queue, exactly once.
//!
//! The source first commits an intent, with a random number. Then, under the source's lock, the target commits the
//! letters with a bookmark that has that number and says where they lay. The source then removes them. If it dies before
//! that, whoever next changes its dead letters finds the intent, and removes what the bookmark names.

use bincode::{Decode, Encode};

use crate::error::{Error, Result};
use crate::event::{Lane, Meta};
use crate::queue::{Bookmark, Frames, NewEvents, Queue, Reader};
use crate::store::{self, Owner, Span, State, Stored, Txn};

const VERSION: u8 = 1;
/// As many runs of adjacent letters as fit in a bookmark.
const MAX_RUNS: usize = 80;

#[derive(Encode, Decode)]
struct Intent {
    target: String,
    number: u64,
}

impl Intent {
    fn of(state: &State) -> Option<Self> {
        state.decode_record(Owner::Move, VERSION)
    }

    fn record(target: &Queue, state: &mut State) {
        let intent = Self {
            target: target.name().to_string(),
            number: fastrand::u64(..),
        };
        state.encode_record(Owner::Move, VERSION, Some(&intent));
    }
}

impl Queue {
    /// Removes the letters that an interrupted move left in both queues. If it returns true, it has
    /// done so, and the transaction must do nothing else.
    pub(super) fn finish_interrupted_move(&self, txn: &mut Txn<'_>) -> Result<bool> {
        let Some(intent) = Intent::of(&txn.state) else {
            return Ok(false);
        };
        let name = intent.target.parse().map_err(Error::failed)?;
        let Some(target) = self.spool.queue(&name)? else {
            return Ok(false);
        };
        let bookmark = target.bookmark(Reader::Move, self.name().as_str().as_bytes())?;
        let taken: Option<(u8, u64, Vec<Span>)> = bookmark.as_deref().and_then(store::decode);
        let Some((_, _, spans)) = taken.filter(|(_, number, _)| *number == intent.number) else {
            return Ok(false);
        };
        let mut scanner = self.store.scan(Lane::Dead, &txn.state)?;
        for span in spans {
            scanner.seek(span.start(), span.end());
            while let Some(item) = scanner.next_stored()? {
                if let Ok(letter) = item {
                    remove_for_good(&letter, txn);
                }
            }
        }
        txn.state.set_record(Owner::Move, None);
        Ok(true)
    }

    /// Finishes any move that was interrupted, and forgets the intent. Returns the state.
    pub(in crate::queue) fn settle_move(&self) -> Result<State> {
        let ((), state) = self.store.transact(|txn| {
            self.finish_interrupted_move(txn)?;
            txn.state.set_record(Owner::Move, None);
            Ok(())
        })?;
        Ok(state)
    }

    /// Gives `target` the first few of these live letters, and removes them here. Returns their
    /// metadata. There are none if the intent has to be committed first.
    pub(super) fn move_letters(
        &self,
        txn: &mut Txn<'_>,
        letters: &[Stored],
        target: &Queue,
    ) -> Result<Vec<Meta>> {
        let intent = Intent::of(&txn.state).filter(|it| it.target == target.name().as_str());
        Intent::record(target, &mut txn.state);
        let Some(intent) = intent else {
            return Ok(Vec::new());
        };
        let count = runs(letters).take(MAX_RUNS).map(<[Stored]>::len).sum();
        let mut frames = Frames::default();
        for letter in &letters[..count] {
            frames.push(0, &letter.event.meta, &letter.event.payload);
        }
        let events = NewEvents {
            frames: &mut frames,
            source: None,
            is_indivisible: false,
            obeys_mode: false,
        };
        let next = |taken: usize| {
            let span_of = |run: &[Stored]| Span {
                to: run[run.len() - 1].span.to,
                ..run[0].span
            };
            let spans: Vec<Span> = runs(&letters[..taken]).map(span_of).collect();
            vec![Bookmark {
                key: self.name().as_str().into(),
                value: Some(store::encode(&(VERSION, intent.number, spans))),
            }]
        };
        let receipt = target.accept_with_bookmarks(events, Reader::Move, &[], next)?;
        if let (0, Some(refusal)) = (receipt.taken, receipt.refusal) {
            return Err(refusal);
        }
        let moved = &letters[..receipt.taken];
        for letter in moved {
            remove_for_good(letter, txn);
        }
        Ok(moved.iter().map(|it| it.event.meta.clone()).collect())
    }
}

fn runs(letters: &[Stored]) -> impl Iterator<Item = &[Stored]> {
    letters.chunk_by(|earlier, later| earlier.span.end() == later.span.start())
}

fn remove_for_good(letter: &Stored, txn: &mut Txn<'_>) {
    txn.remove(letter, true);
    txn.state.totals.purged += 1;
    let id = letter.event.meta.id;
    txn.state.blocked_by.take_if(|(blocker, _)| *blocker == id);
}
