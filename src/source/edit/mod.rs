//! Dead letters from outside: corrections from an editor, a jq program or records on a pipe, and
//! whole letters from an archive.

mod archived;
mod digits;
mod import;
mod input;
mod nulls;
mod program;
mod record;
mod records;

pub use digits::KeepingDigits;
pub use import::{Import, QueueRecords};
pub use input::RecordInput;
pub use program::EditProgram;
pub use records::EditedRecords;

use super::stream::json;
use crate::event::{Event, Format, Labels, MAX_LABEL_BYTES, clip};
use crate::queue::{Correction, Payload, Queue, is_invalid_input};

pub const NOT_AN_ID: &str = "that is not an id";

/// The warning about a letter that is left as it is.
pub fn not_edited(id: &str, why: &str) -> String {
    format!("{} is not edited: {why}", clip(id, 80))
}

/// The correction, or else none, with a warning that says why.
fn or_unchanged(
    correction: Result<Correction, String>,
    letter: &Event,
    warn: &mut dyn FnMut(&str),
) -> Correction {
    correction.unwrap_or_else(|why| {
        warn(&not_edited(&letter.meta.id.to_string(), &why));
        Correction::default()
    })
}

/// Whether the letter has this payload already, but for the space between its tokens.
fn is_same_json(letter: &Event, payload: &[u8]) -> bool {
    letter.meta.format == Format::Json && json::indented(&letter.payload) == json::indented(payload)
}

/// Input that was not valid JSON is stored as text, but an edit has to make it JSON.
pub fn format_after_edit(letter: &Event) -> Format {
    if is_invalid_input(&letter.meta) {
        Format::Json
    } else {
        letter.meta.format
    }
}

fn is_one_line(bytes: &[u8]) -> bool {
    !bytes.contains(&b'\n') && !bytes.trim_ascii().is_empty()
}

fn check_labels(labels: &Labels) -> Result<(), String> {
    let sizes = labels.iter().map(|(name, value)| name.len() + value.len());
    if sizes.sum::<usize>() > MAX_LABEL_BYTES {
        return Err("its labels come to more than 16 KiB".to_owned());
    }
    Ok(())
}

/// The payload as it would be stored in `queue`, or why it cannot be.
pub fn check_payload(format: Format, bytes: &[u8], queue: &Queue) -> Result<Payload, String> {
    let payload = match format {
        Format::Json => {
            json::exactly_one(bytes).map_err(|why| format!("it is not valid JSON: {why}"))?
        }
        Format::Lines if !is_one_line(bytes) => {
            return Err("it must be one line of text".to_owned());
        }
        Format::Lines | Format::Raw => bytes.to_vec(),
    };
    if payload.len() > queue.settings.storage.max_event_bytes {
        return Err("it is larger than max_event_size".to_owned());
    }
    Ok((format, payload))
}
