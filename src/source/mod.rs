//! Outside bytes turned into events, and the way from there into a queue.

pub mod edit;
pub mod from;
#[cfg(feature = "serve")]
pub mod http;
mod ingest;
pub mod logstash;
mod prepare;
pub mod stream;
pub mod tail;

pub use ingest::{Ingest, IngestResult};
