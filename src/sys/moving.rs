//! Moving a user's files without overwriting any.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

/// Fails with `AlreadyExists` if `to` does.
pub fn rename_new(from: &Path, to: &Path) -> io::Result<()> {
    match renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        // NFS and some others cannot do it in one step.
        Err(Errno::INVAL | Errno::NOTSUP) => match to.symlink_metadata() {
            Ok(_) => Err(io::ErrorKind::AlreadyExists.into()),
            Err(_) => std::fs::rename(from, to),
        },
        outcome => Ok(outcome?),
    }
}

/// Makes all that was written to the folder's filesystem durable, which is much faster than syncing many files in turn.
pub fn sync_filesystem(folder: &Path) -> io::Result<()> {
    super::os::sync_filesystem(&File::open(folder)?)
}

/// Creates a file that no more users may read than may read `original`.
pub fn create_like(path: &Path, original: &Metadata) -> io::Result<File> {
    let mut options = File::options();
    options.write(true).create_new(true);
    options.mode(original.mode() & 0o777).open(path)
}

/// The path whose encoded bytes these are.
pub fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}
