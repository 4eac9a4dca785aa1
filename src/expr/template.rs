//! Text with `{{ .EXPRESSION }}` in it.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::expression::Expression;
use super::purpose::Purpose;
use crate::error::{Error, Result};
use crate::event::Record;

/// Everything but the characters that mean nothing special anywhere in a URL.
const URL_SPECIAL: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// Where a template's values go, which decides how they are kept from meaning anything but text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Escape {
    /// The caller quotes the whole result, as in a JSON string.
    Verbatim,
    /// A URL's path and query. Values are percent-encoded.
    Url,
    FilePath,
    Header,
}

#[derive(Clone)]
struct Placeholder {
    code: String,
    expression: Expression,
    /// The literal text up to the next placeholder.
    after: String,
}

#[derive(Clone)]
pub struct Template {
    prefix: String,
    placeholders: Vec<Placeholder>,
}

impl Template {
    /// The error does not say where the template was given. The caller adds that.
    pub fn parse(text: &str) -> Result<Self> {
        let (prefix, mut rest) = split_literal(text);
        let mut placeholders = Vec::new();
        while let Some(inside) = rest.strip_prefix("{{") {
            let end = end_of_code(inside).ok_or_else(|| Error::usage("a {{ has no closing }}"))?;
            let code = inside[..end].trim();
            let (after, next) = split_literal(&inside[end + "}}".len()..]);
            placeholders.push(Placeholder {
                code: code.to_owned(),
                expression: Expression::compile(code, Purpose::Template)?,
                after: after.to_owned(),
            });
            rest = next;
        }
        Ok(Self {
            prefix: prefix.to_owned(),
            placeholders,
        })
    }

    /// Whether it has no expression in it.
    pub fn is_literal(&self) -> bool {
        self.placeholders.is_empty()
    }

    /// The text before the first expression, which is all of a literal template.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// The text around the expressions, beginning with the prefix.
    pub fn literals_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let later = self.placeholders.iter_mut().map(|it| &mut it.after);
        std::iter::once(&mut self.prefix).chain(later)
    }

    /// The text with `value` in place of each expression, for checking the literal parts.
    pub fn filled_with(&self, value: &str) -> String {
        let mut text = self.prefix.clone();
        for placeholder in &self.placeholders {
            text.push_str(value);
            text.push_str(&placeholder.after);
        }
        text
    }

    /// Replaces what `out` holds.
    pub fn render_into(
        &self,
        record: Record<'_>,
        escape: Escape,
        out: &mut String,
    ) -> Result<(), String> {
        out.clone_from(&self.prefix);
        // Values that could make their segment of a path empty, `.` or `..`, and where they begin.
        let mut doubtful = Vec::new();
        for placeholder in &self.placeholders {
            let code = &placeholder.code;
            let value = match placeholder.expression.borrowed_text(record) {
                Ok(Some(value)) => value,
                Ok(None) => return Err(format!("the event has no value for {code}")),
                Err(why) => return Err(format!("{code} failed: {why}")),
            };
            let has_only_dots = value.bytes().all(|byte| byte == b'.');
            if has_only_dots && escape.is_in_path(out) {
                doubtful.push((code, out.len()));
            }
            escape
                .append(&value, out)
                .map_err(|problem| format!("the value of {code} {problem}"))?;
            out.push_str(&placeholder.after);
        }
        for (code, offset) in doubtful {
            if matches!(escape.segment_at(out, offset), "" | "." | "..") {
                return Err(format!(
                    "the value of {code} is empty, . or .., which would name another place"
                ));
            }
        }
        Ok(())
    }
}

impl Escape {
    /// Whether what follows `before` is part of a path.
    fn is_in_path(self, before: &str) -> bool {
        self == Self::FilePath || (self == Self::Url && !before.contains('?'))
    }

    fn segment_at(self, text: &str, offset: usize) -> &str {
        let is_separator = |c: char| c == '/' || (c == '?' && self == Self::Url);
        let start = text[..offset].rfind(is_separator).map_or(0, |at| at + 1);
        text[start..].split(is_separator).next().unwrap_or_default()
    }

    fn append(self, value: &str, out: &mut String) -> Result<(), &'static str> {
        match self {
            Self::Url => {
                // Some servers decode `%2F` first and resolve `..` afterwards.
                let climbs = value.contains(['/', '\\'])
                    && value.split(['/', '\\']).any(|part| part == "..");
                if climbs && self.is_in_path(out) {
                    return Err("has .. in it, which would climb the path");
                }
                out.extend(utf8_percent_encode(value, URL_SPECIAL));
                return Ok(());
            }
            Self::FilePath if value.contains('/') => {
                return Err("has a / in it, which a file's name cannot have");
            }
            Self::FilePath | Self::Header if value.contains(char::is_control) => {
                return Err("has a control character in it, such as a newline");
            }
            Self::FilePath | Self::Header | Self::Verbatim => {}
        }
        out.push_str(value);
        Ok(())
    }
}

/// Splits before the first `{{` that is followed by a dot.
fn split_literal(text: &str) -> (&str, &str) {
    let opens_code = |at: &usize| {
        let inside = text[*at..].strip_prefix("{{");
        inside.is_some_and(|inside| inside.trim_start().starts_with('.'))
    };
    let mut braces = text.match_indices('{').map(|(at, _)| at);
    text.split_at(braces.find(opens_code).unwrap_or(text.len()))
}

/// The offset of the first `}}` that is outside the expression's own strings and brackets.
fn end_of_code(text: &str) -> Option<usize> {
    let mut open = Vec::new();
    let mut bytes = text.bytes().enumerate();
    while let Some((offset, byte)) = bytes.next() {
        match (open.last(), byte) {
            (Some(b'"'), b'\\') => {
                let (_, escaped) = bytes.next()?;
                if escaped == b'(' {
                    open.push(b'(');
                }
            }
            (Some(b'"'), b'"') | (Some(b'('), b')') | (Some(b'{'), b'}') => {
                open.pop();
            }
            (Some(b'"'), _) => {}
            (_, b'"' | b'(' | b'{') => open.push(byte),
            (None, b'}') if text[offset..].starts_with("}}") => return Some(offset),
            _ => {}
        }
    }
    None
}
