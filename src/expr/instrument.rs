//! Rewriting an expression so that it checks its limits as it runs. jaq has no means of its own to stop one.
//!
//! The checks are filters that pass their input on unchanged. They go wherever an expression can repeat or a value can
//! grow, so a plain comparison of fields gets none. Their names begin with `!`, which no expression can spell.
//!
//! Assignments and orderings become calls of native filters here too, since jaq's own differ from what is wanted.

use std::mem::take;

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Def, Pattern};
use jaq_core::ops::{Cmp, Math};
use jaq_core::path::Part;

use super::outputs;
use super::syntax::Term;

pub const STEP: &str = "!step";
pub const CHECK: &str = "!check";
pub const NOTE_ADDITION: &str = "!note_addition";
pub const CHECK_SUM: &str = "!check_sum";
pub const MULTIPLY: &str = "!multiply";
pub const DIVIDE: &str = "!divide";
pub const RECURSE: &str = "!recurse";
pub const UPDATE: &str = "!update";
pub const ASSIGN: &str = "!assign";
pub const LESS: &str = "!less";
pub const AT_MOST: &str = "!at_most";
pub const GREATER: &str = "!greater";
pub const AT_LEAST: &str = "!at_least";
/// The right side of an assignment.
const ASSIGNED: &str = "$!assigned";

/// Compiling and running both recurse once for each level.
pub const MAX_DEPTH: usize = 400;
/// There is a step at every so many levels, since nesting alone can multiply the work.
const LEVELS_PER_STEP: usize = 8;
/// A string or an object with more parts than this is built in halves, because jaq nests once for each part.
const MAX_PARTS: usize = 8;

/// Native filters whose output can be larger or deeper than their input.
const GROWING: [&str; 13] = [
    "encode_base64",
    "encode_uri",
    "escape_html",
    "escape_sh",
    "explode",
    "fromjson",
    "group_by",
    "key_values",
    "path",
    "path_value",
    "strflocaltime",
    "strftime",
    "tojson",
];

pub struct TooDeep;

/// Who wrote an expression. The built-in definitions are known not to recurse, except through inner definitions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Author {
    User,
    BuiltIn,
}

pub fn instrument(term: &mut Term<'_>, author: Author) -> Result<(), TooDeep> {
    Rewriter { author }.term(term, 1)
}

struct Rewriter {
    author: Author,
}

impl Rewriter {
    fn term(&self, term: &mut Term<'_>, depth: usize) -> Result<(), TooDeep> {
        if depth > MAX_DEPTH {
            return Err(TooDeep);
        }
        if self.author == Author::User {
            *term = outputs::as_in_jq(take(term));
        }
        *term = flattened(take(term));
        self.children(term, depth + 1)?;
        *term = with_checks(take(term));
        if self.author == Author::User {
            *term = with_checked_ordering(take(term));
        }
        if self.author == Author::User && depth.is_multiple_of(LEVELS_PER_STEP) {
            *term = pipe(call(STEP), take(term));
        }
        Ok(())
    }

