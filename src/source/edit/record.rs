//! One record given to `dlq edit -`, compared with the letter that it names.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::{check_payload, format_after_edit};
use crate::event::{Event, Format};
use crate::queue::{Payload, Queue};
use crate::source::stream::json;

/// The fields of a record that an edit reads.
#[derive(Deserialize, Serialize)]
pub struct EditedRecord {
    pub id: String,
    format: Option<String>,
    payload: Box<RawValue>,
    /// Read only to notice an attempt to change them.
    labels: Option<Value>,
    /// Likewise.
    queue: Option<Value>,
}

impl EditedRecord {
    /// The fields that differ from the letter's, and that an edit cannot change. The letter's
    /// other fields change by themselves, so a difference there may only mean that the record is old.
    pub fn ignored_changes(&self, letter: &Event, queue: &Queue) -> Vec<&'static str> {
        let mut fields = Vec::new();
        if let Some(labels) = &self.labels
            && *labels != serde_json::json!(letter.meta.labels)
        {
            fields.push("labels");
        }
        if let Some(name) = &self.queue
            && name != queue.name().as_str()
        {
            fields.push("queue");
        }
        fields
    }

    /// The new payload, `None` if the letter has it already, or why it cannot be stored.
    pub fn new_payload(&self, letter: &Event, queue: &Queue) -> Result<Option<Payload>, String> {
        let is_json = letter.meta.format == Format::Json;
        let was_null = is_json && letter.payload == b"null";
        // jq turns a misspelt field into null, and an edit cannot be undone.
        if self.payload.get() == "null" && !was_null {
            return Err("its new payload is null; if that is meant, edit it by its id".to_owned());
        }
        if let Some(bytes) = self.text_or_bytes(letter)? {
            if bytes == letter.payload {
                return Ok(None);
            }
            let format = if is_json {
                Format::Raw
            } else {
                format_after_edit(letter)
            };
            return check_payload(format, &bytes, queue).map(Some);
        }
        let (format, payload) = check_payload(Format::Json, self.payload.get().as_bytes(), queue)?;
        // Indenting both hides differences in the space between tokens.
        if is_json && json::indented(&letter.payload) == json::indented(&payload) {
            return Ok(None);
        }
        Ok(Some((format, payload)))
    }

    /// The bytes that a `text` or `base64` payload stands for. `None` if the payload is JSON.
    fn text_or_bytes(&self, letter: &Event) -> Result<Option<Vec<u8>>, String> {
        let Ok(text) = serde_json::from_str::<String>(self.payload.get()) else {
            return Ok(None);
        };
        let stored_format = letter.body().format_name();
        match self.format.as_deref().unwrap_or(stored_format) {
            "text" => Ok(Some(text.into_bytes())),
            "base64" => match STANDARD.decode(text) {
                Ok(bytes) => Ok(Some(bytes)),
                Err(why) => Err(format!(
                    "its format is base64, and its payload is not: {why}"
                )),
            },
            _ => Ok(None),
        }
    }
}
