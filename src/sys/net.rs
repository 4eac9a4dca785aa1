//! Waiting on a socket.

use std::io;
use std::net::TcpStream;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interest {
    Read,
    Write,
    ReadOrWrite,
}

/// Waits until the socket may be ready, which includes having failed. It can return early.
/// Once `deadline` has passed, it fails with `TimedOut`.
pub fn wait(socket: &TcpStream, interest: Interest, deadline: Instant) -> io::Result<()> {
    let left = deadline.saturating_duration_since(Instant::now());
    if left.is_zero() {
        return Err(io::ErrorKind::TimedOut.into());
    }
    let flags = match interest {
        Interest::Read => PollFlags::IN,
        Interest::Write => PollFlags::OUT,
        Interest::ReadOrWrite => PollFlags::IN | PollFlags::OUT,
    };
    // Some systems take the time as 32 bits of milliseconds.
    let timeout = Timespec {
        tv_sec: left.as_secs().min(3600) as _,
        tv_nsec: left.subsec_nanos() as _,
    };
    match rustix::event::poll(&mut [PollFd::new(socket, flags)], Some(&timeout)) {
        Ok(_) | Err(Errno::INTR) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}
