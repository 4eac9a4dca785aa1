//! Expressions that are plain paths, such as `.payload.items[0].sku`. They are followed without jaq.

use std::borrow::Cow;

use jaq_core::load::parse::Term;
use jaq_core::path::{Opt, Part};

use super::projection::constant_key;
use crate::event::skim::{JsonKey, element, leading_value};
use crate::event::{Body, Record};

enum PathStep {
    Key(Box<JsonKey>),
    Index(usize),
}

pub struct PlainPath(Vec<PathStep>);

/// What is at the end of a path.
pub enum Found<'a> {
    /// One JSON value, spelled as the event spells it.
    Json(Cow<'a, str>),
    Text(Cow<'a, str>),
}

impl Found<'_> {
    pub fn is_true(&self) -> bool {
        !matches!(self, Self::Json(json) if json == "null" || json == "false")
    }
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
                (Part::Index(Term::Num(digits)), _) => PathStep::Index(digits.parse().ok()?),
                _ => PathStep::Key(Box::new(JsonKey::new(constant_key(part)?))),
            });
        }
        Some(Self(steps))
    }

    pub fn find<'a>(&self, record: Record<'a>) -> Result<Found<'a>, String> {
        let (field, rest) = match &self.0[..] {
            [PathStep::Key(field), rest @ ..] => (field.name.as_str(), rest),
            all => ("", all),
        };
        let meta = record.meta;
        Ok(match (field, rest, Body::of(meta.format, record.payload)) {
            ("payload", _, Body::Json(json)) => find_json(json, rest)?,
            ("payload", [], Body::Text(text)) => Found::Text(text.into()),
            ("id", [], _) => Found::Text(meta.id.to_string().into()),
            ("queue", [], _) => Found::Text(record.queue.into()),
            ("enqueued_at", [], _) => Found::Text(meta.enqueued_at.to_string().into()),
            ("labels", [PathStep::Key(label)], _) => match meta.labels.get(&label.name) {
                Some(value) => Found::Text(value.into()),
                None => NULL,
            },
            _ => {
                let mut json = Vec::new();
                record.write_json(&mut json);
                Found::Json(follow(&json, &self.0)?.to_owned().into())
            }
        })
    }

    /// The steps, as a JSON Pointer has them.
    pub fn steps(&self) -> Vec<String> {
        let text = |step: &PathStep| match step {
            PathStep::Key(key) => key.name.to_string(),
            PathStep::Index(index) => index.to_string(),
        };
        self.0.iter().map(text).collect()
    }

    /// Follows the path in any valid JSON.
    pub fn find_in<'a>(&self, json: &'a [u8]) -> Result<Found<'a>, String> {
        find_json(json, &self.0)
    }
}

/// The steps of a JSON Pointer. Unlike a jq path it cannot fail: what it does not find is null.
#[cfg(any(
    feature = "mysql",
    feature = "odbc",
    feature = "postgres",
    feature = "sqlite"
))]
pub struct Pointer(Vec<(JsonKey, Option<usize>)>);

#[cfg(any(
    feature = "mysql",
    feature = "odbc",
    feature = "postgres",
    feature = "sqlite"
))]
impl Pointer {
    pub fn new(steps: &[String]) -> Self {
        let both = |step: &String| (JsonKey::new(step), step.parse().ok());
        Self(steps.iter().map(both).collect())
    }

    /// `json` must be valid.
    pub fn find_in<'a>(&self, json: &'a [u8]) -> &'a [u8] {
        let mut rest = json.trim_ascii_start();
        for (key, index) in &self.0 {
            let inner = match (rest.first(), index) {
                (Some(b'{'), _) => key.find_in(rest),
                (Some(b'['), Some(index)) => element(rest, *index),
                _ => None,
            };
            rest = inner.unwrap_or(b"null");
        }
        leading_value(rest)
    }
}

fn find_json<'a>(json: &'a [u8], steps: &[PathStep]) -> Result<Found<'a>, String> {
    Ok(Found::Json(follow(json, steps)?.into()))
}

/// As in jq, what is missing is null, and a step into the wrong kind of value is an error.
///
/// `json` was checked when it was stored, so it is only skipped through. A parser would read each
/// object to its end, which takes as long as all the rest of sending an event.
fn follow<'a>(json: &'a [u8], steps: &[PathStep]) -> Result<&'a str, String> {
    // The value that has been reached, and all the text after it.
    let mut rest = json.trim_ascii_start();
    for step in steps {
        let inner = match (rest.first().copied(), step) {
            (Some(b'n'), _) => None,
            (Some(b'{'), PathStep::Key(key)) => key.find_in(rest),
            (Some(b'['), PathStep::Index(index)) => element(rest, *index),
            (first, PathStep::Key(key)) => {
                return Err(format!(
                    "cannot index {} with {:?}",
                    kind_of(first),
                    key.name
                ));
            }
            (first, PathStep::Index(index)) => {
                return Err(format!("cannot index {} with {index}", kind_of(first)));
            }
        };
        rest = inner.unwrap_or(b"null");
    }
    str::from_utf8(leading_value(rest)).map_err(|why| why.to_string())
}

fn kind_of(first_byte: Option<u8>) -> &'static str {
    match first_byte {
        Some(b'"') => "a string",
        Some(b'[') => "an array",
        Some(b'{') => "an object",
        Some(b't' | b'f') => "a boolean",
        _ => "a number",
    }
}
