//! Reading the files of Logstash's dead-letter queue and persistent queue. Nothing here writes to them.

mod cbor;
mod checkpoint;
mod find;
mod import;
mod letters;
mod page;
mod segment;
#[cfg(test)]
mod tests;
mod window;
#[cfg(test)]
mod writer;

pub use cbor::Decimals;
pub use find::{Found, find};
pub use import::Importer;
pub use letters::{Letters, Options};

/// Why an event that is there cannot be read.
type Problem = &'static str;

const TOO_LARGE: Problem = "the event is larger than max_event_size";

/// What comes next in a file.
#[derive(Debug, PartialEq, Eq)]
enum Next {
    /// An entry that has passed its checksums, and is in the caller's buffer. In a page it has a sequence number.
    Entry {
        offset: u64,
        number: Option<u64>,
    },
    Damage {
        offset: u64,
        problem: Problem,
    },
    End,
}
