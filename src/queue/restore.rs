//! Storing dead letters under the ids that they had, unless the queue has those already.

use super::{Frames, IdSet, NewEvents, Queue, Receipt};
use crate::error::Result;
use crate::event::{Event, Lane};
use crate::store::{Pos, State};

/// A run of commits that adds no id twice, whatever other processes move or restore meanwhile.
///
/// The lanes are first searched without the lock. Whatever arrives or moves after that is appended
/// to some lane, so each commit has only the new end of each lane to search.
pub struct Restore<'a> {
    queue: &'a Queue,
    /// The ids to be stored. Those that are found are in the queue.
    ids: IdSet,
    searched_to: [Pos; Lane::ALL.len()],
}

impl<'a> Restore<'a> {
    /// `progress` is told the size of each event that is read.
    pub fn begin(queue: &'a Queue, ids: IdSet, progress: &mut dyn FnMut(u64)) -> Result<Self> {
        let mut restore = Self {
            queue,
            ids,
            searched_to: Default::default(),
        };
        // The empty transaction finishes any recovery, so that what is found is durable.
        restore.search(&queue.store.update(|_| ())?, progress)?;
        Ok(restore)
    }

    /// Commits those of `letters` that the queue lacks. Their ids must differ, and be among those
    /// given to [`begin`](Self::begin).
    pub fn store(&mut self, letters: &[Event]) -> Result<Receipt> {
        let queue = self.queue;
        let txn = queue.store.begin()?;
        self.search(&txn.state, &mut drop)?;
        let mut frames = Frames::default();
        for letter in letters {
            if !self.ids.is_found(letter.meta.id) {
                frames.push(0, &letter.meta, &letter.payload);
            }
        }
        let events = NewEvents {
            frames: &mut frames,
            source: None,
            is_indivisible: false,
            obeys_mode: false,
        };
        let dead_searched_to = &mut self.searched_to[Lane::Dead as usize];
        let mut receipts = queue.accept_in(txn, &mut [events], &[], |txn, _| {
            *dead_searched_to = txn.state.lane(Lane::Dead).end;
            Ok(())
        })?;
        Ok(receipts.remove(0))
    }

    fn search(&mut self, state: &State, progress: &mut dyn FnMut(u64)) -> Result<()> {
        let store = &self.queue.store;
        for (lane, searched_to) in Lane::ALL.into_iter().zip(&mut self.searched_to) {
            let (start, end) = (state.lane(lane).start, state.lane(lane).end);
            if *searched_to == end {
                continue;
            }
            let mut scanner = store.scan(lane, state)?;
            // The end moves back only when a lost state is rebuilt.
            if (start..end).contains(searched_to) {
                scanner.seek(*searched_to, end);
            }
            while let Some(item) = scanner.next()? {
                let id = item.and_then(|frame| {
                    progress(frame.span.bytes());
                    frame.id_and_format()
                });
                match id {
                    Ok((id, _)) => {
                        self.ids.mark_found(id);
                    }
                    Err(damage) => store.report_damage(&damage.to_string()),
                }
            }
            *searched_to = end;
        }
        Ok(())
    }
}
