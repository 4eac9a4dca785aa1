//! The fields of the record that an expression names, found from its syntax.
//!
//! `.total` is null for every event, because the payload's field is `.payload.total`. That slip is found here, before
//! the expression has run on anything.

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Pattern, Term};
use jaq_core::path::{Part, Path};

use super::projection::constant_key;
use crate::event::Record;

/// The filters that give their input unchanged, or with some of it left out.
const PASSING_FILTERS: [&str; 7] = [
    "select", "del", "pick", "values", "objects", "debug", "stderr",
];
/// The filters that run their first argument on each element of their input.
const ITERATING_FILTERS: [&str; 13] = [
    "map",
    "map_values",
    "with_entries",
    "walk",
    "recurse",
    "paths",
    "any",
    "all",
    "sort_by",
    "group_by",
    "unique_by",
    "min_by",
    "max_by",
];
/// The filters that make no use of their input, apart from giving it to their arguments.
const CONSTANT_FILTERS: [&str; 6] = ["true", "false", "null", "now", "empty", "range"];

/// What is known of a value.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Known {
    Record,
    /// The record's `error`.
    Error,
    Nothing,
}

#[derive(Default)]
pub struct Fields {
    /// The record's fields that it reads by name.
    read: Vec<String>,
    /// Whether it also reads fields that it does not name, as `tojson` does.
    reads_unnamed: bool,
    /// The first path that it reads and that no record has, such as `.total` or `.error.status`.
    pub unknown: Option<String>,
    /// The fields that it gives a value to, and that no record has.
    pub added: Vec<String>,
    /// What is known of each variable in scope.
    variables: Vec<(String, Known)>,
}

impl Fields {
    pub fn of(expression: &Term<&str>) -> Self {
        let mut fields = Self::default();
        let result = fields.visit(expression, Known::Record);
        fields.consume(result);
        fields
    }

    pub fn names(&self, field: &str) -> bool {
        self.read.iter().any(|read| read == field)
    }

    pub fn may_read(&self, field: &str) -> bool {
        self.reads_unnamed || self.names(field)
    }

    pub fn is_constant(&self) -> bool {
        !self.reads_unnamed && self.read.is_empty() && self.unknown.is_none()
    }

    /// Notes that a value is used as a whole.
    fn consume(&mut self, value: Known) {
        self.reads_unnamed |= value == Known::Record;
    }

    fn visit_and_consume(&mut self, term: &Term<&str>, input: Known) {
        let value = self.visit(term, input);
        self.consume(value);
    }

    fn index(&mut self, value: Known, key: &str) -> Known {
        let unknown = match value {
            Known::Record if Record::FIELDS.contains(&key) => {
                self.read.push(key.to_owned());
                return match key {
                    "error" => Known::Error,
                    _ => Known::Nothing,
                };
            }
            Known::Record if !self.added.iter().any(|added| added == key) => format!(".{key}"),
            Known::Error if !Record::ERROR_FIELDS.contains(&key) => format!(".error.{key}"),
            _ => return Known::Nothing,
        };
        self.unknown.get_or_insert(unknown);
        Known::Nothing
    }

    /// Returns what is known of the term's outputs.
    fn visit(&mut self, term: &Term<&str>, input: Known) -> Known {
        match term {
            Term::Id => return input,
            Term::Var(name) => {
                let bound = self.variables.iter().rfind(|(bound, _)| bound == name);
                return bound.map_or(Known::Nothing, |(_, value)| *value);
            }
            Term::Path(base, path) => return self.visit_path(base, path, input),
            Term::BinOp(left, op, right) => return self.visit_operator(left, op, right, input),
            Term::Call(name, arguments) => return self.visit_call(name, arguments, input),
            Term::Label(_, body) | Term::Def(_, body) | Term::TryCatch(body, _) => {
                return self.visit(body, input);
            }
            Term::IfThenElse(branches, otherwise) => {
                let mut value = self.visit(otherwise.as_deref().unwrap_or(&Term::Id), input);
                for (condition, then) in branches {
                    self.visit_and_consume(condition, input);
                    let other = self.visit(then, input);
                    value = self.either(value, other);
                }
                return value;
            }
            Term::Recurse => self.consume(input),
            Term::Arr(Some(inner)) | Term::Neg(inner) => self.visit_and_consume(inner, input),
            Term::Str(format, pieces) => {
                if format.is_some() && pieces.is_empty() {
                    self.consume(input);
                }
                for piece in pieces {
                    if let StrPart::Term(inner) = piece {
                        self.visit_and_consume(inner, input);
                    }
                }
            }
            Term::Obj(entries) => {
                for (key, value) in entries {
                    self.visit_and_consume(key, input);
                    match (value, constant_text(key)) {
                        (Some(value), _) => self.visit_and_consume(value, input),
                        // `{total}` is short for `{total: .total}`.
                        (None, Some(key)) => drop(self.index(input, key)),
                        (None, None) => {}
                    }
                }
            }
            Term::Fold(_, items, _, parts) => {
                self.visit_and_consume(items, input);
                if let Some(first) = parts.first() {
                    self.visit_and_consume(first, input);
                }
            }
            Term::Num(_) | Term::Arr(None) | Term::Break(_) => {}
        }
        Known::Nothing
    }

    fn either(&mut self, one: Known, other: Known) -> Known {
        if one == other {
            return one;
        }
        self.consume(one);
        self.consume(other);
        Known::Nothing
    }

