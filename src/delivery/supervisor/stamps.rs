//! Noticing that the settings, a file that they name, or the spool's own folders have changed.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use crate::queue::Spool;
use crate::sys::stamp::{FileId, FileStamp};

/// Checks are this far apart, or a millisecond for each file if that is more.
const CHECK_PERIOD: Duration = Duration::from_millis(250);

pub struct Stamps {
    folders: [(PathBuf, Option<FileId>); 2],
    files: BTreeMap<PathBuf, Option<FileStamp>>,
    /// Whether some file differed at the last check.
    is_changing: bool,
}

impl Stamps {
    pub fn new(spool: &Spool) -> Self {
        let with_id = |path: PathBuf| {
            let id = FileId::of(&path);
            (path, id)
        };
        let mut stamps = Self {
            folders: [with_id(spool.dir.clone()), with_id(spool.queues_path())],
            files: BTreeMap::new(),
            is_changing: false,
        };
        stamps.add(spool.config.path().to_owned());
        stamps
    }

    /// Call this before the file is read, so that no change can fall between.
    pub fn add(&mut self, path: PathBuf) {
        self.files
            .entry(path)
            .or_insert_with_key(|path| FileStamp::of(path));
    }

    pub fn period(&self) -> Duration {
        CHECK_PERIOD.max(Duration::from_millis(self.files.len() as u64))
    }

    /// Whether the spool's folder, or its folder of queues, is another one than at the last check.
    pub fn take_folder_change(&mut self) -> bool {
        let mut has_changed = false;
        for (path, id) in &mut self.folders {
            let now = FileId::of(path);
            has_changed |= std::mem::replace(id, now) != now;
        }
        has_changed
    }

    /// Whether some file changed and has since stood still for one check. A file that is still
    /// being written could be read as valid settings that lack their second half.
    pub fn take_file_change(&mut self) -> bool {
        let was_changing = self.is_changing;
        self.is_changing = false;
        for (path, stamp) in &mut self.files {
            let now = FileStamp::of(path);
            self.is_changing |= std::mem::replace(stamp, now) != now;
        }
        was_changing && !self.is_changing
    }
}
