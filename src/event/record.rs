//! An event as it is listed: one line of JSON.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Serialize;

use super::{Event, Fault, Format, Id, Labels, Lane, Meta, Step, Time};

/// A payload, classified by how it is shown and sent.
#[derive(Clone, Copy, Debug)]
pub enum Body<'a> {
    /// Valid JSON on one line: it was checked when it was stored.
    Json(&'a [u8]),
    Text(&'a str),
    Binary(&'a [u8]),
}

impl Event {
    pub fn body(&self) -> Body<'_> {
        Body::of(self.meta.format, &self.payload)
    }
}

impl<'a> Body<'a> {
    pub fn of(format: Format, payload: &'a [u8]) -> Self {
        match format {
            Format::Json => Self::Json(payload),
            Format::Lines | Format::Raw => {
                std::str::from_utf8(payload).map_or(Self::Binary(payload), Self::Text)
            }
        }
    }

    pub fn format_name(self) -> &'static str {
        match self {
            Self::Json(_) => "json",
            Self::Text(_) => "text",
            Self::Binary(_) => "base64",
        }
    }

    /// Appends it as one JSON value. JSON is copied, so no number is rounded and no key reordered.
    pub fn write_json(self, out: &mut Vec<u8>) {
        match self {
            Self::Json(json) => out.extend_from_slice(json),
            Self::Text(text) => append_json(out, &text),
            Self::Binary(bytes) => append_json(out, &STANDARD.encode(bytes)),
        }
    }
}

fn append_json(out: &mut Vec<u8>, value: &impl Serialize) {
    serde_json::to_writer(out, value)
        .expect("these types have only string keys, and a Vec takes every write");
}

#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub queue: &'a str,
    pub lane: Lane,
    pub meta: &'a Meta,
    pub payload: &'a [u8],
}

#[derive(Serialize)]
struct Fields<'a> {
    id: Id,
    queue: &'a str,
    lane: Lane,
    enqueued_at: Time,
    labels: &'a Labels,
    tries: u32,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    periodic: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    due_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    delivered_at: Option<Time>,
    /// Null if the output gave none, and left out unless the event was delivered.
    #[serde(skip_serializing_if = "Option::is_none")]
    answer: Option<&'a Option<String>>,
    #[serde(skip_serializing_if = "<[String]>::is_empty")]
    copied_to: &'a [String],
    error: &'a Option<Fault>,
    history: &'a [Step],
    format: &'static str,
}

impl<'a> Record<'a> {
    /// Every field that a record can have.
    pub const FIELDS: &'static [&'static str] = &[
        "id",
        "queue",
        "lane",
        "enqueued_at",
        "labels",
        "tries",
        "periodic",
        "due_at",
        "delivered_at",
        "answer",
        "copied_to",
        "error",
        "history",
        "format",
        "origin",
        "payload",
    ];

    pub const ERROR_FIELDS: &'static [&'static str] =
        &["reason", "code", "message", "at", "output"];

    /// The record of an event that is on its way in or out.
    pub fn of(queue: &'a str, event: &'a Event) -> Self {
        Self {
            queue,
            lane: Lane::Pending,
            meta: &event.meta,
            payload: &event.payload,
        }
    }

    pub fn body(&self) -> Body<'_> {
        Body::of(self.meta.format, self.payload)
    }

    /// A letter that died before the time that it was scheduled for keeps that time, which a replay waits for.
    pub fn due_at(&self) -> Option<Time> {
        let meta = self.meta;
        match (self.lane, &meta.error) {
            (Lane::Dead, Some(death)) => meta.scheduled_for.filter(|time| *time > death.at),
            _ => meta.due_at,
        }
    }

    /// Appends the record, without a newline.
    pub fn write_json(&self, out: &mut Vec<u8>) {
        let meta = self.meta;
        let body = self.body();
        let fields = Fields {
            id: meta.id,
            queue: self.queue,
            lane: self.lane,
            enqueued_at: meta.enqueued_at,
            labels: &meta.labels,
            tries: meta.tries,
            periodic: meta.periodic,
            due_at: self.due_at(),
            delivered_at: meta.delivery.as_ref().map(|delivery| delivery.at),
            answer: meta.delivery.as_ref().map(|delivery| &delivery.answer),
            copied_to: &meta.copied_to,
            error: &meta.error,
            history: &meta.history,
            format: body.format_name(),
        };
        append_json(out, &fields);
        // The last two fields are JSON already: reopen the object rather than parse them again.
        out.pop();
        if let Some(origin) = &meta.origin {
            out.extend_from_slice(b",\"origin\":");
            out.extend_from_slice(origin.as_bytes());
        }
        out.extend_from_slice(b",\"payload\":");
        body.write_json(out);
        out.push(b'}');
    }
}
