//! The narrow interface through which the store touches files. Tests put a simulated disk behind it.

use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

/// The disk starts on a write of this size at once, without waiting for the sync.
pub const LARGE_WRITE_BYTES: usize = 512 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    /// Read and write a new file. Fails if the name is taken.
    Create,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockMode {
    Shared,
    Exclusive,
}

/// Tells a directory from another that has taken its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FolderId {
    pub device: u64,
    pub inode: u64,
}

/// One directory. Names are single components, and links are never followed.
pub trait Disk: Send + Sync {
    fn open_dir(&self, name: &str) -> io::Result<Arc<dyn Disk>>;
    fn create_dir(&self, name: &str) -> io::Result<Arc<dyn Disk>>;
    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn DiskFile>>;
    /// A new handle on this directory, which has a lock of its own and is good for nothing else.
    fn open_to_lock(&self) -> io::Result<Box<dyn DiskFile>>;
    fn id(&self) -> io::Result<FolderId>;
    fn list(&self) -> io::Result<Vec<String>>;
    /// Removes a file or an empty directory.
    fn remove(&self, name: &str) -> io::Result<()>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Makes this directory's entries durable.
    #[track_caller]
    fn sync(&self) -> io::Result<()>;
    /// Makes the path that leads to this directory durable.
    #[track_caller]
    fn sync_parents(&self) -> io::Result<()>;
}

/// An open file. Dropping it releases its lock.
pub trait DiskFile: Send + Sync {
    /// Fills `buffer`, or as much of it as the file has. Returns how much that was.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    fn len(&self) -> io::Result<u64>;
    fn modified(&self) -> io::Result<SystemTime>;
    fn set_len(&self, len: u64) -> io::Result<()>;
    /// Sets blocks aside for these bytes, making the file longer if need be.
    fn allocate(&self, offset: u64, len: u64) -> io::Result<()>;
    /// Gives blocks back, so that they read as zeros.
    fn punch(&self, offset: u64, len: u64) -> io::Result<()>;
    #[track_caller]
    fn sync(&self) -> io::Result<()>;
    /// Returns false if the lock did not come free within `wait`.
    fn lock(&self, mode: LockMode, wait: Duration) -> io::Result<bool>;
}
