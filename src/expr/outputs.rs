//! Rewriting the terms for which jaq and jq differ only when a part of them has several outputs, or none.

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Pattern};
use jaq_core::ops::Math;
use jaq_core::path::{Opt, Part};

use super::syntax::Term;

/// The last output of its argument, or null.
pub const LAST: &str = "!last";
const RIGHT: &str = "$!right";

/// The same term, with jq's outputs in jq's order. Its children are left as they are.
pub fn as_in_jq(term: Term<'_>) -> Term<'_> {
    match term {
        // In jq the right operand is the outer loop: `(1, 2) + (10, 20)` is 11, 12, 21, 22.
        Term::BinOp(left, operator @ (BinaryOp::Math(_) | BinaryOp::Cmp(_)), right)
            if !is_single(&right) && !is_single(&left) =>
        {
            let operation = Term::BinOp(left, operator, Box::new(Term::Var(RIGHT)));
            let bind = BinaryOp::Pipe(Some(Pattern::Var(RIGHT)));
            Term::BinOp(right, bind, Box::new(operation))
        }
        // A string is the sum of its parts.
        Term::Str(format, mut parts)
            if parts.iter().filter(|part| !is_single_part(part)).count() > 1 =>
        {
            let right = Box::new(Term::Str(format, parts.split_off(parts.len() / 2)));
            let left = Box::new(Term::Str(format, parts));
            as_in_jq(Term::BinOp(left, BinaryOp::Math(Math::Add), right))
        }
        // jaq would go on from every output of the update.
        Term::Fold("reduce", source, pattern, mut arguments) => {
            if let [_, update] = &mut arguments[..]
                && !is_single(update)
            {
                *update = Term::Call(LAST, vec![std::mem::take(update)]);
            }
            Term::Fold("reduce", source, pattern, arguments)
        }
        other => other,
    }
}

/// Whether the term plainly has one output, unless it fails.
fn is_single(term: &Term<'_>) -> bool {
    match term {
        Term::Id | Term::Num(_) | Term::Var(_) | Term::Arr(_) => true,
        Term::Neg(inner) => is_single(inner),
        Term::Str(_, parts) => parts.iter().all(is_single_part),
        Term::Obj(entries) => entries
            .iter()
            .all(|(key, value)| is_single(key) && value.iter().all(is_single)),
        Term::BinOp(_, BinaryOp::Comma, _) => false,
        Term::BinOp(left, _, right) => is_single(left) && is_single(right),
        Term::Path(base, path) => is_single(base) && path.0.iter().all(is_single_step),
        _ => false,
    }
}

fn is_single_part(part: &StrPart<&str, Term<'_>>) -> bool {
    match part {
        StrPart::Term(inner) => is_single(inner),
        StrPart::Str(_) | StrPart::Char(_) => true,
    }
}

fn is_single_step(step: &(Part<Term<'_>>, Opt)) -> bool {
    match step {
        (_, Opt::Optional) | (Part::Range(None, None), _) => false,
        (Part::Index(key), _) => is_single(key),
        (Part::Range(from, to), _) => from.iter().chain(to).all(is_single),
    }
}
