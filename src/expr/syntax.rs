//! Parsing an expression.

use jaq_core::load::lex::{Lexer, StrPart, Tok, Token};
use jaq_core::load::parse::Parser;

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
