//! The cause of a failure: its message with the parts that vary masked, and a short name for that.
//!
//! A cause depends on the one failure alone. So it has the same name in every run and on every
//! machine, whatever else is in the queue, and `--cause` selects exactly what a summary counted.

mod bare_words;
mod json;
mod mask;
mod vocabulary;

use std::fmt;
use std::str::FromStr;

use aws_lc_rs::digest::{Context, SHA256};
use serde::{Serialize, Serializer};

use self::mask::Masker;
use crate::event::{Fault, MAX_MESSAGE_BYTES, Reason};

/// Where a long message is cut off depends on how long the values in it were, so only this much of
/// its pattern counts.
const CLIPPED_PATTERN_BYTES: usize = 1024;

/// Eight hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CauseName(u32);

impl CauseName {
    pub fn of(fault: &Fault) -> Self {
        Self::of_message(fault.reason, fault.code.as_deref(), &fault.message)
    }

    pub fn of_message(reason: Reason, code: Option<&str>, message: &str) -> Self {
        Self::of_pattern(reason, code, &pattern_of(message))
    }

    pub fn of_pattern(reason: Reason, code: Option<&str>, pattern: &str) -> Self {
        let mut hash = Context::new(&SHA256);
        for part in [reason.name(), code.unwrap_or_default(), pattern] {
            hash.update(part.as_bytes());
            hash.update(b"\n");
        }
        let digest = hash.finish();
        let start = digest.as_ref().first_chunk();
        Self(u32::from_be_bytes(*start.expect("a digest has 32 bytes")))
    }
}

impl fmt::Display for CauseName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:08x}", self.0)
    }
}

impl FromStr for CauseName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match u32::from_str_radix(text, 16) {
            Ok(number) if text.len() == 8 => Ok(Self(number)),
            _ => Err(
                "a cause is the eight characters that `spool dlq summary` shows; \
                      --message selects by words"
                    .to_owned(),
            ),
        }
    }
}

impl Serialize for CauseName {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// The SQL outputs write `the column NAME cannot hold VALUE: WHY`. The value may be any JSON, and cut
/// short anywhere, so it is found by its place.
fn without_misfit(message: &str) -> Option<String> {
    let (name, rest) = message
        .strip_prefix("the column ")?
        .split_once(" cannot hold ")?;
    let (_value, why) = rest.rsplit_once(": ")?;
    Some(format!("the column {name} cannot hold *: {why}"))
}

/// A message on one line, with `*` for each id, number, time and value.
pub fn pattern_of(message: &str) -> String {
    let text = without_status(message);
    if text.len() == message.len() && is_status(message) {
        return message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)].to_owned();
    }
    let start = &text[..text.floor_char_boundary(MAX_MESSAGE_BYTES)];
    let mut pattern = Masker::pattern_of(without_misfit(start).as_deref().unwrap_or(start));
    let is_clipped = start.len() < text.len() || text.ends_with('…');
    if is_clipped && pattern.len() > CLIPPED_PATTERN_BYTES {
        pattern.truncate(pattern.floor_char_boundary(CLIPPED_PATTERN_BYTES));
        pattern.push('…');
    }
    pattern
}

/// A message without the HTTP status or the exit status at its start, which its code also gives.
pub fn without_status(message: &str) -> &str {
    if is_status(message)
        && let Some((_, rest)) = message.split_once(": ")
    {
        return rest;
    }
    message
}

fn is_status(message: &str) -> bool {
    message.starts_with("HTTP ") || message.starts_with("the command exited")
}
