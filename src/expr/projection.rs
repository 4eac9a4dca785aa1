//! The parts of a record that a jq filter can see. Parsing only those is what makes `--where` quick.
//!
//! Whatever is not understood here is taken to need the whole record, so a filter's answer never depends on this.

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Term};
use jaq_core::path::{Part, Path};

use crate::event::skim::{JsonKey, leading_value};
use crate::event::{Body, Record};

#[derive(Debug)]
pub enum Projection {
    Whole,
    /// Of an object, only these keys. Anything else is kept whole, since indexing it has its own errors.
    Keys(Vec<(JsonKey, Projection)>),
}

/// What a filter can see of one record. Filling it again reuses its memory.
#[derive(Default)]
pub struct Projected {
    pub json: Vec<u8>,
    whole: Vec<u8>,
}

impl Projected {
    fn clear(&mut self) {
        self.json.clear();
        self.whole.clear();
    }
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
        if let Some((_, inner)) = keys.iter_mut().find(|(key, _)| key.name == *first) {
            inner.keep(rest);
        } else {
            let mut inner = Self::Keys(Vec::new());
            inner.keep(rest);
            keys.push((JsonKey::new(first), inner));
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
            Self::Keys(keys) if keys.len() == 1 && keys[0].0.name == key => Some(&keys[0].1),
            _ => None,
        }
    }

    /// Puts these parts of `record` in `input`.
    pub fn fill(&self, input: &mut Projected, record: Record<'_>) {
        if self.only("payload").is_some() {
            return self.fill_from_payload(input, record.body());
        }
        input.clear();
        record.write_json(&mut input.whole);
        self.write(&input.whole, &mut input.json);
    }

    /// The same, for a record that has nothing but its payload.
    pub fn fill_from_payload(&self, input: &mut Projected, payload: Body<'_>) {
        let of_payload = self.only("payload").unwrap_or(&Self::Whole);
        input.clear();
        payload.write_json(&mut input.whole);
        input.json.extend_from_slice(b"{\"payload\":");
        of_payload.write(&input.whole, &mut input.json);
        input.json.push(b'}');
    }

    /// Appends these parts of `json`, which is valid.
    fn write(&self, json: &[u8], out: &mut Vec<u8>) {
        match self {
            Self::Whole => out.extend_from_slice(json),
            Self::Keys(_) => self.write_leading(json.trim_ascii_start(), out),
        }
    }

    /// The same for the value that `json` begins with.
    fn write_leading(&self, json: &[u8], out: &mut Vec<u8>) {
        let (Self::Keys(keys), Some(b'{')) = (self, json.first()) else {
            return out.extend_from_slice(leading_value(json));
        };
        out.push(b'{');
        let first = out.len();
        for (key, inner) in keys {
            let Some(value) = key.find_in(json) else {
                continue;
            };
            if out.len() > first {
                out.push(b',');
            }
            out.push(b'"');
            out.extend_from_slice(key.name.as_bytes());
            out.extend_from_slice(b"\":");
            inner.write_leading(value, out);
        }
        out.push(b'}');
    }
}
