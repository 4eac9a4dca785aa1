//! Sockets that block, but only until a deadline.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use rustix::net::sockopt::{Timeout, set_socket_timeout};

/// A time that can be moved while a socket is under other layers, such as TLS.
#[derive(Clone)]
pub struct Deadline(Arc<Mutex<Instant>>);

/// Its reads and writes fail with `TimedOut` or `WouldBlock` once the deadline has passed.
pub struct TimedSocket<S> {
    socket: S,
    deadline: Deadline,
}

pub fn connect_local(path: &Path) -> io::Result<UnixStream> {
    UnixStream::connect(path)
}

impl Deadline {
    pub fn new(time: Instant) -> Self {
        Self(Arc::new(Mutex::new(time)))
    }

    pub fn get(&self) -> Instant {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn set(&self, time: Instant) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = time;
    }

    pub fn limit<S>(&self, socket: S) -> TimedSocket<S> {
        let deadline = self.clone();
        TimedSocket { socket, deadline }
    }
}

impl<S: AsFd> TimedSocket<S> {
    fn call(
        &mut self,
        timeout: Timeout,
        mut call: impl FnMut(&mut S) -> io::Result<usize>,
    ) -> io::Result<usize> {
        loop {
            let left = self
                .deadline
                .get()
                .saturating_duration_since(Instant::now());
            if left.is_zero() {
                return Err(ErrorKind::TimedOut.into());
            }
            set_socket_timeout(&self.socket, timeout, Some(left))?;
            match call(&mut self.socket) {
                // The system does not restart a call that has a timeout.
                Err(why) if why.kind() == ErrorKind::Interrupted => {}
                result => return result,
            }
        }
    }
}

impl<S: AsFd + Read> Read for TimedSocket<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.call(Timeout::Recv, |socket| socket.read(buffer))
    }
}

impl<S: AsFd + Write> Write for TimedSocket<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.call(Timeout::Send, |socket| socket.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.socket.flush()
    }
}
