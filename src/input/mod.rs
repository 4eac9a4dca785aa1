//! Turning outside bytes into events.

mod ids;
mod inlet;
pub mod json;
mod pump;
mod reader;
mod split;
#[cfg(test)]
mod tests;

pub use ids::Values;
pub use inlet::{Inlet, Landing};
pub use pump::pump;
pub use reader::{Chunk, Mark, Reader, Recipe, Source, text_of};
