//! Whose fault it is that a row was refused, judged by where the offending columns get their values.

use super::column::Column;
use super::value::Value;
use crate::output::{Class, Failure};

/// Where a column gets its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The payload, a label, or something else that is the event's own.
    Event,
    /// The event's id or its queue, which look alike for every event.
    Uniform,
    /// `enqueued_at`.
    ArrivalTime,
    /// The column's default, which may be NULL.
    Default,
    /// A generated column, one that a trigger may fill, or an expression that names no part of the
    /// event. It may or may not come from the event.
    Derived,
}

/// For a value that its column's type does not take.
pub fn class_of_value(source: Source) -> Class {
    match source {
        Source::Event => Class::Rejected,
        Source::Uniform | Source::ArrivalTime | Source::Default => Class::Unavailable,
        Source::Derived => Class::Unexplained,
    }
}

/// For a row that breaks a constraint on these columns.
pub fn class_of_constraint(sources: &[Source]) -> Class {
    let are_all = |allowed: &[Source]| sources.iter().all(|source| allowed.contains(source));
    if sources.is_empty() {
        Class::Unexplained
    } else if are_all(&[Source::Uniform, Source::Default]) {
        Class::Unavailable
    } else if sources.contains(&Source::Event)
        && are_all(&[Source::Event, Source::Uniform, Source::ArrivalTime])
    {
        Class::Rejected
    } else {
        Class::Unexplained
    }
}

/// A value that the database would refuse, or would store as something else.
#[derive(Debug, PartialEq, Eq)]
pub struct Misfit {
    /// The code that the database has for this kind of error.
    pub code: &'static str,
    /// What is wrong, and the cure.
    pub why: String,
}

impl Misfit {
    pub fn new(code: &'static str, why: impl Into<String>) -> Self {
        Self {
            code,
            why: why.into(),
        }
    }

    pub fn into_failure(self, column: &Column, value: &Value<'_>) -> Failure {
        let class = class_of_value(column.source);
        let what = format!("the column {} cannot hold {}", column.name, value.excerpt());
        Failure::new(class, format!("sql:{}", self.code), what).because([self.why])
    }
}
