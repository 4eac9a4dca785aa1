//! Which dead letter holds up a sequential queue.

use super::Queue;
use crate::error::Result;
use crate::event::{Id, Lane, Meta, Reason, Time};
use crate::store::{Span, State};

impl Queue {
    /// The id and time of death of this dead letter, if it is of a kind that blocks.
    pub fn as_blocker(meta: &Meta) -> Option<(Id, Time)> {
        let fault = meta
            .error
            .as_ref()
            .filter(|fault| fault.reason.blocks() && !meta.periodic)?;
        Some((meta.id, fault.at))
    }

    /// Names the oldest letter that blocks the queue in its state, if the state names none. Returns the state.
    pub fn find_blocker(&self) -> Result<State> {
        loop {
            let state = self.store.snapshot()?;
            let has_candidates = state.lane(Lane::Dead).tally.count(Reason::blocks) > 0;
            if !state.sequential || state.blocked_by.is_some() || !has_candidates {
                return Ok(state);
            }
            let Some((span, blocker)) = self.first_blocker(&state)? else {
                // A letter that was edited just now has moved past the end of the scan.
                if self.store.snapshot()?.lane(Lane::Dead).end == state.lane(Lane::Dead).end {
                    return Ok(state);
                }
                continue;
            };
            self.store.change(|txn| {
                let mut live = vec![span];
                txn.retain_live(&mut live, |span| *span)?;
                txn.state.blocked_by = txn.state.blocked_by.or(live.first().map(|_| blocker));
                Ok(())
            })?;
        }
    }

    fn first_blocker(&self, state: &State) -> Result<Option<(Span, (Id, Time))>> {
        let mut scanner = self.store.scan(Lane::Dead, state)?;
        while let Some(item) = scanner.next()? {
            if let Ok((span, meta)) = item.and_then(|frame| Ok((frame.span, frame.meta()?)))
                && let Some(blocker) =
                    Self::as_blocker(&meta).filter(|(_, died)| *died >= state.blocks_since)
            {
                return Ok(Some((span, blocker)));
            }
        }
        Ok(None)
    }
}
