//! What a splitter gives out, whatever the format.

use crate::error::Error;

/// An event, or input that was meant to be one.
#[derive(Debug)]
pub struct Piece<'a> {
    pub payload: &'a [u8],
    /// Why it is not valid, if it is not.
    pub problem: Option<&'a str>,
    /// The line that it begins on, counting from 1.
    pub first_line: u64,
    pub last_line: u64,
    /// Whether nothing else is on its last line after it.
    pub ends_line: bool,
}

/// Takes the pieces that a splitter finds.
pub trait Sink {
    fn push(&mut self, piece: Piece<'_>);
    /// Whether the splitter should stop before the next piece.
    fn is_full(&self) -> bool;
}

/// What one call of a splitter did.
pub struct Split {
    pub used_bytes: usize,
    /// Whether it stopped because the sink was full, so that the rest may hold more pieces.
    pub was_interrupted: bool,
    /// Why the rest of the input cannot be read.
    pub refusal: Option<Error>,
}

impl Split {
    pub fn done(used_bytes: usize) -> Self {
        Self {
            used_bytes,
            was_interrupted: false,
            refusal: None,
        }
    }

    pub fn interrupted(used_bytes: usize) -> Self {
        Self {
            was_interrupted: true,
            ..Self::done(used_bytes)
        }
    }

    pub fn refused(refusal: Error) -> Self {
        Self {
            refusal: Some(refusal),
            ..Self::done(0)
        }
    }
}
