//! Folders and files that name their path in errors.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::error::{Error, Result};
pub use crate::sys::disk::{Access, Disk, DiskFile, FolderId, LARGE_WRITE_BYTES, LockMode};

/// Filesystems allocate and free whole blocks only.
pub const BLOCK_BYTES: u64 = 4096;

/// A [`Disk`] that names its path in errors.
#[derive(Clone)]
pub struct Folder {
    disk: Arc<dyn Disk>,
    path: PathBuf,
}

/// A [`DiskFile`] that names its path in errors.
pub struct File {
    file: Box<dyn DiskFile>,
    path: PathBuf,
}

/// Turns the one error that the caller expects into `None`.
fn unless<T>(expected: io::ErrorKind, result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(cause) if cause.kind() == expected => Ok(None),
        Err(cause) => Err(cause),
    }
}

/// Whether there is a folder where a file should be, or a file where a folder should.
pub fn is_misplaced(error: &Error) -> bool {
    use io::ErrorKind::{DirectoryNotEmpty, IsADirectory, NotADirectory};
    let source = error.source.as_deref();
    let cause = source.and_then(|source| source.downcast_ref::<io::Error>());
    let kind = cause.map(io::Error::kind);
    matches!(kind, Some(IsADirectory | NotADirectory | DirectoryNotEmpty))
}

impl Folder {
    pub fn new(disk: Arc<dyn Disk>, path: PathBuf) -> Self {
        Self { disk, path }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn check<T>(&self, doing: &str, name: &str, result: io::Result<T>) -> Result<T> {
        result.map_err(|cause| Error::io(doing, &self.path.join(name), cause))
    }

    pub fn folder(&self, name: &str) -> Result<Option<Self>> {
        let found = self.check(
            "open",
            name,
            unless(io::ErrorKind::NotFound, self.disk.open_dir(name)),
        )?;
        Ok(found.map(|disk| Self::new(disk, self.path.join(name))))
    }

    /// Opens a folder, or creates it. Its name may not be durable either way: its creator may have died before a sync.
    pub fn ensure_folder(&self, name: &str) -> Result<Self> {
        loop {
            if let Some(found) = self.folder(name)? {
                return Ok(found);
            }
            if let Some(disk) = self.check(
                "create",
                name,
                unless(io::ErrorKind::AlreadyExists, self.disk.create_dir(name)),
            )? {
                return Ok(Self::new(disk, self.path.join(name)));
            }
        }
    }

    pub fn open(&self, name: &str, access: Access) -> Result<Option<File>> {
        let found = self.check(
            "open",
            name,
            unless(io::ErrorKind::NotFound, self.disk.open(name, access)),
        )?;
        Ok(found.map(|file| File {
            file,
            path: self.path.join(name),
        }))
    }

    /// Does `work` on a file or folder that can be made again. If something of the wrong kind has its name, that is
    /// renamed out of the way. It is not removed, since it is not ours.
    pub fn clearing<T>(&self, name: &str, work: impl Fn() -> Result<T>) -> Result<T> {
        match work() {
            Err(error) if is_misplaced(&error) => {
                self.rename(name, &format!("{name}.misplaced-{:08x}", fastrand::u32(..)))?;
                work()
            }
            other => other,
        }
    }

    /// [`ensure_file`](Self::ensure_file), for a file that can be made again.
    pub fn ensure_derived_file(&self, name: &str) -> Result<File> {
        self.clearing(name, || self.ensure_file(name))
    }

    pub fn open_to_lock(&self) -> Result<File> {
        Ok(File {
            file: self.check("open", "", self.disk.open_to_lock())?,
            path: self.path.clone(),
        })
    }

    pub fn id(&self) -> Result<FolderId> {
        self.check("examine", "", self.disk.id())
    }

    /// Whether `name` is a file that can be read, rather than a folder or a link.
    pub fn holds_file(&self, name: &str) -> bool {
        self.disk
            .open(name, Access::Read)
            .and_then(|file| file.read_at(&mut [0], 0))
            .is_ok()
    }

    /// Opens a file for writing, or creates it empty.
    pub fn ensure_file(&self, name: &str) -> Result<File> {
        loop {
            if let Some(found) = self.open(name, Access::Write)? {
                return Ok(found);
            }
            let created = unless(
                io::ErrorKind::AlreadyExists,
                self.disk.open(name, Access::Create),
            );
            if let Some(file) = self.check("create", name, created)? {
                return Ok(File {
                    file,
                    path: self.path.join(name),
                });
            }
        }
    }

    /// Creates an empty file, in place of any that an unfinished transaction left under this name.
    pub fn create(&self, name: &str) -> Result<File> {
        self.clearing(name, || self.remove(name))?;
        let file = self.check("create", name, self.disk.open(name, Access::Create))?;
        Ok(File {
            file,
            path: self.path.join(name),
        })
    }

    /// Gives `name` this content, all at once and durably.
    pub fn replace(&self, name: &str, content: &[u8]) -> Result<()> {
        let draft = format!("{name}.new");
        let file = self.create(&draft)?;
        file.write_at(content, 0)?;
        // Without this a power cut could keep the rename and lose the content.
        file.sync()?;
        self.rename(&draft, name)?;
        self.sync()
    }

    pub fn list(&self) -> Result<Vec<String>> {
        self.check("list", "", self.disk.list())
    }

    /// Succeeds if `name` is already gone.
    pub fn remove(&self, name: &str) -> Result<()> {
        self.check(
            "remove",
            name,
            unless(io::ErrorKind::NotFound, self.disk.remove(name)),
        )
        .map(drop)
    }

    pub fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.check("rename", from, self.disk.rename(from, to))
    }

