//! Sleeping until something in a folder changes, or another thread asks for attention.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WatchId(i32);

#[derive(Debug)]
pub enum FolderEvent {
    /// An entry of this name was written, created, removed or renamed.
    Changed(WatchId, String),
    /// The folder has been deleted, and its watch with it.
    Gone(WatchId),
    /// The kernel dropped some events, so anything may have changed.
    Overflow,
}

pub struct Watcher {
    /// Opened by the first watch, because each user may have only a few of these.
    inotify: Option<OwnedFd>,
    waker: Waker,
}

/// Ends the watcher's wait, from any thread.
#[derive(Clone)]
pub struct Waker(Arc<OwnedFd>);

impl Waker {
    pub fn wake(&self) {
        // This fails only if the count of wakes is full, and then the wait ends anyway.
        let _ = rustix::io::write(&self.0, &1_u64.to_ne_bytes());
    }
}

impl Watcher {
    pub fn new() -> io::Result<Self> {
        let wakes = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self {
            inotify: None,
            waker: Waker(Arc::new(wakes)),
        })
    }

    pub fn waker(&self) -> Waker {
        self.waker.clone()
    }

    /// Watches the entries of a folder. A folder that is watched already keeps its id.
    pub fn watch(&mut self, folder: &Path) -> io::Result<WatchId> {
        let inotify = match &mut self.inotify {
            Some(inotify) => inotify,
            closed => closed.insert(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?),
        };
        let flags = WatchFlags::MODIFY
            | WatchFlags::CREATE
            | WatchFlags::DELETE
            | WatchFlags::MOVE
            | WatchFlags::ONLYDIR;
        Ok(WatchId(inotify::add_watch(&*inotify, folder, flags)?))
    }

    pub fn unwatch(&self, id: WatchId) {
        if let Some(inotify) = &self.inotify {
            // The kernel has removed the watch itself if its folder was deleted.
            let _ = inotify::remove_watch(inotify, id.0);
        }
    }

    /// Waits for changes, a wake or a signal, but no longer than `timeout`.
    pub fn wait(&self, timeout: Duration) -> io::Result<Vec<FolderEvent>> {
        let mut sources = vec![PollFd::new(&self.waker.0, PollFlags::IN)];
        if let Some(inotify) = &self.inotify {
            sources.push(PollFd::new(inotify, PollFlags::IN));
        }
        let timeout = Timespec::try_from(timeout).map_err(io::Error::other)?;
        match rustix::event::poll(&mut sources, Some(&timeout)) {
            Ok(0) | Err(Errno::INTR) => return Ok(Vec::new()),
            Ok(_) => {}
            Err(errno) => return Err(errno.into()),
        }
        // This resets the count of wakes. It fails if there were none.
        let _ = rustix::io::read(&self.waker.0, &mut [0; 8]);
        match &self.inotify {
            Some(inotify) => read_events(inotify),
            None => Ok(Vec::new()),
        }
    }
}

/// Reads one buffer of events, so that a flood of them cannot keep the caller here.
fn read_events(inotify: &OwnedFd) -> io::Result<Vec<FolderEvent>> {
    let mut buffer = [MaybeUninit::uninit(); 16 << 10];
    let mut reader = inotify::Reader::new(inotify, &mut buffer);
    let mut events = Vec::new();
    loop {
        let event = match reader.next() {
            Ok(event) => event,
            Err(Errno::AGAIN | Errno::INTR) => break,
            Err(errno) => return Err(errno.into()),
        };
        if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
            events.push(FolderEvent::Overflow);
        } else if event.events().contains(ReadFlags::IGNORED) {
            events.push(FolderEvent::Gone(WatchId(event.wd())));
        } else if let Some(name) = event.file_name() {
            let name = name.to_string_lossy().into_owned();
            events.push(FolderEvent::Changed(WatchId(event.wd()), name));
        }
        if reader.is_buffer_empty() {
            break;
        }
    }
    Ok(events)
}
