//! The real filesystem. Every name is opened relative to its directory, without following links.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{
    DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown,
};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use rustix::fs::{AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;

use super::disk::{Access, Disk, DiskFile, FolderId, LARGE_WRITE_BYTES, LockMode};
use super::os;
use crate::error::{Error, Result};

const QUEUES: &str = "queues";
const SETGID: u32 = 0o2000;
const GROUP: u32 = 0o070;
const OTHERS: u32 = 0o007;

/// Opens the spool directory. `None` if there is none.
pub fn open_root(path: &Path) -> Result<Option<Arc<dyn Disk>>> {
    match OsDir::root(path) {
        Ok(dir) => Ok(Some(Arc::new(dir))),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(Error::io("open the spool", path, cause)),
    }
}

/// Opens the spool directory, creating a private one if there is none. Its first commit makes it durable.
pub fn create_root(path: &Path) -> Result<Arc<dyn Disk>> {
    if let Some(root) = open_root(path)? {
        return Ok(root);
    }
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .map_err(|cause| Error::io("create the spool", path, cause))?;
    open_root(path)?
        .ok_or_else(|| Error::failed(format!("{} was removed as it was created", path.display())))
}

/// Opens the spool to a group. It may only read the file of settings, which is not obeyed if others can write it.
pub fn share(path: &Path, gid: u32, settings: &str) -> Result<()> {
    let share = || -> io::Result<()> {
        let mut root = OsDir::root(path)?;
        let mode = root.dir.metadata()?.mode() | SETGID | GROUP;
        fchown(&root.dir, None, Some(gid))?;
        root.dir.set_permissions(Permissions::from_mode(mode))?;
        root.owner.gid = gid;
        root.owner.mode |= SETGID | GROUP;
        if let Ok(file) = root.open_at(settings, OFlags::RDONLY)
            && file.metadata()?.nlink() == 1
        {
            fchown(&file, None, Some(gid))?;
            file.set_permissions(Permissions::from_mode(file.metadata()?.mode() | 0o040))?;
        }
        root.adopt_all(&[QUEUES, "reserve"])
    };
    share().map_err(|cause| {
        Error::io("share", path, cause)
            .hint("run this as root, or as its owner and a member of the group")
    })
}

/// Everyone who may read the events may read the file, and only its owner write it. Returns false if the name is taken.
pub fn add_settings(path: &Path, text: &str) -> Result<bool> {
    let add = || -> io::Result<()> {
        let mut file = fs::OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(path)?;
        let root = OsDir::root(path.parent().unwrap_or(path))?;
        root.owner.adopt(&file, 0o644)?;
        io::Write::write_all(&mut file, text.as_bytes())
    };
    match add() {
        Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        other => other
            .map(|()| true)
            .map_err(|cause| Error::io("write", path, cause)),
    }
}

/// The owner, group and permissions that everything created inside a spool takes.
#[derive(Clone, Copy)]
struct FileOwner {
    uid: u32,
    gid: u32,
    mode: u32,
}

impl FileOwner {
    fn adopt(self, new: &fs::File, mode_mask: u32) -> io::Result<()> {
        // Only root may give a file away, and only a member may give it to a group.
        let uid = rustix::process::geteuid().is_root().then_some(self.uid);
        let mut mode_mask = mode_mask;
        if !give_away(new, uid, Some(self.gid))? {
            give_away(new, uid, None)?;
            if !give_away(new, None, Some(self.gid))? {
                // The file stays in the caller's own group, which gets only what others get.
                let others = self.mode & 0o007;
                mode_mask &= !0o070 | others << 3;
            }
        }
        new.set_permissions(Permissions::from_mode(self.mode & mode_mask))
    }
}

/// Returns false if the caller may not, or if its user namespace has no such user or group.
fn give_away(file: &fs::File, uid: Option<u32>, gid: Option<u32>) -> io::Result<bool> {
    match fchown(file, uid, gid) {
        Ok(()) => Ok(true),
        Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => Ok(false),
        Err(cause) if cause.kind() == io::ErrorKind::InvalidInput => Ok(false),
        Err(cause) => Err(cause),
    }
}

struct OsDir {
    dir: fs::File,
    owner: FileOwner,
}

/// The permissions of a directory that somebody must have chosen. `mkdir` lets everyone read, so
/// others get nothing, and the group gets its own only if it was set apart from them.
fn deliberate(mode: u32) -> u32 {
    let is_group_set_apart = mode & SETGID != 0 || (mode & GROUP) >> 3 != mode & OTHERS;
    if is_group_set_apart {
        mode & !OTHERS
    } else {
        mode & !(GROUP | OTHERS)
    }
}

impl OsDir {
    /// A spool's directory. Its own permissions are left alone, since it may hold more than the spool.
    fn root(path: &Path) -> io::Result<Self> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let dir: fs::File = rustix::fs::open(path, flags, Mode::empty())?.into();
        let root = dir.metadata()?;
        // Whoever has been let into the queues as well keeps that access to new files.
        let queues = path.join(QUEUES).symlink_metadata();
        let granted = queues.map_or(0, |queues| queues.mode() & root.mode());
        let owner = FileOwner {
            uid: root.uid(),
            gid: root.gid(),
            mode: deliberate(root.mode()) | granted,
        };
        Ok(Self { dir, owner })
    }

    fn open_at(&self, name: &str, flags: OFlags) -> io::Result<fs::File> {
        // NONBLOCK keeps a planted pipe from holding the open up. It has no effect on ordinary files.
        let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC | OFlags::NONBLOCK;
        let is_link = || {
            rustix::fs::statat(&self.dir, name, AtFlags::SYMLINK_NOFOLLOW)
                .is_ok_and(|found| FileType::from_raw_mode(found.st_mode) == FileType::Symlink)
        };
        match rustix::fs::openat(&self.dir, name, flags, Mode::RUSR | Mode::WUSR) {
            Ok(fd) => Ok(fd.into()),
            Err(Errno::LOOP | Errno::NOTDIR) if is_link() => Err(io::Error::other(
                "it is a symbolic link, and links inside a spool are not followed",
            )),
            Err(errno) => Err(errno.into()),
        }
    }

    /// Gives those of `names` that exist, and all under them, the spool's owner and permissions.
    fn adopt_all(&self, names: &[impl AsRef<str>]) -> io::Result<()> {
        for name in names {
            let found = match self.open_at(name.as_ref(), OFlags::RDONLY) {
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => continue,
                other => other?,
            };
            let about = found.metadata()?;
            if about.is_dir() {
                self.owner.adopt(&found, 0o2777)?;
                let child = Self {
                    dir: found,
                    owner: self.owner,
                };
                child.adopt_all(&child.list()?)?;
            // A file with a second name may be somebody else's, linked in to be given away.
            } else if about.is_file() && about.nlink() == 1 {
                self.owner.adopt(&found, 0o666)?;
            }
        }
        Ok(())
    }

    fn child(&self, name: &str) -> io::Result<Self> {
        Ok(Self {
            dir: self.open_at(name, OFlags::RDONLY | OFlags::DIRECTORY)?,
            owner: self.owner,
        })
    }
}

