//! What is done beside an edit: saving the old records, or showing what a dry run would change.

use std::path::Path;

use super::differences;
use crate::cli::changing::{ShowsProgress, append_to_archive};
use crate::cli::console::{Console, Exit, Progress, unless_pipe_closed};
use crate::cli::table::Screen;
use crate::error::Result;
use crate::event::{Event, Lane, Record};
use crate::queue::{Correction, Queue, Reporter, Stored, Watcher};

/// How many letters' differences a terminal is shown. A pipe gets them all.
pub const MAX_SHOWN: u64 = 5;

pub struct EditWatcher<'a> {
    console: &'a Console,
    progress: Progress,
    archive: Option<&'a Path>,
    /// The records of the letters that the next commit will change, as they are now.
    old_records: Vec<u8>,
    /// How many more letters' differences are to be shown.
    to_show: u64,
    screen: Screen,
}

impl<'a> EditWatcher<'a> {
    pub fn for_edit(console: &'a Console, archive: Option<&'a Path>) -> Self {
        Self {
            console,
            progress: Progress::default(),
            archive,
            old_records: Vec::new(),
            to_show: 0,
            screen: Screen::of(console),
        }
    }

    pub fn for_dry_run(console: &'a Console) -> Self {
        let to_show = if console.is_json_forced() {
            0
        } else if console.is_stdout_terminal() {
            MAX_SHOWN
        } else {
            u64::MAX
        };
        Self {
            to_show,
            ..Self::for_edit(console, None)
        }
    }
}

impl ShowsProgress for EditWatcher<'_> {
    fn set_progress(&mut self, progress: Progress) {
        self.progress = progress;
    }
}

impl Watcher for EditWatcher<'_> {
    fn has_read(&mut self, bytes: u64) {
        self.progress.add_bytes(bytes);
    }

    fn not_edited(&mut self, warning: &str) {
        warn_of_loss(self.console, warning);
    }

    fn will_edit(&mut self, queue: &Queue, letter: &Event, correction: &Correction) -> Result<()> {
        if self.archive.is_some() {
            let record = Record {
                queue: queue.name().as_str(),
                lane: Lane::Dead,
                meta: &letter.meta,
                payload: &letter.payload,
            };
            record.write_json(&mut self.old_records);
            self.old_records.push(b'\n');
        }
        if self.to_show == 0 {
            return Ok(());
        }
        self.to_show -= 1;
        let mut edited = letter.clone();
        correction.clone().apply_to(&mut edited);
        let text = differences::between(letter, &edited, self.screen);
        let written = self.console.write_beside_progress(text.as_bytes());
        if written.is_err() {
            // After `| head`, the letters are still counted.
            self.to_show = 0;
        }
        unless_pipe_closed(written)
    }

    fn before(&mut self, _: &Queue, _: &[Stored]) -> Result<()> {
        if let Some(path) = self.archive {
            append_to_archive(path, &self.old_records)?;
            self.old_records.clear();
        }
        Ok(())
    }
}

/// Warns of something that was asked for and not done.
pub fn warn_of_loss(console: &Console, message: &str) {
    console.raise(Exit::WithLosses);
    console.warn(message);
}
