//! New payloads for dead letters, from an editor or from records on a pipe.

mod record;
mod records;

pub use records::EditedRecords;

use super::stream::json;
use crate::event::{Event, Format, Reason, clip};
use crate::queue::{Payload, Queue};

pub const NOT_AN_ID: &str = "that is not an id";

/// The warning about a letter that is left as it is.
pub fn not_edited(id: &str, why: &str) -> String {
    format!("{} is not edited: {why}", clip(id, 80))
}

/// Input that was not valid JSON is stored as text, but an edit has to make it JSON.
pub fn format_after_edit(letter: &Event) -> Format {
    if letter.meta.died_of == Some(Reason::Invalid) && letter.meta.edits == 0 {
        Format::Json
    } else {
        letter.meta.format
    }
}

/// The payload as it would be stored in `queue`, or why it cannot be.
pub fn check_payload(format: Format, bytes: &[u8], queue: &Queue) -> Result<Payload, String> {
    let payload = match format {
        Format::Json => {
            json::exactly_one(bytes).map_err(|why| format!("it is not valid JSON: {why}"))?
        }
        Format::Lines if bytes.contains(&b'\n') || bytes.trim_ascii().is_empty() => {
            return Err("it must be one line of text".to_owned());
        }
        Format::Lines | Format::Raw => bytes.to_vec(),
    };
    if payload.len() > queue.settings.max_event_size() {
        return Err("it is larger than max_event_size".to_owned());
    }
    Ok((format, payload))
}