    fn visit_path(&mut self, base: &Term<&str>, path: &Path<Term<&str>>, input: Known) -> Known {
        let mut value = self.visit(base, input);
        for (part, _) in &path.0 {
            if let Some(key) = constant_key(part) {
                value = self.index(value, key);
                continue;
            }
            self.consume(value);
            value = Known::Nothing;
            match part {
                Part::Index(index) => self.visit_and_consume(index, input),
                Part::Range(from, to) => {
                    for bound in from.iter().chain(to) {
                        self.visit_and_consume(bound, input);
                    }
                }
            }
        }
        value
    }

    fn visit_operator(
        &mut self,
        left: &Term<&str>,
        op: &BinaryOp<&str>,
        right: &Term<&str>,
        input: Known,
    ) -> Known {
        match op {
            BinaryOp::Pipe(None) => {
                let value = self.visit(left, input);
                self.visit(right, value)
            }
            BinaryOp::Pipe(Some(pattern)) => {
                let in_scope = self.variables.len();
                let bound = self.visit(left, input);
                self.bind(pattern, bound);
                let value = self.visit(right, input);
                self.variables.truncate(in_scope);
                value
            }
            BinaryOp::Assign => {
                self.visit_and_consume(right, input);
                match first_key(left).filter(|key| !Record::FIELDS.contains(key)) {
                    Some(key) if input == Known::Record => self.added.push(key.to_owned()),
                    _ => drop(self.visit(left, input)),
                }
                input
            }
            BinaryOp::Update => {
                let old = self.visit(left, input);
                self.visit(right, old);
                input
            }
            BinaryOp::UpdateMath(_) | BinaryOp::UpdateAlt => {
                self.visit(left, input);
                self.visit_and_consume(right, input);
                input
            }
            BinaryOp::Comma | BinaryOp::Alt => {
                let values = (self.visit(left, input), self.visit(right, input));
                self.either(values.0, values.1)
            }
            BinaryOp::Or | BinaryOp::And | BinaryOp::Math(_) | BinaryOp::Cmp(_) => {
                self.visit_and_consume(left, input);
                self.visit_and_consume(right, input);
                Known::Nothing
            }
        }
    }

    fn bind(&mut self, pattern: &Pattern<&str>, value: Known) {
        match pattern {
            Pattern::Var(name) => self.variables.push(((*name).to_owned(), value)),
            Pattern::Arr(elements) => {
                for element in elements {
                    self.bind(element, Known::Nothing);
                }
            }
            Pattern::Obj(entries) => {
                for (key, inner) in entries {
                    let field = constant_text(key).map(|key| self.index(value, key));
                    self.bind(inner, field.unwrap_or(Known::Nothing));
                }
            }
        }
    }

    fn visit_call(&mut self, name: &str, arguments: &[Term<&str>], input: Known) -> Known {
        if let ("has", [key]) = (name, arguments)
            && let Some(key) = constant_text(key)
        {
            self.index(input, key);
            return Known::Nothing;
        }
        let on_input = match (name, arguments) {
            ("any" | "all", [items, _]) => std::slice::from_ref(items),
            _ if ITERATING_FILTERS.contains(&name) => &[],
            _ => arguments,
        };
        for argument in on_input {
            self.visit_and_consume(argument, input);
        }
        if PASSING_FILTERS.contains(&name) {
            return input;
        }
        if !CONSTANT_FILTERS.contains(&name) {
            self.consume(input);
        }
        Known::Nothing
    }
}

pub fn constant_text<'a>(term: &Term<&'a str>) -> Option<&'a str> {
    match term {
        Term::Str(None, pieces) => match pieces[..] {
            [StrPart::Str(text)] => Some(text),
            _ => None,
        },
        _ => None,
    }
}

/// The `a` of `.a.b`.
fn first_key<'a>(term: &Term<&'a str>) -> Option<&'a str> {
    match term {
        Term::Path(base, path) if matches!(**base, Term::Id) => constant_key(&path.0.first()?.0),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::expr::program::parse;

    fn unknown_in(code: &str) -> Option<String> {
        Fields::of(&parse(code).unwrap()).unknown
    }

    #[test]
    fn a_field_that_no_record_has_is_found_in_every_form() {
        for code in [
            ".keep | not",
            "select(.keep)",
            "select(.tries > 0) | .keep",
            "if .tries > 0 then .keep else false end",
            "{keep}",
            "(.).keep",
            ".[\"keep\"]",
            ". as $r | .payload | $r.keep",
            ". as {keep: $k} | $k",
            "has(\"keep\") | not",
            "any(.keep[]; . == 1)",
            "try .keep catch false",
            "del(.keep)",
            ".keep += 1",
            ".payload.a = 1 | .payload.b = .keep",
            "reduce .keep[] as $k (0; . + $k)",
            "\"\\(.keep)\"",
            "isempty(.keep[]?)",
        ] {
            assert_eq!(unknown_in(code).as_deref(), Some(".keep"), "{code}");
        }
        let status = unknown_in(".error | .status != 400");
        assert_eq!(status.as_deref(), Some(".error.status"));
    }

    #[test]
    fn a_field_of_anything_else_is_left_alone() {
        for code in [
            ".payload | .keep",
            ".payload |= (.keep = 1)",
            ".payload as $p | $p.keep",
            "any(.payload.items[]; .keep)",
            "with_entries(select(.key != \"id\"))",
            ".keep = 1 | .keep",
            "{keep: .payload} | .keep",
            "def f: .keep; .payload | f",
            "reduce .payload[] as $x ({}; .keep += 1)",
            ".error.code == .labels.keep",
        ] {
            assert_eq!(unknown_in(code), None, "{code}");
        }
    }
}
