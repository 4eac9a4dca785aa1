//! Turning outside bytes into events.

mod archive;
mod chunk;
pub mod csv;
mod ids;
mod input;
pub mod json;
mod multiline;
mod parser;
mod piece;
mod read_ahead;
mod reader;
mod recognize;
mod split;
#[cfg(test)]
mod tests;

pub use archive::unpack;
#[cfg(feature = "serve")]
pub use chunk::ChunkLimit;
pub use chunk::{Chunk, InputPosition, Mismatch};
pub use ids::{GivenId, Values};
pub use input::{End, Remainder, Source, text_in, text_of};
pub use read_ahead::read_ahead;
pub use reader::{MULTILINE_WAIT, ReadOptions, Reader};
