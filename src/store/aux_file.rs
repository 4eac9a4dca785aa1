//! Small files beside the state, for what has no bound on its size. Each holds its content twice, and is replaced whole.

use bincode::{Decode, Encode};

use super::codec::{self, field};
use super::disk::{Access, Folder, is_misplaced};
use super::format::VERSION;
use crate::error::{Error, Result};

const MAGIC: [u8; 4] = *b"SPSD";
const CONTENT_AT: usize = 6;
/// Decoding counts memory rather than bytes, so this stays well under its limit.
const MAX_CONTENT_BYTES: usize = codec::MAX_DECODED_BYTES / 4;
/// More than a sound file can be.
const MAX_FILE_BYTES: u64 = 4 * MAX_CONTENT_BYTES as u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AuxFile {
    SourceModes,
    Bookmarks,
    /// The bookmarks of format version 1. It is read until there is a `Bookmarks`.
    Imports,
    Order,
}

impl AuxFile {
    pub const ALL: [Self; 4] = [
        Self::SourceModes,
        Self::Bookmarks,
        Self::Imports,
        Self::Order,
    ];

    /// Whether it can be made again from the lanes.
    fn is_derived(self) -> bool {
        self == Self::Order
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::SourceModes => "modes",
            Self::Bookmarks => "bookmarks",
            Self::Imports => "imports",
            Self::Order => "order",
        }
    }
}

pub struct Copies {
    /// The encoded content, if either copy is sound.
    pub content: Option<Vec<u8>>,
    /// The offset of the first copy that is not.
    pub damaged_at: Option<u64>,
}

/// `None` if there is no such file.
pub fn read_bytes(folder: &Folder, aux: AuxFile) -> Result<Option<Vec<u8>>> {
    let Some(file) = folder.open(aux.name(), Access::Read)? else {
        return Ok(None);
    };
    match file.read_start(MAX_FILE_BYTES) {
        Err(error) if aux.is_derived() && is_misplaced(&error) => Ok(None),
        other => other.map(Some),
    }
}

/// `None` if there is no such file.
pub fn read_copies(folder: &Folder, aux: AuxFile) -> Result<Option<Copies>> {
    let Some(bytes) = read_bytes(folder, aux)? else {
        return Ok(None);
    };
    let path = folder.path().join(aux.name());
    let (first, second) = bytes.split_at(bytes.len() / 2);
    let mut copies = Copies {
        content: None,
        damaged_at: None,
    };
    for (offset, copy) in [(first.len() as u64, second), (0, first)] {
        if copy.len() >= CONTENT_AT + 4
            && copy.starts_with(&MAGIC)
            && codec::has_valid_checksum(copy)
        {
            codec::check_version(u16::from_le_bytes(field(copy, 4)), &path)?;
            copies.content = Some(copy[CONTENT_AT..copy.len() - 4].to_vec());
        } else {
            copies.damaged_at = Some(offset);
        }
    }
    Ok(Some(copies))
}

/// The default if there is no such file, and `None` if both copies are damaged.
pub fn read<T: Decode<()> + Default>(folder: &Folder, aux: AuxFile) -> Result<Option<T>> {
    Ok(match read_copies(folder, aux)? {
        Some(copies) => copies.content.and_then(|content| {
            // A derived file that is sound may have another release's layout.
            codec::decode(&content).or_else(|| aux.is_derived().then(T::default))
        }),
        None => Some(T::default()),
    })
}

pub fn write(folder: &Folder, aux: AuxFile, value: &impl Encode) -> Result<()> {
    write_encoded(folder, aux, &codec::encode(value))
}

pub fn write_encoded(folder: &Folder, aux: AuxFile, content: &[u8]) -> Result<()> {
    if content.len() > MAX_CONTENT_BYTES {
        let path = folder.path().join(aux.name());
        return Err(Error::failed(format!(
            "{} is at its limit of {MAX_CONTENT_BYTES} bytes",
            path.display()
        )));
    }
    let mut copy = [&MAGIC[..], &VERSION.to_le_bytes(), content, &[0; 4]].concat();
    codec::put_checksum(&mut copy);
    let replace = || folder.replace(aux.name(), &copy.repeat(2));
    if aux.is_derived() {
        return folder.clearing(aux.name(), replace);
    }
    replace()
}
