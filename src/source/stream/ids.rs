//! Reading ids and records from a pipe: bare ids, JSON strings or whole records, compact or pretty-printed.

use std::io::{self, BufRead, BufReader, Read};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::reader::text_of;
use crate::error::{Error, Result};

/// Room for the largest event, escaped and indented.
const MAX_RECORD_BYTES: u64 = 8 << 30;
const MAX_ID_BYTES: u64 = 256;

/// A stream of JSON values, which may be inside one array, as `jq -s` or `map` leaves them.
pub struct Values<'a>(BufReader<Box<dyn Read + 'a>>);

#[derive(Deserialize)]
struct Identified {
    id: String,
}

fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::usage(format!("cannot make sense of stdin: {cause}"))
        .hint("give it records as `spool dlq inspect` prints them, or their ids")
}

impl<'a> Values<'a> {
    pub fn new(input: impl Read + 'a) -> Self {
        Self(BufReader::with_capacity(64 << 10, Box::new(text_of(input))))
    }

    /// The first byte of the next value.
    fn peek(&mut self) -> io::Result<Option<u8>> {
        loop {
            match self.0.fill_buf()?.first() {
                Some(byte) if byte.is_ascii_whitespace() || b"[,]".contains(byte) => {
                    self.0.consume(1)
                }
                other => return Ok(other.copied()),
            }
        }
    }

    fn value<T: DeserializeOwned>(&mut self, max_bytes: u64) -> Result<T> {
        // Parsing from memory is several times quicker, and most values are there whole.
        let mut buffered = serde_json::Deserializer::from_slice(self.0.buffer()).into_iter::<T>();
        if let Some(Ok(value)) = buffered.next() {
            let used = buffered.byte_offset();
            self.0.consume(used);
            return Ok(value);
        }
        T::deserialize(&mut serde_json::Deserializer::from_reader(
            self.0.by_ref().take(max_bytes),
        ))
        .map_err(unreadable)
    }

    pub fn next_record<T: DeserializeOwned>(&mut self, max_bytes: u64) -> Result<Option<T>> {
        self.peek()
            .map_err(unreadable)?
            .map(|_| self.value(max_bytes))
            .transpose()
    }

    pub fn next_id(&mut self) -> Result<Option<String>> {
        Ok(match self.peek().map_err(unreadable)? {
            None => None,
            Some(b'{') => Some(self.value::<Identified>(MAX_RECORD_BYTES)?.id),
            Some(b'"') => Some(self.value(MAX_ID_BYTES)?),
            Some(_) => {
                let is_word =
                    |byte: &io::Result<u8>| !byte.as_ref().is_ok_and(u8::is_ascii_whitespace);
                let word = self
                    .0
                    .by_ref()
                    .take(MAX_ID_BYTES)
                    .bytes()
                    .take_while(is_word);
                let word: Vec<u8> = word.collect::<io::Result<_>>().map_err(unreadable)?;
                if word.len() as u64 == MAX_ID_BYTES {
                    return Err(unreadable("a word in it is too long to be an id"));
                }
                Some(String::from_utf8_lossy(&word).into_owned())
            }
        })
    }
}
