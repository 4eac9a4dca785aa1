//! Giving one target as much of a chunk as it has room for.

use std::sync::Arc;
use std::time::Duration;

use crate::config::{QueueName, WhenFull};
use crate::error::{Error, Kind, Result};
use crate::event::{Lane, Mode};
use crate::queue::handover::{HandOver, Parcel};
use crate::queue::{Queue, Receipt};
use crate::store::{Frames, State};

/// How long a locked target may keep the others waiting.
const SHORT_LOCK_WAIT: Duration = Duration::from_millis(250);
/// On a full disk, a target is given this much of the reserve at a time.
const RESERVE_PARCEL_BYTES: usize = 256 << 10;

/// How a pass treats a target that takes nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    /// It is about to have its turn to send, and may make room however its last turn went.
    Hopeful,
    /// It sends whenever it can, and may be about to make room unless it is known to be stuck.
    Watchful,
    /// It has made no room though it had the time.
    Spent,
    /// The same, and the run ends unless it takes the events now. So its lock is waited for.
    LastTry,
}

/// A target that is given no more in this pass.
pub struct ShutTarget {
    pub name: QueueName,
    pub error: Error,
    /// Whether it is only full or busy, and nothing is known to keep it from being emptied.
    pub may_open_soon: bool,
    /// How many events have ever left it. While this grows, it is being emptied.
    pub departures: u64,
}

/// What became of the events that were owed to a target, by their numbers in the chunk.
#[derive(Default)]
pub(super) struct Taken {
    pub given: Vec<usize>,
    pub too_large: Vec<usize>,
}

pub(super) struct Recipient<'a> {
    source: &'a Queue,
    name: &'a QueueName,
    patience: Patience,
    pub shut: Option<ShutTarget>,
}

/// Whether the queue is known not to be making room for more.
fn is_stuck(queue: &Queue, state: &State) -> bool {
    !queue.settings.has_destination() || state.paused || state.storing || state.blocked_by.is_some()
}

impl<'a> Recipient<'a> {
    pub fn new(source: &'a Queue, name: &'a QueueName, patience: Patience) -> Self {
        Self {
            source,
            name,
            patience,
            shut: None,
        }
    }

    /// The target is opened for each use, since there may be more targets than descriptors.
    fn open(&self) -> Result<(Queue, State)> {
        // A target that does not exist yet is created even on a full disk, which it will help to empty.
        let spool = &self.source.spool;
        let mut queue = (self.source.store).using_reserve(|| spool.ensure_queue(self.name))?;
        if self.patience != Patience::LastTry {
            let wait = SHORT_LOCK_WAIT.min(queue.spool.lock_timeout);
            queue.store = queue.store.with_lock_timeout(wait);
        }
        let state = queue.snapshot()?;
        // The source can keep events for a target that is being emptied, so that one need drop nothing.
        let may_drop = match self.patience {
            Patience::Hopeful => !queue.settings.has_destination(),
            Patience::Watchful => is_stuck(&queue, &state),
            // Its keys may be held up.
            _ => is_stuck(&queue, &state) || queue.settings.policy.keeps_order(),
        };
        if !may_drop {
            Arc::make_mut(&mut queue.settings).storage.when_full = WhenFull::Refuse;
        }
        Ok((queue, state))
    }

    /// Finds out whether the target would refuse an event of this size, so that no offer is made for it.
    pub fn probe(&mut self, bytes: u64) {
        let probe = || {
            let (queue, state) = self.open()?;
            let storage = &queue.settings.storage;
            let is_too_large = storage.max_bytes.is_some_and(|max| bytes > max);
            let may_fit = storage.compress || queue.room(&state) >= bytes;
            match state.mode {
                Mode::Reject => Err(queue.closed_error(None)),
                Mode::Open | Mode::Defer if !may_fit && !is_too_large => Err(queue.full_error()),
                _ => queue.store.begin().map(drop),
            }
        };
        if let Err(error) = probe() {
            self.shut(error);
        }
    }

    fn shut(&mut self, error: Error) {
        let opened = self.open().ok();
        let is_passing = matches!(error.kind, Kind::QueueFull | Kind::DiskFull | Kind::Busy);
        let totals = opened.as_ref().map(|(_, state)| &state.totals);
        self.shut = Some(ShutTarget {
            name: self.name.clone(),
            error,
            departures: totals.map_or(0, |totals| totals.delivered + totals.purged),
            may_open_soon: is_passing && opened.is_some_and(|(it, state)| !is_stuck(&it, &state)),
        });
    }

    /// `frames` are the events with the numbers `owed`. It fails only if what the target took cannot be learnt.
    pub fn give(
        &mut self,
        hand_over: &HandOver<'_>,
        frames: &mut Frames,
        mut owed: Vec<usize>,
        arrival_of: impl Fn(usize) -> u64,
    ) -> Result<Taken> {
        let mut taken = Taken::default();
        let (queue, state) = match self.open() {
            Ok(opened) => opened,
            Err(error) => {
                self.shut(error);
                return Ok(taken);
            }
        };
        if let Some(max) = queue
            .settings
            .storage
            .max_bytes
            .filter(|_| state.mode != Mode::Discard)
        {
            queue.store.prepare(frames);
            let (fitting, too_large): (Vec<usize>, Vec<usize>) =
                (0..owed.len()).partition(|n| frames.bytes_of(*n) <= max);
            if !too_large.is_empty() {
                *frames = frames.select(&fitting);
                taken.too_large = too_large.iter().map(|n| owed[*n]).collect();
                owed = fitting.iter().map(|n| owed[*n]).collect();
            }
        }
        let arrivals: Vec<u64> = owed.iter().map(|n| arrival_of(*n)).collect();
        let (count, refusal) = match store(hand_over, &queue, frames, &arrivals) {
            Ok(receipt) => {
                warn_of_drops(&queue, receipt.dropped);
                (receipt.taken, receipt.refusal)
            }
            Err(error) => (hand_over.taken_by(&queue)?, Some(error)),
        };
        if let Some(error) = refusal {
            self.shut(error);
        }
        owed.truncate(count);
        taken.given = owed;
        Ok(taken)
    }
}

/// On a full disk, a target that has nothing left to send gets a few events, which it can send to free their space.
fn store(
    hand_over: &HandOver<'_>,
    queue: &Queue,
    frames: &mut Frames,
    arrivals: &[u64],
) -> Result<Receipt> {
    let give = |frames: &mut Frames, spends_reserve: bool| {
        let parcel = Parcel {
            frames,
            arrivals,
            spends_reserve,
        };
        hand_over.give(queue, parcel)
    };
    let disk_full = match give(frames, false) {
        Err(error) if error.kind == Kind::DiskFull => error,
        outcome => return outcome,
    };
    queue.spool.forget_delivered();
    if queue.snapshot()?.count(Lane::Pending) > 0 || hand_over.taken_by(queue)? > 0 {
        return Err(disk_full);
    }
    let is_few = |count: &usize| frames.start_of(*count) < RESERVE_PARCEL_BYTES;
    frames.truncate((0..frames.len()).take_while(is_few).count());
    frames.forget_arrivals();
    let mut receipt = give(frames, true)?;
    if receipt.taken < arrivals.len() {
        receipt.refusal.get_or_insert(disk_full);
    }
    Ok(receipt)
}

fn warn_of_drops(queue: &Queue, dropped: u64) {
    if dropped > 0 {
        queue.warn(&format!(
            "it is full, and dropped its {dropped} oldest for new copies"
        ));
    }
}
