//! Whose fault it is that a row was refused, judged by where the offending columns get their values.

use super::error::Verdict;

/// Where a column gets its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueSource {
    /// The payload, a label, or something else that is the event's own.
    Event,
    /// The event's id, its queue or a constant, which look alike for every event.
    Uniform,
    /// `enqueued_at`.
    ArrivalTime,
    /// The column's default, which may be NULL.
    Default,
    /// A generated column, one that a trigger may fill, or an expression that reads neither the
    /// payload nor the labels. It may or may not come from the event.
    Derived,
}

/// For a value that its column's type does not take.
pub fn verdict_of_value(source: ValueSource) -> Verdict {
    match source {
        ValueSource::Event => Verdict::Rejected,
        ValueSource::Uniform | ValueSource::ArrivalTime | ValueSource::Default => {
            Verdict::Unavailable
        }
        ValueSource::Derived => Verdict::Unexplained,
    }
}

/// For a row that breaks a constraint on these columns.
pub fn verdict_of_constraint(sources: &[ValueSource]) -> Verdict {
    let are_all = |allowed: &[ValueSource]| sources.iter().all(|source| allowed.contains(source));
    if sources.is_empty() {
        Verdict::Unexplained
    } else if are_all(&[ValueSource::Uniform, ValueSource::Default]) {
        Verdict::Unavailable
    } else if sources.contains(&ValueSource::Event)
        && are_all(&[
            ValueSource::Event,
            ValueSource::Uniform,
            ValueSource::ArrivalTime,
        ])
    {
        Verdict::Rejected
    } else {
        Verdict::Unexplained
    }
}
