//! Records from a file or a pipe, with errors that say which one is wrong.

use std::io::{self, Read};

use serde::de::DeserializeOwned;

use crate::config::{Config, QueueName};
use crate::error::{Error, Result};
use crate::source::stream::Values;

/// A control character in a text takes six bytes of JSON.
const MAX_GROWTH: u64 = 6;
/// A spool may hold events from before `max_event_size` was lowered, so no record is held to less than this.
const LEAST_EVENT_BYTES: usize = 16 << 20;
/// Everything in a record but its payload. The store has room for twice as much.
pub const MAX_METADATA_BYTES: usize = 4 << 20;

pub struct RecordInput<'a> {
    name: String,
    values: Values<'a>,
    /// A longer record cannot be that of an event in this spool. It is refused before more is read.
    max_bytes: u64,
    /// The number of the record that was read last, from 1.
    position: u64,
}

impl<'a> RecordInput<'a> {
    pub fn new(name: &str, input: impl Read + 'a, config: &Config) -> Self {
        let names = config
            .queues_to_check()
            .into_iter()
            .chain([QueueName::default()]);
        let limits = names.map(|name| config.settings(&name).storage.max_event_bytes);
        let largest = limits.fold(LEAST_EVENT_BYTES, usize::max) as u64;
        Self {
            max_bytes: largest * MAX_GROWTH + MAX_METADATA_BYTES as u64,
            name: name.to_owned(),
            values: Values::new(input),
            position: 0,
        }
    }

    pub fn next<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        self.position += 1;
        self.values.next_record(self.max_bytes).map_err(|error| {
            let why = error.source.as_ref().map(ToString::to_string);
            self.refusal(&why.unwrap_or(error.message))
        })
    }

    /// An error about the record that was read last.
    pub fn refusal(&self, why: &str) -> Error {
        // The parser counts lines from the start of the record, and not of the input.
        let why = why.rsplit_once(" at line ").map_or(why, |(why, _)| why);
        let (position, name) = (self.position, &self.name);
        Error::usage(format!("cannot use record {position} of {name}: {why}"))
            .hint("give it whole records, as `spool dlq inspect` and --archive write them")
    }
}

/// For a failure of the temporary file in which records wait.
pub fn unusable(cause: impl Into<io::Error>) -> Error {
    Error::io(
        "use a temporary file in",
        &std::env::temp_dir(),
        cause.into(),
    )
    .hint("set TMPDIR to a folder with room for the records")
}
