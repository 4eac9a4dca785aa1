//! Sending what waits in queues: one run, or `--follow`.
//!
//! The `scheduler` decides, the `driver` carries out its commands for one pass on an `outbox`, a `forwarder` makes
//! the passes of one queue, and the `supervisor` shares a few threads among all the queues. A `collector` takes
//! in from one of a queue's inputs, on those same threads.

mod budget;
mod caller;
pub mod check;
mod collector;
mod driver;
mod dry_run;
mod expressions;
mod forwarder;
mod outbox;
mod scheduler;
mod supervisor;

pub use caller::{Caller, Halt, Haul, Inlet, InputTrouble, Report, RunTotals};
pub use dry_run::dry_run;
pub use scheduler::RunOptions;
pub use supervisor::{Queues, Supervisor};

/// The parts that the simulation puts together in its own way.
#[cfg(test)]
pub mod testing {
    pub use super::budget::Budget;
    pub use super::driver::Host;
    pub use super::forwarder::{Forwarder, Setup, Shared};
    pub use super::scheduler::{Batch, Interrupt, Next, Now};
    pub use super::supervisor::agenda::Agenda;
}
