//! Where messages for people go: the terminal, and the log file.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// The width of the terminal. `None` if `stream` is not one, or if it reports no width.
pub fn columns(stream: &File) -> Option<usize> {
    let size = rustix::termios::tcgetwinsize(stream).ok()?;
    match size.ws_col {
        0 => None,
        columns => Some(columns.into()),
    }
}

/// Opens a log file for appending. A new one can be read only by its owner and group.
pub fn open_log(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.append(true).create(true).mode(0o640);
    options.open(path)
}
