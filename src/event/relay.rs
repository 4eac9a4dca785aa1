//! The request by which one spool sends events to another.
//!
//! The body's first line names the sender. Each event is then a line of JSON, its payload as it is, and a newline.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

use super::{Event, Format, Id, Labels};

pub const MEDIA_TYPE: &str = "application/vnd.spool.events";

/// The `error` of the answer when the mode of a queue or a source is `reject`.
pub const CLOSED: &str = "ProcessingClosed";

/// Where a request comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Sender {
    /// The same for every request of one queue on one machine.
    pub queue: Id,
    /// Tells apart the requests that it has in flight at once. A slot has one at a time.
    pub slot: u16,
}

/// The answer once every event is on the disk.
#[derive(Serialize, Deserialize)]
pub struct Confirmation {
    pub received: usize,
    pub duplicates: u64,
}

#[derive(Serialize, Deserialize)]
struct Head<'a> {
    id: Id,
    /// In milliseconds since 1970.
    enqueued_at: u64,
    format: Format,
    bytes: usize,
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    labels: Cow<'a, Labels>,
    #[serde(default, skip_serializing_if = "is_default")]
    periodic: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    edits: u16,
    #[serde(default, skip_serializing_if = "is_default")]
    sending: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    part: u64,
    #[serde(default, skip_serializing_if = "<[Id]>::is_empty")]
    via: Cow<'a, [Id]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    content_type: Option<Cow<'a, str>>,
    /// In base64. Every event that has packaging has this.
    #[serde(skip_serializing_if = "Option::is_none")]
    spacing: Option<String>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Replaces what `body` holds.
pub fn write(sender: Sender, events: &[&Event], body: &mut Vec<u8>) {
    body.clear();
    write_line(&sender, body);
    for Event { meta, payload, .. } in events {
        let packaging = meta.packaging.as_deref();
        let head = Head {
            id: meta.id,
            enqueued_at: meta.enqueued_at.0,
            format: meta.format,
            bytes: payload.len(),
            labels: Cow::Borrowed(&meta.labels),
            periodic: meta.periodic,
            sending: meta.sending,
            edits: meta.edits.try_into().unwrap_or(u16::MAX),
            part: meta.part,
            via: Cow::Borrowed(&meta.via),
            content_type: packaging.and_then(|it| it.content_type.as_deref().map(Cow::from)),
            spacing: packaging.map(|it| STANDARD.encode(&it.spacing)),
        };
        write_line(&head, body);
        body.extend_from_slice(payload);
        body.push(b'\n');
    }
}

fn write_line(value: &impl Serialize, body: &mut Vec<u8>) {
    serde_json::to_writer(&mut *body, value).expect("its keys are strings");
    body.push(b'\n');
}

#[cfg(feature = "serve")]
pub use reading::Reader;

#[cfg(feature = "serve")]
mod reading {
    use std::time::Duration;

    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;
    use serde::de::DeserializeOwned;

    use super::{Head, Sender};
    use crate::event::{Event, Meta, Packaging, Time};

    /// Gives the events of a body, or why it is not one. It does not look inside payloads.
    pub struct Reader<'a>(&'a [u8]);

    impl<'a> Reader<'a> {
        pub fn begin(body: &'a [u8]) -> Result<(Sender, Self), String> {
            let mut reader = Self(body);
            Ok((reader.line()?, reader))
        }

        pub fn next_event(&mut self) -> Result<Option<Event>, String> {
            if self.0.is_empty() {
                return Ok(None);
            }
            let head: Head<'_> = self.line()?;
            let Some((payload, [b'\n', rest @ ..])) = self.0.split_at_checked(head.bytes) else {
                return Err("a payload is not as long as its line says".to_owned());
            };
            self.0 = rest;
            Ok(Some(Event {
                arrival: 0,
                meta: meta_of(head, payload)?,
                payload: payload.to_vec(),
            }))
        }

        fn line<T: DeserializeOwned>(&mut self) -> Result<T, String> {
            let end = memchr::memchr(b'\n', self.0).ok_or("the body ends inside a line")?;
            let value = serde_json::from_slice(&self.0[..end]).map_err(|why| why.to_string())?;
            self.0 = &self.0[end + 1..];
            Ok(value)
        }
    }

    fn meta_of(head: Head<'_>, payload: &[u8]) -> Result<Meta, String> {
        let enqueued_at = Time(0).plus(Duration::from_millis(head.enqueued_at));
        if enqueued_at.0 != head.enqueued_at {
            return Err("a time of arrival is after the year 9999".to_owned());
        }
        let mut meta = Meta {
            id: head.id,
            enqueued_at,
            periodic: head.periodic,
            sending: head.sending,
            edits: head.edits.into(),
            part: head.part,
            via: head.via.into(),
            ..Meta::new(head.format, head.labels.into_owned())
        };
        if let Some(spacing) = head.spacing {
            let mut packaging = Packaging {
                content_type: head.content_type.map(String::from),
                spacing: STANDARD.decode(spacing).map_err(|why| why.to_string())?,
            };
            let body = packaging.body(payload);
            packaging.spacing = Packaging::spacing_of(&body, payload)
                .ok_or("a spacing holds more than white space")?;
            meta.packaging = Some(Box::new(packaging));
        }
        Ok(meta)
    }
}
