//! What one pass reads from a queue: batches in their turn, and witnesses out of it.

mod batching;
mod gate;
mod reading;
mod witness;

pub use reading::{BatchEnd, Outbox};
