//! The parts of a record that a jq filter can see. Parsing only those is what makes `--where` quick.
//!
//! Whatever is not understood here is taken to need the whole record, so a filter's answer never depends on this.

use std::fmt;

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Term};
use jaq_core::path::{Part, Path};
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::event::Record;

#[derive(Debug, PartialEq, Eq)]
pub enum Projection {
    Whole,
    /// Of an object, only these keys. Anything else is kept whole, since indexing it has its own errors.
    Keys(Vec<(String, Projection)>),
}

/// The key in `.key` or `.["key"]`, if it has nothing in it that JSON would escape.
pub fn constant_key<'a>(part: &Part<Term<&'a str>>) -> Option<&'a str> {
    let Part::Index(Term::Str(None, pieces)) = part else {
        return None;
    };
    match pieces[..] {
        [StrPart::Str(key)] if !key.contains(char::is_control) => Some(key),
        _ => None,
    }
}

impl Projection {
    pub fn of(filter: &Term<&str>) -> Self {
        let mut projection = Self::Keys(Vec::new());
        projection.keep_inputs_of(filter);
        projection
    }

    /// Keeps the whole of what is at `path`.
    fn keep(&mut self, path: &[&str]) {
        let (Self::Keys(keys), [first, rest @ ..]) = (&mut *self, path) else {
            *self = Self::Whole;
            return;
        };
        if let Some((_, inner)) = keys.iter_mut().find(|(key, _)| key == first) {
            inner.keep(rest);
        } else {
            let mut inner = Self::Keys(Vec::new());
            inner.keep(rest);
            keys.push(((*first).to_owned(), inner));
        }
    }

    /// Keeps what `term` uses when its input is the record.
    fn keep_inputs_of(&mut self, term: &Term<&str>) {
        match term {
            Term::Num(_) | Term::Arr(None) => {}
            Term::Call("true" | "false" | "null" | "now", arguments) if arguments.is_empty() => {}
            Term::Str(None, pieces) => {
                for piece in pieces {
                    if let StrPart::Term(inner) = piece {
                        self.keep_inputs_of(inner);
                    }
                }
            }
            // What follows a pipe sees only what was kept whole for the left side.
            Term::Arr(Some(inner))
            | Term::Neg(inner)
            | Term::BinOp(inner, BinaryOp::Pipe(None), _) => self.keep_inputs_of(inner),
            Term::BinOp(
                left,
                BinaryOp::Comma
                | BinaryOp::Alt
                | BinaryOp::Or
                | BinaryOp::And
                | BinaryOp::Math(_)
                | BinaryOp::Cmp(_),
                right,
            ) => {
                self.keep_inputs_of(left);
                self.keep_inputs_of(right);
            }
            Term::Obj(entries) => {
                for (key, value) in entries {
                    self.keep_inputs_of(key);
                    // `{key}` takes its value from the input.
                    self.keep_inputs_of(value.as_ref().unwrap_or(&Term::Id));
                }
            }
            Term::Path(base, path) => self.keep_inputs_of_path(base, path),
            _ => *self = Self::Whole,
        }
    }

    fn keep_inputs_of_path(&mut self, base: &Term<&str>, path: &Path<Term<&str>>) {
        if let Term::Id = base {
            let keys = path.0.iter().map_while(|(part, _)| constant_key(part));
            self.keep(&keys.collect::<Vec<_>>());
        } else {
            self.keep_inputs_of(base);
        }
        for (part, _) in &path.0 {
            match part {
                Part::Index(index) => self.keep_inputs_of(index),
                Part::Range(from, to) => {
                    for bound in from.iter().chain(to) {
                        self.keep_inputs_of(bound);
                    }
                }
            }
        }
    }

    /// What is used of `key`, if nothing else is used.
    pub fn only(&self, key: &str) -> Option<&Self> {
        match self {
            Self::Keys(keys) if keys.len() == 1 && keys[0].0 == key => Some(&keys[0].1),
            _ => None,
        }
    }

    /// These parts of `record`, as JSON.
    pub fn input_for(&self, record: Record<'_>) -> Vec<u8> {
        let mut whole = Vec::new();
        let mut input = Vec::new();
        if let Some(of_payload) = self.only("payload") {
            record.body().write_json(&mut whole);
            input.extend_from_slice(b"{\"payload\":");
            of_payload.write(&whole, &mut input);
            input.push(b'}');
        } else {
            record.write_json(&mut whole);
            self.write(&whole, &mut input);
        }
        input
    }

    /// Appends these parts of `json`, which is valid.
    pub fn write(&self, json: &[u8], out: &mut Vec<u8>) {
        self.write_text(str::from_utf8(json).unwrap_or_default(), out);
    }

    fn write_text(&self, json: &str, out: &mut Vec<u8>) {
        if let Self::Keys(keys) = self
            && json.starts_with('{')
        {
            let start = out.len();
            let mut object = serde_json::Deserializer::from_str(json);
            if object.deserialize_map(KeyWriter { keys, out }).is_ok() {
                return;
            }
            out.truncate(start);
        }
        out.extend_from_slice(json.as_bytes());
    }
}

/// Appends an object with only the wanted keys.
struct KeyWriter<'a> {
    keys: &'a [(String, Projection)],
    out: &'a mut Vec<u8>,
}

impl<'de> Visitor<'de> for KeyWriter<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    /// A key with an escape in it cannot be borrowed. That is an error here, and the whole object is kept.
    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let Self { keys, out } = self;
        out.push(b'{');
        let first = out.len();
        while let Some(key) = map.next_key::<&str>()? {
            let Some((_, inner)) = keys.iter().find(|(wanted, _)| wanted == key) else {
                map.next_value::<IgnoredAny>()?;
                continue;
            };
            if out.len() > first {
                out.push(b',');
            }
            out.push(b'"');
            out.extend_from_slice(key.as_bytes());
            out.extend_from_slice(b"\":");
            inner.write_text(map.next_value::<&RawValue>()?.get(), out);
        }
        out.push(b'}');
        Ok(())
    }
}
