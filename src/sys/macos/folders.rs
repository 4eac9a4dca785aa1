//! Watching folders with kqueue.
//!
//! kqueue says that a folder's entries have changed, but not which, so each listing is compared
//! with the last. It tells of writes only to a file that is open, so one file in each folder is.

use std::collections::{BTreeSet, HashMap};
use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::event::kqueue::{self, Event, EventFilter, EventFlags, VnodeEvents};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use crate::sys::folder_event::{FolderEvent, WatchId};
use crate::sys::stamp::device_and_inode;

/// Each takes two descriptors, out of the 256 that a process usually may have. The caller polls the rest.
const MAX_FOLDERS: usize = 17;

/// The name and inode of each entry.
type Listing = BTreeSet<(String, u64)>;

struct Watch {
    folder: File,
    device_and_inode: (u64, u64),
    listing: Listing,
    file: Option<File>,
}

pub struct Folders {
    /// Readable when there are events.
    pub source: OwnedFd,
    file_name: &'static str,
    watches: HashMap<WatchId, Watch>,
    last_id: i32,
}

impl Folders {
    pub fn new(file_name: &'static str) -> io::Result<Self> {
        Ok(Self {
            source: kqueue::kqueue()?,
            file_name,
            watches: HashMap::new(),
            last_id: 0,
        })
    }

    pub fn add(&mut self, path: &Path) -> io::Result<WatchId> {
        let mut options = File::options();
        options.read(true).custom_flags(libc::O_DIRECTORY);
        let folder = options.open(path)?;
        let device_and_inode = device_and_inode(&folder.metadata()?);
        let mut known = self.watches.iter();
        if let Some((id, _)) = known.find(|(_, it)| it.device_and_inode == device_and_inode) {
            return Ok(*id);
        }
        if self.watches.len() >= MAX_FOLDERS {
            let message = format!("only {MAX_FOLDERS} folders are watched on this system");
            return Err(io::Error::other(message));
        }
        self.last_id += 1;
        let id = WatchId(self.last_id);
        // Before the listing, so that no change falls between the two.
        register(&self.source, &folder, id)?;
        let watch = Watch {
            device_and_inode,
            listing: list(&folder)?,
            file: watch_file(&self.source, &folder, self.file_name, id)?,
            folder,
        };
        self.watches.insert(id, watch);
        Ok(id)
    }

    /// Closing a descriptor takes it out of the kqueue.
    pub fn remove(&mut self, id: WatchId) {
        self.watches.remove(&id);
    }

    pub fn read_events(&mut self) -> io::Result<Vec<FolderEvent>> {
        let mut notices = Vec::with_capacity(2 * MAX_FOLDERS);
        let buffer = spare_capacity(&mut notices);
        // SAFETY: no descriptor is added, and the kqueue holds only those that are open.
        match unsafe { kqueue::kevent(&self.source, &[], buffer, Some(Duration::ZERO)) } {
            Ok(_) | Err(Errno::INTR) => {}
            Err(errno) => return Err(errno.into()),
        }
        let mut events = Vec::new();
        for notice in notices {
            let id = WatchId(notice.udata().addr() as i32);
            let (Some(watch), EventFilter::Vnode { vnode, flags }) =
                (self.watches.get_mut(&id), notice.filter())
            else {
                continue;
            };
            if vnode != watch.folder.as_raw_fd() {
                events.push(FolderEvent::Changed(id, self.file_name.to_owned()));
            } else if flags.intersects(VnodeEvents::DELETE | VnodeEvents::REVOKE) {
                self.remove(id);
                events.push(FolderEvent::Gone(id));
            } else if let Ok(names) = watch.changed_names(&self.source, self.file_name, id) {
                events.extend(names.into_iter().map(|name| FolderEvent::Changed(id, name)));
            } else {
                // The caller then watches every folder afresh.
                self.remove(id);
                events.push(FolderEvent::Overflow);
            }
        }
        Ok(events)
    }
}

impl Watch {
    /// Lists the folder again, and follows the watched file's name if another file has taken it.
    fn changed_names(
        &mut self,
        source: &OwnedFd,
        file_name: &str,
        id: WatchId,
    ) -> io::Result<BTreeSet<String>> {
        let listing = list(&self.folder)?;
        let changed = listing.symmetric_difference(&self.listing);
        let names: BTreeSet<String> = changed.map(|(name, _)| name.clone()).collect();
        self.listing = listing;
        if names.contains(file_name) {
            self.file = watch_file(source, &self.folder, file_name, id)?;
        }
        Ok(names)
    }
}

fn list(folder: &File) -> io::Result<Listing> {
    let mut listing = Listing::new();
    for entry in rustix::fs::Dir::read_from(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        listing.insert((name, entry.ino()));
    }
    Ok(listing)
}

/// `None` if the folder has no regular file of this name.
fn watch_file(
    source: &OwnedFd,
    folder: &File,
    name: &str,
    id: WatchId,
) -> io::Result<Option<File>> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = match rustix::fs::openat(folder, name, flags, Mode::empty()) {
        Ok(descriptor) => File::from(descriptor),
        Err(Errno::NOENT | Errno::LOOP) => return Ok(None),
        Err(errno) => return Err(errno.into()),
    };
    if !file.metadata()?.is_file() {
        return Ok(None);
    }
    register(source, &file, id)?;
    Ok(Some(file))
}

fn register(source: &OwnedFd, watched: &File, id: WatchId) -> io::Result<()> {
    let filter = EventFilter::Vnode {
        vnode: watched.as_raw_fd(),
        flags: VnodeEvents::WRITE | VnodeEvents::DELETE | VnodeEvents::REVOKE,
    };
    let tag = std::ptr::without_provenance_mut::<c_void>(id.0 as usize);
    let change = Event::new(filter, EventFlags::ADD | EventFlags::CLEAR, tag);
    let no_room: &mut [Event] = &mut [];
    // SAFETY: the descriptor is open, and the kernel takes it out of the kqueue when it is closed.
    unsafe { kqueue::kevent(source, &[change], no_room, Some(Duration::ZERO)) }?;
    Ok(())
}
