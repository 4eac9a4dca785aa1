//! Turning one of Logstash's entries into a dead letter.

use std::borrow::Cow;

use jiff::Timestamp;
use serde::Serialize;

use super::Options;
use super::cbor::{self, Decoded};
use super::entry::{Problem, TOO_LARGE};
use super::find::{FileKind, Found};
use super::segment::Fields;
use crate::event::{Event, Fault, Format, Id, Labels, Meta, Reason, Time, clip};

const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
/// Logstash's reasons often quote the whole event, with the endpoint's answer after it.
const MAX_REASON_BYTES: usize = 64 << 10;
const MAX_NAME_BYTES: usize = 256;

/// Where an entry is.
#[derive(Clone, Copy)]
pub struct EntryPosition {
    /// The file's id.
    pub source: Option<Id>,
    pub offset: u64,
    /// In a page, its sequence number.
    pub number: Option<u64>,
    /// In a page, whether it had been acknowledged.
    pub acked: Option<bool>,
}

/// A record's `origin`, without the event's metadata.
#[derive(Serialize)]
struct Origin<'a> {
    file: Cow<'a, str>,
    offset: u64,
    pipeline: &'a str,
    #[serde(flatten)]
    plugin: Option<Plugin>,
    #[serde(skip_serializing_if = "Option::is_none")]
    seq: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    acked: Option<bool>,
}

/// Which plugin wrote a segment's entry, and when.
#[derive(Serialize)]
struct Plugin {
    plugin_type: String,
    plugin_id: String,
    entry_time: String,
}

/// What an entry holds, whichever kind of file it is from.
struct Content {
    event: Decoded,
    time: Option<Time>,
    reason: String,
    plugin: Option<Plugin>,
}

/// Converts the entries of one file.
pub struct Converter<'a> {
    found: &'a Found,
    options: Options,
    pipeline: String,
    /// When the file was last changed, for entries that have no time of their own.
    modified: Time,
    decompressor: Option<zstd::bulk::Decompressor<'static>>,
}

impl<'a> Converter<'a> {
    pub fn new(found: &'a Found, options: Options) -> Self {
        let modified = found.path.metadata().and_then(|file| file.modified());
        let modified = match modified.map(Timestamp::try_from) {
            Ok(Ok(timestamp)) => Time::from(timestamp),
            _ => Time::now(),
        };
        Self {
            found,
            options,
            pipeline: found.pipeline(),
            modified,
            decompressor: None,
        }
    }

    pub fn convert(&mut self, entry: &[u8], place: EntryPosition) -> Result<Event, Problem> {
        let content = match self.found.kind {
            FileKind::Segment => self.read_dead_letter(entry)?,
            FileKind::Page => self.read_queued(entry, place)?,
        };
        let code = match &content.plugin {
            None => "logstash:queue".to_owned(),
            Some(plugin) if plugin.plugin_type.is_empty() => "logstash:unknown".to_owned(),
            Some(plugin) => format!("logstash:{}", plugin.plugin_type),
        };
        let origin = Origin {
            file: self.found.path.to_string_lossy(),
            offset: place.offset,
            pipeline: &self.pipeline,
            plugin: content.plugin,
            seq: place.number,
            acked: place.acked,
        };
        let time = content.time.unwrap_or(self.modified);
        let source = place.source.map_or([0; 16], |source| source.0);
        let labels = Labels::from([("pipeline".to_owned(), self.pipeline.clone())]);
        let mut meta = Meta {
            id: Id::derived_from(&[&source[..], &place.offset.to_be_bytes()].concat()),
            enqueued_at: time,
            origin: Some(origin_json(&origin, &content.event.metadata)),
            ..Meta::new(Format::Json, labels)
        };
        meta.die(Fault {
            reason: Reason::Imported,
            code: Some(code),
            message: content.reason,
            at: time,
            output: None,
        });
        Ok(Event {
            arrival: 0,
            meta,
            payload: content.event.data,
        })
    }

    fn read_dead_letter(&self, entry: &[u8]) -> Result<Content, Problem> {
        let fields = Fields::of(entry).ok_or("the entry does not have Logstash's five fields")?;
        Ok(Content {
            event: self.decode(fields.event)?,
            time: parse_time(fields.time),
            reason: shorten_reason(&String::from_utf8_lossy(fields.reason)),
            plugin: Some(Plugin {
                plugin_type: short_text(fields.plugin_type),
                plugin_id: short_text(fields.plugin_id),
                entry_time: short_text(fields.time),
            }),
        })
    }

    fn read_queued(&mut self, entry: &[u8], place: EntryPosition) -> Result<Content, Problem> {
        let event = if entry.starts_with(&ZSTD_MAGIC) {
            let decompressed = self.decompress(entry)?;
            self.decode(&decompressed)?
        } else {
            self.decode(entry)?
        };
        let state = if place.acked == Some(true) {
            "had been acknowledged"
        } else {
            "was still waiting"
        };
        let timestamp = event.timestamp.clone();
        Ok(Content {
            time: timestamp.and_then(|range| parse_time(&event.data[range])),
            event,
            reason: format!("it {state} in Logstash's persistent queue"),
            plugin: None,
        })
    }

    fn decode(&self, cbor: &[u8]) -> Result<Decoded, Problem> {
        cbor::decode(cbor, self.options.max_event_bytes, self.options.decimals)
    }

    fn decompress(&mut self, entry: &[u8]) -> Result<Vec<u8>, Problem> {
        const BROKEN: Problem = "the event cannot be decompressed";
        let max_bytes = self.options.max_entry_bytes();
        let capacity = match zstd::zstd_safe::get_frame_content_size(entry) {
            Ok(Some(size)) if size > max_bytes as u64 => return Err(TOO_LARGE),
            Ok(Some(size)) => size as usize,
            Ok(None) => max_bytes,
            Err(_) => return Err(BROKEN),
        };
        let decompressor = match &mut self.decompressor {
            Some(decompressor) => decompressor,
            none => none.insert(zstd::bulk::Decompressor::new().map_err(|_| BROKEN)?),
        };
        decompressor.decompress(entry, capacity).map_err(|_| BROKEN)
    }
}

/// `metadata` is JSON already, and is added as text so that its numbers keep every digit.
fn origin_json(origin: &Origin<'_>, metadata: &[u8]) -> String {
    let object = serde_json::to_string(origin).unwrap_or_default();
    let unclosed = object.strip_suffix('}').unwrap_or_default();
    let metadata = String::from_utf8_lossy(metadata);
    format!("{unclosed},\"metadata\":{metadata}}}")
}

fn short_text(bytes: &[u8]) -> String {
    clip(&String::from_utf8_lossy(bytes), MAX_NAME_BYTES)
}

fn parse_time(bytes: &[u8]) -> Option<Time> {
    let text = std::str::from_utf8(bytes).ok()?;
    let timestamp = text.trim_matches('"').parse::<Timestamp>().ok()?;
    Some(Time::from(timestamp))
}

/// Keeps the start and the end of a long reason.
fn shorten_reason(reason: &str) -> String {
    if reason.len() <= MAX_REASON_BYTES {
        return reason.to_owned();
    }
    let half = MAX_REASON_BYTES / 2;
    let end = &reason[reason.ceil_char_boundary(reason.len() - half)..];
    clip(reason, half) + end
}
