//! Sending a statement as text, and reading the answer.
//!
//! `mysql_common` frames the packets. The client library that is built on it is not used, since it
//! always trusts its own list of public authorities, beside the ones that it is given. So `ca_file`
//! could not replace them.

use std::io::{self, Read, Write};
use std::ops::ControlFlow;

use mysql_common::io::ParseBuf;
use mysql_common::proto::codec::error::PacketCodecError;
use mysql_common::proto::sync_framed::MySyncFramed;

pub const OK: u8 = 0x00;
pub const END: u8 = 0xfe;
const ERROR: u8 = 0xff;
const NULL: u8 = 0xfb;
const QUIT: u8 = 0x01;
const QUERY: u8 = 0x03;
/// The most that any server allows.
pub const MAX_PACKET_BYTES: u32 = 1 << 30;

pub trait Stream: Read + Write + Send {}

impl<T: Read + Write + Send> Stream for T {}

pub enum Error {
    Server(ServerError),
    Io(io::Error),
}

pub struct ServerError {
    pub number: u16,
    /// The SQLSTATE, if the server gave one.
    pub state: String,
    pub message: String,
}

/// NULL is an empty string.
pub type Row = Vec<String>;
pub type Values<'a> = Vec<Option<&'a [u8]>>;

pub struct Reply {
    pub rows: Vec<Row>,
    /// Counted only for a statement that gives no rows.
    pub warning_count: u16,
}

pub struct Wire {
    framed: MySyncFramed<Box<dyn Stream>>,
    /// Whether the server is waiting for a command.
    is_idle: bool,
}

impl From<io::Error> for Error {
    fn from(cause: io::Error) -> Self {
        Self::Io(cause)
    }
}

impl From<PacketCodecError> for Error {
    fn from(cause: PacketCodecError) -> Self {
        match cause {
            PacketCodecError::Io(cause) => Self::Io(cause),
            _ => malformed(),
        }
    }
}

pub fn malformed() -> Error {
    let why = "what the server sent is not MySQL's protocol; is that the right port?";
    io::Error::other(why).into()
}

impl Wire {
    pub fn new(stream: Box<dyn Stream>) -> Self {
        let mut framed = MySyncFramed::new(stream);
        framed.codec_mut().max_allowed_packet = MAX_PACKET_BYTES as usize;
        Self {
            framed,
            is_idle: false,
        }
    }

    /// Goes on through a stream that wraps the present one, as TLS does.
    pub fn wrap(
        &mut self,
        wrap: impl FnOnce(Box<dyn Stream>) -> io::Result<Box<dyn Stream>>,
    ) -> io::Result<()> {
        let placeholder = MySyncFramed::new(Box::new(io::empty()) as Box<dyn Stream>);
        let (mut input, output, codec, stream) =
            std::mem::replace(&mut self.framed, placeholder).destruct();
        // Anybody on the way could have added what came before the handshake.
        input.clear();
        self.framed = MySyncFramed::construct(input, output, codec, wrap(stream)?);
        Ok(())
    }

    pub fn send(&mut self, mut packet: &[u8]) -> Result<(), Error> {
        Ok(self.framed.send(&mut packet)?)
    }

    /// The next packet, which is not empty.
    pub fn receive(&mut self) -> Result<Vec<u8>, Error> {
        let mut packet = Vec::new();
        if !self.framed.next_packet(&mut packet)? {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        match packet.as_slice() {
            [] => Err(malformed()),
            [ERROR, low, high, rest @ ..] => {
                let (state, message) = match rest {
                    [b'#', rest @ ..] => rest.split_at(rest.len().min(5)),
                    _ => (&[][..], rest),
                };
                Err(Error::Server(ServerError {
                    number: u16::from_le_bytes([*low, *high]),
                    state: String::from_utf8_lossy(state).into_owned(),
                    message: String::from_utf8_lossy(message).into_owned(),
                }))
            }
            _ => Ok(packet),
        }
    }

    pub fn query(&mut self, sql: &[u8]) -> Result<Reply, Error> {
        let text =
            |value: Option<&[u8]>| String::from_utf8_lossy(value.unwrap_or_default()).into_owned();
        let mut rows = Vec::new();
        let warning_count = self.stream(sql, |values| {
            rows.push(values.into_iter().map(text).collect());
            ControlFlow::Continue(())
        })?;
        Ok(Reply {
            rows,
            warning_count,
        })
    }

    /// Hands over each row as it comes, and gives the count of warnings. After a break the wire is of no more use.
    pub fn stream(
        &mut self,
        sql: &[u8],
        each: impl FnMut(Values<'_>) -> ControlFlow<()>,
    ) -> Result<u16, Error> {
        self.is_idle = false;
        self.framed.codec_mut().reset_seq_id();
        self.send(&[&[QUERY], sql].concat())?;
        let answer = self.read_answer(each);
        self.is_idle = matches!(answer, Ok(Some(_)) | Err(Error::Server(_)));
        answer.map(Option::unwrap_or_default)
    }

    pub fn rows(&mut self, sql: &str) -> Result<Vec<Row>, Error> {
        Ok(self.query(sql.as_bytes())?.rows)
    }

    /// The errors, warnings and notes of the last statement.
    pub fn warnings(&mut self) -> Result<Vec<ServerError>, Error> {
        let mut warnings = Vec::new();
        for row in self.rows("SHOW WARNINGS")? {
            let [_level, number, message] =
                <[String; 3]>::try_from(row).map_err(|_| malformed())?;
            warnings.push(ServerError {
                number: number.parse().map_err(|_| malformed())?,
                state: String::new(),
                message,
            });
        }
        Ok(warnings)
    }

    /// Gives the count of warnings, unless `each` broke off.
    fn read_answer(
        &mut self,
        mut each: impl FnMut(Values<'_>) -> ControlFlow<()>,
    ) -> Result<Option<u16>, Error> {
        let first = self.receive()?;
        if first[0] == OK {
            return warning_count(&first).map(Some).ok_or_else(malformed);
        }
        // The columns' definitions come first.
        while !is_end(&self.receive()?) {}
        loop {
            let packet = self.receive()?;
            if is_end(&packet) {
                return Ok(Some(0));
            }
            if each(parse_row(&packet).ok_or_else(malformed)?).is_break() {
                return Ok(None);
            }
        }
    }
}

impl Drop for Wire {
    /// Without this farewell the server logs an aborted connection.
    fn drop(&mut self) {
        if self.is_idle {
            self.framed.codec_mut().reset_seq_id();
            let _ = self.send(&[QUIT]);
        }
    }
}

/// A row can begin with the same byte, but is then longer.
fn is_end(packet: &[u8]) -> bool {
    packet[0] == END && packet.len() < 9
}

fn warning_count(ok_packet: &[u8]) -> Option<u16> {
    let mut rest = ParseBuf(&ok_packet[1..]);
    let _affected_rows = rest.checked_eat_lenenc_int()?;
    let _insert_id = rest.checked_eat_lenenc_int()?;
    let _status = rest.checked_eat_u16_le()?;
    rest.checked_eat_u16_le()
}

fn parse_row(packet: &[u8]) -> Option<Values<'_>> {
    let mut rest = ParseBuf(packet);
    let mut row = Vec::new();
    while let Some(first) = rest.0.first() {
        let value = if *first == NULL {
            rest.skip(1);
            None
        } else {
            Some(rest.checked_eat_lenenc_str()?)
        };
        row.push(value);
    }
    Some(row)
}
