//! Taking a source's turn, and finishing the hand-over of a process that was killed in its own.

use super::offer::{Cargo, Ends, Offer, Takers};
use super::settler::Settler;
use super::upgrade;
use crate::error::Result;
use crate::event::Lane;
use crate::queue::waiting::Outgoing;
use crate::queue::{Disposition, Queue, Settlement};
use crate::store::{Lock, Owner, Pos, State, Stored};

/// About this much is read before it is committed.
const PIECE_BYTES: u64 = 2 << 20;

impl Queue {
    /// While the lock is kept, no event of this queue is on its way to another.
    pub(in crate::queue) fn take_turn(&self) -> Result<Lock> {
        let turn = self.store.begin_hand_over()?;
        let Some(state) = self.store.read_state()? else {
            return Ok(turn);
        };
        for cargo in [Cargo::Copies, Cargo::Letters] {
            if state.record(cargo.owner()).is_some() {
                self.finish_hand_over(cargo)?;
            }
        }
        Ok(turn)
    }

    /// For the forwarder, which need not wait for a `dlq move`. Returns the state, which was `state` before.
    pub(in crate::queue) fn finish_copying(&self, state: State) -> Result<State> {
        if state.record(Owner::Offer).is_none() {
            return Ok(state);
        }
        drop(self.take_turn()?);
        self.snapshot()
    }

    fn finish_hand_over(&self, cargo: Cargo) -> Result<()> {
        let mut settler = Settler::new(self, self.store.update(|_| ())?);
        let state = settler.state.clone();
        let (ends, takers) = match Offer::open_in(&state, cargo) {
            Some((offer, ends)) => (ends, self.read_receipts(&offer)?),
            None => upgrade::read_version_2(self, &state, cargo)?,
        };
        if let Some(takers) = takers {
            match cargo {
                Cargo::Copies => settler.record_copies(&state, ends, &takers)?,
                Cargo::Letters => settler.remove_taken_letters(&state, &takers)?,
            }
        }
        self.store.update(|state| cargo.close_offer(state))?;
        Ok(())
    }

    /// `None` if nothing was taken.
    fn read_receipts(&self, offer: &Offer) -> Result<Option<Takers<'static>>> {
        let mut names = Vec::from_iter(self.spool.queue_names()?);
        names.retain(|name| offer.may_be_for(name));
        let mut receipts = Vec::new();
        for target in self.spool.queues(&names) {
            let target = target?;
            let taken = offer.taken_by(&target, self.name())?;
            if !taken.is_empty() {
                receipts.push((target.name().clone(), taken));
            }
        }
        if receipts.is_empty() {
            return Ok(None);
        }
        Ok(Some(Box::new(move |stored| {
            let arrival = &stored.event.arrival;
            let receipts = receipts.iter();
            let takers = receipts.filter(|(_, taken)| taken.binary_search(arrival).is_ok());
            takers.map(|(name, _)| name.clone()).collect()
        })))
    }
}

impl Settler<'_> {
    /// Whether every target has an event is for the next pass to say, since only a forwarder knows the conditions.
    fn record_copies(&mut self, state: &State, ends: Ends, takers: &Takers<'_>) -> Result<()> {
        for (lane, end) in [Lane::Retry, Lane::Pending].into_iter().zip(ends) {
            // A pending event that nobody took goes along, or a later one would pass it.
            let is_moved = |stored: &Stored| lane == Lane::Pending || !takers(stored).is_empty();
            self.in_pieces(state, lane, end, is_moved, |settler, events| {
                let settlements = events.into_iter().map(|stored| {
                    let meta = stored.event.meta.with_copies_in(takers(&stored).iter());
                    Settlement {
                        disposition: Disposition::waiting_as(meta),
                        event: Outgoing::alone(stored),
                    }
                });
                settler.settle(settlements.collect(), false, &mut drop)
            })?;
        }
        Ok(())
    }

    fn remove_taken_letters(&mut self, state: &State, takers: &Takers<'_>) -> Result<()> {
        let end = state.lane(Lane::Dead).end;
        let is_taken = |letter: &Stored| !takers(letter).is_empty();
        self.in_pieces(state, Lane::Dead, end, is_taken, |settler, letters| {
            // A move has one target.
            match letters.iter().flat_map(takers).next() {
                Some(target) => settler.remove_moved(&letters, &target, false),
                None => Ok(()),
            }
        })
    }

    fn in_pieces(
        &mut self,
        state: &State,
        lane: Lane,
        end: Pos,
        is_wanted: impl Fn(&Stored) -> bool,
        mut commit: impl FnMut(&mut Self, Vec<Stored>) -> Result<()>,
    ) -> Result<()> {
        let mut scanner = self.source.store.scan(lane, state)?;
        scanner.seek(state.lane(lane).start, end);
        let mut piece = Vec::new();
        let mut bytes = 0;
        while let Some(item) = scanner.next_stored()? {
            // Damage is for whoever next reads the lane to report and mend.
            let Some(stored) = item.ok().filter(&is_wanted) else {
                continue;
            };
            bytes += stored.bytes();
            piece.push(stored);
            if bytes >= PIECE_BYTES {
                commit(self, std::mem::take(&mut piece))?;
                bytes = 0;
            }
        }
        commit(self, piece)
    }
}
