//! When a forwarder last looked at the queue. The file `forwarded` records that for sending, with what gave the queue
//! an output. The file `collected` records it for the queue's inputs.
//!
//! They are not in the state, so that a run with nothing to send makes no commit and no sync.

use std::time::UNIX_EPOCH;

use super::Store;
use super::disk::{Access, File};
use crate::error::Result;
use crate::event::Time;

const NAME: &str = "forwarded";
const COLLECTED: &str = "collected";
const MAX_BYTES: u64 = 8 << 10;

pub struct LastVisit {
    /// The file's time of modification.
    pub at: Time,
    /// The file's content.
    pub sender: Vec<u8>,
}

impl Store {
    pub fn note_visit(&self, sender: &[u8]) -> Result<()> {
        let file = self.folder.ensure_derived_file(NAME)?;
        file.write_at(sender, 0)?;
        file.set_len(sender.len() as u64)
    }

    pub fn note_collecting(&self) -> Result<()> {
        self.folder
            .ensure_derived_file(COLLECTED)?
            .write_at(b"\n", 0)
    }

    pub fn last_collecting(&self) -> Option<Time> {
        time_of(&self.folder.open(COLLECTED, Access::Read).ok()??)
    }

    /// `None` if there is no such file, or it cannot be read. The next visit makes it again.
    pub fn last_visit(&self) -> Option<LastVisit> {
        let file = self.folder.open(NAME, Access::Read).ok()??;
        let at = time_of(&file)?;
        let sender = file.read_start(MAX_BYTES).ok()?;
        (!sender.is_empty()).then_some(LastVisit { at, sender })
    }
}

fn time_of(file: &File) -> Option<Time> {
    let since_epoch = file.modified().ok()?.duration_since(UNIX_EPOCH).ok()?;
    Some(Time(0).plus(since_epoch))
}
