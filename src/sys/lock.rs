//! `flock` with a timeout.
//!
//! `flock` itself cannot time out, and a process that polls for a lock loses it to those that wait
//! in the kernel. So the caller's own thread waits there, and a timer interrupts it now and then to
//! check the time. A wait that gives up leaves no thread or descriptor behind.

use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use super::disk::LockMode;
use super::errno::check;
use super::{os, signals};

const TICK: Duration = Duration::from_millis(50);
/// A command that was told to stop still waits this long, because it may have answers to record.
const WAIT_WHEN_STOPPING: Duration = Duration::from_secs(1);

/// Returns false if the lock did not come free within `wait`.
pub fn lock(file: &File, mode: LockMode, wait: Duration) -> io::Result<bool> {
    let at_once = match mode {
        LockMode::Shared => fs2::FileExt::try_lock_shared(file),
        LockMode::Exclusive => fs2::FileExt::try_lock_exclusive(file),
    };
    match at_once {
        Ok(()) => return Ok(true),
        Err(cause) if cause.kind() != io::ErrorKind::WouldBlock => return Err(cause),
        Err(_) if wait.is_zero() => return Ok(false),
        Err(_) => {}
    }
    let began = Instant::now();
    let _ticker = interrupt_every(TICK.min(wait))?;
    loop {
        let waited = match mode {
            LockMode::Shared => fs2::FileExt::lock_shared(file),
            LockMode::Exclusive => fs2::FileExt::lock_exclusive(file),
        };
        match waited {
            Ok(()) => return Ok(true),
            Err(cause) if cause.kind() != io::ErrorKind::Interrupted => return Err(cause),
            Err(_) => {}
        }
        let elapsed = began.elapsed();
        if elapsed >= wait || (signals::is_stopping() && elapsed >= WAIT_WHEN_STOPPING) {
            return Ok(false);
        }
    }
}

extern "C" fn do_nothing(_signal: libc::c_int) {}

/// Until it is dropped, makes this thread's blocking calls fail with `EINTR` once each period.
fn interrupt_every(period: Duration) -> io::Result<os::Ticker> {
    let signal = os::spare_signal();
    // SAFETY: all zeros is a valid value of each of these C structures, every pointer is to a
    // local that outlives its call, and the handler does nothing.
    unsafe {
        // Without SA_RESTART, so that the interrupted call returns.
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = do_nothing as extern "C" fn(libc::c_int) as usize;
        check(libc::sigaction(signal, &action, std::ptr::null_mut()))?;

        // The parent process may have left the signal blocked.
        let mut set: libc::sigset_t = std::mem::zeroed();
        libc::sigaddset(&mut set, signal);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &set, std::ptr::null_mut());
    }
    // A period of zero would switch a timer off.
    os::Ticker::start(signal, period.max(Duration::from_millis(1)))
}
