//! What the readers of both kinds of file find.

/// The offset of the first entry in either kind of file. A version byte comes before it.
pub const FIRST_ENTRY: u64 = 1;

/// Why an event that is there cannot be read.
pub type Problem = &'static str;

pub const TOO_LARGE: Problem = "the event is larger than max_event_size";
pub const UNKNOWN_SIGN: Problem =
    "the event has a decimal that releases read differently, as 1E+3 or 0.001";

/// What comes next in a file.
#[derive(Debug, PartialEq, Eq)]
pub enum Next {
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
