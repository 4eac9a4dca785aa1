//! The parts of a record that a jq filter can see. Parsing only those is what makes most expressions quick.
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
    match part {
        Part::Index(key) => constant_text(key),
        Part::Range(..) => None,
    }
}

pub fn constant_text<'a>(term: &Term<&'a str>) -> Option<&'a str> {
    let Term::Str(None, pieces) = term else {
        return None;
    };
    match pieces[..] {
        [StrPart::Str(key)] if !key.contains(char::is_control) => Some(key),
        _ => None,
    }
}

/// The keys of a path such as `.a.b`, if it has nothing else.
pub fn constant_path<'a>(term: &Term<&'a str>) -> Option<Vec<&'a str>> {
    match term {
        Term::Path(base, path) if matches!(**base, Term::Id) => {
            path.0.iter().map(|(part, _)| constant_key(part)).collect()
        }
        _ => None,
    }
}

impl Projection {
    pub fn of(filter: &Term<&str>) -> Self {
        let mut projection = Self::Keys(Vec::new());
        projection.keep_inputs_of(filter);
        projection
    }

    /// What is kept at `path`, which is itself kept from now on.
    fn at(&mut self, path: &[&str]) -> &mut Self {
        let [first, rest @ ..] = path else {
            return self;
        };
        let Self::Keys(keys) = self else {
            return self;
        };
        let place = keys.iter().position(|(key, _)| key.name == *first);
        let place = place.unwrap_or_else(|| {
            keys.push((JsonKey::new(first), Self::Keys(Vec::new())));
            keys.len() - 1
        });
        keys[place].1.at(rest)
    }

    /// Keeps what `term` uses of the value that this stands for, when that is its input.
    fn keep_inputs_of(&mut self, term: &Term<&str>) {
        match term {
            Term::Num(_) | Term::Arr(None) => {}
            Term::Call("true" | "false" | "null" | "now" | "empty", arguments)
                if arguments.is_empty() => {}
            Term::Str(None, pieces) => {
                for piece in pieces {
                    if let StrPart::Term(inner) = piece {
                        self.keep_inputs_of(inner);
                    }
                }
            }
            Term::Arr(Some(inner)) | Term::Neg(inner) => self.keep_inputs_of(inner),
            Term::BinOp(left, BinaryOp::Pipe(None), right) => self.keep_inputs_of_pipe(left, right),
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
            Term::IfThenElse(branches, Some(otherwise)) => {
                for (condition, result) in branches {
                    self.keep_inputs_of(condition);
                    self.keep_inputs_of(result);
                }
                self.keep_inputs_of(otherwise);
            }
            Term::Obj(entries) => {
                for (key, value) in entries {
                    self.keep_inputs_of(key);
                    match value {
                        Some(value) => self.keep_inputs_of(value),
                        // `{key}` takes its value from the input.
                        None => *self.at(constant_text(key).as_slice()) = Self::Whole,
                    }
                }
            }
            Term::Path(base, path) => self.keep_inputs_of_path(base, path),
            _ => *self = Self::Whole,
        }
    }

    fn keep_inputs_of_pipe(&mut self, left: &Term<&str>, right: &Term<&str>) {
        if let Some(path) = constant_path(left) {
            self.at(&path).keep_inputs_of(right);
        } else if let Term::Call("select", arguments) = left
            && let [condition] = &arguments[..]
        {
            self.keep_inputs_of(condition);
            self.keep_inputs_of(right);
        } else {
            // The right side sees only what was kept whole for the left.
            self.keep_inputs_of(left);
        }
    }

    fn keep_inputs_of_path(&mut self, base: &Term<&str>, path: &Path<Term<&str>>) {
        if let Term::Id = base {
            let keys = path.0.iter().map_while(|(part, _)| constant_key(part));
            *self.at(&keys.collect::<Vec<_>>()) = Self::Whole;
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
        input.json.extend_from_slice(b"{\"payload\":");
        match payload {
            Body::Json(json) => of_payload.write(json, &mut input.json),
            Body::Text(_) | Body::Binary(_) => payload.write_json(&mut input.json),
        }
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
