//! One file of the index: the entries of a stretch of the keys lane, sorted, in blocks that each have a checksum.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::Digest;
use crate::error::Error;
use crate::store::Pos;
use crate::store::codec::{field, put};
use crate::store::disk::{Access, File, Folder};

const DRAFT: &str = "draft";
const ENTRY_BYTES: usize = 16;
const CHECKSUM_BYTES: usize = 4;
const BLOCKS_PER_WRITE: usize = 64;

pub enum RunError {
    /// The file of this name cannot be used, and has to be made again.
    Damaged(String),
    Other(Error),
}

impl From<Error> for RunError {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

pub type Result<T> = std::result::Result<T, RunError>;

/// A [`Pos`] in one word: 32 bits of segment, and 32 of offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FramePlace(u64);

impl FramePlace {
    pub fn of(pos: Pos) -> Self {
        Self(pos.segment << 32 | pos.offset.min(u32::MAX.into()))
    }

    pub fn pos(self) -> Pos {
        Pos {
            segment: self.0 >> 32,
            offset: self.0 & u64::from(u32::MAX),
        }
    }
}

/// The start of a digest, and the frame that has all of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub prefix: u64,
    pub place: FramePlace,
}

pub fn prefix_of(digest: &Digest) -> u64 {
    u64::from_le_bytes(field(digest, 0))
}

/// The frames that begin in `from..to`, in the lane of the state that has this lineage.
#[derive(Clone, Copy)]
pub struct Coverage {
    pub lineage: u64,
    pub from: FramePlace,
    pub to: FramePlace,
}

/// All of this is in the file's name, so the runs are chosen without opening any.
pub struct IndexRun {
    pub covers: Coverage,
    pub entries: u64,
    /// Random, so that a block of another run never passes for one of this.
    salt: u32,
    /// It is not in the name, since every run of a spool has the same.
    block_bytes: usize,
}

impl IndexRun {
    pub fn name(&self) -> String {
        let Coverage { lineage, from, to } = self.covers;
        let numbers = [lineage, from.0, to.0, self.entries, self.salt.into()];
        numbers.map(|number| format!("{number:x}")).join("-")
    }

    pub fn named(name: &str, block_bytes: usize) -> Option<Self> {
        let mut numbers = name.split('-').map(|part| u64::from_str_radix(part, 16));
        let mut next = || numbers.next()?.ok();
        let run = Self {
            covers: Coverage {
                lineage: next()?,
                from: FramePlace(next()?),
                to: FramePlace(next()?),
            },
            entries: u32::try_from(next()?).ok()?.into(),
            salt: next()?.try_into().ok()?,
            block_bytes,
        };
        (run.name() == name).then_some(run)
    }

    fn blocks(&self) -> u64 {
        self.entries.div_ceil(self.block_entries())
    }

    fn checksum_at(&self) -> usize {
        self.block_bytes - CHECKSUM_BYTES
    }

    fn block_entries(&self) -> u64 {
        (self.checksum_at() / ENTRY_BYTES) as u64
    }

    fn checksum(&self, block: &[u8], number: u64) -> [u8; 4] {
        (crc32fast::hash(&block[..self.checksum_at()]) ^ self.salt ^ number as u32).to_le_bytes()
    }

    /// `entries` are in order.
    pub fn write(
        folder: &Folder,
        covers: Coverage,
        block_bytes: usize,
        entries: &[Entry],
    ) -> Result<Self> {
        Writer::fill(folder, covers, block_bytes, |writer| {
            entries.iter().try_for_each(|entry| writer.push(*entry))
        })
    }

    /// One run with the entries of `parts`, which follow each other in the lane. Those before `start` are left out.
    pub fn merge(folder: &Folder, parts: &[Self], start: FramePlace) -> Result<Self> {
        let covers = Coverage {
            to: parts[parts.len() - 1].covers.to,
            ..parts[0].covers
        };
        let mut cursors = Vec::new();
        let mut heads = BinaryHeap::new();
        for (n, part) in parts.iter().enumerate() {
            let mut cursor = part.cursor(folder)?;
            if let Some(entry) = cursor.entry(0)? {
                heads.push(Reverse((entry, n, 0)));
            }
            cursors.push(cursor);
        }
        Writer::fill(folder, covers, parts[0].block_bytes, |writer| {
            while let Some(Reverse((entry, part, number))) = heads.pop() {
                if entry.place >= start {
                    writer.push(entry)?;
                }
                if let Some(next) = cursors[part].entry(number + 1)? {
                    heads.push(Reverse((next, part, number + 1)));
                }
            }
            Ok(())
        })
    }

    pub fn cursor(&self, folder: &Folder) -> Result<Cursor<'_>> {
        let Some(file) = folder.open(&self.name(), Access::Read)? else {
            return Err(RunError::Damaged(self.name()));
        };
        Ok(Cursor {
            run: self,
            file,
            loaded: None,
            block: vec![0; self.block_bytes],
            low: (0, 0),
        })
    }
}

struct Writer {
    run: IndexRun,
    file: File,
    /// The blocks that are not written yet. They have no checksums, and the last may not be full.
    blocks: Vec<u8>,
    written_bytes: u64,
}

