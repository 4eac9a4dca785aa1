//! Store-and-forward over a directory.
//!
//! The interface that lasts is the command line and the format on disk, so [`run`] is all that is public.
//! `docs/architecture.md` shows how the modules fit together.

mod cli;
mod config;
mod error;
mod event;
mod forward;
mod input;
mod logstash;
mod output;
#[cfg(test)]
mod proofs;
mod queue;
mod serve;
mod store;

pub use cli::run;
