//! One error type: what failed, why, and what to do next.

use std::fmt;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub type Result<T, E = Error> = std::result::Result<T, E>;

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
    /// A later release wrote this spool, and nothing in it may be changed.
    LaterFormat,
    Failed,
}

/// The setting that an error is about, by its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blame {
    /// Its own value is wrong.
    Value(&'static str),
    /// It needs another setting, which is missing or has another value.
    Lack(&'static str),
}

#[derive(Clone, Debug)]
pub struct Error {
    pub kind: Kind,
    pub message: String,
    pub hint: Option<String>,
    /// The file that it is about, and the byte in it.
    pub path: Option<PathBuf>,
    pub offset: Option<u64>,
    pub blame: Option<Box<Blame>>,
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
            blame: None,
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
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                let hint = "free some space; \
                            `spool forward` and `spool dlq purge` still work on a full disk";
                error.with_kind(Kind::DiskFull).hint(hint)
            }
            io::ErrorKind::PermissionDenied => {
                error.hint("check its owner and permissions, and those of its folder")
            }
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

    pub fn blaming(self, blame: Blame) -> Self {
        Self {
            blame: Some(Box::new(blame)),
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
        let Some(path) = &self.path else {
            return match self.offset {
                Some(offset) => write!(f, " (at offset {offset})"),
                None => Ok(()),
            };
        };
        // Most messages name the file already.
        let is_named = self.message.contains(&*path.to_string_lossy());
        match (self.offset, is_named) {
            (Some(offset), true) => write!(f, " (at offset {offset})"),
            (Some(offset), false) => write!(f, " (at offset {offset} of {})", path.display()),
            (None, true) => Ok(()),
            (None, false) => write!(f, " (in {})", path.display()),
        }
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

/// An error and each of its causes, outermost first. A cause that the one before it already quotes
/// is left out.
pub fn causes(error: &(dyn std::error::Error + 'static)) -> Vec<String> {
    let mut chain: Vec<String> = std::iter::successors(Some(error), |e| e.source())
        .map(ToString::to_string)
        .collect();
    chain.dedup_by(|inner, outer| outer.contains(inner.as_str()));
    chain
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_shows_its_path_once_and_its_offset() {
        let path = Path::new("q/1.seg");
        let named = Error::io("read", path, io::Error::other("broken"));
        assert_eq!(named.to_string(), "cannot read q/1.seg: broken");
        assert_eq!(
            named.at_offset(7).to_string(),
            "cannot read q/1.seg: broken (at offset 7)"
        );
        let unnamed = Error::failed("bad header").in_file(path);
        assert_eq!(unnamed.to_string(), "bad header (in q/1.seg)");
        assert_eq!(
            unnamed.at_offset(7).to_string(),
            "bad header (at offset 7 of q/1.seg)"
        );
    }
}
