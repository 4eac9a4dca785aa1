//! What an expression is for, which decides what it may do.
//!
//! The rule is that nothing is guessed where a wrong guess could drop, purge or overwrite. The manual has it as a table.

use jaq_core::load::parse::{BinaryOp, Term};

use super::fields::Fields;
use super::parts::Missing;
use super::run::Comparing;
use super::{literals, program};
use crate::error::{Error, Result};
use crate::event::Record;

/// The fields in which two new events can differ.
const TELLING_FIELDS: [&str; 4] = ["payload", "labels", "id", "origin"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// A value that is only shown, as by `--by`.
    Display,
    /// A condition that selects what is only shown.
    Search,
    /// A condition that selects what is changed.
    Change,
    /// A condition of `copy_to`.
    Route,
    /// A program that gives the corrected record.
    Edit,
    /// A program that gives the payloads that a new event is stored as.
    Prepare,
    DedupKey,
    /// What names a document, so that a later one replaces it.
    DocumentId,
    /// A value in a template.
    Template,
    /// Any other value that decides what is sent, or when.
    Request,
    /// A program whose input is the array of a request's payloads.
    Wrap,
}

impl Purpose {
    /// The filters that it may not call. What shapes a request may not read the clock, since a resend must be the same.
    pub(super) fn forbidden(self) -> &'static [&'static str] {
        match self {
            Self::Search | Self::Change => &[],
            Self::Display | Self::Edit | Self::Prepare => &["env"],
            _ => &["env", "now"],
        }
    }

    /// A search compares as a change does, so that it shows what the change would take.
    pub(super) fn comparing(self) -> Comparing {
        match self {
            Self::Search | Self::Change | Self::Prepare => Comparing::Strictly,
            _ => Comparing::AsJq,
        }
    }

    /// What makes it give no value, if any one of its parts is so.
    pub(super) fn missing_part(self) -> Option<Missing> {
        match self {
            Self::DedupKey | Self::DocumentId => Some(Missing::Blank),
            Self::Template => Some(Missing::Null),
            Self::Edit => Some(Missing::NullInText),
            _ => None,
        }
    }

    /// Refuses a slip, unless it could only show the wrong thing.
    pub(super) fn parse(self, code: &str) -> Result<Term<&str>> {
        let expression = program::parse(code)?;
        if !matches!(self, Self::Display | Self::Search) {
            self.check(&expression)?;
        }
        Ok(expression)
    }

    /// What an expression reads of the record.
    #[cfg(any(
        feature = "mysql",
        feature = "odbc",
        feature = "postgres",
        feature = "sqlite"
    ))]
    pub fn fields_of(self, code: &str) -> Result<Fields> {
        program::with_stack_for(code, || Ok(Fields::of(&self.parse(code)?)))
    }

    /// The slip in an expression that compiles all the same, for a warning.
    pub fn slip_in(self, code: &str) -> Option<Error> {
        program::with_stack_for(code, || self.check(&program::parse(code)?)).err()
    }

    /// Fails if `expression` cannot be what its author meant.
    fn check(self, expression: &Term<&str>) -> Result<()> {
        if self == Self::Wrap {
            return Ok(());
        }
        let fields = Fields::of(expression);
        let added = fields.added.first().filter(|_| self == Self::Edit);
        let added = added.map(|field| format!(".{field}"));
        if let Some(path) = fields.unknown.clone().or(added) {
            return Err(no_such_field(&path));
        }
        if literals::tests_a_literal(expression) {
            return Err(literal_as_condition());
        }
        match self {
            Self::Search | Self::Change | Self::Route => check_condition(expression, &fields),
            Self::DedupKey if fields.names("enqueued_at") => {
                let problem = "events that arrive together have the same .enqueued_at";
                Err(Error::usage(problem).hint("use a time from the payload, like .payload.at"))
            }
            Self::DedupKey | Self::DocumentId => check_key(expression, &fields),
            _ => Ok(()),
        }
    }
}

fn no_such_field(path: &str) -> Error {
    let hint = if path.starts_with(".error.") {
        format!("an error has {}", Record::ERROR_FIELDS.join(", "))
    } else {
        format!("a field of the payload is written .payload{path}")
    };
    Error::usage(format!("an event's record has no {path}")).hint(hint)
}

fn literal_as_condition() -> Error {
    let problem =
        "a string, number, array or object stands as a condition, which is the same for all";
    let hint = r#"write each comparison in full, with no quotes around it, like '.payload.s == "a" or .payload.s == "b"'"#;
    Error::usage(problem).hint(hint)
}

fn check_key(key: &Term<&str>, fields: &Fields) -> Result<()> {
    let can_tell = TELLING_FIELDS.iter().any(|field| fields.may_read(field));
    let problem = if !can_tell {
        "it does not read the payload, so different events would be one".to_owned()
    } else if literals::is_constant(key) {
        "its result is a constant, so different events would be one".to_owned()
    } else if let Some(path) = literals::quoted_path(key) {
        format!("\"{path}\" is text and not a field, so different events would be one")
    } else {
        return Ok(());
    };
    Err(Error::usage(problem).hint("name a field with no quotes, like .payload.id"))
}

fn check_condition(condition: &Term<&str>, fields: &Fields) -> Result<()> {
    if assigns(condition) {
        let problem = "= assigns, so this holds for every event";
        return Err(Error::usage(problem).hint("compare with =="));
    }
    if fields.is_constant() && !matches!(condition, Term::Call("true" | "false", _)) {
        let problem = "it reads nothing of the event, so it is the same for all";
        let hint = "write a condition with no quotes of its own, like '.payload.total > 100'";
        return Err(Error::usage(problem).hint(hint));
    }
    if literals::has_fixed_truth(condition) {
        return Err(literal_as_condition());
    }
    Ok(())
}

/// Whether the truth of a condition is that of an assignment.
fn assigns(condition: &Term<&str>) -> bool {
    match condition {
        Term::BinOp(_, BinaryOp::Assign, _) => true,
        Term::BinOp(left, BinaryOp::And | BinaryOp::Or, right) => assigns(left) || assigns(right),
        Term::BinOp(left, BinaryOp::Pipe(_), right) => match **right {
            Term::Call("not", _) => assigns(left),
            _ => assigns(right),
        },
        Term::Call("select" | "any" | "all", arguments) => arguments.last().is_some_and(assigns),
        _ => false,
    }
}