impl Writer {
    /// The run gets its name only when `fill` has given it all its entries.
    fn fill(
        folder: &Folder,
        covers: Coverage,
        block_bytes: usize,
        fill: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<IndexRun> {
        let mut writer = Self {
            run: IndexRun {
                covers,
                entries: 0,
                salt: fastrand::u32(..),
                block_bytes,
            },
            file: folder.create(DRAFT)?,
            blocks: Vec::new(),
            written_bytes: 0,
        };
        if let Err(error) = fill(&mut writer).and_then(|()| writer.flush()) {
            // Only to give the space back at once. The next lookup would remove it.
            let _ = folder.remove(DRAFT);
            return Err(error);
        }
        folder.rename(DRAFT, &writer.run.name())?;
        Ok(writer.run)
    }

    fn push(&mut self, entry: Entry) -> Result<()> {
        let in_block = (self.run.entries % self.run.block_entries()) as usize;
        if in_block == 0 {
            if self.blocks.len() >= BLOCKS_PER_WRITE * self.run.block_bytes {
                self.flush()?;
            }
            self.blocks
                .resize(self.blocks.len() + self.run.block_bytes, 0);
        }
        let at = self.blocks.len() - self.run.block_bytes + in_block * ENTRY_BYTES;
        put(&mut self.blocks, at, entry.prefix.to_le_bytes());
        put(&mut self.blocks, at + 8, entry.place.0.to_le_bytes());
        self.run.entries += 1;
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let first = self.written_bytes / self.run.block_bytes as u64;
        for (block, number) in self.blocks.chunks_mut(self.run.block_bytes).zip(first..) {
            put(
                block,
                self.run.checksum_at(),
                self.run.checksum(block, number),
            );
        }
        self.file.write_at(&self.blocks, self.written_bytes)?;
        self.written_bytes += self.blocks.len() as u64;
        self.blocks.clear();
        Ok(())
    }
}

/// Reads a run a block at a time. Every block is checked before it is used.
pub struct Cursor<'a> {
    run: &'a IndexRun,
    file: File,
    /// The number of the block that is in `block`.
    loaded: Option<u64>,
    block: Vec<u8>,
    /// The first block that a later search can need, and a prefix that none in it is below.
    low: (u64, u64),
}

impl Cursor<'_> {
    /// `None` past the last entry.
    #[inline]
    fn entry(&mut self, number: u64) -> Result<Option<Entry>> {
        if number >= self.run.entries {
            return Ok(None);
        }
        self.load(number / self.run.block_entries())?;
        let at = (number % self.run.block_entries()) as usize * ENTRY_BYTES;
        Ok(Some(Entry {
            prefix: u64::from_le_bytes(field(&self.block, at)),
            place: FramePlace(u64::from_le_bytes(field(&self.block, at + 8))),
        }))
    }

    #[inline]
    fn load(&mut self, number: u64) -> Result<()> {
        if self.loaded == Some(number) {
            return Ok(());
        }
        let offset = number * self.run.block_bytes as u64;
        // A block that the disk cannot read is damage too, or one bad sector would refuse events for ever.
        let read = self.file.read_at(&mut self.block, offset);
        if read.ok() != Some(self.run.block_bytes)
            || self.block[self.run.checksum_at()..] != self.run.checksum(&self.block, number)
        {
            return Err(RunError::Damaged(self.run.name()));
        }
        self.loaded = Some(number);
        Ok(())
    }

    /// Calls `visit` for each entry with this prefix. The prefixes of successive calls may not go down.
    pub fn find(&mut self, prefix: u64, mut visit: impl FnMut(FramePlace)) -> Result<()> {
        let mut number = self.first_not_below(prefix)?;
        while let Some(entry) = self.entry(number)?
            && entry.prefix == prefix
        {
            visit(entry.place);
            number += 1;
        }
        Ok(())
    }

    /// The number of the first entry whose prefix is not below this one.
    ///
    /// Prefixes are spread evenly, so interpolation finds the block in two or three reads at any size.
    fn first_not_below(&mut self, prefix: u64) -> Result<u64> {
        let (mut high, mut high_prefix) = (self.run.blocks(), u64::MAX);
        while self.low.0 < high {
            let (low, low_prefix) = self.low;
            let number = match self.loaded {
                Some(loaded) if (low..high).contains(&loaded) => loaded,
                _ => {
                    let share = u128::from(prefix - low_prefix) * u128::from(high - low);
                    low + (share / (u128::from(high_prefix - low_prefix) + 1)) as u64
                }
            };
            self.load(number)?;
            let before = number * self.run.block_entries();
            let count = (self.run.entries - before).min(self.run.block_entries()) as usize;
            let entries = &self.block.as_chunks::<ENTRY_BYTES>().0[..count];
            let prefix_in = |entry: &[u8; ENTRY_BYTES]| u64::from_le_bytes(field(entry, 0));
            let below = entries.partition_point(|entry| prefix_in(entry) < prefix);
            if below == count {
                self.low = (number + 1, prefix_in(&entries[count - 1]));
            } else if below == 0 {
                (high, high_prefix) = (number, prefix_in(&entries[0]));
            } else {
                self.low = (number, prefix_in(&entries[0]));
                return Ok(before + below as u64);
            }
        }
        Ok(high * self.run.block_entries())
    }
}
