//! Turning outside bytes into events.

mod chunk;
mod ids;
mod input;
pub mod json;
mod parser;
mod read_ahead;
mod reader;
mod split;
#[cfg(test)]
mod tests;

#[cfg(feature = "serve")]
pub use chunk::ChunkLimit;
pub use chunk::{Chunk, InputPosition};
pub use ids::{GivenId, Values};
pub use input::{Source, text_of};
pub use read_ahead::read_ahead;
pub use reader::{ReadOptions, Reader};
