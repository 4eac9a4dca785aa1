//! The files that a `folder` covers.

use std::collections::{BTreeMap, BinaryHeap};
use std::fs::Metadata;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use glob::{MatchOptions, Pattern};

use super::version::Version;
use crate::error::{Error, Result};
use crate::sys::stamp;

/// A folder with more files than this is listed several times, which bounds the memory.
const MAX_LISTED: usize = 50_000;
/// The endings that a writer gives a file until it is whole.
const UNFINISHED: [&str; 2] = [".tmp", ".part"];
const WILDCARDS: [char; 3] = ['*', '?', '['];
pub const AS_A_SHELL: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: true,
};

pub struct Glob {
    pub text: String,
    folders: Pattern,
    names: Pattern,
}

/// They sort oldest first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Listed {
    modified_at: u64,
    pub path: PathBuf,
    pub version: Version,
}

pub struct Listing {
    pub files: Vec<Listed>,
    /// False if newer files may have been left out.
    pub is_whole: bool,
}

impl Glob {
    /// `text` is absolute. The name of a folder stands for all the files in it.
    pub fn new(text: &str) -> Result<Self> {
        let parse = |text: &str| {
            Pattern::new(text).map_err(|why| Error::usage(format!("it is not a glob: {}", why.msg)))
        };
        let (folders, names) = match text.rsplit_once('/').unwrap_or(("", text)) {
            (_, "**") => (text, "*"),
            _ if Path::new(text).is_dir() => (text, "*"),
            // It may be a folder that is missing, which is then reported.
            (_, name) if !name.contains('.') && !text.contains(WILDCARDS) => (text, "*"),
            parts => parts,
        };
        Ok(Self {
            text: text.to_owned(),
            folders: parse(&format!("{folders}/"))?,
            names: parse(names)?,
        })
    }

    pub fn covers(&self, path: &Path) -> bool {
        let path = path.to_string_lossy();
        let (folder, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
        self.folders.matches_with(folder, AS_A_SHELL) && self.covers_name(name)
    }

    fn covers_name(&self, name: &str) -> bool {
        let is_unfinished = UNFINISHED.iter().any(|ending| name.ends_with(ending));
        !name.starts_with('.') && !is_unfinished && self.names.matches_with(name, AS_A_SHELL)
    }

    /// Fails if the folder above the first wildcard is missing, as when it is mistyped or not mounted.
    pub fn folders(&self) -> Result<Vec<PathBuf>> {
        let text = self.folders.as_str();
        let plain = &text[..text.find(WILDCARDS).unwrap_or(text.len())];
        let top = Path::new(&plain[..=plain.rfind('/').unwrap_or_default()]);
        top.metadata()
            .map_err(|cause| Error::io("list", top, cause))?;
        // `**` also stands for no folder at all, which the glob crate does not give.
        let above = text.trim_end_matches("**/");
        let mut folders = Vec::new();
        for text in std::iter::once(above).chain((above != text).then_some(text)) {
            for found in glob::glob_with(text, AS_A_SHELL).into_iter().flatten() {
                folders.push(found.map_err(|error| {
                    let folder = error.path().to_owned();
                    Error::io("list", &folder, error.into())
                })?);
            }
        }
        // The marks of a file are found by `covers`, so the two must agree.
        folders.retain(|folder| {
            let text = folder.join("").to_string_lossy().into_owned();
            self.folders.matches_with(&text, AS_A_SHELL)
        });
        folders.sort();
        folders.dedup();
        Ok(folders)
    }

    /// Visits each regular file. A link is not followed, since whoever drops files could aim one at any other.
    pub fn each(
        &self,
        troubles: &mut BTreeMap<PathBuf, Error>,
        mut visit: impl FnMut(PathBuf, &Metadata),
    ) -> Result<()> {
        for folder in self.folders()? {
            let cannot_list = |cause| Error::io("list", &folder, cause);
            let entries = match folder.read_dir() {
                Ok(entries) => entries,
                Err(cause) => {
                    troubles.insert(folder.clone(), cannot_list(cause));
                    continue;
                }
            };
            for entry in entries {
                let entry = entry.map_err(cannot_list)?;
                if !self.covers_name(&entry.file_name().to_string_lossy()) {
                    continue;
                }
                let path = entry.path();
                let trouble = match entry.metadata() {
                    Ok(metadata) if metadata.is_file() => {
                        visit(path, &metadata);
                        continue;
                    }
                    Ok(metadata) if metadata.is_dir() => continue,
                    Err(cause) if cause.kind() == io::ErrorKind::NotFound => continue,
                    Ok(_) => Error::failed(format!("{} is not a regular file", path.display())),
                    Err(cause) => Error::io("read", &path, cause),
                };
                troubles.insert(path, trouble);
            }
        }
        Ok(())
    }

    /// The oldest files that come after `last`, and have not changed since `settled_at`.
    pub fn oldest(
        &self,
        last: Option<&Listed>,
        settled_at: SystemTime,
        troubles: &mut BTreeMap<PathBuf, Error>,
    ) -> Result<Listing> {
        let mut oldest = BinaryHeap::new();
        self.each(troubles, |path, metadata| {
            let version = Version::of(metadata);
            let file = Listed {
                modified_at: version.modified_at,
                path,
                version,
            };
            // A writer can set the time of modification, but not that of the last change.
            if stamp::changed_at(metadata) <= settled_at && last < Some(&file) {
                oldest.push(file);
            }
            if oldest.len() > MAX_LISTED {
                oldest.pop();
            }
        })?;
        Ok(Listing {
            is_whole: oldest.len() < MAX_LISTED,
            files: oldest.into_sorted_vec(),
        })
    }
}
