//! Literals that stand where something of the event was meant, as `"b"` does in `.payload.s == "a" or "b"`.

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::BinaryOp;

use super::fields::constant_text;
use super::syntax::{Term, walk};
use crate::event::Record;

/// Whether the kind of its value is written out and is not a boolean, so that its truth is the same for every event.
pub fn has_fixed_truth(term: &Term<'_>) -> bool {
    match term {
        Term::Num(_) | Term::Neg(_) | Term::Str(..) | Term::Arr(_) | Term::Obj(_) => true,
        Term::Call("null", _) => true,
        Term::BinOp(_, BinaryOp::Alt, right) => {
            !matches!(**right, Term::Call("null", _)) && has_fixed_truth(right)
        }
        Term::BinOp(_, BinaryOp::Pipe(_), last) | Term::Def(_, last) => has_fixed_truth(last),
        Term::BinOp(left, BinaryOp::Comma, right) => {
            has_fixed_truth(left) || has_fixed_truth(right)
        }
        Term::BinOp(left, BinaryOp::Math(_), right) => {
            has_fixed_truth(left) && has_fixed_truth(right)
        }
        _ => false,
    }
}

/// Whether `and`, `or`, `not`, `if` or a filter such as `select` is given a condition with a fixed truth.
pub fn tests_a_literal(expression: &Term<'_>) -> bool {
    let mut is_found = false;
    walk(&mut expression.clone(), &mut |term| {
        is_found |= conditions_of(term).into_iter().any(has_fixed_truth);
    });
    is_found
}

fn conditions_of<'t, 'a>(term: &'t Term<'a>) -> Vec<&'t Term<'a>> {
    match term {
        Term::BinOp(left, BinaryOp::And | BinaryOp::Or, right) => vec![left, right],
        Term::BinOp(left, BinaryOp::Pipe(None), right) if begins_with_not(right) => vec![left],
        Term::Call("select" | "any" | "all", arguments) => arguments.last().into_iter().collect(),
        Term::IfThenElse(branches, _) => branches.iter().map(|(condition, _)| condition).collect(),
        _ => Vec::new(),
    }
}

fn begins_with_not(term: &Term<'_>) -> bool {
    match term {
        Term::BinOp(first, BinaryOp::Pipe(None), _) => begins_with_not(first),
        _ => matches!(term, Term::Call("not", _)),
    }
}

/// Whether its value is the same whatever its input is.
pub fn is_constant(term: &Term<'_>) -> bool {
    match term {
        Term::Num(_) | Term::Arr(None) | Term::Call("true" | "false" | "null", _) => true,
        // `@base64` alone formats its input.
        Term::Str(Some(_), pieces) if pieces.is_empty() => false,
        Term::Str(_, pieces) => pieces.iter().all(|piece| match piece {
            StrPart::Term(inner) => is_constant(inner),
            _ => true,
        }),
        Term::Arr(Some(inner)) | Term::Neg(inner) | Term::Def(_, inner) => is_constant(inner),
        Term::Obj(entries) => entries
            .iter()
            .all(|(key, value)| is_constant(key) && value.as_ref().is_some_and(is_constant)),
        Term::BinOp(left, BinaryOp::Pipe(None), right) => {
            is_constant(right) || (is_constant(left) && !uses_variables(right))
        }
        Term::BinOp(_, BinaryOp::Pipe(Some(_)), right) => is_constant(right),
        Term::BinOp(left, BinaryOp::Comma | BinaryOp::Math(_) | BinaryOp::Alt, right) => {
            is_constant(left) && is_constant(right)
        }
        _ => false,
    }
}

fn uses_variables(expression: &Term<'_>) -> bool {
    let mut is_found = false;
    walk(&mut expression.clone(), &mut |term| {
        is_found |= matches!(term, Term::Var(_));
    });
    is_found
}

/// A string among the parts of a value that spells a path of the record, such as `"payload.id"`.
pub fn quoted_path<'a>(term: &Term<'a>) -> Option<&'a str> {
    match term {
        Term::Str(..) => constant_text(term).filter(|text| spells_path(text)),
        Term::Arr(Some(inner)) | Term::Def(_, inner) => quoted_path(inner),
        Term::Obj(entries) => entries
            .iter()
            .find_map(|(key, value)| quoted_path(value.as_ref().unwrap_or(key))),
        Term::BinOp(
            left,
            BinaryOp::Comma | BinaryOp::Math(_) | BinaryOp::Alt | BinaryOp::Pipe(_),
            right,
        ) => quoted_path(left).or_else(|| quoted_path(right)),
        _ => None,
    }
}

fn spells_path(text: &str) -> bool {
    let path = text.strip_prefix('.');
    let (field, rest) = match path.unwrap_or(text).split_once(['.', '[']) {
        Some(split) => split,
        None => (path.unwrap_or(text), ""),
    };
    match path {
        Some(_) => Record::FIELDS.contains(&field),
        None => matches!(field, "payload" | "labels") && !rest.is_empty(),
    }
}
