//! What the reading of one file leaves for the next.

use super::ledger::Progress;

/// What one generation of a log hands on to the next.
#[derive(Default)]
pub struct CarryOver {
    pub header: Vec<u8>,
    /// The lines of a multi-line event that the next generation may continue.
    pub text: Vec<u8>,
    /// The files that those lines are the end of, as they stand once the event is stored.
    pub finishes: Vec<(u64, Progress)>,
}

impl CarryOver {
    pub fn after(newest: Option<&Progress>) -> Self {
        Self {
            header: newest.map(|it| it.header.clone()).unwrap_or_default(),
            ..Self::default()
        }
    }

    /// The lines stay in their files, and the next look reads them again.
    pub fn drop_text(&mut self) {
        self.text.clear();
        self.finishes.clear();
    }
}

/// How much of a file has been read.
#[derive(PartialEq, Eq)]
pub enum Reading {
    AllForNow,
    /// It is rotated, and its writer may be about to finish its last line or event.
    AwaitsWriter,
}
