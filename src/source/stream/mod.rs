//! Turning outside bytes into events.

mod ids;
pub mod json;
mod read_ahead;
mod reader;
mod split;
#[cfg(test)]
mod tests;

pub use ids::Values;
pub use read_ahead::read_ahead;
pub use reader::{Chunk, InputPosition, ReadOptions, Reader, Source, text_of};
