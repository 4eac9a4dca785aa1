//! Which part of a record goes in one column.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use crate::config::{Settings, setting};
use crate::database::blame::ValueSource;
use crate::database::fit::value::Value;
use crate::database::table::Column;
use crate::error::{Error, Result};
use crate::event::{Body, Record};
use crate::expr::{Expression, Pointer, Purpose};
use crate::output::outcome::{Class, Failure};

const RECORD_FIELDS: [&str; 11] = [
    "id",
    "queue",
    "enqueued_at",
    "labels",
    "tries",
    "periodic",
    "error",
    "history",
    "format",
    "origin",
    "payload",
];

pub struct ColumnMapping {
    pub column: Column,
    part: Part,
    /// The steps to its value inside the payload, if the mapping is no more than that.
    field: Vec<String>,
}

enum Part {
    Id,
    EnqueuedAt,
    Payload,
    InPayload(Pointer),
    InRecord(Pointer),
    Jq(Expression),
}

/// Memory that the columns of one event share.
#[derive(Default)]
pub struct Scratch {
    /// Empty, or the event's record. It is written only if a column needs it.
    pub record: Vec<u8>,
    result: Vec<u8>,
}

impl ColumnMapping {
    /// `mapping` is a JSON Pointer or jq.
    pub fn new(name: &str, mapping: &str, settings: &Settings) -> Result<Self> {
        let mapping = mapping.trim_start();
        let Some(steps) = mapping.strip_prefix('/') else {
            return Self::of_jq(name, mapping.trim_end(), settings);
        };
        let unescape = |step: &str| step.replace("~1", "/").replace("~0", "~");
        let path: Vec<String> = steps.split('/').map(unescape).collect();
        if !RECORD_FIELDS.contains(&path[0].as_str()) {
            return Err(not_in_record(name, settings));
        }
        Ok(Self::at(name, path))
    }

    /// `path` has the steps of a JSON Pointer, and at least one.
    pub fn at(name: &str, path: Vec<String>) -> Self {
        let source = match path[0].as_str() {
            "id" | "queue" => ValueSource::Uniform,
            "enqueued_at" => ValueSource::ArrivalTime,
            _ => ValueSource::Event,
        };
        let part = match (path[0].as_str(), &path[1..]) {
            ("id", []) => Part::Id,
            ("enqueued_at", []) => Part::EnqueuedAt,
            ("payload", []) => Part::Payload,
            ("payload", steps) => Part::InPayload(Pointer::new(steps)),
            _ => Part::InRecord(Pointer::new(&path)),
        };
        Self::of(name, source, part, &path)
    }

    fn of(name: &str, source: ValueSource, part: Part, path: &[String]) -> Self {
        let column = Column {
            name: name.to_owned(),
            source,
            is_id: matches!(part, Part::Id),
        };
        let field = match path {
            [first, steps @ ..] if first == "payload" => steps.to_vec(),
            _ => Vec::new(),
        };
        Self {
            column,
            part,
            field,
        }
    }

    fn of_jq(name: &str, code: &str, settings: &Settings) -> Result<Self> {
        // `.id` must mean what `/id` does, since a resend is known by that column.
        if let Some(field) = code
            .strip_prefix('.')
            .filter(|it| RECORD_FIELDS.contains(it))
        {
            return Ok(Self::at(name, vec![field.to_owned()]));
        }
        if code.is_empty() {
            return Err(not_in_record(name, settings));
        }
        let expression = settings.compile(&setting::COLUMNS, code, Purpose::Request)?;
        let fields = Purpose::Request.fields_of(code)?;
        let source = if fields.is_constant() {
            ValueSource::Uniform
        } else if fields.may_read("payload") || fields.may_read("labels") {
            ValueSource::Event
        } else {
            ValueSource::Derived
        };
        let path = expression.steps().unwrap_or_default();
        Ok(Self::of(name, source, Part::Jq(expression), &path))
    }

