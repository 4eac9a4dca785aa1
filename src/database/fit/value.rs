//! The part of a record that goes in one column.

use std::borrow::Cow;

use crate::event::Body;

/// How much of a value a message quotes.
const QUOTED_CHARS: usize = 40;

#[derive(Clone, Debug, PartialEq)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    /// As it was written, so that no digit is lost on the way.
    Number(Cow<'a, str>),
    Text(Cow<'a, str>),
    /// An object, an array, or a whole JSON payload.
    Json(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
}

impl<'a> Value<'a> {
    /// `json` is one valid JSON value. The error is for a string that is not Unicode.
    pub fn from_json(json: &'a str) -> serde_json::Result<Self> {
        let json = json.trim();
        Ok(match json.bytes().next() {
            None | Some(b'n') => Self::Null,
            Some(b't' | b'f') => Self::Bool(json == "true"),
            Some(b'"') if !json.contains('\\') => Self::Text(json[1..json.len() - 1].into()),
            Some(b'"') => Self::Text(serde_json::from_str::<String>(json)?.into()),
            Some(b'{' | b'[') => Self::Json(json.into()),
            Some(_) => Self::Number(json.into()),
        })
    }

    pub fn into_owned(self) -> Value<'static> {
        match self {
            Self::Null => Value::Null,
            Self::Bool(truth) => Value::Bool(truth),
            Self::Number(digits) => Value::Number(digits.into_owned().into()),
            Self::Text(text) => Value::Text(text.into_owned().into()),
            Self::Json(json) => Value::Json(json.into_owned().into()),
            Self::Bytes(bytes) => Value::Bytes(bytes.into_owned().into()),
        }
    }

    /// A whole payload that is a JSON number, string, boolean or null, as that kind of value.
    pub fn as_scalar(&self) -> Option<Value<'static>> {
        match self {
            Self::Json(json) if !json.trim_start().starts_with(['{', '[']) => {
                Value::from_json(json).ok().map(Value::into_owned)
            }
            _ => None,
        }
    }

    /// Appends it as a record would show it.
    pub fn write_json(&self, out: &mut Vec<u8>) {
        let body = match self {
            Self::Null => Body::Json(b"null"),
            Self::Bool(true) => Body::Json(b"true"),
            Self::Bool(false) => Body::Json(b"false"),
            Self::Number(json) | Self::Json(json) => Body::Json(json.as_bytes()),
            Self::Text(text) => Body::Text(text),
            Self::Bytes(bytes) => Body::Binary(bytes),
        };
        body.write_json(out);
    }

    /// The start of the value, for a message.
    pub fn excerpt(&self) -> String {
        let cut = |text: &str| match text.char_indices().nth(QUOTED_CHARS) {
            Some((end, _)) => format!("{}…", &text[..end]),
            None => text.to_owned(),
        };
        match self {
            Self::Null => "null".to_owned(),
            Self::Bool(truth) => truth.to_string(),
            Self::Number(text) | Self::Json(text) => cut(text),
            Self::Text(text) => format!("{:?}", cut(text)),
            Self::Bytes(_) => "bytes that are not UTF-8".to_owned(),
        }
    }
}
