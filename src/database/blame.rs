//! Whose fault it is that a row was refused, judged by where the offending columns get their values.

use super::error::Verdict;

/// Where a column gets its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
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
pub fn verdict_of_value(source: Source) -> Verdict {
    match source {
        Source::Event => Verdict::Rejected,
        Source::Uniform | Source::ArrivalTime | Source::Default => Verdict::Unavailable,
        Source::Derived => Verdict::Unexplained,
    }
}

/// For a row that breaks a constraint on these columns.
pub fn verdict_of_constraint(sources: &[Source]) -> Verdict {
    let are_all = |allowed: &[Source]| sources.iter().all(|source| allowed.contains(source));
    if sources.is_empty() {
        Verdict::Unexplained
    } else if are_all(&[Source::Uniform, Source::Default]) {
        Verdict::Unavailable
    } else if sources.contains(&Source::Event)
        && are_all(&[Source::Event, Source::Uniform, Source::ArrivalTime])
    {
        Verdict::Rejected
    } else {
        Verdict::Unexplained
    }
}
