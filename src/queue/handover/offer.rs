//! The stored form of an offer, in the source, and of a receipt, in a target.

use bincode::{Decode, Encode};

use crate::config::QueueName;
use crate::error::Result;
use crate::event::Lane;
use crate::queue::{Bookmark, BookmarkOwner, Queue};
use crate::store::{self, Owner, Pos, State, Stored};

const VERSION: u8 = 2;

/// What is handed over.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cargo {
    /// Waiting events, of which the source keeps those that some target still lacks.
    Copies,
    /// Dead letters, which leave the source.
    Letters,
}

impl Cargo {
    pub(super) fn owner(self) -> Owner {
        match self {
            Self::Copies => Owner::Offer,
            Self::Letters => Owner::Move,
        }
    }

    pub fn close_offer(self, state: &mut State) {
        state.set_record(self.owner(), None);
    }
}

/// How far the retry lane and the pending lane are on offer.
pub type Ends = [Pos; 2];

/// Gives the queues that have taken an event.
pub type Takers<'a> = Box<dyn Fn(&Stored) -> Vec<QueueName> + 'a>;

#[derive(Encode, Decode)]
pub struct Offer {
    pub number: u64,
    /// One byte of a hash of each target's name, since the state has no room for any number of names.
    targets: Vec<u8>,
}

fn byte_of(name: &QueueName) -> u8 {
    crc32fast::hash(name.as_str().as_bytes()) as u8
}

impl Offer {
    pub fn to<'a>(targets: impl Iterator<Item = &'a QueueName>) -> Self {
        let mut targets: Vec<u8> = targets.map(byte_of).collect();
        targets.sort_unstable();
        targets.dedup();
        Self {
            number: fastrand::u64(..),
            targets,
        }
    }

    pub fn open_in(state: &State, cargo: Cargo) -> Option<(Self, Ends)> {
        state.decode_record(cargo.owner(), VERSION)
    }

    pub fn store(&self, cargo: Cargo, pending_end: Pos, state: &mut State) {
        let ends: Ends = [state.lane(Lane::Retry).end, pending_end];
        state.encode_record(cargo.owner(), VERSION, Some(&(self, ends)));
    }

    pub fn may_be_for(&self, name: &QueueName) -> bool {
        self.targets.contains(&byte_of(name))
    }

    /// The arrival numbers of the events that `target` has durably taken, in order.
    pub fn taken_by(&self, target: &Queue, source: &QueueName) -> Result<Vec<u64>> {
        let key = source.as_str().as_bytes();
        let taken = |value: Option<Vec<u8>>| match store::decode::<(u8, u64, Runs)>(&value?)? {
            (VERSION, number, runs) if number == self.number => Some(expand(&runs)),
            _ => None,
        };
        // Only a receipt that is there needs the lock, to be made durable. So a locked target that took nothing stops nobody.
        if taken(target.peek_bookmark(BookmarkOwner::HandOver, key)?).is_none() {
            return Ok(Vec::new());
        }
        Ok(taken(target.bookmark(BookmarkOwner::HandOver, key)?).unwrap_or_default())
    }
}

/// Runs of consecutive numbers: how many are left out before each, and its length.
type Runs = Vec<(u64, u64)>;

/// `None` if the target took nothing.
pub fn receipt_for(source: &QueueName, number: u64, arrivals: &[u64]) -> Option<Bookmark> {
    (!arrivals.is_empty()).then(|| Bookmark {
        key: source.as_str().into(),
        value: Some(store::encode(&(VERSION, number, runs_of(arrivals)))),
    })
}

fn runs_of(arrivals: &[u64]) -> Runs {
    let mut arrivals = arrivals.to_vec();
    arrivals.sort_unstable();
    arrivals.dedup();
    let mut runs = Runs::new();
    let mut end = 0;
    for run in arrivals.chunk_by(|earlier, later| earlier + 1 == *later) {
        runs.push((run[0] - end, run.len() as u64));
        end = run[0] + run.len() as u64;
    }
    runs
}

fn expand(runs: &Runs) -> Vec<u64> {
    let mut arrivals = Vec::new();
    let mut end = 0;
    for (left_out, length) in runs {
        let start = end + left_out;
        end = start + length;
        arrivals.extend(start..end);
    }
    arrivals
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_receipt_lists_runs_of_arrival_numbers() {
        let runs = runs_of(&[9, 3, 4, 5, 11, 12]);
        assert_eq!(runs, [(3, 3), (3, 1), (1, 2)]);
        assert_eq!(expand(&runs), [3, 4, 5, 9, 11, 12]);
    }
}
