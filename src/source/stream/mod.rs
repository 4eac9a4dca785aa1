//! Turning outside bytes into events.

mod archive;
mod broken;
mod chunk;
pub mod csv;
mod format;
mod ids;
mod input;
pub mod json;
mod multiline;
mod options;
mod parser;
mod piece;
mod read_ahead;
mod reader;
mod recognize;
mod settings;
mod split;
#[cfg(test)]
mod tests;
mod text;

pub use archive::{are_nuls, unpack};
pub use chunk::ChunkLimit;
pub use chunk::{Chunk, Mismatch};
pub use ids::{GivenId, Values};
pub use input::{End, Remainder, Source, text_in, text_of};
pub use options::{InputPosition, ReadOptions};
pub use read_ahead::read_ahead;
pub use reader::{MULTILINE_WAIT, Reader};
