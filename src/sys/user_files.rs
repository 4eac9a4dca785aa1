//! Files outside the store: settings, logs, archives and `file:` outputs.

use std::fs::{File, Metadata, OpenOptions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

/// Opens for reading a file that another user may have put there. A symbolic link is not followed,
/// and a FIFO does not block.
pub fn open_untrusted(path: &Path) -> io::Result<File> {
    OpenOptions::new()
        .read(true)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
        .open(path)
}

/// `None` if only this user and root can have written the file.
pub fn reason_to_distrust(file: &Metadata) -> Option<String> {
    if file.uid() != 0 && file.uid() != rustix::process::geteuid().as_raw() {
        return Some(format!("the file belongs to another user ({})", file.uid()));
    }
    if file.mode() & 0o022 != 0 {
        return Some("other users can write the file".to_owned());
    }
    None
}