    fn children(&self, term: &mut Term<'_>, depth: usize) -> Result<(), TooDeep> {
        // jaq nests the items of a list, so each is a level deeper than the one before.
        let mut children = Vec::new();
        match term {
            Term::Id | Term::Recurse | Term::Num(_) | Term::Break(_) | Term::Var(_) => {}
            Term::Arr(items) => children.extend(items.as_deref_mut()),
            Term::Neg(inner) | Term::Label(_, inner) => children.push(&mut **inner),
            Term::Call(_, arguments) => children.extend(arguments),
            Term::Str(_, parts) => {
                for part in parts {
                    if let StrPart::Term(inner) = part {
                        children.push(inner);
                    }
                }
            }
            Term::Obj(entries) => {
                for (key, value) in entries {
                    if let (Term::Var(name @ ("$__loc__" | "$ENV")), None) = (&*key, &*value) {
                        *value = Some(Term::Var(name));
                        *key = Term::Str(None, vec![StrPart::Str(&name[1..])]);
                    }
                    // In `{$name}` the variable must stay as it is written.
                    if !matches!(key, Term::Var(_)) {
                        children.push(key);
                    }
                    children.extend(value);
                }
            }
            Term::BinOp(left, operator, right) => {
                if let BinaryOp::Pipe(Some(pattern)) = operator {
                    self.pattern(pattern, depth)?;
                }
                self.term(left, depth)?;
                children.push(right);
            }
            Term::Fold(_, source, pattern, arguments) => {
                self.pattern(pattern, depth)?;
                children.push(source);
                children.extend(arguments);
            }
            Term::TryCatch(body, handler) => {
                children.push(body);
                children.extend(handler.as_deref_mut());
            }
            Term::IfThenElse(branches, otherwise) => {
                for (level, (condition, result)) in (depth..).zip(branches.iter_mut()) {
                    self.term(condition, level)?;
                    self.term(result, level)?;
                }
                children.extend(otherwise.as_deref_mut());
            }
            Term::Def(definitions, body) => {
                for definition in definitions {
                    self.definition(definition, depth)?;
                }
                children.push(body);
            }
            Term::Path(base, path) => {
                if depth + path.0.len() > MAX_DEPTH {
                    return Err(TooDeep);
                }
                children.push(base);
                for (part, _) in &mut path.0 {
                    match part {
                        Part::Index(index) => children.push(index),
                        Part::Range(from, to) => children.extend(from.iter_mut().chain(to)),
                    }
                }
            }
        }
        for (level, child) in (depth..).zip(children) {
            self.term(child, level)?;
        }
        Ok(())
    }

    fn definition(&self, definition: &mut Def<&str>, depth: usize) -> Result<(), TooDeep> {
        self.term(&mut definition.body, depth)?;
        let mut body = pipe(call(STEP), take(&mut definition.body));
        if definition.args.iter().any(|name| !name.starts_with('$')) {
            // Tail calls could chain filter arguments without limit, and freeing the chain would overflow the stack.
            // With this the calls are not in tail position, so the limit on recursion bounds the chain.
            body = pipe(body, Term::Id);
        }
        definition.body = body;
        Ok(())
    }

    fn pattern(&self, pattern: &mut Pattern<&str>, depth: usize) -> Result<(), TooDeep> {
        if depth > MAX_DEPTH {
            return Err(TooDeep);
        }
        match pattern {
            Pattern::Var(_) => {}
            Pattern::Arr(items) => {
                for (level, item) in (depth + 1..).zip(items) {
                    self.pattern(item, level)?;
                }
            }
            Pattern::Obj(entries) => {
                for (level, (key, value)) in (depth + 1..).zip(entries) {
                    self.term(key, level)?;
                    self.pattern(value, level)?;
                }
            }
        }
        Ok(())
    }
}

/// The same term with less nesting, if it is a long list, so that a thousand ids or alternatives are within the limit.
fn flattened(term: Term<'_>) -> Term<'_> {
    let add = BinaryOp::Math(Math::Add);
    match term {
        Term::Str(format, mut parts) if parts.len() > MAX_PARTS => {
            let second_half = Term::Str(format, parts.split_off(parts.len() / 2));
            binary(Term::Str(format, parts), add, second_half)
        }
        Term::Obj(mut entries) if entries.len() > MAX_PARTS => {
            let second_half = Term::Obj(entries.split_off(entries.len() / 2));
            binary(Term::Obj(entries), add, second_half)
        }
        Term::BinOp(_, ref operator @ (BinaryOp::Comma | BinaryOp::Or | BinaryOp::And), _) => {
            let operator = operator.clone();
            let mut operands = Vec::new();
            collect_operands(term, &operator, &mut operands);
            balanced(operands, &operator)
        }
        other => other,
    }
}

fn collect_operands<'a>(term: Term<'a>, of: &BinaryOp<&str>, operands: &mut Vec<Term<'a>>) {
    match term {
        Term::BinOp(left, operator, right)
            if std::mem::discriminant(&operator) == std::mem::discriminant(of) =>
        {
            collect_operands(*left, of, operands);
            collect_operands(*right, of, operands);
        }
        operand => operands.push(operand),
    }
}

fn balanced<'a>(mut operands: Vec<Term<'a>>, operator: &BinaryOp<&'a str>) -> Term<'a> {
    if operands.len() == 1 {
        return operands.remove(0);
    }
    let right = balanced(operands.split_off(operands.len() / 2), operator);
    binary(balanced(operands, operator), operator.clone(), right)
}

