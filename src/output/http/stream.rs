//! A connection's bytes: a socket that never blocks, under any layers of TLS.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use rustls::ClientConnection;

use crate::sys::net::{self, Interest};

/// Reading, writing and flushing fail with `WouldBlock` rather than wait. What was written has left
/// this process only when `flush` succeeds.
pub enum Stream {
    Plain(TcpStream),
    /// The inner stream has TLS too when it is a tunnel through an `https://` proxy.
    Tls(Box<ClientConnection>, Box<Stream>),
}

impl Stream {
    pub fn new(socket: TcpStream) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        socket.set_nonblocking(true)?;
        Ok(Self::Plain(socket))
    }

    /// Adds a layer of TLS, and completes its handshake.
    pub fn secure(mut self, mut session: ClientConnection, deadline: Instant) -> io::Result<Self> {
        while session.is_handshaking() {
            if !is_done(send_records(&mut session, &mut self))? {
                self.wait(Interest::Write, deadline)?;
                continue;
            }
            match receive_records(&mut session, &mut self) {
                Ok(0) => return Err(io::Error::other("the server hung up during the handshake")),
                Ok(_) => check_deadline(deadline)?,
                Err(why) if why.kind() == ErrorKind::WouldBlock => {
                    self.wait(Interest::Read, deadline)?;
                }
                Err(why) => return Err(why),
            }
        }
        Ok(Self::Tls(Box::new(session), Box::new(self)))
    }

    pub fn wait(&self, interest: Interest, deadline: Instant) -> io::Result<()> {
        match self {
            Self::Plain(socket) => net::wait(socket, interest, deadline),
            Self::Tls(_, inner) => inner.wait(interest, deadline),
        }
    }

    /// Whether an idle connection can take a request: the server has neither closed it nor spoken.
    pub fn is_quiet(&mut self) -> bool {
        matches!(self.read(&mut [0]), Err(why) if why.kind() == ErrorKind::WouldBlock)
    }
}

/// False if the operation has to be tried again when the socket is ready.
pub fn is_done(result: io::Result<()>) -> io::Result<bool> {
    match result {
        Ok(()) => Ok(true),
        Err(why) if why.kind() == ErrorKind::WouldBlock => Ok(false),
        Err(why) => Err(why),
    }
}

/// For a loop that a fast peer could keep from ever waiting.
pub fn check_deadline(deadline: Instant) -> io::Result<()> {
    if Instant::now() >= deadline {
        return Err(ErrorKind::TimedOut.into());
    }
    Ok(())
}

fn send_records(session: &mut ClientConnection, inner: &mut Stream) -> io::Result<()> {
    while session.wants_write() {
        session.write_tls(inner)?;
    }
    inner.flush()
}

/// Returns how many bytes came, which is zero at the end of the stream.
fn receive_records(session: &mut ClientConnection, inner: &mut Stream) -> io::Result<usize> {
    let count = session.read_tls(inner)?;
    if let Err(why) = session.process_new_packets() {
        // The alert tells the server's log why the connection ends.
        let _ = send_records(session, inner);
        return Err(io::Error::new(ErrorKind::InvalidData, why));
    }
    Ok(count)
}

// `rustls::Stream` writes before it reads, and so cannot read the answer of a server that has stopped reading.
impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Plain(socket) => socket.read(buffer),
            Self::Tls(session, inner) => loop {
                match session.reader().read(buffer) {
                    Err(why) if why.kind() == ErrorKind::WouldBlock => {
                        receive_records(session, inner)?;
                    }
                    // Many servers close without TLS's own goodbye. HTTP's framing shows what was cut short.
                    Err(why) if why.kind() == ErrorKind::UnexpectedEof => return Ok(0),
                    result => return result,
                }
            },
        }
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        match self {
            Self::Plain(socket) => socket.write_vectored(parts),
            Self::Tls(session, inner) => {
                send_records(session, inner)?;
                session.writer().write_vectored(parts)
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        match self {
            Self::Plain(_) => Ok(()),
            Self::Tls(session, inner) => send_records(session, inner),
        }
    }
}
