//! Noticing that a file has changed, or that another has taken its name.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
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
