//! Sleeping until something in a folder changes, or another thread asks for attention.
//!
//! The `notify` crate will not do. It takes a thread of its own, beyond those that an idle follower is held to, and
//! every commit would reach the supervisor through it. On kqueue it names the entry that changed only in a recursive
//! watch, which opens every file of every queue, so macOS would still need code of its own.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;

pub use super::folder_event::{FolderEvent, WatchId};
use super::os;

pub struct Watcher {
    /// Opened by the first watch, because each user may have only a few of these.
    folders: Option<os::Folders>,
    file_name: &'static str,
    wakes: UnixStream,
    waker: Waker,
}

/// Ends the watcher's wait, from any thread.
#[derive(Clone)]
pub struct Waker(Arc<UnixStream>);

impl Waker {
    pub fn wake(&self) {
        // If the socket is full of earlier wakes, the wait ends anyway.
        let _ = (&*self.0).write(&[0]);
    }
}

impl Watcher {
    /// Every system tells of writes to the file of this name in each folder. Only some tell of others.
    pub fn new(file_name: &'static str) -> io::Result<Self> {
        let (wakes, waker) = UnixStream::pair()?;
        wakes.set_nonblocking(true)?;
        waker.set_nonblocking(true)?;
        Ok(Self {
            folders: None,
            file_name,
            wakes,
            waker: Waker(Arc::new(waker)),
        })
    }

    pub fn waker(&self) -> Waker {
        self.waker.clone()
    }

    /// Watches the entries of a folder. A folder that is watched already keeps its id.
    pub fn watch(&mut self, folder: &Path) -> io::Result<WatchId> {
        let folders = match &mut self.folders {
            Some(folders) => folders,
            closed => closed.insert(os::Folders::new(self.file_name)?),
        };
        folders.add(folder)
    }

    pub fn unwatch(&mut self, id: WatchId) {
        if let Some(folders) = &mut self.folders {
            folders.remove(id);
        }
    }

    /// Waits for changes, a wake or a signal, but no longer than `timeout`.
    pub fn wait(&mut self, timeout: Duration) -> io::Result<Vec<FolderEvent>> {
        let mut sources = vec![PollFd::new(&self.wakes, PollFlags::IN)];
        if let Some(folders) = &self.folders {
            sources.push(PollFd::new(&folders.source, PollFlags::IN));
        }
        let timeout = Timespec::try_from(timeout).map_err(io::Error::other)?;
        match rustix::event::poll(&mut sources, Some(&timeout)) {
            Ok(0) | Err(Errno::INTR) => return Ok(Vec::new()),
            Ok(_) => {}
            Err(errno) => return Err(errno.into()),
        }
        // This takes the wakes. It fails if there were none.
        let _ = self.wakes.read(&mut [0; 1024]);
        match &mut self.folders {
            Some(folders) => folders.read_events(),
            None => Ok(Vec::new()),
        }
    }
}
