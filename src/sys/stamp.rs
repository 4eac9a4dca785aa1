//! Noticing that a file has changed, or that another has taken its name.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub fn device_and_inode(file: &Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}

/// When the file was last written, renamed, or given another owner or mode.
pub fn changed_at(file: &Metadata) -> SystemTime {
    let seconds = u64::try_from(file.ctime()).unwrap_or_default();
    UNIX_EPOCH + Duration::new(seconds, file.ctime_nsec() as u32)
}

/// Which file or folder a path leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileId {
    device: u64,
    inode: u64,
}

impl FileId {
    /// `None` if the path leads nowhere.
    pub fn of(path: &Path) -> Option<Self> {
        FileStamp::of(path).map(|stamp| stamp.id)
    }
}

/// Differs after the file is written, replaced, or given another owner or mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileStamp {
    id: FileId,
    length: u64,
    changed_at: (i64, i64),
}

impl FileStamp {
    /// `None` if the path leads nowhere. Symbolic links are followed.
    pub fn of(path: &Path) -> Option<Self> {
        let metadata = std::fs::metadata(path).ok()?;
        Some(Self {
            id: FileId {
                device: metadata.dev(),
                inode: metadata.ino(),
            },
            length: metadata.len(),
            changed_at: (metadata.ctime(), metadata.ctime_nsec()),
        })
    }
}

/// Why a running process looks at its files of settings.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trigger {
    Timer,
    /// SIGHUP, which has them read whether or not they changed.
    Signal,
}

impl Trigger {
    /// Clears the flag that the signal sets.
    pub fn take(is_signalled: &AtomicBool) -> Self {
        if is_signalled.swap(false, Ordering::Relaxed) {
            Self::Signal
        } else {
            Self::Timer
        }
    }
}

/// Files that are read again when any of them changes.
#[derive(Default)]
pub struct WatchedFiles {
    /// As they were at the last look.
    stamps: BTreeMap<PathBuf, Option<FileStamp>>,
    has_unread_change: bool,
}

impl WatchedFiles {
    /// A file that may have changed since it was read, so that it is read once more.
    #[cfg(any(test, feature = "serve"))]
    pub fn already_read(path: &Path) -> Self {
        let mut files = Self {
            has_unread_change: true,
            ..Self::default()
        };
        files.add(path.to_owned());
        files
    }

    /// Call this before the file is read, so that no change can fall between.
    pub fn add(&mut self, path: PathBuf) {
        self.stamps
            .entry(path)
            .or_insert_with_key(|path| FileStamp::of(path));
    }

    pub fn count(&self) -> usize {
        self.stamps.len()
    }

    /// True once for each change, at a look that finds no further change. A file that is still being written could be
    /// read as valid settings that lack their second half.
    pub fn should_read(&mut self, trigger: Trigger) -> bool {
        let mut is_changing = false;
        for (path, stamp) in &mut self.stamps {
            let now = FileStamp::of(path);
            is_changing |= std::mem::replace(stamp, now) != now;
        }
        let is_due = trigger == Trigger::Signal || (self.has_unread_change && !is_changing);
        self.has_unread_change = is_changing && !is_due;
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_is_read_once_and_only_after_the_file_has_stopped_changing() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("token");
        let mut file = WatchedFiles::already_read(&path);
        let mut look_after_writing = |text: Option<&str>, trigger: Trigger| {
            if let Some(text) = text {
                std::fs::write(&path, text).unwrap();
            }
            file.should_read(trigger)
        };
        for (text, trigger, is_read) in [
            (Some(""), Trigger::Timer, false),
            (Some("half"), Trigger::Timer, false),
            (None, Trigger::Timer, true),
            (None, Trigger::Timer, false),
            (None, Trigger::Signal, true),
            (Some("another"), Trigger::Signal, true),
            (None, Trigger::Timer, false),
        ] {
            assert_eq!(look_after_writing(text, trigger), is_read, "{text:?}");
        }
    }
}
