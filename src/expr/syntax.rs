//! Parsing an expression.

use jaq_core::load::lex::{Lexer, StrPart, Tok, Token};
use jaq_core::load::parse::Parser;
use jaq_core::path::Part;

use crate::event::clip;

pub type Term<'a> = jaq_core::load::parse::Term<&'a str>;

pub fn parse(code: &str) -> Result<Term<'_>, String> {
    let mut tokens = Lexer::new(code).lex().map_err(|errors| {
        let (expected, found) = &errors[0];
        describe(expected.as_str(), found)
    })?;
    if let Some(Token("import" | "include" | "module", _)) = tokens.first() {
        return Err("modules are not supported".to_owned());
    }
    join_fractions(code, &mut tokens);
    let parsed = Parser::new(&tokens).parse(|parser| parser.term());
    parsed.map_err(|errors| {
        let (expected, found) = &errors[0];
        describe(expected.as_str(), found.map_or("", |token| token.0))
    })
}

/// Visits every term in `term`, the inner ones first.
pub fn walk<'a>(term: &mut Term<'a>, visit: &mut impl FnMut(&mut Term<'a>)) {
    for inner in inner_terms(term) {
        walk(inner, visit);
    }
    visit(term);
}

fn inner_terms<'t, 'a>(term: &'t mut Term<'a>) -> Vec<&'t mut Term<'a>> {
    let mut terms: Vec<&mut Term<'a>> = Vec::new();
    match term {
        Term::Id | Term::Recurse | Term::Num(_) | Term::Var(_) | Term::Break(_) => {}
        Term::Neg(inner) | Term::Label(_, inner) => terms.push(inner),
        Term::Arr(elements) => terms.extend(elements.as_deref_mut()),
        Term::Call(_, arguments) => terms.extend(arguments),
        Term::BinOp(left, _, right) => terms.extend([&mut **left, &mut **right]),
        Term::Str(_, pieces) => {
            for piece in pieces {
                if let StrPart::Term(inner) = piece {
                    terms.push(inner);
                }
            }
        }
        Term::Obj(entries) => {
            for (key, value) in entries {
                terms.push(key);
                terms.extend(value);
            }
        }
        Term::Fold(_, items, _, steps) => {
            terms.push(items);
            terms.extend(steps);
        }
        Term::TryCatch(body, handler) => {
            terms.push(body);
            terms.extend(handler.as_deref_mut());
        }
        Term::IfThenElse(branches, otherwise) => {
            terms.extend(branches.iter_mut().flat_map(|(test, then)| [test, then]));
            terms.extend(otherwise.as_deref_mut());
        }
        Term::Def(definitions, body) => {
            terms.extend(definitions.iter_mut().map(|it| &mut it.body));
            terms.push(body);
        }
        Term::Path(base, path) => {
            terms.push(base);
            for (part, _) in &mut path.0 {
                match part {
                    Part::Index(index) => terms.push(index),
                    Part::Range(from, to) => terms.extend(from.iter_mut().chain(to)),
                }
            }
        }
    }
    terms
}

fn describe(expected: &str, found: &str) -> String {
    match found {
        "" => format!("expected {expected} at the end"),
        _ => format!("expected {expected} at `{}`", clip(found, 20)),
    }
}

/// jaq reads `.5` as a dot and a number. This makes one token of them.
fn join_fractions<'a>(code: &'a str, tokens: &mut Vec<Token<&'a str>>) {
    let start_of = |token: &str| token.as_ptr().addr() - code.as_ptr().addr();
    for mut token in std::mem::take(tokens) {
        join_fractions_within(code, &mut token);
        if let (Some(Token(dot @ ".", _)), Token(digits, Tok::Num)) = (tokens.last(), &token)
            && start_of(dot) + 1 == start_of(digits)
        {
            token.0 = &code[start_of(dot)..][..1 + digits.len()];
            tokens.pop();
        }
        tokens.push(token);
    }
}

fn join_fractions_within<'a>(code: &'a str, token: &mut Token<&'a str>) {
    match &mut token.1 {
        Tok::Block(inner) => join_fractions(code, inner),
        Tok::Str(parts) => {
            for part in parts {
                if let StrPart::Term(inner) = part {
                    join_fractions_within(code, inner);
                }
            }
        }
        _ => {}
    }
}