impl Disk for OsDir {
    fn open_dir(&self, name: &str) -> io::Result<Arc<dyn Disk>> {
        Ok(Arc::new(self.child(name)?))
    }

    fn create_dir(&self, name: &str) -> io::Result<Arc<dyn Disk>> {
        rustix::fs::mkdirat(&self.dir, name, Mode::RWXU)?;
        let child = self.child(name)?;
        // Not the sticky bit: it would keep one member of a group from removing another's segments.
        self.owner.adopt(&child.dir, 0o2777)?;
        Ok(Arc::new(child))
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn DiskFile>> {
        let flags = match access {
            Access::Read => OFlags::RDONLY,
            Access::Write => OFlags::RDWR,
            Access::Create => OFlags::RDWR | OFlags::CREATE | OFlags::EXCL,
        };
        let file = self.open_at(name, flags)?;
        if access == Access::Create {
            self.owner.adopt(&file, 0o666)?;
        }
        Ok(Box::new(OsFile::new(file)))
    }

    fn open_to_lock(&self) -> io::Result<Box<dyn DiskFile>> {
        let dir = self.open_at(".", OFlags::RDONLY | OFlags::DIRECTORY)?;
        Ok(Box::new(OsFile::new(dir)))
    }

    fn id(&self) -> io::Result<FolderId> {
        let metadata = self.dir.metadata()?;
        Ok(FolderId {
            device: metadata.dev(),
            inode: metadata.ino(),
        })
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in rustix::fs::Dir::read_from(&self.dir)? {
            if let Ok(name) = entry?.file_name().to_str()
                && !matches!(name, "." | "..")
            {
                names.push(name.to_owned());
            }
        }
        Ok(names)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        // A large file is slow to free, and is freed by whoever closes it last. Unless the space may be wanted at once,
        // that is left to a thread which holds no lock.
        let is_large = |file: &fs::File| file.metadata().is_ok_and(|about| about.len() > 16 << 20);
        let has_room = || {
            rustix::fs::fstatvfs(&self.dir)
                .is_ok_and(|disk| disk.f_bavail.saturating_mul(disk.f_frsize) > 4 << 30)
        };
        let last_handle = self
            .open_at(name, OFlags::RDONLY)
            .ok()
            .filter(|file| is_large(file) && has_room());
        match rustix::fs::unlinkat(&self.dir, name, AtFlags::empty()) {
            Err(os::UNLINK_OF_FOLDER) => rustix::fs::unlinkat(&self.dir, name, AtFlags::REMOVEDIR)?,
            other => other?,
        }
        if let Some(file) = last_handle {
            let _ = std::thread::Builder::new().spawn(move || drop(file));
        }
        Ok(())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        Ok(rustix::fs::renameat(&self.dir, from, &self.dir, to)?)
    }

    fn sync(&self) -> io::Result<()> {
        self.dir.sync_all()
    }

    fn sync_parents(&self) -> io::Result<()> {
        let mut below = self.dir.metadata()?;
        let mut next = self.child("..");
        loop {
            let parent = match next {
                // We cannot have made an entry in a directory that we may not read.
                Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => return Ok(()),
                other => other?,
            };
            let above = parent.dir.metadata()?;
            if above.dev() != below.dev() || above.ino() == below.ino() {
                return Ok(());
            }
            parent.sync()?;
            below = above;
            next = parent.child("..");
        }
    }
}

struct OsFile {
    file: fs::File,
    locked: AtomicBool,
}

impl OsFile {
    fn new(file: fs::File) -> Self {
        Self {
            file,
            locked: AtomicBool::new(false),
        }
    }
}

impl DiskFile for OsFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() {
            match self
                .file
                .read_at(&mut buffer[filled..], offset + filled as u64)?
            {
                0 => break,
                read => filled += read,
            }
        }
        Ok(filled)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.file.write_all_at(bytes, offset)?;
        if bytes.len() >= LARGE_WRITE_BYTES {
            // Sets the disk to work while the next write is made ready. It promises nothing, and a failure shows at the sync.
            os::begin_writeback(&self.file, offset, bytes.len() as u64);
        }
        Ok(())
    }

    fn len(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn modified(&self) -> io::Result<SystemTime> {
        self.file.metadata()?.modified()
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        self.file.set_len(len)
    }

    fn allocate(&self, offset: u64, len: u64) -> io::Result<()> {
        os::allocate(&self.file, offset, len)
    }

    fn punch(&self, offset: u64, len: u64) -> io::Result<()> {
        os::punch(&self.file, offset, len)
    }

    fn sync(&self) -> io::Result<()> {
        // On macOS, where `fsync` leaves data in the drive's cache, this and `sync_all` are F_FULLFSYNC.
        self.file.sync_data()
    }

    fn lock(&self, mode: LockMode, wait: Duration) -> io::Result<bool> {
        let locked = super::lock::lock(&self.file, mode, wait)?;
        self.locked.store(locked, Ordering::Relaxed);
        Ok(locked)
    }
}

impl Drop for OsFile {
    fn drop(&mut self) {
        // Closing is not enough: a child that another thread has just forked shares the descriptor until it execs.
        if *self.locked.get_mut() {
            let _ = fs2::FileExt::unlock(&self.file);
        }
    }
}
