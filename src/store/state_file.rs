//! The `state` file: two slots written in turn, each stored twice, in the order A B A B.
//!
//! Each sector of a slot has its own checksum. A write that was torn leaves sound sectors of different commits,
//! which is no cause for alarm; a sector that fails its checksum is damage.

use super::codec::{self, field, put};
use super::disk::File;
use super::format::{self, Unreadable, VERSION};
use super::state::State;
use crate::error::{Error, Result};

pub const NAME: &str = "state";
const MAGIC: [u8; 4] = *b"SPST";
const SECTOR_BYTES: usize = 512;
const DATA_AT: usize = 20;
const DATA_BYTES: usize = SECTOR_BYTES - DATA_AT - 4;
const SLOT_SECTORS: usize = 64;
const SLOT_BYTES: u64 = (SLOT_SECTORS * SECTOR_BYTES) as u64;
pub const FILE_BYTES: u64 = 4 * SLOT_BYTES;
pub const MAX_STATE_BYTES: usize = SLOT_SECTORS * DATA_BYTES;

/// A state and the number of the commit that wrote it.
#[derive(Clone, Debug)]
pub struct Commit {
    pub generation: u64,
    pub state: State,
    /// The checksum of the encoded state. With the generation, it tells this commit from any other.
    pub checksum: u32,
    /// The slot as it is stored, in whichever version that is.
    sectors: Vec<u8>,
}

impl Commit {
    pub fn new(generation: u64, state: State) -> Result<Self> {
        let data = format::encode_state(&state);
        if data.len() > MAX_STATE_BYTES {
            return Err(Error::failed("the queue's state does not fit in its slot")
                .hint("this is a bug in spool"));
        }
        let stamp = Stamp {
            version: VERSION,
            generation,
            state_bytes: data.len() as u16,
            checksum: crc32fast::hash(&data),
        };
        let parts = data.chunks(DATA_BYTES);
        Ok(Self {
            generation,
            state,
            checksum: stamp.checksum,
            sectors: parts.flat_map(|part| stamp.sector(part)).collect(),
        })
    }

    /// Adds unused sectors up to the end of the slot. Otherwise those of a longer commit stay there.
    pub fn fill_slot(&mut self) {
        let count = SLOT_SECTORS - self.sectors.len() / SECTOR_BYTES;
        self.sectors.extend(unused_sector().repeat(count));
    }

    /// Writes both copies of its slot, without syncing.
    ///
    /// A commit that was read is written with the very same bytes, so a write that is torn cannot harm it.
    pub fn write(&self, file: &File) -> Result<()> {
        let slot = self.generation % 2;
        file.write_at(&self.sectors, slot * SLOT_BYTES)?;
        file.write_at(&self.sectors, (slot + 2) * SLOT_BYTES)
    }
}

/// What every sector of one written slot begins with.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Stamp {
    version: u16,
    generation: u64,
    state_bytes: u16,
    checksum: u32,
}

impl Stamp {
    fn sector(self, data: &[u8]) -> [u8; SECTOR_BYTES] {
        let mut sector = [0; SECTOR_BYTES];
        put(&mut sector, 0, MAGIC);
        put(&mut sector, 4, self.version.to_le_bytes());
        put(&mut sector, 6, self.state_bytes.to_le_bytes());
        put(&mut sector, 8, self.generation.to_le_bytes());
        put(&mut sector, 16, self.checksum.to_le_bytes());
        sector[DATA_AT..DATA_AT + data.len()].copy_from_slice(data);
        codec::put_checksum(&mut sector);
        sector
    }

    /// `None` if the sector is damaged.
    fn of(sector: &[u8], file: &File) -> Result<Option<Self>> {
        if sector.len() != SECTOR_BYTES
            || !sector.starts_with(&MAGIC)
            || !codec::has_valid_checksum(sector)
        {
            return Ok(None);
        }
        let version = u16::from_le_bytes(field(sector, 4));
        codec::check_version(version, file.path())?;
        Ok(Some(Self {
            version,
            state_bytes: u16::from_le_bytes(field(sector, 6)),
            generation: u64::from_le_bytes(field(sector, 8)),
            checksum: u32::from_le_bytes(field(sector, 16)),
        }))
    }
}

enum Copy {
    Whole(Box<Commit>),
    Torn,
    Damaged,
}

