//! `flock` with a timeout.
//!
//! `flock` itself cannot time out, and a process that polls for a lock loses it to those that wait
//! in the kernel. So the caller's own thread waits there, and a timer interrupts it now and then to
//! check the time. A wait that gives up leaves no thread or descriptor behind.

use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use super::disk::LockMode;
use super::signals;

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
    let _interrupter = Interrupter::start(TICK.min(wait))?;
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

/// Until it is dropped, makes this thread's blocking calls fail with `EINTR` once each period.
struct Interrupter(libc::timer_t);

extern "C" fn do_nothing(_signal: libc::c_int) {}

impl Interrupter {
    fn start(period: Duration) -> io::Result<Self> {
        let signal = libc::SIGRTMIN();
        // A period of zero would switch the timer off.
        let period = period.max(Duration::from_millis(1));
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

            let mut event: libc::sigevent = std::mem::zeroed();
            event.sigev_notify = libc::SIGEV_THREAD_ID;
            event.sigev_signo = signal;
            event.sigev_notify_thread_id = libc::gettid();
            let mut timer: libc::timer_t = std::mem::zeroed();
            check(libc::timer_create(
                libc::CLOCK_MONOTONIC,
                &mut event,
                &mut timer,
            ))?;
            let interrupter = Self(timer);

            let mut times: libc::itimerspec = std::mem::zeroed();
            times.it_value.tv_sec = period.as_secs() as _;
            times.it_value.tv_nsec = period.subsec_nanos() as _;
            times.it_interval = times.it_value;
            check(libc::timer_settime(timer, 0, &times, std::ptr::null_mut()))?;
            Ok(interrupter)
        }
    }
}

impl Drop for Interrupter {
    fn drop(&mut self) {
        // SAFETY: `start` created this timer, and nothing else deletes it.
        unsafe { libc::timer_delete(self.0) };
    }
}

fn check(status: libc::c_int) -> io::Result<()> {
    if status == 0 {
        Ok(())
    } else {
        Err(io::Error::last_os_error())
    }
}
