//! What became of the events of one request.

use std::time::Duration;

/// Whose fault a failure is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// The endpoint's.
    Unavailable,
    /// The event's.
    Rejected,
    /// Nobody knows.
    Unexplained,
    /// It may even have arrived.
    InDoubt,
    /// A gateway lost its backend, as with HTTP 502. The request may have arrived, but it is more
    /// likely that the backend is down.
    BadGateway,
    /// The endpoint says that it took the events, in an answer that a rule names. They are
    /// delivered unless the rule applies.
    Accepted,
}

/// What went wrong, as far as delivery acts on it. A failure's code is only for people and their rules.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cause {
    /// The time for connecting, writing or answering ran out.
    Timeout,
    /// A token could not be fetched, so nothing was sent.
    Login,
    /// The endpoint has something like this already, as with HTTP 409. That may be an earlier try of the same request.
    Conflict,
    /// An expression or a template gave no usable value for the event.
    Expression,
    #[default]
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub class: Class,
    pub cause: Cause,
    pub code: String,
    /// What went wrong, and then each thing that led to it.
    pub causes: Vec<String>,
    pub retry_after: Option<Duration>,
    /// The whole body of the answer, for rules to match. `causes` may hold only its start.
    pub body: Option<String>,
}

impl Failure {
    pub fn new(class: Class, code: impl Into<String>, what: impl Into<String>) -> Self {
        Self {
            class,
            cause: Cause::Other,
            code: code.into(),
            causes: vec![what.into()],
            retry_after: None,
            body: None,
        }
    }

    /// The rejection of an event for which the expression or template of `setting` gave no usable value.
    pub fn of_event(setting: &str, why: &str) -> Self {
        let code = format!("event:{setting}");
        Self::new(Class::Rejected, code, format!("{setting}: {why}")).with_cause(Cause::Expression)
    }

    /// A server did not connect, read or answer in time.
    pub fn timed_out(class: Class, what: impl Into<String>) -> Self {
        Self::new(class, "net:timeout", what).with_cause(Cause::Timeout)
    }

    pub fn with_cause(mut self, cause: Cause) -> Self {
        self.cause = cause;
        self
    }

    pub fn because(mut self, causes: impl IntoIterator<Item = String>) -> Self {
        for cause in causes {
            let cause = cause.trim();
            if !cause.is_empty() {
                self.causes.push(cause.to_owned());
            }
        }
        self
    }

    pub fn message(&self) -> String {
        self.causes.join(": ")
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Delivered,
    Failed(Failure),
    /// The endpoint never looked at the event, so it is simply sent again.
    NotAttempted,
}

/// An outcome for each event of a batch.
///
/// A failure that several events share does not say which of them caused it. The scheduler finds
/// that out, by sending them apart.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcomes {
    All(Outcome),
    /// The batch in order, as runs of events that share an outcome, each with its length.
    Runs(Vec<(usize, Outcome)>),
    /// Runs of the batch after a stable sort by these numbers, one for each event. The events of a
    /// request need not be neighbours where templates divide a batch. Only `shaping` gives this.
    Sorted(Vec<usize>, Vec<(usize, Outcome)>),
}

impl From<Outcome> for Outcomes {
    fn from(outcome: Outcome) -> Self {
        Self::All(outcome)
    }
}

impl From<Failure> for Outcomes {
    fn from(failure: Failure) -> Self {
        Self::All(Outcome::Failed(failure))
    }
}

impl From<Result<(), Failure>> for Outcomes {
    fn from(result: Result<(), Failure>) -> Self {
        match result {
            Ok(()) => Self::All(Outcome::Delivered),
            Err(failure) => failure.into(),
        }
    }
}

impl Outcomes {
    /// The runs of a batch of this many events.
    pub fn into_runs(self, events: usize) -> Vec<(usize, Outcome)> {
        match self {
            Self::All(outcome) => vec![(events, outcome)],
            Self::Runs(runs) => runs,
            Self::Sorted(..) => unreachable!("the scheduler calls `sort` first"),
        }
    }

    /// Puts the batch's events in the order that the runs are in.
    pub fn sort<T>(self, events: &mut Vec<T>) -> Self {
        let Self::Sorted(numbers, runs) = self else {
            return self;
        };
        let mut numbered: Vec<_> = numbers.into_iter().zip(events.drain(..)).collect();
        numbered.sort_by_key(|(number, _)| *number);
        events.extend(numbered.into_iter().map(|(_, event)| event));
        Self::Runs(runs)
    }
}
