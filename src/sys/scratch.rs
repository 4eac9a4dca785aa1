//! A file with no name, for what would not fit in memory. It is gone when the process is.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

pub struct Scratch(File);

impl Scratch {
    /// It holds `bytes` zeros, for which the space is set aside.
    pub fn new(folder: &Path, bytes: u64) -> io::Result<Self> {
        let file = tempfile::tempfile_in(folder)?;
        if bytes > 0 {
            fs2::FileExt::allocate(&file, bytes)?;
        }
        Ok(Self(file))
    }

    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.0.read_exact_at(buffer, offset)
    }

    pub fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.0.write_all_at(bytes, offset)
    }
}
