//! `file:PATH` and `-`: payloads as lines.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::PoisonError;

use super::{Class, Failure, Outcomes, Output, Stdout, write_lines};
use crate::event::Event;

/// Appends whole lines to a file of the user's, durably.
pub fn append_lines(path: &Path, lines: &[u8], mode: u32) -> io::Result<()> {
    // Opened each time, so that the file can be rotated under a running forwarder.
    let mut file =
        std::os::unix::fs::OpenOptionsExt::mode(OpenOptions::new().append(true).create(true), mode)
            .open(path)?;
    let about = file.metadata()?;
    let mut last = *b"\n";
    if about.is_file() && about.len() > 0 {
        let _ = File::open(path).and_then(|file| file.read_at(&mut last, about.len() - 1));
    }
    if last != *b"\n" {
        // A crash or a full disk cut the last write short. What is written now must not be joined to it.
        file.write_all(b"\n")?;
    }
    if about.is_file() && about.len() == 0 {
        // The name of a new file is not durable until its folder is synced.
        File::open(std::fs::canonicalize(path)?.parent().unwrap_or(path))?.sync_all()?;
    }
    write_durably(&mut file, lines)
}

fn write_durably(file: &mut File, lines: &[u8]) -> io::Result<()> {
    file.write_all(lines)?;
    // The spool is about to forget these events.
    if file.metadata()?.is_file() {
        file.sync_data()
    } else {
        Ok(())
    }
}

fn outcome(result: io::Result<()>) -> Outcomes {
    result
        .map_err(|cause| {
            Failure::new(Class::Unavailable, "io:write", "cannot write")
                .because([cause.to_string()])
        })
        .into()
}

pub struct ToFile {
    path: PathBuf,
    lines: Vec<u8>,
}

impl ToFile {
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            lines: Vec::new(),
        }
    }
}

impl Output for ToFile {
    fn send(&mut self, batch: &[&Event]) -> Outcomes {
        self.lines.clear();
        write_lines(batch, &mut self.lines);
        outcome(append_lines(&self.path, &self.lines, 0o666))
    }
}

pub struct ToStdout {
    stdout: Stdout,
    lines: Vec<u8>,
}

impl ToStdout {
    pub fn new(stdout: &Stdout) -> Self {
        Self {
            stdout: stdout.clone(),
            lines: Vec::new(),
        }
    }
}

impl Output for ToStdout {
    fn send(&mut self, batch: &[&Event]) -> Outcomes {
        self.lines.clear();
        write_lines(batch, &mut self.lines);
        outcome(write_durably(
            &mut self.stdout.lock().unwrap_or_else(PoisonError::into_inner),
            &self.lines,
        ))
    }
}

pub fn open(
    path: &str,
    settings: &crate::config::Settings,
) -> crate::error::Result<super::NewOutput> {
    let path = settings.path("to", path.as_ref());
    Ok(Box::new(move || Box::new(ToFile::new(path.clone()))))
}

pub fn open_stdout(
    stdout: &Stdout,
    _settings: &crate::config::Settings,
) -> crate::error::Result<super::NewOutput> {
    let stdout = stdout.clone();
    Ok(Box::new(move || Box::new(ToStdout::new(&stdout))))
}
