//! Store-and-forward over a directory.
//!
//! The interface that lasts is the command line and the format on disk, so [`run`] is all that is public.
//! `docs/architecture.md` shows how the modules fit together.

mod alert;
mod cli;
mod config;
#[cfg(any(
    feature = "mysql",
    feature = "odbc",
    feature = "postgres",
    feature = "sqlite"
))]
mod database;
mod delivery;
mod error;
mod event;
mod expr;
mod net;
mod output;
#[cfg(test)]
mod proofs;
mod queue;
mod source;
mod store;
mod sys;

pub use cli::run;
