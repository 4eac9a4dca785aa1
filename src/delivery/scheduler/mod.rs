//! Every decision of a queue's run, as a machine with no I/O, threads, clock or randomness of its own.
//!
//! A [`QueueRun`] decides which output each pass goes to, and when the queue is next visited. A [`Pass`] decides what is
//! read, sent and recorded. The driver calls [`Pass::poll`] for the next [`Command`], carries it out, and reports what
//! happened with [`Pass::handle`]. Each commit settles the requests that have been answered and records the next ones as
//! in flight, so after a crash exactly those are in doubt.

mod answers;
mod backlog;
mod batch;
mod chance;
mod commits;
mod copy_run;
mod ending;
mod failover;
mod flights;
mod investigation;
mod items;
mod launch;
mod memory;
mod pass;
mod policy;
mod probe;
mod probing;
mod protocol;
mod queue_run;
mod recording;
#[cfg(test)]
mod tests;
mod witnesses;

pub use batch::Batch;
pub use copy_run::{AfterCopy, CopyRun, Shortfall};
pub use pass::Pass;
pub use protocol::{BatchLimits, Command, Input, Interrupt, Next, Now, RunOptions};
pub use queue_run::{AfterPass, PassResult, QueueRun, VisitEnd};
pub use witnesses::WitnessPlace;
