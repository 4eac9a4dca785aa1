//! The calls that are Linux's own.

mod folders;

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::time::Duration;

use rustix::fs::{FallocateFlags, MemfdFlags};
use rustix::io::Errno;

use super::errno::check;
pub use folders::Folders;

/// How `unlink` refuses a folder.
pub const UNLINK_OF_FOLDER: Errno = Errno::ISDIR;

pub fn begin_writeback(file: &File, offset: u64, len: u64) {
    let flags = libc::SYNC_FILE_RANGE_WRITE;
    // SAFETY: the call takes only numbers, and the descriptor is open.
    unsafe { libc::sync_file_range(file.as_raw_fd(), offset as _, len as _, flags) };
}

pub fn allocate(file: &File, offset: u64, len: u64) -> io::Result<()> {
    // Not fs2's `allocate`: it reports a stale errno, and a full disk must be known for what it is.
    let flags = FallocateFlags::empty();
    Ok(rustix::fs::fallocate(file, flags, offset, len)?)
}

pub fn punch(file: &File, offset: u64, len: u64) -> io::Result<()> {
    let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    Ok(rustix::fs::fallocate(file, flags, offset, len)?)
}

/// Syncs everything on the filesystem that holds `file`.
pub fn sync_filesystem(file: &File) -> io::Result<()> {
    Ok(rustix::fs::syncfs(file)?)
}

/// An empty file that is gone once it is closed. It takes no room on any disk.
pub fn nameless_file() -> io::Result<File> {
    Ok(rustix::fs::memfd_create("spool", MemfdFlags::CLOEXEC)?.into())
}

/// `None` where `/proc` is not mounted.
pub fn resident_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let (_, rest) = status.split_once("VmRSS:")?;
    let kibibytes = rest.split_whitespace().next()?.parse::<usize>().ok()?;
    Some(kibibytes << 10)
}

#[cfg(feature = "serve")]
pub fn set_tcp_user_timeout(socket: impl std::os::fd::AsFd, milliseconds: u32) -> io::Result<()> {
    rustix::net::sockopt::set_tcp_user_timeout(socket, milliseconds)?;
    Ok(())
}

/// A signal that nothing else in the process uses.
pub fn spare_signal() -> libc::c_int {
    libc::SIGRTMIN()
}

/// Until it is dropped, sends the thread that started it a signal once each period.
pub struct Ticker(libc::timer_t);

impl Ticker {
    pub fn start(signal: libc::c_int, period: Duration) -> io::Result<Self> {
        // SAFETY: all zeros is a valid value of each of these C structures, and every pointer is to
        // a local that outlives its call.
        unsafe {
            let mut event: libc::sigevent = std::mem::zeroed();
            event.sigev_notify = libc::SIGEV_THREAD_ID;
            event.sigev_signo = signal;
            event.sigev_notify_thread_id = libc::gettid();
            let mut timer: libc::timer_t = std::mem::zeroed();
            let clock = libc::CLOCK_MONOTONIC;
            check(libc::timer_create(clock, &mut event, &mut timer))?;
            let ticker = Self(timer);

            let mut times: libc::itimerspec = std::mem::zeroed();
            times.it_value.tv_sec = period.as_secs() as _;
            times.it_value.tv_nsec = period.subsec_nanos() as _;
            times.it_interval = times.it_value;
            check(libc::timer_settime(timer, 0, &times, std::ptr::null_mut()))?;
            Ok(ticker)
        }
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        // SAFETY: `start` created this timer, and nothing else deletes it.
        unsafe { libc::timer_delete(self.0) };
    }
}
