//! The files that no output may write to, because spool itself depends on them.

use std::path::{Path, PathBuf};

use super::destination::Destination;
use crate::config::{self, Config, QueueName, Settings, setting};
use crate::error::{Error, Result};

/// What a spool keeps in its directory. Any other name there is the user's.
const SPOOL_ENTRIES: [&str; 3] = [config::FILE_NAME, "queues", "reserve"];

pub struct OwnFiles {
    /// The file of settings, and the tokens and certificates that it names.
    read: Vec<PathBuf>,
}

impl OwnFiles {
    pub fn of(settings: &Settings) -> Self {
        Self::with(settings.file(), settings.files_read())
    }

    fn with(settings_file: &Path, mut read: Vec<PathBuf>) -> Self {
        read.push(settings_file.to_owned());
        // /dev/stdin and /dev/stdout may be one terminal.
        read.retain(|path| path.is_file() || !path.exists());
        Self {
            read: read.iter().map(|path| resolve(path)).collect(),
        }
    }

    /// Says so if `path` is one of them, by whatever links and `..` it gets there.
    pub fn check(&self, path: &Path) -> Result<(), String> {
        let path = resolve(path);
        if self.read.contains(&path) || path.ancestors().any(is_entry_of_spool) {
            return Err(format!("{} is one of spool's own files", path.display()));
        }
        Ok(())
    }
}

/// Refuses a path that `to` gives for every event.
pub fn refuse(path: &Path, settings: &Settings) -> Result<()> {
    let checked = OwnFiles::of(settings).check(path);
    checked.map_err(|problem| {
        settings
            .bad(&setting::TO, problem)
            .hint("name another file")
    })
}

/// Refuses a path that an option such as `--archive` names. It is for no one queue, so the files of all count.
pub fn refuse_own_file(option: &str, path: &Path, config: &Config) -> Result<()> {
    let default = QueueName::default();
    let names = config.named_queues().chain([&default]);
    let read = names.flat_map(|name| config.settings(name).files_read());
    let checked = OwnFiles::with(config.path(), read.collect()).check(path);
    checked
        .map_err(|problem| Error::usage(format!("{option}: {problem}")).hint("name another file"))
}

/// The file that a queue's `to` names, if it is one.
pub fn written_by(settings: &Settings) -> Option<PathBuf> {
    let destination = Destination::of(settings).ok()?;
    let (_, path) = destination.to.split_once(':')?;
    let is_file = ["file", "sqlite"].contains(&destination.scheme);
    is_file.then(|| settings.relative_to_file(&setting::TO, Path::new(path)))
}

/// Whether a folder is the directory of any spool, or lies among its queues.
pub fn is_part_of_spool(folder: &Path) -> bool {
    let settings_file = resolve(folder).join(config::FILE_NAME);
    settings_file.ancestors().any(is_entry_of_spool)
}

/// Of any spool, so that one named by `fallback_dir`, or a backup, is as safe as this one.
fn is_entry_of_spool(path: &Path) -> bool {
    if !SPOOL_ENTRIES.iter().any(|name| path.ends_with(name)) {
        return false;
    }
    let Ok(queues) = path.with_file_name("queues").read_dir() else {
        return false;
    };
    queues
        .flatten()
        .any(|queue| queue.path().join("write.lock").exists())
}

/// The canonical form of a path whose last parts may not exist yet.
pub fn resolve(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    if let Ok(found) = path.canonicalize() {
        return found;
    }
    let Some(parent) = path.parent() else {
        return path;
    };
    let mut resolved = resolve(parent);
    match path.file_name() {
        Some(name) => resolved.push(name),
        // It ends in `..`.
        None => drop(resolved.pop()),
    }
    resolved.canonicalize().unwrap_or(resolved)
}
