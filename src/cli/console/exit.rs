//! Exit codes.

use crate::error::{Error, Kind};

/// Where several apply, the greatest wins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    #[default]
    Done,
    WithLosses,
    TryLater,
    NeedsPerson,
    Usage,
    Failed,
}

impl Exit {
    pub fn code(self) -> u8 {
        match self {
            Self::Done => 0,
            Self::WithLosses => 65,
            Self::TryLater => 75,
            Self::NeedsPerson => 69,
            Self::Usage => 2,
            Self::Failed => 1,
        }
    }

    pub fn of(error: &Error) -> Self {
        match error.kind {
            Kind::Usage => Self::Usage,
            Kind::Closed => Self::NeedsPerson,
            Kind::Busy | Kind::DiskFull | Kind::QueueFull => Self::TryLater,
            Kind::TooLarge
            | Kind::PipeClosed
            | Kind::UnknownOutcome
            | Kind::LaterFormat
            | Kind::Failed => Self::Failed,
        }
    }
}
