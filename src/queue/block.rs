//! Which dead letter holds up a sequential queue.

use super::Queue;
use crate::error::Result;
use crate::event::{Id, Lane, Meta, Reason, Time};
use crate::store::{Pos, Span, State};

/// The id of a dead letter, and the time of its death.
type Blocker = (Id, Time);

impl Queue {
    /// `None` unless this dead letter is of a kind that blocks.
    pub(super) fn as_blocker(meta: &Meta) -> Option<Blocker> {
        let fault = meta.error.as_ref()?;
        if !fault.reason.blocks() || meta.periodic {
            return None;
        }
        Some((meta.id, fault.at))
    }

    /// Names the oldest letter that blocks the queue in its state, if the state names none, and counts the blocked keys.
    pub fn find_blocker(&self) -> Result<State> {
        let state = self.find_blocker_from(&mut Pos::default())?;
        self.recount_blocked_keys(&state)?;
        Ok(state)
    }

    /// The same, where letters that died before `cutoff` have expired and no longer block.
    ///
    /// No letter before `from` blocks. It is moved on, so that the next call reads less.
    pub(super) fn update_blocker(&self, cutoff: Time, from: &mut Pos) -> Result<State> {
        loop {
            let state = self.find_blocker_from(from)?;
            let has_expired = state.blocked_by.is_some_and(|(_, died)| died < cutoff);
            // `expire_after` has been raised, or the clock set back.
            let may_block_again = cutoff < state.blocks_since;
            if !has_expired && !may_block_again {
                return Ok(state);
            }
            if may_block_again {
                *from = Pos::default();
            }
            self.store.update(|state| {
                state.blocks_since = cutoff;
                state.blocked_by.take_if(|(_, died)| *died < cutoff);
            })?;
        }
    }

    fn find_blocker_from(&self, from: &mut Pos) -> Result<State> {
        loop {
            let state = self.store.snapshot()?;
            let dead = state.lane(Lane::Dead);
            let has_candidates = dead.tally.count(Reason::blocks) > 0;
            if !state.sequential || state.blocked_by.is_some() || !has_candidates {
                return Ok(state);
            }
            // The end moves back only when a lost state is rebuilt.
            if *from > dead.end {
                *from = Pos::default();
            }
            let Some((span, blocker)) = self.first_blocker(&state, *from)? else {
                *from = dead.end;
                // A letter that was edited just now has moved past the end of the scan.
                if self.store.snapshot()?.lane(Lane::Dead).end == dead.end {
                    return Ok(state);
                }
                continue;
            };
            *from = span.start();
            self.store.transact(|txn| {
                let mut live = vec![span];
                txn.retain_live(&mut live, |span| *span)?;
                if !live.is_empty() {
                    txn.state.blocked_by.get_or_insert(blocker);
                }
                Ok(())
            })?;
        }
    }

    fn first_blocker(&self, state: &State, from: Pos) -> Result<Option<(Span, Blocker)>> {
        let mut scanner = self.store.scan(Lane::Dead, state)?;
        scanner.seek(from, state.lane(Lane::Dead).end);
        while let Some(item) = scanner.next()? {
            if let Ok(frame) = item
                && let Ok(meta) = frame.meta()
                && let Some((id, died)) = Self::as_blocker(&meta)
                && died >= state.blocks_since
            {
                return Ok(Some((frame.span, (id, died))));
            }
        }
        Ok(None)
    }
}
