//! The part of a file that is in memory.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

pub const STEP_BYTES: usize = 128 << 10;

pub struct Window {
    file: File,
    /// The length of the file when it was opened. What is appended later is read by the next run.
    pub len: u64,
    bytes: Vec<u8>,
    /// Where `bytes` are in the file.
    offset: u64,
}

impl Window {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        Ok(Self {
            len: file.metadata()?.len(),
            file,
            bytes: Vec::new(),
            offset: 0,
        })
    }

    /// The `wanted` bytes from `offset`, or fewer where the file ends.
    pub fn at(&mut self, offset: u64, wanted: usize) -> io::Result<&[u8]> {
        let left = usize::try_from(self.len.saturating_sub(offset)).unwrap_or(usize::MAX);
        let wanted = wanted.min(left);
        if offset < self.offset || offset + wanted as u64 > self.offset + self.bytes.len() as u64 {
            self.bytes.resize(left.min(wanted + STEP_BYTES), 0);
            self.offset = offset;
            self.file.seek(SeekFrom::Start(offset))?;
            self.file.read_exact(&mut self.bytes)?;
        }
        let start = (offset - self.offset) as usize;
        Ok(&self.bytes[start..start + wanted])
    }

    pub fn array<const N: usize>(&mut self, offset: u64) -> io::Result<Option<[u8; N]>> {
        Ok(self.at(offset, N)?.first_chunk().copied())
    }

    /// Where the first byte from `offset` on is that is not zero.
    pub fn next_nonzero(&mut self, mut offset: u64) -> io::Result<Option<u64>> {
        const BLOCK_BYTES: usize = 256;
        while offset < self.len {
            let block = self.at(offset, BLOCK_BYTES)?;
            // This is quicker than a search, and most of a page may be zeros.
            let is_all_zeros = block.iter().fold(0, |bits, byte| bits | byte) == 0;
            if !is_all_zeros {
                let zeros = block.iter().take_while(|byte| **byte == 0).count();
                return Ok(Some(offset + zeros as u64));
            }
            offset += BLOCK_BYTES as u64;
        }
        Ok(None)
    }

    /// Makes the next call read from the file again.
    pub fn discard(&mut self) {
        self.bytes.clear();
    }
}

/// The big-endian number in these bytes.
pub fn big_endian(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .fold(0, |number, byte| number << 8 | u64::from(*byte))
}
