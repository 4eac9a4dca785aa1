//! Keeping damaged bytes for a person to look at.

use super::Store;
use super::disk::File;
use crate::error::Result;
use crate::event::Time;

const FOLDER: &str = "quarantine";
const STEP_BYTES: u64 = 256 << 10;

/// Calls `visit` with the offset and bytes of each part of `from..to` that is not all zeros.
pub fn each_part(
    file: &File,
    from: u64,
    to: u64,
    mut visit: impl FnMut(u64, &[u8]) -> Result<()>,
) -> Result<()> {
    let to = to.min(file.len()?);
    let mut buffer = vec![0; to.saturating_sub(from).min(STEP_BYTES) as usize];
    for at in (from..to).step_by(STEP_BYTES as usize) {
        let read = file.read_at(&mut buffer[..(to - at).min(STEP_BYTES) as usize], at)?;
        if buffer[..read].iter().any(|byte| *byte != 0) {
            visit(at, &buffer[..read])?;
        }
    }
    Ok(())
}

pub fn has_content(file: &File, from: u64, to: u64) -> Result<bool> {
    let mut found = false;
    each_part(file, from, to, |_, _| {
        found = true;
        Ok(())
    })?;
    Ok(found)
}

/// Copies `from..to` of `file` into `quarantine/`, durably, because the caller is about to destroy it.
pub fn keep(store: &Store, file: &File, label: &str, from: u64, to: u64) -> Result<()> {
    if !has_content(file, from, to)? {
        return Ok(());
    }
    let ensure = || store.folder.ensure_folder(FOLDER);
    let folder = store.folder.clearing(FOLDER, ensure)?;
    let name = format!("{label}-at-{from}-{}", Time::now().0);
    let copy = folder.create(&name)?;
    if let Err(error) = each_part(file, from, to, |at, bytes| copy.write_at(bytes, at - from)) {
        let _ = folder.remove(&name);
        return Err(error);
    }
    copy.sync()?;
    folder.sync()?;
    store.folder.sync()
}
