//! Reading the file of settings, and deciding whether to trust it.

use std::fmt::Display;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::error::{Error, Kind, Result};
use crate::sys::user_files;

const MAX_FILE_BYTES: u64 = 1 << 20;

/// The file that settings come from, or would if it existed.
#[derive(Default)]
pub struct Origin {
    pub path: PathBuf,
    /// Why the file's outputs and commands are not to be obeyed, if they are not.
    pub distrust: Option<String>,
}

impl Origin {
    pub fn trusted(path: &Path) -> Self {
        Self {
            path: path.to_owned(),
            distrust: None,
        }
    }

    pub fn fault(&self, line: usize, problem: impl Display) -> Error {
        let message = format!("{} line {line}: {problem}", self.path.display());
        Error::usage(message).in_file(&self.path)
    }
}

/// A file that the user named is trusted, whoever owns it.
pub fn read_named(path: &Path) -> Result<(String, Origin)> {
    // The limit is on the decoded text, and UTF-16 may be twice as long.
    let bytes = user_files::read_named(path, 3 * MAX_FILE_BYTES)
        .map_err(|cause| unreadable(path, cause))?;
    Ok((read_text(&bytes[..], path)?, Origin::trusted(path)))
}

/// Whoever can write to the spool could have put this file there.
pub fn read_own(path: &Path) -> Result<(String, Origin)> {
    use io::ErrorKind::{NotADirectory, NotFound, PermissionDenied};
    let file = match user_files::open_untrusted(path) {
        Ok(file) => file,
        Err(cause) if matches!(cause.kind(), NotFound | NotADirectory) => {
            return Ok((String::new(), Origin::trusted(path)));
        }
        Err(_) if path.is_symlink() => {
            let message = format!(
                "{} is a symbolic link, which is not followed",
                path.display()
            );
            let error = Error::usage(message).in_file(path);
            return Err(error.hint("name it with --config to use it"));
        }
        Err(cause) if cause.kind() == PermissionDenied => {
            return Err(Error::io("read", path, cause));
        }
        Err(cause) => return Err(unreadable(path, cause)),
    };
    let text = read_text(&file, path)?;
    let metadata = file.metadata().map_err(|cause| unreadable(path, cause))?;
    let origin = Origin {
        path: path.to_owned(),
        distrust: user_files::reason_to_distrust(&metadata),
    };
    Ok((text, origin))
}

fn read_text(file: impl Read, path: &Path) -> Result<String> {
    let mut text = String::new();
    encoding_rs_io::DecodeReaderBytes::new(file)
        .take(MAX_FILE_BYTES + 1)
        .read_to_string(&mut text)
        .map_err(|cause| unreadable(path, cause))?;
    if text.len() as u64 > MAX_FILE_BYTES {
        let message = format!("{} is larger than 1 MiB", path.display());
        return Err(Error::usage(message).in_file(path));
    }
    Ok(text)
}

fn unreadable(path: &Path, cause: io::Error) -> Error {
    Error::io("read", path, cause).with_kind(Kind::Usage)
}
