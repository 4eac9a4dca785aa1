//! Segment files: their names, their headers, and the control frames at known offsets.

use super::codec::{self, field, put};
use super::disk::{Access, File, Folder};
use super::format::VERSION;
use super::frame::{HEADER, HEADER_BYTES, Header};
use crate::error::Result;
use crate::event::Lane;

const MAGIC: [u8; 8] = *b"SPOOLSEG";
pub const COPY_BYTES: u64 = 32;
/// Where the first frame is: after both copies of the header.
pub const DATA_START: u64 = 2 * COPY_BYTES;

pub fn folder_name(lane: Lane) -> &'static str {
    match lane {
        Lane::Dead => "dlq",
        Lane::Bookmarks => "bookmark-journal",
        _ => lane.name(),
    }
}

pub fn file_name(number: u64) -> String {
    format!("{number:016}.seg")
}

/// The segments in a lane's folder, in order. Any other file there is not ours.
pub fn list(folder: &Folder) -> Result<Vec<u64>> {
    let number = |name: &String| {
        name.strip_suffix(".seg")?
            .parse::<u64>()
            .ok()
            .filter(|n| file_name(*n) == *name)
    };
    let mut numbers: Vec<u64> = folder
        .list()?
        .iter()
        .filter_map(number)
        .filter(|n| *n < 10_u64.pow(16))
        .collect();
    numbers.sort_unstable();
    Ok(numbers)
}

/// The next segment after `missing`, found by trying the numbers in turn, or a number past `last`
/// if there is none. `None` if `tries` run out first, and the folder has to be listed.
///
/// Listing a folder of many segments at every hole would take quadratic time. A lane has about as
/// many segments as events at most, so with a try for each event the cost is linear either way.
pub fn probe_after(
    folder: &Folder,
    missing: u64,
    last: u64,
    tries: &mut u64,
) -> Result<Option<u64>> {
    let mut number = missing + 1;
    while number <= last {
        if *tries == 0 {
            return Ok(None);
        }
        *tries -= 1;
        if folder.open(&file_name(number), Access::Read)?.is_some() {
            break;
        }
        number += 1;
    }
    Ok(Some(number))
}

pub struct Segment {
    pub file: File,
    pub number: u64,
    pub salt: u32,
    pub version: u16,
    /// Which copies of the header are sound. With neither, the salt is unknown and no frame can be read.
    pub sound_copies: [bool; 2],
}

impl Segment {
    pub fn create(folder: &Folder, number: u64) -> Result<Self> {
        let file = folder.create(&file_name(number))?;
        let segment = Self {
            file,
            number,
            salt: fastrand::u32(..),
            version: VERSION,
            sound_copies: [true; 2],
        };
        segment.write_header()?;
        Ok(segment)
    }

    pub fn open(folder: &Folder, number: u64, access: Access) -> Result<Option<Self>> {
        let Some(file) = folder.open(&file_name(number), access)? else {
            return Ok(None);
        };
        let mut header = [0; DATA_START as usize];
        file.read_at(&mut header, 0)?;
        let mut segment = Self {
            file,
            number,
            salt: 0,
            version: VERSION,
            sound_copies: [false; 2],
        };
        for (n, copy) in header.chunks(COPY_BYTES as usize).enumerate() {
            if copy.starts_with(&MAGIC) && codec::has_valid_checksum(copy) {
                segment.version = u16::from_le_bytes(field(copy, 8));
                codec::check_version(segment.version, segment.file.path())?;
                segment.salt = u32::from_le_bytes(field(copy, 12));
                segment.sound_copies[n] = true;
            }
        }
        Ok(Some(segment))
    }

    pub fn is_readable(&self) -> bool {
        self.sound_copies.contains(&true)
    }

    pub fn write_header(&self) -> Result<()> {
        let mut copy = [0; COPY_BYTES as usize];
        put(&mut copy, 0, MAGIC);
        put(&mut copy, 8, self.version.to_le_bytes());
        put(&mut copy, 12, self.salt.to_le_bytes());
        codec::put_checksum(&mut copy);
        self.file.write_at(&[copy, copy].concat(), 0)
    }

    pub fn header_at(&self, offset: u64) -> Result<Option<Header>> {
        let mut bytes = [0; HEADER_BYTES];
        let read = self.file.read_at(&mut bytes, offset)?;
        Ok(Header::decode(&bytes[..read], self.salt, offset))
    }

    pub fn write_control_frame(&self, frame: Header, offset: u64) -> Result<()> {
        self.file.write_at(&frame.encode(self.salt, offset), offset)
    }

    /// Ends the segment at `offset`. The seal is how a reader tells a full segment from one that was cut short.
    pub fn seal_at(&self, offset: u64) -> Result<()> {
        self.write_control_frame(Header::Seal, offset)?;
        self.file.set_len(offset + HEADER)
    }

    /// Where the gap that ends at `offset` begins, or `offset` if there is none.
    pub fn gap_before(&self, offset: u64) -> Result<u64> {
        if offset >= DATA_START + 2 * HEADER
            && let Some(Header::GapEnd { bytes }) = self.header_at(offset - HEADER)?
            && let Some(start) = offset.checked_sub(bytes)
            && self.header_at(start)? == Some(Header::Gap { bytes })
        {
            return Ok(start);
        }
        Ok(offset)
    }
}
