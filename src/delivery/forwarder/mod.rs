//! One queue, from the start of a run to its end: its settings, its role, and its passes.

mod copying;
mod new_folder;
mod one_queue;
mod passes;

pub use one_queue::{Forwarder, Setup, Shared, Visit};
