//! How Logstash's files are read.

use super::cbor::Decimals;

#[derive(Clone, Copy)]
pub struct Options {
    pub max_event_bytes: usize,
    pub decimals: Decimals,
    pub includes_acked: bool,
}

impl Options {
    /// An entry is larger than its event, because it also holds class names and a reason.
    pub(super) fn max_entry_bytes(self) -> usize {
        2 * self.max_event_bytes + (1 << 20)
    }
}
