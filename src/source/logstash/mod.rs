//! Reading the files of Logstash's dead-letter queue and persistent queue. Nothing here writes to them.

mod bookmark;
mod cbor;
mod checkpoint;
mod convert;
mod entries;
mod find;
mod import;
mod letters;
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

/// The offset of the first entry in either kind of file. A version byte comes before it.
const FIRST_ENTRY: u64 = 1;

#[derive(Clone, Copy)]
pub struct Options {
    pub max_event_bytes: usize,
    pub decimals: Decimals,
    pub includes_acked: bool,
}

impl Options {
    /// An entry is larger than its event, because it also holds class names and a reason.
    fn max_entry_bytes(self) -> usize {
        2 * self.max_event_bytes + (1 << 20)
    }
}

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
