//! Watching folders with inotify.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use crate::sys::folder_event::{FolderEvent, WatchId};

pub struct Folders {
    /// Readable when there are events.
    pub source: OwnedFd,
}

impl Folders {
    /// inotify tells of writes to every file in a folder, so it needs no name.
    pub fn new(_file_name: &'static str) -> io::Result<Self> {
        let source = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        Ok(Self { source })
    }

    pub fn add(&mut self, folder: &Path) -> io::Result<WatchId> {
        let flags = WatchFlags::MODIFY
            | WatchFlags::CREATE
            | WatchFlags::DELETE
            | WatchFlags::MOVE
            | WatchFlags::ONLYDIR;
        Ok(WatchId(inotify::add_watch(&self.source, folder, flags)?))
    }

    pub fn remove(&mut self, id: WatchId) {
        // The kernel has removed the watch itself if its folder was deleted.
        let _ = inotify::remove_watch(&self.source, id.0);
    }

    /// Reads one buffer of events, so that a flood of them cannot keep the caller here.
    pub fn read_events(&mut self) -> io::Result<Vec<FolderEvent>> {
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut reader = inotify::Reader::new(&self.source, &mut buffer);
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
}
