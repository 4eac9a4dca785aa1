//! One record from `dlq edit -` or `--jq`, compared with the letter that it names.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::{check_labels, check_payload, format_after_edit, is_one_line, is_same_json};
use crate::event::{Event, Format, Labels, clip};
use crate::queue::{Correction, Payload, Queue};

/// The fields of a record that an edit reads.
#[derive(Deserialize, Serialize)]
pub struct EditedRecord {
    pub id: String,
    format: Option<String>,
    payload: Box<RawValue>,
    labels: Option<Value>,
    /// Tells apart the letters that share an id.
    pub queue: Option<String>,
}

impl EditedRecord {
    pub fn names_other_queue(&self, queue: &Queue) -> bool {
        let name = self.queue.as_ref();
        name.is_some_and(|name| name != queue.name().as_str())
    }

    /// Whether the two would make the same edit.
    pub fn agrees_with(&self, other: &Self) -> bool {
        self.payload.get() == other.payload.get()
            && self.format == other.format
            && self.labels == other.labels
    }

    /// What differs from the letter, or why none of it can be stored.
    pub fn correction(&self, letter: &Event, queue: &Queue) -> Result<Correction, String> {
        Ok(Correction {
            payload: self.new_payload(letter, queue)?,
            labels: self.new_labels(&letter.meta.labels)?,
        })
    }

    /// `None` if the record has no labels, or has those of the letter.
    fn new_labels(&self, old: &Labels) -> Result<Option<Labels>, String> {
        let given = match &self.labels {
            None => return Ok(None),
            Some(Value::Object(given)) => given,
            Some(_) => return Err("its labels must be an object".to_owned()),
        };
        let mut labels = Labels::new();
        for (name, value) in given {
            let Value::String(value) = value else {
                let name = clip(name, 80);
                return Err(format!(
                    "its label {name} must be a string; tostring makes one, and del removes it"
                ));
            };
            // `--label NAME=VALUE` could not select these.
            let is_unselectable = name.is_empty() || name.contains('=') || value.is_empty();
            if is_unselectable && old.get(name) != Some(value) {
                return Err("a label needs a name without = in it, and a value".to_owned());
            }
            labels.insert(name.clone(), value.clone());
        }
        if labels == *old {
            return Ok(None);
        }
        check_labels(&labels)?;
        Ok(Some(labels))
    }

    /// The new payload, `None` if the letter has it already, or why it cannot be stored.
    fn new_payload(&self, letter: &Event, queue: &Queue) -> Result<Option<Payload>, String> {
        let is_json = letter.meta.format == Format::Json;
        let was_null = is_json && letter.payload == b"null";
        // jq turns a misspelt field into null.
        if self.payload.get() == "null" && !was_null {
            return Err("its new payload is null; if that is meant, edit it by its id".to_owned());
        }
        if let Some(bytes) = self.text_or_bytes(letter)? {
            if bytes == letter.payload {
                return Ok(None);
            }
            let format = match letter.meta.format {
                Format::Json if is_one_line(&bytes) && str::from_utf8(&bytes).is_ok() => {
                    Format::Lines
                }
                Format::Json => Format::Raw,
                Format::Lines | Format::Raw => format_after_edit(letter),
            };
            return check_payload(format, &bytes, queue).map(Some);
        }
        let (format, payload) = check_payload(Format::Json, self.payload.get().as_bytes(), queue)?;
        if is_same_json(letter, &payload) {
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
