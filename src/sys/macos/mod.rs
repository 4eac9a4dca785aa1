//! The calls that are macOS's own. They are type-checked by `packaging/check-macos`, and have never been run.

mod folders;

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::io::Errno;

use super::errno::check;
pub use folders::Folders;

/// How `unlink` refuses a folder.
pub const UNLINK_OF_FOLDER: Errno = Errno::PERM;

/// There is no call that begins to write a range without waiting for it, so the sync does it all.
pub fn begin_writeback(_file: &File, _offset: u64, _len: u64) {}

/// Blocks can be set aside only past the end of a file.
pub fn allocate(file: &File, offset: u64, len: u64) -> io::Result<()> {
    // Not rustix's `fallocate`: here it cuts a longer file short.
    let missing = (offset + len).saturating_sub(file.metadata()?.len());
    if missing == 0 {
        return Ok(());
    }
    let mut request = libc::fstore_t {
        fst_flags: libc::F_ALLOCATEALL,
        fst_posmode: libc::F_PEOFPOSMODE,
        fst_offset: 0,
        fst_length: missing as _,
        fst_bytesalloc: 0,
    };
    // SAFETY: the descriptor is open, and `request` outlives the call.
    check(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_PREALLOCATE, &raw mut request) })?;
    file.set_len(offset + len)
}

pub fn punch(file: &File, offset: u64, len: u64) -> io::Result<()> {
    let hole = libc::fpunchhole_t {
        fp_flags: 0,
        reserved: 0,
        fp_offset: offset as _,
        fp_length: len as _,
    };
    // SAFETY: the descriptor is open, and the call only reads `hole`.
    check(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_PUNCHHOLE, &raw const hole) })
}

/// Syncs everything on the filesystem that holds `file`.
pub fn sync_filesystem(file: &File) -> io::Result<()> {
    rustix::fs::sync();
    // F_FULLFSYNC empties the drive's cache, which `sync` does not.
    file.sync_all()
}

/// An empty file that is gone once it is closed.
pub fn nameless_file() -> io::Result<File> {
    tempfile::tempfile()
}

pub fn resident_bytes() -> Option<usize> {
    let size = size_of::<libc::proc_taskinfo>() as libc::c_int;
    // SAFETY: the struct holds only integers, and the call writes at most `size` bytes to it.
    unsafe {
        let mut task: libc::proc_taskinfo = std::mem::zeroed();
        let buffer = (&raw mut task).cast();
        let written = libc::proc_pidinfo(libc::getpid(), libc::PROC_PIDTASKINFO, 0, buffer, size);
        (written == size).then_some(task.pti_resident_size as usize)
    }
}

#[cfg(feature = "serve")]
pub fn set_tcp_user_timeout(_socket: impl std::os::fd::AsFd, _milliseconds: u32) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// A signal that nothing else in the process uses.
pub fn spare_signal() -> libc::c_int {
    libc::SIGURG
}

/// Until it is dropped, sends the thread that started it a signal once each period.
///
/// No timer here can aim at one thread, so a second thread sends the signals.
pub struct Ticker {
    stop: Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Ticker {
    pub fn start(signal: libc::c_int, period: Duration) -> io::Result<Self> {
        // SAFETY: the call has no conditions.
        let target = unsafe { libc::pthread_self() };
        let (stop, stopped) = mpsc::channel();
        let thread = std::thread::Builder::new().spawn(move || {
            while stopped.recv_timeout(period) == Err(RecvTimeoutError::Timeout) {
                // SAFETY: the target is alive, because it joins this thread when it drops the ticker.
                unsafe { libc::pthread_kill(target, signal) };
            }
        })?;
        Ok(Self {
            stop,
            thread: Some(thread),
        })
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
