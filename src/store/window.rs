//! The part of a segment that a scanner has in memory.

use super::segment::Segment;
use crate::error::{Error, Result};

const FIRST_READ_BYTES: usize = 4 << 10;
/// Small enough that what was read is still in the processor's cache when it is checked.
const MAX_READ_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct Window {
    bytes: Vec<u8>,
    filled: usize,
    offset: u64,
    /// Reads double in size, so that a look at one event is cheap and a long scan is quick.
    last_read_bytes: usize,
}

impl Window {
    /// At least `wanted` bytes from `offset`, or fewer if the file or `limit` comes first.
    #[inline(always)]
    pub fn at(
        &mut self,
        segment: &Segment,
        offset: u64,
        wanted: usize,
        limit: u64,
    ) -> Result<&[u8]> {
        if offset < self.offset || offset + wanted as u64 > self.offset + self.filled as u64 {
            self.load(segment, offset, wanted, limit)?;
        }
        Ok(self.loaded_from(offset))
    }

    /// What is in memory from `offset` on, which the window must reach.
    #[inline]
    pub fn loaded_from(&self, offset: u64) -> &[u8] {
        &self.bytes[(offset - self.offset) as usize..self.filled]
    }

    #[inline]
    pub fn reaches(&self, offset: u64) -> bool {
        (self.offset..=self.offset + self.filled as u64).contains(&offset)
    }

    #[cold]
    fn load(&mut self, segment: &Segment, offset: u64, wanted: usize, limit: u64) -> Result<()> {
        self.last_read_bytes = (self.last_read_bytes * 2).clamp(FIRST_READ_BYTES, MAX_READ_BYTES);
        let size = wanted.max(self.last_read_bytes) as u64;
        let size = size.min(limit.saturating_sub(offset)) as usize;
        // The room that one large frame needed is not kept for small ones.
        if self.bytes.len() > MAX_READ_BYTES.max(size) * 4 {
            self.bytes = Vec::new();
        }
        if self.bytes.len() < size {
            if self
                .bytes
                .try_reserve_exact(size - self.bytes.len())
                .is_err()
            {
                let path = segment.file.path();
                let message = format!(
                    "{} has a frame of {size} bytes, too large for memory",
                    path.display()
                );
                return Err(Error::failed(message).in_file(path).at_offset(offset));
            }
            self.bytes.resize(size, 0);
        }
        self.offset = offset;
        // If the read fails, the window must be left empty.
        self.filled = 0;
        self.filled = segment.file.read_at(&mut self.bytes[..size], offset)?;
        Ok(())
    }

    /// Empties the window, for a scan that goes on in the next segment.
    pub fn clear(&mut self) {
        self.filled = 0;
    }

    /// Empties the window and goes back to small reads, for a scan that jumps.
    pub fn forget(&mut self) {
        self.filled = 0;
        self.last_read_bytes = 0;
    }
}