/// Adds the checks that this term needs for itself. Its children have theirs already.
fn with_checks(term: Term<'_>) -> Term<'_> {
    let is_iteration = |part: &Part<Term<'_>>| matches!(part, Part::Range(None, None));
    let is_interpolation = |part: &StrPart<&str, Term<'_>>| matches!(part, StrPart::Term(_));
    let check = match &term {
        Term::Recurse => return pipe(call(RECURSE), call(STEP)),
        Term::Path(_, path) if path.0.iter().any(|(part, _)| is_iteration(part)) => STEP,
        Term::Call("range", arguments) if arguments.len() == 3 => STEP,
        Term::Call(name, _) if GROWING.contains(name) => CHECK,
        Term::Arr(Some(_)) => CHECK,
        Term::Obj(entries) if !entries.is_empty() => CHECK,
        Term::Str(_, parts) if parts.iter().any(is_interpolation) => CHECK,
        _ => return rewritten(term),
    };
    pipe(term, call(check))
}

fn rewritten(term: Term<'_>) -> Term<'_> {
    match term {
        Term::Var("$ENV") => call("env"),
        Term::Var("$__loc__") => call("_location"),
        // An error's message quotes the values that it is about.
        Term::TryCatch(body, Some(handler)) => {
            Term::TryCatch(body, Some(Box::new(pipe(call(CHECK), *handler))))
        }
        Term::BinOp(left, operator, right) => operation(*left, operator, *right),
        other => other,
    }
}

fn operation<'a>(left: Term<'a>, operator: BinaryOp<&'a str>, right: Term<'a>) -> Term<'a> {
    let assigned = Term::Var(ASSIGNED);
    let new_value = match operator {
        BinaryOp::Math(math) => return arithmetic(left, math, right),
        BinaryOp::Update => return Term::Call(UPDATE, vec![left, right]),
        BinaryOp::Assign => noted(assigned),
        BinaryOp::UpdateAlt => binary(Term::Id, BinaryOp::Alt, noted(assigned)),
        BinaryOp::UpdateMath(math) => arithmetic(Term::Id, math, assigned),
        other => return binary(left, other, right),
    };
    // `path = value` puts the value in many places, and each of them must count.
    let bind = BinaryOp::Pipe(Some(Pattern::Var(ASSIGNED)));
    binary(right, bind, Term::Call(ASSIGN, vec![left, new_value]))
}

fn arithmetic<'a>(left: Term<'a>, math: Math, right: Term<'a>) -> Term<'a> {
    let is_on_numbers = matches!(left, Term::Num(_)) || matches!(right, Term::Num(_));
    match math {
        Math::Add if !is_on_numbers => {
            let sum = binary(left, BinaryOp::Math(math), noted(right));
            pipe(sum, call(CHECK_SUM))
        }
        Math::Add | Math::Sub | Math::Rem => binary(left, BinaryOp::Math(math), right),
        Math::Mul => Term::Call(MULTIPLY, vec![left, right]),
        Math::Div => Term::Call(DIVIDE, vec![left, right]),
    }
}

/// The built-in definitions keep jq's order of all values.
fn with_checked_ordering(term: Term<'_>) -> Term<'_> {
    let Term::BinOp(left, BinaryOp::Cmp(comparison), right) = term else {
        return term;
    };
    let native = match comparison {
        Cmp::Lt => LESS,
        Cmp::Le => AT_MOST,
        Cmp::Gt => GREATER,
        Cmp::Ge => AT_LEAST,
        Cmp::Eq | Cmp::Ne => return Term::BinOp(left, BinaryOp::Cmp(comparison), right),
    };
    Term::Call(native, vec![*left, *right])
}

fn noted(term: Term<'_>) -> Term<'_> {
    pipe(term, call(NOTE_ADDITION))
}

fn call(name: &str) -> Term<'_> {
    Term::Call(name, Vec::new())
}

fn pipe<'a>(left: Term<'a>, right: Term<'a>) -> Term<'a> {
    binary(left, BinaryOp::Pipe(None), right)
}

fn binary<'a>(left: Term<'a>, operator: BinaryOp<&'a str>, right: Term<'a>) -> Term<'a> {
    Term::BinOp(Box::new(left), operator, Box::new(right))
}
