//! The parts of a record that a jq filter can see. Parsing only those is what makes `--where` quick.
//!
//! Whatever is not understood here is taken to need the whole record, so a filter's answer never depends on this.

use std::fmt;

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Term};
use jaq_core::path::Part;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

#[derive(Debug, PartialEq, Eq)]
pub enum Projection {
    Whole,
    /// Of an object, only these keys. Anything else is kept whole, since indexing it has its own errors.
    Keys(Vec<(String, Projection)>),
}

/// The key in `.key` or `.["key"]`, if it has nothing in it that JSON would escape.
fn constant_key<'a>(part: &Part<Term<&'a str>>) -> Option<&'a str> {
    let Part::Index(Term::Str(None, pieces)) = part else {
        return None;
    };
    let [StrPart::Str(key)] = pieces[..] else {
        return None;
    };
    Some(key).filter(|key| !key.contains(char::is_control))
}

impl Projection {
    pub fn of(filter: &str) -> Self {
        let mut projection = Self::Keys(Vec::new());
        projection
            .take_in(&jaq_core::load::parse(filter, |parser| parser.term()).unwrap_or(Term::Id));
        projection
    }

    fn keep(&mut self, path: &[&str]) {
        match (&mut *self, path) {
            (Self::Keys(keys), [first, rest @ ..]) => {
                let place = keys
                    .iter()
                    .position(|(key, _)| key == first)
                    .unwrap_or(keys.len());
                keys.extend(
                    (place == keys.len()).then(|| ((*first).to_owned(), Self::Keys(Vec::new()))),
                );
                keys[place].1.keep(rest);
            }
            _ => *self = Self::Whole,
        }
    }

    /// Keeps what `term` uses when its input is the record.
    fn take_in(&mut self, term: &Term<&str>) {
        match term {
            Term::Num(_) | Term::Arr(None) => {}
            Term::Call("true" | "false" | "null" | "now", arguments) if arguments.is_empty() => {}
            Term::Str(None, pieces) => pieces.iter().for_each(|piece| {
                if let StrPart::Term(inner) = piece {
                    self.take_in(inner);
                }
            }),
            // What follows a pipe sees only what was kept whole for the left side.
            Term::Arr(Some(inner))
            | Term::Neg(inner)
            | Term::BinOp(inner, BinaryOp::Pipe(None), _) => self.take_in(inner),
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
                self.take_in(left);
                self.take_in(right);
            }
            Term::Path(base, path) => {
                match **base {
                    Term::Id => self.keep(
                        &path
                            .0
                            .iter()
                            .map_while(|(part, _)| constant_key(part))
                            .collect::<Vec<&str>>(),
                    ),
                    _ => self.take_in(base),
                }
                for (part, _) in &path.0 {
                    match part {
                        Part::Index(index) => self.take_in(index),
                        Part::Range(from, to) => {
                            from.iter().chain(to).for_each(|bound| self.take_in(bound))
                        }
                    }
                }
            }
            _ => *self = Self::Whole,
        }
    }

    /// What is used of `key`, if nothing else is used.
    pub fn only(&self, key: &str) -> Option<&Self> {
        match self {
            Self::Keys(keys) if keys.len() == 1 && keys[0].0 == key => Some(&keys[0].1),
            _ => None,
        }
    }

    /// Appends these parts of `json`, which is valid.
    pub fn write(&self, json: &[u8], out: &mut Vec<u8>) {
        self.write_text(str::from_utf8(json).unwrap_or_default(), out);
    }

    fn write_text(&self, json: &str, out: &mut Vec<u8>) {
        let start = out.len();
        match self {
            Self::Keys(keys)
                if json.starts_with('{')
                    && serde_json::Deserializer::from_str(json)
                        .deserialize_map(Sieve(keys, out))
                        .is_ok() => {}
            _ => {
                out.truncate(start);
                out.extend_from_slice(json.as_bytes());
            }
        }
    }
}

struct Sieve<'a>(&'a [(String, Projection)], &'a mut Vec<u8>);

impl<'de> Visitor<'de> for Sieve<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    /// A key with an escape in it cannot be borrowed. That is an error here, and the whole object is kept.
    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let Self(keys, out) = self;
        out.push(b'{');
        let first = out.len();
        while let Some(key) = map.next_key::<&str>()? {
            let Some((_, inner)) = keys.iter().find(|(wanted, _)| wanted == key) else {
                map.next_value::<IgnoredAny>()?;
                continue;
            };
            out.extend((out.len() > first).then_some(b','));
            [b"\"", key.as_bytes(), b"\":"]
                .iter()
                .for_each(|piece| out.extend_from_slice(piece));
            inner.write_text(map.next_value::<&RawValue>()?.get(), out);
        }
        out.push(b'}');
        Ok(())
    }
}
