//! The part of a file that is in memory.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

pub const STEP_BYTES: usize = 128 << 10;

pub struct Window {
    file: File,
    /// As it was when it was opened. What is appended later is for the next run.
    pub len: u64,
    bytes: Vec<u8>,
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
            self.file.read_exact_at(&mut self.bytes, offset)?;
        }
        Ok(&self.bytes[(offset - self.offset) as usize..][..wanted])
    }

    pub fn array<const N: usize>(&mut self, offset: u64) -> io::Result<Option<[u8; N]>> {
        Ok(self.at(offset, N)?.first_chunk().copied())
    }

    /// Where the first byte from `offset` on is that is not zero.
    pub fn next_nonzero(&mut self, mut offset: u64) -> io::Result<Option<u64>> {
        while offset < self.len {
            let block = self.at(offset, 256)?;
            if block.iter().fold(0, |all, byte| all | byte) != 0 {
                return Ok(block
                    .iter()
                    .position(|byte| *byte != 0)
                    .map(|ahead| offset + ahead as u64));
            }
            offset += 256;
        }
        Ok(None)
    }

    pub fn forget(&mut self) {
        self.bytes.clear();
    }
}

/// The big-endian number in these bytes.
pub fn big_endian(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .fold(0, |number, byte| number << 8 | u64::from(*byte))
}