    #[track_caller]
    pub fn sync(&self) -> Result<()> {
        self.check("sync", "", self.disk.sync())
    }

    #[track_caller]
    pub fn sync_parents(&self) -> Result<()> {
        self.check("sync the folders above", "", self.disk.sync_parents())
    }
}

impl File {
    pub fn path(&self) -> &Path {
        &self.path
    }

    fn check<T>(&self, doing: &str, result: io::Result<T>) -> Result<T> {
        result.map_err(|cause| Error::io(doing, &self.path, cause))
    }

    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        self.check("read", self.file.read_at(buffer, offset))
            .map_err(|error| error.at_offset(offset))
    }

    /// The file's first `max_bytes`, or all of it if it is shorter.
    pub fn read_start(&self, max_bytes: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.len()?.min(max_bytes) as usize];
        let read = self.read_at(&mut bytes, 0)?;
        bytes.truncate(read);
        Ok(bytes)
    }

    pub fn write_at(&self, bytes: &[u8], offset: u64) -> Result<()> {
        self.check("write", self.file.write_at(bytes, offset))
            .map_err(|error| error.at_offset(offset))
    }

    pub fn write_zeros(&self, from: u64, to: u64) -> Result<()> {
        const STEP: u64 = 256 << 10;
        let zeros = vec![0; to.saturating_sub(from).min(STEP) as usize];
        for at in (from..to).step_by(STEP as usize) {
            self.write_at(&zeros[..(to - at).min(STEP) as usize], at)?;
        }
        Ok(())
    }

    pub fn len(&self) -> Result<u64> {
        self.check("examine", self.file.len())
    }

    pub fn modified(&self) -> Result<SystemTime> {
        self.check("examine", self.file.modified())
    }

    pub fn set_len(&self, len: u64) -> Result<()> {
        self.check("resize", self.file.set_len(len))
    }

    pub fn allocate(&self, from: u64, to: u64) -> Result<()> {
        self.check("set space aside in", self.file.allocate(from, to - from))
    }

    pub fn punch(&self, from: u64, to: u64) -> Result<()> {
        self.check("free space in", self.file.punch(from, to - from))
    }

    #[track_caller]
    pub fn sync(&self) -> Result<()> {
        self.check("sync", self.file.sync())
    }

    pub fn lock(&self, mode: LockMode, wait: Duration) -> Result<bool> {
        self.check("lock", self.file.lock(mode, wait))
    }
}
