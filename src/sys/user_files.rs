//! Files outside the store: settings, logs, archives and `file:` outputs.

use std::collections::BTreeMap;
use std::fs::{File, Metadata, OpenOptions};
use std::io::{self, IsTerminal, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};

/// A pipe that has room takes this much in one piece, without blocking.
pub const ATOMIC_WRITE_BYTES: usize = libc::PIPE_BUF;
const NULL_DEVICE: &str = "/dev/null";

/// What came from each pipe or device that a setting names.
static READ_ONCE: Mutex<BTreeMap<PathBuf, Vec<u8>>> = Mutex::new(BTreeMap::new());

/// Reads up to `max_bytes` of a file that the user named.
///
/// A pipe, as from `--token-file <(…)`, can be read only once, so what it gave serves for the life of the process.
pub fn read_named(path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
    let read = || {
        let mut bytes = Vec::new();
        File::open(path)?.take(max_bytes).read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    if path.is_file() {
        return read();
    }
    let mut read_once = READ_ONCE.lock().unwrap_or_else(PoisonError::into_inner);
    if !read_once.contains_key(path) {
        read_once.insert(path.to_owned(), read()?);
    }
    Ok(read_once[path].clone())
}

/// Opens for reading a file that another user may have put there. A symbolic link is not followed,
/// and a FIFO does not block.
pub fn open_untrusted(path: &Path) -> io::Result<File> {
    OpenOptions::new()
        .read(true)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
        .open(path)
}

/// `None` if only this user and root can have written the file.
pub fn reason_to_distrust(file: &Metadata) -> Option<String> {
    if file.uid() != 0 && file.uid() != rustix::process::geteuid().as_raw() {
        return Some(format!("the file belongs to another user ({})", file.uid()));
    }
    if file.mode() & 0o022 != 0 {
        return Some("other users can write the file".to_owned());
    }
    None
}

/// Opens or creates a file to append to, without blocking. `None` if it is a FIFO with no reader.
pub fn open_to_append(path: &Path, mode: u32) -> io::Result<Option<File>> {
    let opened = OpenOptions::new()
        .append(true)
        .create(true)
        .mode(mode)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
        .open(path);
    let is_fifo = || path.metadata().is_ok_and(|file| file.file_type().is_fifo());
    match opened {
        Ok(file) => Ok(Some(file)),
        Err(cause) if cause.raw_os_error() == Some(libc::ENXIO) && is_fifo() => Ok(None),
        Err(cause) => Err(cause),
    }
}

/// Fails unless this user may write to the file or folder.
pub fn check_writable(path: &Path) -> io::Result<()> {
    Ok(rustix::fs::access(path, rustix::fs::Access::WRITE_OK)?)
}

/// Whether `path` is another name for the null device, as /dev/stdout is when stdout is closed.
pub fn is_alias_of_null(path: &Path) -> bool {
    match (path.metadata(), std::fs::metadata(NULL_DEVICE)) {
        (Ok(file), Ok(null)) => path != NULL_DEVICE && is_same_file(&file, &null),
        _ => false,
    }
}

fn is_same_file(a: &Metadata, b: &Metadata) -> bool {
    (a.dev(), a.ino()) == (b.dev(), b.ino())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    Regular,
    /// A pipe, socket or terminal. A write waits for whoever reads it.
    Stream,
    Device,
}

impl FileKind {
    pub fn of(file: &File) -> io::Result<Self> {
        let kind = file.metadata()?.file_type();
        if kind.is_file() {
            Ok(Self::Regular)
        } else if kind.is_fifo() || kind.is_socket() || file.is_terminal() {
            Ok(Self::Stream)
        } else {
            Ok(Self::Device)
        }
    }
}

/// The last byte of `file`, which was opened for writing at `path`. `None` if it cannot be read.
pub fn last_byte(file: &Metadata, path: &Path) -> Option<u8> {
    let mut options = OpenOptions::new();
    options.read(true).custom_flags(libc::O_NONBLOCK);
    let reader = options.open(path).ok()?;
    if !is_same_file(file, &reader.metadata().ok()?) {
        return None;
    }
    let mut last = [0];
    let offset = file.len().checked_sub(1)?;
    reader.read_exact_at(&mut last, offset).ok()?;
    Some(last[0])
}

/// Makes the name of a new file durable.
pub fn sync_name(file: &File, path: &Path) -> io::Result<()> {
    let folder = std::fs::canonicalize(path).and_then(|mut path| {
        path.pop();
        File::open(path)
    });
    match folder {
        Ok(folder) => folder.sync_all(),
        // A folder that may be written but not read cannot be opened. This syncs it with the rest.
        Err(_) => super::os::sync_filesystem(file),
    }
}

/// Keeps other processes of this program from appending to a file, until it is dropped.
///
/// It is a record lock. With `flock(2)`, `flock FILE spool forward --to file:FILE` would wait for
/// itself.
pub struct AppendLock<'a>(&'a File);

impl<'a> AppendLock<'a> {
    /// `None` if another holds it. A filesystem with no locks is written without one.
    pub fn try_take(file: &'a File) -> Option<Self> {
        let refusal = set_record_lock(file, libc::F_WRLCK as _).err();
        match refusal.and_then(|cause| cause.raw_os_error()) {
            Some(libc::EAGAIN | libc::EACCES | libc::EINTR) => None,
            _ => Some(Self(file)),
        }
    }
}

impl Drop for AppendLock<'_> {
    fn drop(&mut self) {
        let _ = set_record_lock(self.0, libc::F_UNLCK as _);
    }
}

fn set_record_lock(file: &File, kind: libc::c_short) -> io::Result<()> {
    // SAFETY: the struct holds only integers. Zeroes in it mean the whole file.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    lock.l_type = kind;
    // SAFETY: the descriptor is open, and the call only reads `lock`.
    super::errno::check(unsafe {
        libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &raw const lock)
    })
}

/// Waits until a write would not block, either because there is room or because it would fail.
/// False if `timeout` or a signal comes first.
pub fn wait_until_writable(stream: &File, timeout: Duration) -> bool {
    let timeout = Timespec::try_from(timeout).ok();
    let mut waiting = [PollFd::new(stream, PollFlags::OUT)];
    rustix::event::poll(&mut waiting, timeout.as_ref()) == Ok(1)
}

/// How much of what was written to a pipe has not been read.
pub fn unread_bytes(stream: &File) -> Option<u64> {
    rustix::io::ioctl_fionread(stream).ok()
}
