//! Who is told what a look stores, and what it finds lost.

use super::departures::Loss;
use crate::error::Result;
use crate::queue::Receipt;
use crate::source::stream::Chunk;

pub trait Observer {
    /// The first `receipt.taken` events of the chunk are on the disk.
    fn stored(&mut self, chunk: &Chunk, receipt: &Receipt) -> Result<()>;
    fn lost(&mut self, loss: &Loss);
}
