//! The bookmarks of `folder`: one for each file that is still in its folder and must not be stored from its start.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use bincode::{Decode, Encode};

use super::destination::Destination;
use super::listing::Glob;
use super::version::{Version, checksum};
use crate::error::{Error, Result};
use crate::queue::{Bookmark, Frames, NewEvents, decode, encode};
use crate::sys::{moving, stamp, user_files};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Stage {
    /// It was there when a first run began at the end.
    PassedOver,
    /// So many whole lines, and then so many events of the next.
    PartlyStored(u64, u64),
    Stored,
}

#[derive(Clone, Copy, Debug, Encode, Decode)]
pub struct Mark {
    pub version: Version,
    checksum: u32,
    folder_inode: Option<u64>,
    /// A random number, for the names that the file has while it is being removed.
    pub token: u64,
    pub stage: Stage,
}

impl Mark {
    pub fn new(path: &Path, version: Version, checksum: u32, stage: Stage) -> Self {
        Self {
            version,
            checksum,
            folder_inode: folder_inode(path),
            token: fastrand::u64(..),
            stage,
        }
    }

    pub fn at(self, stage: Stage) -> Self {
        Self { stage, ..self }
    }

    /// False while the file's filesystem is not mounted, when its absence means nothing.
    pub fn is_folder_in_place(&self, path: &Path) -> bool {
        folder_inode(path) == self.folder_inode
    }

    /// Whether the file at `path` is the one that this is about.
    pub fn is_at(&self, path: &Path) -> io::Result<bool> {
        let version = match path.symlink_metadata() {
            Ok(metadata) => Version::of(&metadata),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(false),
            Err(cause) => return Err(cause),
        };
        if !version.resembles(self.version) {
            return Ok(false);
        }
        // It may have been given another mode, or written over with its time kept.
        Ok(version == self.version
            || self.stage == Stage::PassedOver
            || checksum(&user_files::open_untrusted(path)?)? == self.checksum)
    }

    pub fn has_left(&self, path: &Path) -> bool {
        self.is_at(path).is_ok_and(|is_there| !is_there)
    }
}

fn folder_inode(file: &Path) -> Option<u64> {
    let folder = file.parent()?.metadata().ok()?;
    Some(stamp::device_and_inode(&folder).1)
}

/// The marks of the files that one glob covers, as they are on the disk.
pub struct Marks {
    pub files: BTreeMap<PathBuf, Mark>,
    pub is_first_run: bool,
}

impl Marks {
    pub fn read(queue: &mut impl Destination, glob: &Glob) -> Result<Self> {
        let all = queue.marks()?;
        let mut files = BTreeMap::new();
        for (key, value) in &all {
            let path = moving::path_of(key);
            if glob.covers(path) {
                let lost = || Error::failed("the record of a file that was stored cannot be read");
                files.insert(path.to_owned(), decode(value).ok_or_else(lost)?);
            }
        }
        Ok(Self {
            files,
            is_first_run: !all.contains_key(&key_of_glob(glob)),
        })
    }

    pub fn record_first_run(
        &mut self,
        queue: &mut impl Destination,
        glob: &Glob,
        mut passed_over: Vec<(PathBuf, Mark)>,
    ) -> Result<()> {
        passed_over.retain(|(path, _)| !self.files.contains_key(path));
        let mut bookmarks = vec![Bookmark {
            key: key_of_glob(glob),
            value: Some(Vec::new()),
        }];
        bookmarks.extend(
            passed_over
                .iter()
                .map(|(path, mark)| bookmark(path, Some(mark))),
        );
        commit_alone(queue, bookmarks)?;
        self.files.extend(passed_over);
        Ok(())
    }

    pub fn forget(&mut self, queue: &mut impl Destination, paths: Vec<PathBuf>) -> Result<()> {
        if !paths.is_empty() {
            commit_alone(queue, paths.iter().map(|it| bookmark(it, None)).collect())?;
        }
        for path in paths {
            self.files.remove(&path);
        }
        Ok(())
    }
}

/// No path begins with a NUL.
fn key_of_glob(glob: &Glob) -> Vec<u8> {
    [b"\0", glob.text.as_bytes()].concat()
}

pub fn bookmark(path: &Path, mark: Option<&Mark>) -> Bookmark {
    Bookmark {
        key: path.as_os_str().as_encoded_bytes().to_vec(),
        value: mark.map(encode),
    }
}

fn commit_alone(queue: &mut impl Destination, bookmarks: Vec<Bookmark>) -> Result<()> {
    let nothing = NewEvents {
        frames: &mut Frames::default(),
        source: None,
        is_indivisible: false,
        obeys_mode: false,
    };
    queue.commit_marks(nothing, |_| bookmarks).map(drop)
}
