//! The values of `--select`, kept until their columns are known. Any number of them fits.

use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};

use tempfile::SpooledTempFile;

use crate::error::{Error, Result};
use crate::event::Id;

/// More than this goes to a temporary file that has no name.
const MEMORY_BYTES: usize = 8 << 20;

pub struct HeldValues {
    /// A line for each value: the id of its event, a space, and its JSON.
    lines: BufWriter<SpooledTempFile>,
    /// The first failure to keep one.
    failure: Option<io::Error>,
}

impl HeldValues {
    pub fn new() -> Self {
        Self {
            lines: BufWriter::new(SpooledTempFile::new(MEMORY_BYTES)),
            failure: None,
        }
    }

    pub fn push(&mut self, id: Id, json: &str) {
        if self.failure.is_none() {
            self.failure = writeln!(self.lines, "{id} {json}").err();
        }
    }

    /// Visits all of them in order, or none if one could not be kept.
    pub fn each(&mut self, mut visit: impl FnMut(Id, &str) -> Result<()>) -> Result<()> {
        if let Some(cause) = self.failure.take() {
            return Err(failure(cause));
        }
        self.lines.rewind().map_err(failure)?;
        for line in BufReader::new(self.lines.get_mut()).lines() {
            let line = line.map_err(failure)?;
            let (id, json) = line.split_once(' ').expect("`push` wrote a space");
            visit(id.parse().expect("`push` wrote an id"), json)?;
        }
        Ok(())
    }
}

fn failure(cause: io::Error) -> Error {
    Error::io("keep the rows in", &std::env::temp_dir(), cause)
        .hint("set TMPDIR to a folder that has room for them")
}
