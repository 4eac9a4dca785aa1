//! Giving events to other queues exactly once, for `copy_to` and `dlq move`.
//!
//! 1. The source commits an offer, which has a random number.
//! 2. Each target commits the events together with a receipt: that number, and which events it took.
//! 3. The source records who has what, and closes the offer.
//!
//! One process at a time has the source's turn, and whoever takes events out of the source takes the turn first. If it
//! finds an offer open, the last one was killed, and it does step 3 from the receipts. No two write locks are ever held.

mod offer;
mod recovery;
mod settler;
mod upgrade;

pub(super) use self::offer::Cargo;
use self::offer::{Offer, receipt_for};
pub(super) use self::settler::Settler;
use super::{BookmarkOwner, NewEvents, Queue, Receipt};
use crate::config::QueueName;
use crate::error::Result;
use crate::store::{Frames, Lock, Pos, Txn};

/// An offer that is about to be committed, or is open.
pub(super) struct HandOver<'a> {
    source: &'a Queue,
    offer: Offer,
    cargo: Cargo,
    _turn: Lock,
    _no_backup: Lock,
}

/// Events for one target.
pub(super) struct Parcel<'a> {
    pub frames: &'a mut Frames,
    /// The number that each has in the source.
    pub arrivals: &'a [u64],
    /// Whether they may use the space that is kept for emptying a full disk.
    pub spends_reserve: bool,
}

impl<'a> HandOver<'a> {
    pub fn begin<'n>(
        source: &'a Queue,
        cargo: Cargo,
        targets: impl Iterator<Item = &'n QueueName>,
    ) -> Result<Self> {
        let spool = &source.spool;
        Ok(Self {
            source,
            offer: Offer::to(targets),
            cargo,
            _no_backup: spool.root.exclude_backups(spool.lock_timeout)?,
            _turn: source.take_turn()?,
        })
    }

    /// Step 1. No pending event that is offered lies beyond `pending_end`.
    pub fn open(&self, txn: &mut Txn<'_>, pending_end: Pos) {
        self.offer.store(self.cargo, pending_end, &mut txn.state);
    }

    /// Step 2. After an error, only [`Self::taken_by`] knows what the target has.
    pub fn give(&self, target: &Queue, parcel: Parcel<'_>) -> Result<Receipt> {
        let mut events = NewEvents {
            frames: parcel.frames,
            source: None,
            is_indivisible: false,
            obeys_mode: self.cargo == Cargo::Copies,
        };
        let keys = target.keys_of(&mut events, None)?;
        target.store.prepare(events.frames);
        let mut txn = target.store.begin()?;
        if parcel.spends_reserve {
            txn.spend_reserve();
        }
        let mut receipts = target.accept_in(txn, &mut [events], &[keys], |txn, receipts| {
            let taken = &parcel.arrivals[..receipts[0].taken];
            let receipt = receipt_for(self.source.name(), self.offer.number, taken);
            target.set_bookmarks(txn, BookmarkOwner::HandOver, Vec::from_iter(receipt))
        })?;
        Ok(receipts.remove(0))
    }

    /// How many events of its parcel the target has durably taken.
    pub fn taken_by(&self, target: &Queue) -> Result<usize> {
        let taken = self.offer.taken_by(target, self.source.name())?;
        Ok(taken.len())
    }
}
