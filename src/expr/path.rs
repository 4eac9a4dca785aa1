//! Expressions that are plain paths, such as `.payload.items[0].sku`. They are followed without jaq.

use std::borrow::Cow;
use std::fmt;

use jaq_core::load::parse::Term;
use jaq_core::path::{Opt, Part};
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::projection::constant_key;
use crate::event::{Body, Record};

enum Step {
    Key(String),
    Index(usize),
}

pub struct PlainPath(Vec<Step>);

/// What is at the end of a path.
pub enum Found<'a> {
    /// One JSON value, spelled as the event spells it.
    Json(Cow<'a, str>),
    Text(Cow<'a, str>),
}

const NULL: Found<'_> = Found::Json(Cow::Borrowed("null"));

impl PlainPath {
    pub fn of(term: &Term<&str>) -> Option<Self> {
        let Term::Path(base, path) = term else {
            return None;
        };
        if !matches!(**base, Term::Id) {
            return None;
        }
        let mut steps = Vec::new();
        for (part, optional) in &path.0 {
            steps.push(match (part, optional) {
                (_, Opt::Optional) => return None,
                (Part::Index(Term::Num(digits)), _) => Step::Index(digits.parse().ok()?),
                _ => Step::Key(constant_key(part)?.to_owned()),
            });
        }
        Some(Self(steps))
    }

    pub fn find<'a>(&self, record: Record<'a>) -> Result<Found<'a>, String> {
        let (field, rest) = match &self.0[..] {
            [Step::Key(field), rest @ ..] => (field.as_str(), rest),
            all => ("", all),
        };
        let meta = record.meta;
        Ok(match (field, rest, Body::of(meta.format, record.payload)) {
            ("payload", _, Body::Json(json)) => find_json(json, rest)?,
            ("payload", [], Body::Text(text)) => Found::Text(text.into()),
            ("id", [], _) => Found::Text(meta.id.to_string().into()),
            ("queue", [], _) => Found::Text(record.queue.into()),
            ("enqueued_at", [], _) => Found::Text(meta.enqueued_at.to_string().into()),
            ("labels", [Step::Key(name)], _) => match meta.labels.get(name) {
                Some(value) => Found::Text(value.into()),
                None => NULL,
            },
            _ => {
                let mut json = Vec::new();
                record.write_json(&mut json);
                let json = String::from_utf8_lossy(&json);
                Found::Json(follow(&json, &self.0)?.to_owned().into())
            }
        })
    }

    /// Follows the path in any valid JSON.
    pub fn find_in<'a>(&self, json: &'a [u8]) -> Result<Found<'a>, String> {
        find_json(json, &self.0)
    }
}

fn find_json<'a>(json: &'a [u8], steps: &[Step]) -> Result<Found<'a>, String> {
    let json = str::from_utf8(json).map_err(|why| why.to_string())?;
    Ok(Found::Json(follow(json, steps)?.into()))
}

/// As in jq, what is missing is null, and a step into the wrong kind of value is an error.
fn follow<'a>(json: &'a str, steps: &[Step]) -> Result<&'a str, String> {
    let mut json = json.trim_ascii();
    for step in steps {
        let mut parser = serde_json::Deserializer::from_str(json);
        let inner = match (json.bytes().next(), step) {
            (Some(b'n'), _) | (Some(b'{'), Step::Index(_)) => Ok(None),
            (Some(b'{'), Step::Key(key)) => parser.deserialize_map(Member(key)),
            (Some(b'['), Step::Index(index)) => parser.deserialize_seq(Element(*index)),
            (first, Step::Key(key)) => {
                return Err(format!("cannot index {} with {key:?}", kind_of(first)));
            }
            (first, Step::Index(index)) => {
                return Err(format!("cannot index {} with {index}", kind_of(first)));
            }
        };
        let inner = inner.map_err(|why| why.to_string())?;
        json = inner.map_or("null", RawValue::get);
    }
    Ok(json)
}

fn kind_of(first_byte: Option<u8>) -> &'static str {
    match first_byte {
        Some(b'"') => "a string",
        Some(b'[') => "an array",
        Some(b't' | b'f') => "a boolean",
        _ => "a number",
    }
}

/// Finds a key's value in an object. Of several, the last counts.
struct Member<'k>(&'k str);

impl<'de> Visitor<'de> for Member<'_> {
    type Value = Option<&'de RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut found = None;
        while let Some(is_wanted) = map.next_key_seed(IsKey(self.0))? {
            if is_wanted {
                found = Some(map.next_value()?);
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(found)
    }
}

/// Compares a key without copying it.
struct IsKey<'k>(&'k str);

impl<'de> DeserializeSeed<'de> for IsKey<'_> {
    type Value = bool;

    fn deserialize<D: Deserializer<'de>>(self, key: D) -> Result<bool, D::Error> {
        key.deserialize_bytes(self)
    }
}

impl Visitor<'_> for IsKey<'_> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_bytes<E>(self, key: &[u8]) -> Result<bool, E> {
        Ok(key == self.0.as_bytes())
    }
}

/// Finds an array's element.
struct Element(usize);

impl<'de> Visitor<'de> for Element {
    type Value = Option<&'de RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let mut found = None;
        let mut index = 0;
        while let Some(item) = items.next_element()? {
            if index == self.0 {
                found = Some(item);
            }
            index += 1;
        }
        Ok(found)
    }
}
