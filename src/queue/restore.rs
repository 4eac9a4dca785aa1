//! Storing dead letters under the ids that they had, unless the queue has those letters already.

use super::{Frames, NewEvents, Queue, Receipt, Trail};
use crate::error::Result;
use crate::event::{Event, Id, Lane, Meta};
use crate::store::{Pos, State};

/// A run of commits that adds no letter twice, whatever other processes move or restore meanwhile.
///
/// The lanes are first searched without the lock. Whatever arrives or moves after that is appended
/// to some lane, so each commit has only the new end of each lane to search.
pub struct Restore<'a> {
    queue: &'a Queue,
    /// In order of id.
    letters: Vec<Wanted>,
    searched_to: [Pos; Lane::ALL.len()],
}

/// A letter that is to be stored.
struct Wanted {
    id: Id,
    trail: Trail,
    /// Whether the queue has it, as it was then or at any other time.
    is_there: bool,
}

/// Those of `letters` that have this id.
fn with_id(letters: &mut [Wanted], id: Id) -> &mut [Wanted] {
    let start = letters.partition_point(|letter| letter.id < id);
    let count = letters[start..].partition_point(|letter| letter.id == id);
    &mut letters[start..start + count]
}

fn mark_as_there(letters: &mut [Wanted], meta: &Meta) {
    let trail = Trail::of(meta);
    for letter in letters {
        letter.is_there |= trail.continues(&letter.trail) || letter.trail.continues(&trail);
    }
}

impl<'a> Restore<'a> {
    /// `progress` is told the size of each event that is read.
    pub fn begin(
        queue: &'a Queue,
        letters: impl Iterator<Item = (Id, Trail)>,
        progress: &mut dyn FnMut(u64),
    ) -> Result<Self> {
        let wanted = |(id, trail)| Wanted {
            id,
            trail,
            is_there: false,
        };
        let mut letters: Vec<Wanted> = letters.map(wanted).collect();
        letters.sort_unstable_by_key(|letter| letter.id);
        let mut restore = Self {
            queue,
            letters,
            searched_to: Default::default(),
        };
        // The empty transaction finishes any recovery, so that what is found is durable.
        restore.search(&queue.store.update(|_| ())?, progress)?;
        Ok(restore)
    }

    /// Commits those of `letters` that the queue lacks. They must differ, and be among those
    /// given to [`begin`](Self::begin).
    pub fn store(&mut self, letters: &[Event]) -> Result<Receipt> {
        let queue = self.queue;
        let txn = queue.store.begin()?;
        self.search(&txn.state, &mut drop)?;
        let mut frames = Frames::default();
        for letter in letters {
            let trail = Trail::of(&letter.meta);
            let namesakes = with_id(&mut self.letters, letter.meta.id);
            if namesakes.iter().any(|it| it.trail == trail && !it.is_there) {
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
                let outcome = item.and_then(|frame| {
                    progress(frame.span.bytes());
                    let namesakes = with_id(&mut self.letters, frame.id_and_format()?.0);
                    if !namesakes.is_empty() {
                        mark_as_there(namesakes, &frame.meta()?);
                    }
                    Ok(())
                });
                if let Err(damage) = outcome {
                    store.report_damage(&damage.to_string());
                }
            }
            *searched_to = end;
        }
        Ok(())
    }
}
