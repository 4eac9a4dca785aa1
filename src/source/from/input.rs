//! What every kind of input does.

use crate::error::{Error, Result};
use crate::source::Ingest;

/// One entry of a queue's `from`. It holds no connection until it is first used.
pub trait Input: Send {
    /// Stores what is new, each commit with its position, until there is no more or `should_stop` says so.
    ///
    /// Another process may be collecting from the same input. The one whose commit comes second fails as `Kind::Busy`.
    fn collect(&mut self, ingest: &mut Ingest, should_stop: &dyn Fn() -> bool)
    -> Result<Collected>;

    /// Finds out whether collecting could begin, and changes nothing.
    fn reach(&mut self) -> Result<()>;
}

#[derive(Debug, Default)]
pub struct Collected {
    pub stored: u64,
    /// Each is about one file or row, which stays where it is while the rest flow.
    pub troubles: Vec<Error>,
}
