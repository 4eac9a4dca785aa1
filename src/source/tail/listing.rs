//! The files that patterns cover, and what their names say about rotation.

use std::collections::HashSet;
use std::fs::Metadata;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bincode::{Decode, Encode};
use glob::MatchOptions;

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

    pub fn at(path: impl AsRef<Path>) -> Option<Self> {
        Some(Self::of(&path.as_ref().metadata().ok()?))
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

fn nanoseconds(time: SystemTime) -> u64 {
    let since = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    u64::try_from(since.as_nanos()).unwrap_or(u64::MAX)
}

/// How far a file's time is from now. One in the future counts as old, so that a wrong clock holds nothing up.
pub fn age(time: u64) -> Duration {
    Duration::from_nanos(nanoseconds(SystemTime::now()).abs_diff(time))
}

#[derive(Clone, Debug)]
pub struct Listed {
    pub path: String,
    pub identity: Identity,
    pub stamp: Stamp,
}

impl Listed {
    pub fn name(&self) -> &str {
        name_of(&self.path)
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
        });
        Ok(())
    }

    /// Whether both have the same files under the same names.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let ours = self.files.iter().map(|file| (&file.path, file.identity));
        ours.eq(other.files.iter().map(|file| (&file.path, file.identity)))
    }
}

pub fn name_of(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

/// What `name` may have been before rotation added to its end: `app.log` and `app`, for `app.log.1`.
pub fn shorter_names(name: &str) -> impl Iterator<Item = &str> {
    let separators = name.rmatch_indices(['.', '-', '_']);
    separators.map(|(index, _)| &name[..index])
}

/// The same, and also before it put something ahead of the extension, as in `app.1.log`.
pub fn earlier_names(name: &str) -> Vec<String> {
    let mut names: Vec<String> = shorter_names(name).map(str::to_owned).collect();
    if let Some((stem, extension)) = name.rsplit_once('.') {
        let has_number_after = |start: &&str| {
            stem[start.len() + 1..].starts_with(|first: char| first.is_ascii_digit())
        };
        let stems = shorter_names(stem).filter(has_number_after);
        names.extend(stems.map(|start| format!("{start}.{extension}")));
    }
    names
}