    pub fn value_of<'a>(
        &self,
        record: Record<'a>,
        scratch: &mut Scratch,
    ) -> std::result::Result<Value<'a>, Failure> {
        let value = self.read(record, scratch)?;
        if value == Value::Null
            && let Body::Json(json) = Body::of(record.meta.format, record.payload)
            && let Some((wanted, found)) = misspelling(json, &self.field)
        {
            let why = format!(
                "{}: the event has no field {wanted:?}, but has {found:?}; correct the mapping, or write it as jq with // null",
                self.column.name
            );
            return Err(Failure::of_event("columns", &why));
        }
        Ok(value)
    }

    fn read<'a>(
        &self,
        record: Record<'a>,
        scratch: &mut Scratch,
    ) -> std::result::Result<Value<'a>, Failure> {
        let meta = record.meta;
        let body = || Body::of(meta.format, record.payload);
        let read = match &self.part {
            Part::Id => Ok(Value::Text(meta.id.to_string().into())),
            Part::EnqueuedAt => Ok(Value::Text(meta.enqueued_at.to_string().into())),
            Part::Payload => match body() {
                Body::Json(json) => json_text(json).map(|json| Value::Json(json.into())),
                Body::Text(text) => Ok(Value::Text(text.into())),
                Body::Binary(bytes) => Ok(Value::Bytes(bytes.into())),
            },
            Part::InPayload(pointer) => match body() {
                Body::Json(json) => parse(pointer.find_in(json)),
                _ => Ok(Value::Null),
            },
            Part::InRecord(pointer) => {
                if scratch.record.is_empty() {
                    record.write_json(&mut scratch.record);
                }
                parse(pointer.find_in(&scratch.record)).map(Value::into_owned)
            }
            Part::Jq(expression) => {
                return evaluate(expression, record, &mut scratch.result).map_err(|why| {
                    Failure::of_event("columns", &format!("{}: {why}", self.column.name))
                });
            }
        };
        read.map_err(|why| {
            let what = format!(
                "the value for the column {} cannot be read",
                self.column.name
            );
            Failure::new(Class::Rejected, "payload:unreadable", what).because([why.to_string()])
        })
    }
}

/// The step that the payload lacks, and a field there that differs from it only in case or in how it joins its words.
fn misspelling<'a>(mut json: &[u8], steps: &'a [String]) -> Option<(&'a str, String)> {
    for step in steps {
        let Ok(fields) = serde_json::from_slice::<BTreeMap<String, &RawValue>>(json) else {
            json = Pointer::new(std::slice::from_ref(step)).find_in(json);
            continue;
        };
        let Some(inner) = fields.get(step).copied() else {
            let mut names = fields.into_keys();
            return Some((step, names.find(|name| letters(name).eq(letters(step)))?));
        };
        json = inner.get().as_bytes();
    }
    None
}

/// A mark at the start counts, since `_id` is not `id`.
fn letters(name: &str) -> impl Iterator<Item = char> {
    let characters = name.trim().char_indices();
    let kept = characters.filter(|(at, character)| *at == 0 || !"_- ".contains(*character));
    kept.flat_map(|(_, character)| character.to_lowercase())
}

fn not_in_record(name: &str, settings: &Settings) -> Error {
    let problem = format!("{name} does not point to a part of the record");
    let hint = "write it like /id, /labels/source, /payload/order/total or .payload.order.total";
    settings.bad(&setting::COLUMNS, problem).hint(hint)
}

fn parse(json: &[u8]) -> serde_json::Result<Value<'_>> {
    Value::from_json(json_text(json)?)
}

fn evaluate(
    expression: &Expression,
    record: Record<'_>,
    result: &mut Vec<u8>,
) -> std::result::Result<Value<'static>, String> {
    result.clear();
    if !expression.json(record, result)? {
        return Ok(Value::Null);
    }
    let value = parse(result);
    value.map(Value::into_owned).map_err(|why| why.to_string())
}

fn json_text(json: &[u8]) -> serde_json::Result<&str> {
    str::from_utf8(json).map_err(serde::de::Error::custom)
}
