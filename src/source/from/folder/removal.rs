//! Moving or deleting the files that are stored, in steps that can be taken up again after a crash.
//!
//! 1. The file is renamed to a hidden name beside it, so that a new file of the same name cannot be removed for it.
//! 2. It is deleted, or renamed into `move_to`. If that is on another filesystem, it is copied to a hidden name there.
//! 3. Once such a copy is durable, the original is deleted. Once that is durable, the copy gets its name.
//!
//! So the hidden original, while there is one, is what counts. A hidden copy without one is whole.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::mark::Mark;
use super::version::Version;
use crate::error::{Error, Result};
use crate::sys::moving::{create_like, rename_new, sync_filesystem};
use crate::sys::stamp::FileId;
use crate::sys::user_files;

pub enum Removal {
    Delete,
    MoveTo(PathBuf),
}

/// One file that is being removed.
struct Leaving<'a> {
    path: &'a Path,
    mark: &'a Mark,
    hidden: PathBuf,
}

/// What was found under a file's hidden name.
enum Hidden {
    TheFile,
    /// The file was replaced or changed at the last moment. What was there is back in the folder.
    Another,
    /// The file has gone already.
    Nothing,
}

impl Removal {
    /// Fails if files could not leave `folders`.
    pub fn check(&self, folders: &[PathBuf]) -> Result<()> {
        let Self::MoveTo(target) = self else {
            return Ok(());
        };
        user_files::check_writable(&target.join("."))
            .map_err(|cause| Error::io("move files to", target, cause))?;
        let id = FileId::of(target);
        if folders.iter().any(|folder| FileId::of(folder) == id) {
            let message = format!(
                "the files that are moved to {} would be taken again",
                target.display()
            );
            return Err(
                Error::usage(message).hint("give move_to a folder that the glob does not cover")
            );
        }
        Ok(())
    }

    /// Returns the paths of those that are durably gone. The others stay where they are, as troubles.
    pub fn remove_all(
        &self,
        stored: &[(&Path, &Mark)],
        troubles: &mut BTreeMap<PathBuf, Error>,
    ) -> Result<Vec<PathBuf>> {
        let mut files: Vec<Leaving<'_>> = stored
            .iter()
            .map(|(path, mark)| Leaving::new(path, mark))
            .collect();
        let mut step = |files: &mut Vec<Leaving<'_>>,
                        work: &dyn Fn(&Leaving<'_>) -> io::Result<()>| {
            files.retain(|file| {
                let Err(cause) = work(file) else {
                    return true;
                };
                troubles.insert(file.path.to_owned(), self.give_up(file, cause));
                false
            });
        };
        match self {
            _ if files.is_empty() => {}
            Self::Delete => {
                step(&mut files, &|file| file.hide().and_then(|_| file.delete()));
                sync_folders(&files)?;
            }
            Self::MoveTo(target) => {
                step(&mut files, &|file| file.move_or_copy(target));
                let cannot_sync = |cause| Error::io("sync", target, cause);
                if files.iter().any(|file| file.copy_in(target).exists()) {
                    sync_filesystem(target).map_err(cannot_sync)?;
                    step(&mut files, &|file| file.delete());
                    sync_folders(&files)?;
                    step(&mut files, &|file| file.name_copy(target));
                }
                sync_folder(target)?;
                sync_folders(&files)?;
            }
        }
        Ok(files.iter().map(|file| file.path.to_owned()).collect())
    }

    /// Puts the file back under its name.
    fn give_up(&self, file: &Leaving<'_>, cause: io::Error) -> Error {
        let (verb, has_copy) = match self {
            Self::Delete => ("delete", false),
            Self::MoveTo(target) => (
                "move",
                !file.hidden.exists() || file.delete_copy(target).is_err(),
            ),
        };
        // A copy with no hidden original would be taken for whole.
        if !has_copy {
            let _ = rename_new(&file.hidden, file.path);
        }
        let error = Error::io(verb, file.path, cause);
        error.hint("its events are stored, and will not be stored again")
    }
}

impl<'a> Leaving<'a> {
    fn new(path: &'a Path, mark: &'a Mark) -> Self {
        let hidden = path.with_file_name(format!(".spool-{:016x}", mark.token));
        Self { path, mark, hidden }
    }

    fn copy_in(&self, target: &Path) -> PathBuf {
        target.join(format!(".spool-{:016x}.copy", self.mark.token))
    }

    fn hide(&self) -> io::Result<Hidden> {
        if self.mark.is_at(self.path)? {
            fs::rename(self.path, &self.hidden)?;
        }
        match self.hidden.symlink_metadata() {
            Ok(metadata) if Version::of(&metadata).resembles(self.mark.version) => {
                Ok(Hidden::TheFile)
            }
            Ok(_) => self
                .rename_into(&self.hidden, folder_of(self.path))
                .map(|()| Hidden::Another),
            Err(cause) => unless_missing(Err(cause)).map(|()| Hidden::Nothing),
        }
    }

    fn delete(&self) -> io::Result<()> {
        unless_missing(fs::remove_file(&self.hidden))
    }

    fn move_or_copy(&self, target: &Path) -> io::Result<()> {
        match self.hide()? {
            // An earlier run may have begun a copy.
            Hidden::TheFile => self.delete_copy(target)?,
            Hidden::Another => return self.delete_copy(target),
            Hidden::Nothing => return Ok(()),
        }
        match self.rename_into(&self.hidden, target) {
            Err(cause) if cause.kind() == io::ErrorKind::CrossesDevices => self.copy(target),
            outcome => outcome,
        }
    }

    fn copy(&self, target: &Path) -> io::Result<()> {
        let mut original = user_files::open_untrusted(&self.hidden)?;
        let metadata = original.metadata()?;
        let mut copy = create_like(&self.copy_in(target), &metadata)?;
        io::copy(&mut original, &mut copy)?;
        copy.set_modified(metadata.modified()?)
    }

    fn delete_copy(&self, target: &Path) -> io::Result<()> {
        unless_missing(fs::remove_file(self.copy_in(target)))
    }

    fn name_copy(&self, target: &Path) -> io::Result<()> {
        unless_missing(self.rename_into(&self.copy_in(target), target))
    }

    /// Gives `from` the file's name in `folder`, or the first of `NAME.1.EXT`, `NAME.2.EXT` and so on that is free.
    fn rename_into(&self, from: &Path, folder: &Path) -> io::Result<()> {
        let mut name = self.path.file_name().unwrap_or_default().to_owned();
        let mut number = 0;
        loop {
            match rename_new(from, &folder.join(&name)) {
                Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => number += 1,
                outcome => return outcome,
            }
            name = numbered(self.path, number);
        }
    }
}

fn numbered(path: &Path, number: u64) -> OsString {
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    name.push(format!(".{number}"));
    if let Some(extension) = path.extension() {
        name.push(".");
        name.push(extension);
    }
    name
}

fn folder_of(file: &Path) -> &Path {
    file.parent().unwrap_or(file)
}

fn unless_missing(outcome: io::Result<()>) -> io::Result<()> {
    match outcome {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}

fn sync_folders(files: &[Leaving<'_>]) -> Result<()> {
    let folders: BTreeSet<&Path> = files.iter().map(|file| folder_of(file.path)).collect();
    folders.into_iter().try_for_each(sync_folder)
}

fn sync_folder(folder: &Path) -> Result<()> {
    let synced = File::open(folder).and_then(|folder| folder.sync_all());
    synced.map_err(|cause| Error::io("sync", folder, cause))
}
