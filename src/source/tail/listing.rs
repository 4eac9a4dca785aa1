//! The files that patterns cover.

use std::collections::{HashMap, HashSet};
use std::fs::Metadata;
use std::io;
use std::path::{Path, PathBuf};

use bincode::{Decode, Encode};
use glob::MatchOptions;

use super::clock::nanoseconds;
use crate::error::{Error, Kind, Result};
use crate::sys::stamp;

/// A path has to fit in a bookmark.
const MAX_PATH_BYTES: usize = 1024;
const AS_A_SHELL: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: true,
};

/// An absolute glob. The name of a single file is a glob with its special characters escaped.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pattern(glob::Pattern);

impl Pattern {
    pub fn from_argument(argument: &str) -> Result<Self> {
        let here = match Path::new(argument).is_absolute() {
            true => PathBuf::new(),
            false => std::env::current_dir()
                .map_err(|cause| Error::io("find", Path::new("the current folder"), cause))?,
        };
        let mut path = PathBuf::from(glob::Pattern::escape(&here.to_string_lossy()));
        if Self::is_glob(argument) {
            path.push(argument);
        } else {
            path.push(glob::Pattern::escape(argument));
        }
        let path: PathBuf = path.components().collect();
        Self::parse(&path.to_string_lossy())
    }

    /// Whether it has wildcards, and is not the name of a file as it stands.
    pub fn is_glob(argument: &str) -> bool {
        argument.contains(['*', '?', '[']) && !Path::new(argument).exists()
    }

    pub fn parse(text: &str) -> Result<Self> {
        if text.len() > MAX_PATH_BYTES {
            return Err(too_long(text).with_kind(Kind::Usage));
        }
        match glob::Pattern::new(text) {
            Ok(pattern) => Ok(Self(pattern)),
            Err(why) => Err(Error::usage(format!("{text} is not a glob: {}", why.msg))),
        }
    }

    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }

    pub fn covers(&self, path: &str) -> bool {
        self.0.matches_with(path, AS_A_SHELL)
    }
}

/// Several patterns. A shell that expands a glob makes thousands, so the names of single files are looked up.
pub struct Patterns {
    pub all: Vec<Pattern>,
    by_text: HashMap<String, usize>,
    globs: Vec<usize>,
}

impl Patterns {
    pub fn new(all: Vec<Pattern>) -> Self {
        let texts = || all.iter().map(Pattern::as_str).zip(0..);
        let globs = texts().filter(|(text, _)| text.contains(['*', '?', '[']));
        Self {
            by_text: texts()
                .map(|(text, index)| (text.to_owned(), index))
                .collect(),
            globs: globs.map(|(_, index)| index).collect(),
            all,
        }
    }

    pub fn covering(&self, path: &str) -> impl Iterator<Item = &Pattern> {
        let indexes = self.by_text.get(path).into_iter().chain(&self.globs);
        indexes
            .map(|index| &self.all[*index])
            .filter(move |it| it.covers(path))
    }

    pub fn cover(&self, path: &str) -> bool {
        self.covering(path).next().is_some()
    }
}

fn too_long(path: &str) -> Error {
    Error::failed(format!(
        "the path {path} is longer than {MAX_PATH_BYTES} bytes"
    ))
}

/// Tells a file from every other, also from an earlier one with its inode where the filesystem records births.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Encode, Decode)]
pub struct Identity {
    device: u64,
    inode: u64,
    /// In nanoseconds since 1970, like the times of a [`Stamp`].
    pub born_at: Option<u64>,
}

impl Identity {
    pub fn of(metadata: &Metadata) -> Self {
        let (device, inode) = stamp::device_and_inode(metadata);
        Self {
            device,
            inode,
            born_at: metadata.created().ok().map(nanoseconds),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Stamp {
    pub size: u64,
    pub modified_at: u64,
    /// A rename moves this too.
    pub changed_at: u64,
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            size: metadata.len(),
            modified_at: metadata.modified().map_or(0, nanoseconds),
            changed_at: nanoseconds(stamp::changed_at(metadata)),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Listed {
    pub path: String,
    pub identity: Identity,
    pub stamp: Stamp,
    /// Whether no pattern covers it, and it was found beside a file that one does.
    pub is_beside: bool,
}

impl Listed {
    pub fn beside(path: &str) -> Option<Self> {
        let metadata = Path::new(path).metadata().ok().filter(Metadata::is_file)?;
        Some(Self {
            path: path.to_owned(),
            identity: Identity::of(&metadata),
            stamp: Stamp::of(&metadata),
            is_beside: true,
        })
    }

    pub fn all_beside(folder: &str) -> impl Iterator<Item = Self> {
        let entries = Path::new(folder).read_dir().into_iter().flatten().flatten();
        entries.filter_map(|entry| Self::beside(entry.path().to_str()?))
    }
}

/// Whether a file is still at its path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Whereabouts {
    InPlace,
    Left,
    /// This user may not look, or the filesystem does not answer.
    Unknown,
}

impl Whereabouts {
    pub fn of(identity: Identity, path: &str) -> Self {
        match Path::new(path).metadata() {
            Ok(metadata) if Identity::of(&metadata) == identity => Self::InPlace,
            Ok(_) => Self::Left,
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Self::Left,
            Err(_) => Self::Unknown,
        }
    }
}

#[derive(Default)]
pub struct Listing {
    /// Each file once, under the first of its names.
    pub files: Vec<Listed>,
    /// The patterns that cover no file.
    pub vacant: Vec<Pattern>,
    pub errors: Vec<Error>,
}

impl Listing {
    pub fn of(patterns: &[Pattern]) -> Self {
        let mut listing = Self::default();
        for pattern in patterns {
            let count = listing.files.len();
            for found in glob::glob(pattern.as_str()).into_iter().flatten() {
                let added = match found {
                    Ok(path) => listing.add(&path, pattern),
                    Err(error) => {
                        let folder = error.path().to_owned();
                        Err(Error::io("list", &folder, error.into()))
                    }
                };
                listing.errors.extend(added.err());
            }
            if listing.files.len() == count {
                listing.vacant.push(pattern.clone());
            }
        }
        let mut seen = HashSet::new();
        listing.files.retain(|file| seen.insert(file.identity));
        listing
    }

    fn add(&mut self, path: &Path, pattern: &Pattern) -> Result<()> {
        let text = path.to_string_lossy().into_owned();
        if !pattern.covers(&text) {
            return Ok(());
        }
        let metadata = match path.metadata() {
            Ok(metadata) => metadata,
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(()),
            Err(cause) => return Err(Error::io("read", path, cause)),
        };
        if metadata.is_dir() {
            return Ok(());
        }
        if !metadata.is_file() {
            return Err(Error::failed(format!("{text} is not a regular file"))
                .hint("`spool enqueue` reads pipes and devices"));
        }
        if text.len() > MAX_PATH_BYTES {
            return Err(too_long(&text));
        }
        self.files.push(Listed {
            path: text,
            identity: Identity::of(&metadata),
            stamp: Stamp::of(&metadata),
            is_beside: false,
        });
        Ok(())
    }

    /// Whether the patterns cover the same files in `other`, under the same names.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let covered = self.files.iter().filter(|file| !file.is_beside);
        let ours = covered.map(|file| (&file.path, file.identity));
        ours.eq(other.files.iter().map(|file| (&file.path, file.identity)))
    }
}
