//! Records from a file or a pipe, with errors that say which one is wrong.

use std::io::{self, Read};

use serde::de::DeserializeOwned;

use crate::error::{Error, Result};
use crate::source::stream::Values;

/// Room for the largest payload, escaped.
const MAX_RECORD_BYTES: u64 = 8 << 30;

pub struct RecordInput<'a> {
    name: String,
    values: Values<'a>,
    /// The number of the record that was read last, from 1.
    position: u64,
}

impl<'a> RecordInput<'a> {
    pub fn new(name: &str, input: impl Read + 'a) -> Self {
        Self {
            name: name.to_owned(),
            values: Values::new(input),
            position: 0,
        }
    }

    pub fn next<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        self.position += 1;
        self.values.next_record(MAX_RECORD_BYTES).map_err(|error| {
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
