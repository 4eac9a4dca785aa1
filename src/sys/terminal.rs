//! Where messages for people go: the terminal, and the log file.

use std::fs::{File, OpenOptions};
use std::io::{self, IsTerminal};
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

/// The height of the terminal. `None` if `stream` is not one, or if it reports no height.
pub fn rows(stream: &File) -> Option<usize> {
    let size = rustix::termios::tcgetwinsize(stream).ok()?;
    (size.ws_row > 0).then_some(size.ws_row.into())
}

/// Whether `path` names the terminal that this process runs in. Another terminal device may be a
/// serial line, to a machine that needs its control characters.
pub fn is_own(path: &Path) -> bool {
    match path.to_str() {
        Some("/dev/tty") => true,
        Some("/dev/stdout" | "/dev/fd/1") => io::stdout().is_terminal(),
        Some("/dev/stderr" | "/dev/fd/2") => io::stderr().is_terminal(),
        _ => false,
    }
}

/// Opens a log file for appending. A new one can be read only by its owner and group.
pub fn open_log(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.append(true).create(true).mode(0o640);
    options.open(path)
}
