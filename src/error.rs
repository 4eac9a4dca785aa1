//! One error type: what failed, why, and what to do next.

use std::fmt;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub type Result<T> = std::result::Result<T, Error>;

/// What the caller can do about an error. The command line maps each to an exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Bad arguments or settings. Nothing changed.
    Usage,
    /// The mode is `reject`.
    Closed,
    /// A lock was not free in time.
    Busy,
    /// The filesystem has no room.
    DiskFull,
    /// The queue is at `max_size`.
    QueueFull,
    /// An event is over `max_event_size`.
    TooLarge,
    /// Whoever was reading our output has gone.
    PipeClosed,
    /// A commit may or may not have reached the disk.
    UnknownOutcome,
    Failed,
}

#[derive(Clone, Debug)]
pub struct Error {
    pub kind: Kind,
    pub message: String,
    pub hint: Option<String>,
    /// The file that it is about, and the byte in it.
    pub path: Option<PathBuf>,
    pub offset: Option<u64>,
    /// The lower-level error behind it. The message quotes that too.
    pub source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    pub fn new(kind: Kind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            hint: None,
            path: None,
            offset: None,
            source: None,
        }
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self::new(Kind::Usage, message)
    }

    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(Kind::Failed, message)
    }

    /// `doing` completes "cannot …", as in `Error::io("open", path, cause)`.
    pub fn io(doing: &str, path: &Path, cause: io::Error) -> Self {
        let error = Self::failed(format!("cannot {doing} {}: {cause}", path.display()));
        let kind = cause.kind();
        let error = error.in_file(path).caused_by(cause);
        match kind {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => error
                .with_kind(Kind::DiskFull)
                .hint("free some space; `spool forward` and `spool dlq purge` still work on a full disk"),
            io::ErrorKind::PermissionDenied => error.hint("check its owner and permissions, and those of its folder"),
            io::ErrorKind::BrokenPipe => error.with_kind(Kind::PipeClosed),
            _ => error,
        }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self {
            hint: Some(hint.into()),
            ..self
        }
    }

    pub fn in_file(self, path: &Path) -> Self {
        Self {
            path: Some(path.to_owned()),
            ..self
        }
    }

    pub fn at_offset(self, offset: u64) -> Self {
        Self {
            offset: Some(offset),
            ..self
        }
    }

    pub fn caused_by(self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self {
            source: Some(Arc::new(source)),
            ..self
        }
    }

    pub fn with_kind(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }

    /// Puts what was being attempted in front of the message.
    pub fn context(self, context: impl fmt::Display) -> Self {
        Self {
            message: format!("{context}: {}", self.message),
            ..self
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        if let (Some(path), Some(offset)) = (&self.path, self.offset) {
            let name = path.file_name().unwrap_or_default().display();
            write!(f, " (at offset {offset} of {name})")?;
        }
        Ok(())
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match &self.source {
            Some(source) => Some(source.as_ref()),
            None => None,
        }
    }
}

/// An error and each of its causes, outermost first, leaving out those that the one before already quotes.
pub fn causes(error: &(dyn std::error::Error + 'static)) -> Vec<String> {
    let mut chain: Vec<String> = std::iter::successors(Some(error), |e| e.source())
        .map(ToString::to_string)
        .collect();
    chain.dedup_by(|inner, outer| outer.contains(inner.as_str()));
    chain
}