fn read_copy(file: &File, offset: u64, first: &[u8], stamp: Stamp) -> Result<Copy> {
    let state_bytes = usize::from(stamp.state_bytes).min(MAX_STATE_BYTES);
    let mut sectors = first.to_vec();
    sectors.resize(state_bytes.div_ceil(DATA_BYTES).max(1) * SECTOR_BYTES, 0);
    file.read_at(&mut sectors[SECTOR_BYTES..], offset + SECTOR_BYTES as u64)?;
    let mut data = Vec::with_capacity(sectors.len());
    for sector in sectors.chunks(SECTOR_BYTES) {
        match Stamp::of(sector, file)? {
            None => return Ok(Copy::Damaged),
            Some(other) if other != stamp => return Ok(Copy::Torn),
            Some(_) => data.extend_from_slice(&sector[DATA_AT..DATA_AT + DATA_BYTES]),
        }
    }
    data.truncate(state_bytes);
    if crc32fast::hash(&data) != stamp.checksum {
        return Ok(Copy::Damaged);
    }
    match format::decode_state(stamp.version, &data) {
        Ok(state) => Ok(Copy::Whole(Box::new(Commit {
            generation: stamp.generation,
            state,
            checksum: stamp.checksum,
            sectors,
        }))),
        Err(Unreadable::Malformed) => Ok(Copy::Damaged),
        Err(Unreadable::Later) => Err(codec::later_format(
            file.path(),
            "has a lane or a reason that this spool does not know",
        )),
    }
}

/// The newest commit. `None` if the file cannot be relied on to hold it.
pub fn read(file: &File) -> Result<Option<Commit>> {
    let mut firsts = [[0; SECTOR_BYTES]; 4];
    let mut stamps = [None; 4];
    for copy in 0..4 {
        file.read_at(&mut firsts[copy], copy as u64 * SLOT_BYTES)?;
        stamps[copy] = Stamp::of(&firsts[copy], file)?;
    }
    if file.len()? != FILE_BYTES {
        return Ok(None);
    }
    let mut damaged = stamps.map(|stamp| stamp.is_none());
    let mut order = [0, 1, 2, 3];
    order.sort_by_key(|copy| std::cmp::Reverse(stamps[*copy].map(|stamp| stamp.generation)));
    for copy in order {
        // With both copies of a slot damaged, the other slot may be stale, and trusting it would drop a commit.
        if damaged[0] && damaged[2] || damaged[1] && damaged[3] {
            break;
        }
        let Some(stamp) = stamps[copy] else { continue };
        match read_copy(file, copy as u64 * SLOT_BYTES, &firsts[copy], stamp)? {
            Copy::Whole(commit) => return Ok(Some(*commit)),
            Copy::Torn => {}
            Copy::Damaged => damaged[copy] = true,
        }
    }
    Ok(None)
}

fn unused_sector() -> [u8; SECTOR_BYTES] {
    let unused = Stamp {
        version: VERSION,
        ..Stamp::default()
    };
    unused.sector(&[])
}

/// A whole file with `state` in both slots. Every block is written now, so that no commit ever needs a new one.
pub fn image(state: &State) -> Result<Vec<u8>> {
    let mut image = unused_sector().repeat(4 * SLOT_SECTORS);
    for copy in 0..4 {
        let sectors = Commit::new(copy % 2, state.clone())?.sectors;
        image[(copy * SLOT_BYTES) as usize..][..sectors.len()].copy_from_slice(&sectors);
    }
    Ok(image)
}

/// The byte ranges of the sectors that fail their checksums, in use or not.
pub fn damaged_sectors(file: &File) -> Result<Vec<std::ops::Range<u64>>> {
    let mut damaged: Vec<std::ops::Range<u64>> = Vec::new();
    for (n, sector) in file
        .read_start(FILE_BYTES)?
        .chunks(SECTOR_BYTES)
        .enumerate()
    {
        if Stamp::of(sector, file)?.is_none() {
            let from = (n * SECTOR_BYTES) as u64;
            match damaged.last_mut() {
                Some(last) if last.end == from => last.end += SECTOR_BYTES as u64,
                _ => damaged.push(from..from + SECTOR_BYTES as u64),
            }
        }
    }
    Ok(damaged)
}
