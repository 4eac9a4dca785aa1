//! Reading ids and records from a pipe: bare ids, JSON strings or whole records, compact or pretty-printed.

use std::cell::Cell;
use std::fmt;
use std::io::{self, BufRead, BufReader, Read};

use serde::de::{self, DeserializeOwned, Deserializer as _, IgnoredAny, MapAccess, Visitor};
use serde_json::Deserializer;

use super::input::text_of;
use super::json;
use crate::error::{Error, Result};
use crate::event::skim::Depth;

const BUFFER_BYTES: usize = 64 << 10;
/// Room for the largest event, escaped and indented.
const MAX_RECORD_BYTES: u64 = 8 << 30;
/// A record holds its payload, and a Logstash event's metadata, a few levels down.
const MAX_RECORD_DEPTH: usize = 2 * json::MAX_DEPTH;
const MAX_ID_BYTES: u64 = 256;

/// An id, and the queue that its record names if it came in one.
#[derive(Debug, serde::Deserialize)]
pub struct GivenId {
    pub id: String,
    pub queue: Option<String>,
}

impl GivenId {
    pub fn alone(id: String) -> Self {
        Self { id, queue: None }
    }
}

/// A stream of JSON values, which may be inside one array, as `jq -s` or `map` leaves them.
pub struct Values<'a>(BufReader<Box<dyn Read + 'a>>);

impl<'a> Values<'a> {
    pub fn new(input: impl Read + 'a) -> Self {
        let text = Box::new(text_of(input));
        Self(BufReader::with_capacity(BUFFER_BYTES, text))
    }

    pub fn next_record<T: DeserializeOwned>(&mut self, max_bytes: u64) -> Result<Option<T>> {
        match self.peek()? {
            Some(_) => self.value(max_bytes).map(Some),
            None => Ok(None),
        }
    }

    pub fn next_id(&mut self) -> Result<Option<GivenId>> {
        let id = match self.peek()? {
            None => return Ok(None),
            Some(b'{') => self.id_of_record()?,
            Some(b'"') => GivenId::alone(self.value(MAX_ID_BYTES)?),
            Some(_) => GivenId::alone(self.word()?),
        };
        Ok(Some(id))
    }

    /// The first byte of the next value.
    fn peek(&mut self) -> Result<Option<u8>> {
        loop {
            match self.0.fill_buf().map_err(unreadable)?.first() {
                Some(byte) if byte.is_ascii_whitespace() || b"[,]".contains(byte) => {
                    self.0.consume(1);
                }
                other => return Ok(other.copied()),
            }
        }
    }

    /// The next value, if all of it is in the buffer. Most are, and parsing from memory is several times quicker.
    fn buffered_value<T: DeserializeOwned>(&mut self) -> Option<T> {
        let mut values = Deserializer::from_slice(self.0.buffer()).into_iter();
        let value = values.next()?.ok()?;
        let used = values.byte_offset();
        self.0.consume(used);
        Some(value)
    }

    fn value<T: DeserializeOwned>(&mut self, max_bytes: u64) -> Result<T> {
        if let Some(value) = self.buffered_value() {
            return Ok(value);
        }
        let allowance = Cell::new(max_bytes);
        let mut json = Deserializer::from_reader(Limited::new(&mut self.0, &allowance));
        T::deserialize(&mut json).map_err(unreadable)
    }

    fn id_of_record(&mut self) -> Result<GivenId> {
        if let Some(given) = self.buffered_value() {
            return Ok(given);
        }
        let allowance = Cell::new(MAX_RECORD_BYTES);
        let mut json = Deserializer::from_reader(Limited::new(&mut self.0, &allowance));
        json.deserialize_map(IdVisitor(&allowance))
            .map_err(unreadable)
    }

    fn word(&mut self) -> Result<String> {
        let mut word = Vec::new();
        for byte in self.0.by_ref().bytes() {
            let byte = byte.map_err(unreadable)?;
            if byte.is_ascii_whitespace() {
                break;
            }
            word.push(byte);
            if word.len() as u64 == MAX_ID_BYTES {
                let cause = io::Error::other("a word in it is too long to be an id");
                return Err(unreadable(cause));
            }
        }
        Ok(String::from_utf8_lossy(&word).into_owned())
    }
}

fn unreadable(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::usage(format!("cannot make sense of stdin: {cause}"))
        .hint("give it records as `spool dlq inspect` prints them, or their ids")
        .caused_by(cause)
}

/// Fails once more than an allowance has been read through it, or the JSON is nested too deep.
struct Limited<'a, R> {
    reader: R,
    allowance: &'a Cell<u64>,
    depth: Depth,
}

impl<'a, R> Limited<'a, R> {
    fn new(reader: R, allowance: &'a Cell<u64>) -> Self {
        Self {
            reader,
            allowance,
            depth: Depth::default(),
        }
    }
}

impl<R: Read> Read for Limited<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.reader.read(buffer)?;
        let Some(left) = self.allowance.get().checked_sub(count as u64) else {
            return Err(io::Error::other("a value in it is too long"));
        };
        self.allowance.set(left);
        for byte in &buffer[..count] {
            if self.depth.after(*byte) > MAX_RECORD_DEPTH {
                return Err(io::Error::other("a value in it is nested too deep"));
            }
        }
        Ok(count)
    }
}

/// Reads a record's id and queue. Those and the keys are held in memory, so their allowance is small. Other values are not held.
struct IdVisitor<'a>(&'a Cell<u64>);

impl<'de> Visitor<'de> for IdVisitor<'_> {
    type Value = GivenId;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a record")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> std::result::Result<GivenId, A::Error> {
        let Self(allowance) = self;
        let (mut id, mut queue) = (None, None);
        loop {
            allowance.set(BUFFER_BYTES as u64);
            match map.next_key::<String>()?.as_deref() {
                None => {
                    let id = id.ok_or_else(|| de::Error::missing_field("id"))?;
                    return Ok(GivenId { id, queue });
                }
                Some("id") if id.is_some() => return Err(de::Error::duplicate_field("id")),
                Some("id") => id = Some(map.next_value()?),
                Some("queue") => queue = map.next_value()?,
                Some(_) => {
                    allowance.set(MAX_RECORD_BYTES);
                    map.next_value::<IgnoredAny>()?;
                }
            }
        }
    }
}
