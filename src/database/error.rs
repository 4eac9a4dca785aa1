//! Why a database did not do what was asked.

pub type DatabaseResult<T> = Result<T, DatabaseError>;

/// Whose fault an error is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The server's or the table's. Any row would meet it.
    Unavailable,
    /// A row's.
    Rejected,
    /// It could be either.
    Unexplained,
    /// A commit may have happened all the same.
    InDoubt,
}

/// What happened, as far as a caller acts on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Timeout,
    /// A unique key has a row's value already, and the row may be a resend.
    Duplicate(Key),
    /// One statement would have replaced a row twice.
    RepeatedKey,
    /// The rows were fitted to a table that has changed since.
    TableChanged,
    /// The user may not do this, and the connection is still good.
    Denied,
    Other,
}

/// Which unique key a duplicate is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    /// One of the table's own, with the event's id in it.
    Id,
    /// The server quotes the first row's id, but the key may be another table's.
    LikelyId,
    Unknown,
}

#[derive(Debug)]
pub struct DatabaseError {
    pub verdict: Verdict,
    pub kind: Kind,
    /// For people and their rules, such as `sql:23505`.
    pub code: String,
    pub what: String,
    pub causes: Vec<String>,
}

impl DatabaseError {
    pub fn new(verdict: Verdict, code: impl Into<String>, what: impl Into<String>) -> Self {
        Self {
            verdict,
            kind: Kind::Other,
            code: code.into(),
            what: what.into(),
            causes: Vec::new(),
        }
    }

    pub fn timed_out(verdict: Verdict) -> Self {
        Self::new(verdict, "net:timeout", "no answer came in time").of_kind(Kind::Timeout)
    }

    /// For a thread or a runtime that the system refused.
    pub fn cannot_start(cause: std::io::Error) -> Self {
        Self::new(
            Verdict::Unavailable,
            "net:connect",
            "cannot start the client",
        )
        .because([cause.to_string()])
    }

    pub fn of_kind(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }

    pub fn because(mut self, causes: impl IntoIterator<Item = String>) -> Self {
        self.causes.extend(causes);
        self
    }

    /// After an outage another server may be the right one, as when this one has become a replica.
    pub fn ends_connection(&self) -> bool {
        matches!(self.verdict, Verdict::Unavailable | Verdict::InDoubt)
            && !matches!(self.kind, Kind::Duplicate(_) | Kind::TableChanged)
    }
}
