//! Making an expression that names something give no value when one of its parts is missing.
//!
//! In jq, `"order-\(.payload.id)"` is `"order-null"` for every event that has no id, so all of those would share one
//! key, document or URL. Here each part is checked as it is read, and the first that is missing ends the expression.

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Def, Pattern, Term};
use jaq_core::ops::Math;
use jaq_core::path::{Opt, Part, Path};

use super::syntax::walk;
use super::{literals, program};

/// A `break` is not caught by `try` or `?`.
const LABEL: &str = "$__missing";
const CHECK: &str = "_part";
/// The filters that pick a part of their input, as a path does.
const PICKING_FILTERS: [&str; 4] = ["getpath", "first", "last", "nth"];
/// The filters that ask whether a value is there, or what it is.
const TESTING_FILTERS: [&str; 8] = [
    "select", "type", "values", "strings", "numbers", "length", "not", "has",
];

/// What counts as missing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Missing {
    /// Null, or no value at all.
    Null,
    /// The same, but only where it is made into text, which would hide it.
    NullInText,
    /// Also `""`, which is what an empty cell gives, and an element of an array that gives no value.
    Blank,
}

pub fn require(mut expression: Term<&str>, missing: Missing) -> Term<&str> {
    match missing {
        Missing::NullInText => walk(&mut expression, &mut check_parts_of_text),
        _ => missing.check_parts_of(&mut expression),
    }
    let body = match missing {
        Missing::Null | Missing::NullInText => {
            "[f] | (.[0], .[1:][]) | if . == null then break $__missing end"
        }
        Missing::Blank => {
            r#"[f] | (.[0], .[1:][]) | if . == null or . == "" then break $__missing end"#
        }
    };
    let check = Def {
        name: CHECK,
        args: vec!["f"],
        body: program::parse(body).expect("it is valid jq"),
    };
    let defined = Term::Def(vec![check], Box::new(expression));
    Term::Label(LABEL, Box::new(defined))
}

impl Missing {
    /// Forms that are not listed stay as they are: a condition may ask about a missing field, and the argument of
    /// `del` must remain a path.
    fn check_parts_of(self, term: &mut Term<&str>) {
        match term {
            Term::Path(_, path) if self == Self::Null && iterates(path) => {}
            Term::Path(..) => check(term),
            Term::Call(name, _) if PICKING_FILTERS.contains(name) => check(term),
            Term::Call("map", arguments) => {
                for argument in arguments {
                    self.check_parts_of(argument);
                }
            }
            Term::Call("pick", arguments) if arguments.len() == 1 => {
                let mut picked = arguments[0].clone();
                self.check_parts_of(&mut picked);
                let all = Box::new(Term::Arr(Some(Box::new(picked))));
                let unused = BinaryOp::Pipe(Some(Pattern::Var("$__all")));
                *term = Term::BinOp(all, unused, Box::new(std::mem::take(term)));
            }
            Term::Arr(Some(elements)) => self.check_elements(elements),
            Term::Obj(entries) => {
                for (key, value) in entries {
                    if value.is_none() && matches!(key, Term::Str(..)) {
                        let step = (Part::Index(key.clone()), Opt::Essential);
                        *value = Some(Term::Path(Box::new(Term::Id), Path(vec![step])));
                    }
                    if let Some(value) = value {
                        self.check_parts_of(value);
                    }
                }
            }
            Term::Str(_, pieces) => {
                for piece in pieces {
                    if let StrPart::Term(inner) = piece {
                        self.check_parts_of(inner);
                    }
                }
            }
            // The left of `//` may be missing: the right says what to use then.
            Term::BinOp(_, BinaryOp::Alt, right) => self.check_parts_of(right),
            Term::BinOp(_, BinaryOp::Pipe(None), right) if tests_its_input(right) => {
                self.check_parts_of(right);
            }
            Term::BinOp(left, BinaryOp::Pipe(_) | BinaryOp::Comma | BinaryOp::Math(_), right) => {
                self.check_parts_of(left);
                self.check_parts_of(right);
            }
            Term::IfThenElse(branches, otherwise) => {
                let thens = branches.iter_mut().map(|(_, then)| then);
                for branch in thens.chain(otherwise.as_deref_mut()) {
                    self.check_parts_of(branch);
                }
            }
            Term::Def(definitions, body) => {
                for definition in definitions {
                    self.check_parts_of(&mut definition.body);
                }
                self.check_parts_of(body);
            }
            Term::Neg(inner) | Term::TryCatch(inner, _) | Term::Label(_, inner) => {
                self.check_parts_of(inner);
            }
            _ => {}
        }
    }

    fn check_elements(self, elements: &mut Term<&str>) {
        if let Term::BinOp(left, BinaryOp::Comma, right) = elements {
            self.check_elements(left);
            return self.check_elements(right);
        }
        self.check_parts_of(elements);
        let is_checked = matches!(elements, Term::Call(CHECK, _));
        if self == Self::Blank && !is_checked && !has_default(elements) {
            check(elements);
        }
    }
}

/// Checks the parts of `term` if it makes text of them.
fn check_parts_of_text(term: &mut Term<&str>) {
    match term {
        Term::Str(_, pieces) => {
            for piece in pieces {
                match piece {
                    StrPart::Term(inner @ (Term::Id | Term::Var(_))) => check(inner),
                    StrPart::Term(inner) => Missing::Null.check_parts_of(inner),
                    _ => {}
                }
            }
        }
        Term::BinOp(left, BinaryOp::Math(Math::Add), right) if is_text(left) || is_text(right) => {
            Missing::Null.check_parts_of(term);
        }
        Term::BinOp(left, BinaryOp::Pipe(None), right)
            if matches!(**right, Term::Call("tostring" | "join", _)) =>
        {
            Missing::Null.check_parts_of(left);
        }
        _ => {}
    }
}

fn is_text(term: &Term<&str>) -> bool {
    match term {
        Term::BinOp(left, BinaryOp::Math(Math::Add), right) => is_text(left) || is_text(right),
        _ => matches!(term, Term::Str(..)),
    }
}

/// Whether a constant after `//` declares it optional. It is then there whatever it gives, even `""`.
fn has_default(part: &Term<&str>) -> bool {
    match part {
        Term::BinOp(_, BinaryOp::Alt, right) => literals::is_constant(right) || has_default(right),
        Term::BinOp(left, BinaryOp::Pipe(None), right) => has_default(left) || has_default(right),
        _ => false,
    }
}

fn check(part: &mut Term<&str>) {
    *part = Term::Call(CHECK, vec![std::mem::take(part)]);
}

fn iterates(path: &Path<Term<&str>>) -> bool {
    let mut parts = path.0.iter();
    parts.any(|(part, _)| matches!(part, Part::Range(None, None)))
}

fn tests_its_input(term: &Term<&str>) -> bool {
    match term {
        Term::IfThenElse(..) => true,
        Term::Call(name, _) => TESTING_FILTERS.contains(name),
        Term::BinOp(left, BinaryOp::Pipe(None), _) => tests_its_input(left),
        Term::BinOp(left, BinaryOp::Alt | BinaryOp::Cmp(_), _) => matches!(**left, Term::Id),
        _ => false,
    }
}
