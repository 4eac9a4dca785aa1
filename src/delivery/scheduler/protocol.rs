//! What the scheduler is told, and what it asks for.

use std::collections::HashSet;
use std::time::Duration;

use super::batch::Batch;
use super::witnesses::WitnessPlace;
use crate::error::Error;
use crate::event::Time;
use crate::output::Outcomes;
use crate::queue::waiting::{OrderKey, Outgoing};
use crate::queue::{Flight, Settlement, Span};

#[derive(Clone, Copy, Debug, Default)]
pub struct RunOptions {
    pub follow: bool,
    /// The most events of each queue that the run may settle.
    pub limit: Option<u64>,
    /// Whether to try the endpoint before its `Retry-After` has passed.
    pub force: bool,
}

/// One moment, by both clocks.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// For what is stored. It may step either way.
    pub wall: Time,
    /// For waits. It counts from any fixed moment, and never steps.
    pub steady: Duration,
}

/// What a pass is told.
pub enum Input {
    /// What is left of a request that an earlier pass recorded. These come before the first poll.
    FlightRead(Flight, Vec<Outgoing>),
    /// The next batch, which is empty if there are no more events.
    BatchRead(Vec<Outgoing>),
    /// This event's key cannot be worked out, for this reason.
    Keyless(Outgoing, String),
    /// A key of the flights that were read is blocked.
    KeyBlocked(OrderKey),
    /// The byte budget has no room for the next batch.
    NoMemory,
    WitnessRead(Option<Outgoing>),
    /// This many requests can be in flight at once.
    Senders(usize),
    Answer(Batch, Outcomes),
    /// During a commit: somebody else has taken these events out of their lanes.
    Removed(HashSet<Span>),
    /// During a commit: somebody has replayed events, or made a letter that may block.
    Reordered,
    /// During a commit: the queue is paused or blocked.
    Halted,
    /// The commit recorded every notice, and this many settlements.
    Committed(usize),
    CommitFailed(Error),
    /// A command other than a commit has failed.
    Failed(Error),
    Interrupt(Interrupt),
}

/// A request from outside to end the pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interrupt {
    /// Other queues are waiting for a worker, or the settings have changed.
    Yield,
    /// `--max-time` has passed.
    Deadline,
    /// SIGINT or SIGTERM.
    Signal,
}

/// What a pass wants done.
#[derive(Debug)]
pub enum Command {
    ReadBatch(BatchLimits),
    ReadWitness {
        place: WitnessPlace,
        avoiding: Vec<Span>,
    },
    /// Leave this event out of the batches to come.
    PassOver(Span),
    /// Leave these keys out of the batches to come. `events` had been read, and are not sent.
    BlockKeys {
        keys: Vec<OrderKey>,
        events: Vec<(OrderKey, Span)>,
    },
    /// Make ready to have this many requests in flight at once.
    AddSenders(usize),
    /// Record the pass's `pending_commit`, and if all of it fits, its `flight_records`.
    Commit,
    /// Give the space of delivered events back to the disk.
    FreeSpace,
    Send(Batch),
    /// These have been committed.
    Report(Vec<Settlement>),
    Warn(String),
    /// Wait for an answer, but no longer than this.
    Wait(Duration),
    Finish,
}

/// The most that one batch may hold. Its first event is taken whatever its size.
#[derive(Clone, Copy, Debug)]
pub struct BatchLimits {
    pub events: usize,
    pub payload_bytes: usize,
    pub memory_bytes: usize,
    pub spans: usize,
    /// Whether a `raw` event travels alone.
    pub isolates_raw: bool,
    /// Whether two events of one key must travel in different requests.
    pub separates_keys: bool,
}

/// When a queue wants its next visit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// The run is over for it.
    Never,
    /// As soon as the other queues have had their turn.
    Again,
    /// When the queue changes, or else after this long.
    OnChange(Option<Duration>),
    /// After this long, whatever changes meanwhile.
    After(Duration),
    /// Without `--follow`: when the queues that it copies to have sent what they can.
    AfterTargets,
    /// Without `--follow`: when a queue that copies to it may have given it more.
    AfterSources,
    /// After a wait that grows while the trouble lasts.
    BackOff,
}
