//! Reading the files of Logstash's dead-letter queue and persistent queue. Nothing here writes to them.

mod bookmark;
mod cbor;
mod checkpoint;
mod convert;
mod entries;
mod entry;
mod find;
mod import;
mod letters;
mod options;
mod page;
mod segment;
#[cfg(test)]
mod tests;
mod window;
#[cfg(test)]
pub mod writer;

pub use cbor::Decimals;
pub use find::{Found, find};
pub use import::Importer;
pub use letters::Letters;
pub use options::Options;
