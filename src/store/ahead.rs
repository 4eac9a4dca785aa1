//! Frames that were stored under a clock that was ahead, in a lane that is given up from its front by age.
//!
//! At the front they would keep everything behind them. So they go to the end, and keep their times.

use std::time::Duration;

use super::{Frames, Pos, Store, Txn};
use crate::error::Result;
use crate::event::{Lane, Meta, Time};

/// A frame that is less far ahead holds the others up only for that long.
const TOLERANCE: Duration = Duration::from_secs(60);
/// About how much one commit moves.
const MAX_MOVED_BYTES: u64 = 16 << 20;

impl Store {
    pub fn is_ahead(&self, time: Time) -> bool {
        time > self.now().plus(TOLERANCE)
    }

    /// Moves the frames at the lane's front that are ahead to its end. Returns where the others begin.
    pub fn pass_frames_ahead(
        &self,
        txn: &mut Txn<'_>,
        lane: Lane,
        time_of: fn(&Meta) -> Time,
    ) -> Result<Pos> {
        let start = txn.state.lane(lane).start;
        let mut scanner = self.scan(lane, &txn.state)?;
        let mut ahead = Vec::new();
        let mut bytes = 0;
        while bytes < MAX_MOVED_BYTES {
            let Some(item) = scanner.next_stored()? else {
                // Nothing lies behind them.
                return Ok(start);
            };
            match item {
                Ok(stored) if self.is_ahead(time_of(&stored.event.meta)) => {
                    bytes += stored.bytes();
                    ahead.push(stored);
                }
                _ => break,
            }
        }
        // The reserve is for emptying the queue. This must not use it up.
        if ahead.is_empty() || txn.restore_reserve().is_err() {
            return Ok(start);
        }
        let mut frames = Frames::default();
        let mut rest = start;
        for stored in &ahead {
            if !txn.has_room() {
                break;
            }
            let event = &stored.event;
            frames.push(event.arrival, &event.meta, &event.payload);
            txn.remove(stored, true);
            rest = stored.span.end();
        }
        txn.append_all(lane, &mut frames)?;
        Ok(rest)
    }
}
