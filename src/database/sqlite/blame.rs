//! Whose fault an error of SQLite's is.

use rusqlite::{Error, ErrorCode, ffi};

use super::schema::Schema;
use crate::database::blame::{ValueSource, verdict_of_constraint};
use crate::database::error::{DatabaseError, Verdict};
use crate::database::table::quoted;

fn extended_code(why: &Error) -> i32 {
    why.sqlite_error()
        .map_or(ffi::SQLITE_ERROR, |error| error.extended_code.get())
}

fn failure(verdict: Verdict, why: &Error) -> DatabaseError {
    let code = format!("sql:{}", extended_code(why) & 0xff);
    DatabaseError::new(verdict, code, why.to_string())
}

/// For an error that came before any row was looked at.
pub fn outage(why: Error) -> DatabaseError {
    failure(Verdict::Unavailable, &why)
}

pub fn is_duplicate(why: &Error) -> bool {
    matches!(
        extended_code(why),
        ffi::SQLITE_CONSTRAINT_UNIQUE | ffi::SQLITE_CONSTRAINT_PRIMARYKEY
    )
}

pub fn row_failure(why: &Error, schema: &Schema) -> DatabaseError {
    let verdict = match why.sqlite_error_code() {
        // What lies behind a view is not known.
        Some(ErrorCode::ConstraintViolation) if schema.is_view => Verdict::Unexplained,
        Some(ErrorCode::ConstraintViolation) => verdict_of_violation(why, schema),
        Some(ErrorCode::TooBig) => Verdict::Rejected,
        // Such as "malformed JSON", from a function in a constraint or a trigger.
        Some(ErrorCode::TypeMismatch | ErrorCode::Unknown) => Verdict::Unexplained,
        _ => Verdict::Unavailable,
    };
    failure(verdict, why)
}

pub fn commit_failure(why: &Error, schema: &Schema) -> DatabaseError {
    match why.sqlite_error_code() {
        // A sync can fail after the commit has been written.
        Some(ErrorCode::SystemIoFailure) => failure(Verdict::InDoubt, why),
        _ => row_failure(why, schema),
    }
}

fn verdict_of_violation(why: &Error, schema: &Schema) -> Verdict {
    // SQLite names what was broken only in its message, which is never translated.
    let message = why.to_string().to_ascii_lowercase();
    let subject = message
        .split_once("constraint failed: ")
        .map_or("", |(_, subject)| subject);
    let sources = match extended_code(why) {
        ffi::SQLITE_CONSTRAINT_NOTNULL
        | ffi::SQLITE_CONSTRAINT_UNIQUE
        | ffi::SQLITE_CONSTRAINT_PRIMARYKEY => listed_sources(subject, schema),
        ffi::SQLITE_CONSTRAINT_CHECK => checked_sources(subject, schema),
        // It does not say which key, nor whether it was on a table that a trigger wrote to.
        ffi::SQLITE_CONSTRAINT_FOREIGNKEY if !schema.has_triggers => {
            let columns = schema.foreign_columns.iter();
            columns.map(|column| schema.source_of(column)).collect()
        }
        _ => Vec::new(),
    };
    verdict_of_constraint(&sources)
}

/// For a list such as `orders.shop, orders.number`.
fn listed_sources(list: &str, schema: &Schema) -> Vec<ValueSource> {
    let prefix = format!("{}.", schema.name);
    let source = |name: &str| match name.strip_prefix(&prefix) {
        Some(column) => schema.source_of(column),
        None => ValueSource::Derived,
    };
    list.split(", ").map(source).collect()
}

/// `subject` is the name of a CHECK, or its condition if it has none.
fn checked_sources(subject: &str, schema: &Schema) -> Vec<ValueSource> {
    let condition = match named_condition(&schema.definition, subject) {
        Some(condition) => condition,
        None if schema.definition.contains(subject) => subject,
        // It is on a table that a trigger wrote to.
        None => return Vec::new(),
    };
    // Every second piece is the inside of a string.
    let outside_strings: Vec<&str> = condition.split('\'').step_by(2).collect();
    let code = outside_strings.join(" ");
    let words: Vec<&str> = code
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .collect();
    let mut sources = Vec::new();
    for (name, source) in &schema.sources {
        if words.contains(&name.as_str()) || code.contains(&quoted(name)) || name == condition {
            sources.push(*source);
        }
    }
    sources
}

/// The condition in `CONSTRAINT name CHECK (condition)`.
fn named_condition<'a>(definition: &'a str, name: &str) -> Option<&'a str> {
    let is_padding = |c: char| c.is_whitespace() || "\"'`[]".contains(c);
    let from_parenthesis =
        definition
            .match_indices("constraint")
            .find_map(|(start, keyword)| {
                let rest = definition[start + keyword.len()..].trim_start_matches(is_padding);
                let rest = rest.strip_prefix(name)?.trim_start_matches(is_padding);
                rest.strip_prefix("check")
            })?;
    let mut depth = 0;
    let mut is_in_string = false;
    for (offset, character) in from_parenthesis.char_indices() {
        match character {
            '\'' => is_in_string = !is_in_string,
            '(' if !is_in_string => depth += 1,
            ')' if !is_in_string && depth == 1 => return Some(&from_parenthesis[..offset]),
            ')' if !is_in_string => depth -= 1,
            _ => {}
        }
    }
    None
}
