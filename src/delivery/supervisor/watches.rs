//! What a follower watches: the settings, the spool's folders, and each queue.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use super::agenda::QueueNumber;
use crate::queue::Spool;
use crate::sys::stamp::{FileId, WatchedFiles};
use crate::sys::watch::WatchId;

pub struct Following {
    pub reload_flag: Arc<AtomicBool>,
    /// The settings, and the files that they name.
    pub files: WatchedFiles,
    /// The spool's folder and its folder of queues, as of the last check.
    pub folders: [(PathBuf, Option<FileId>); 2],
    /// By the steady clock.
    pub next_check: Duration,
    /// The watch on the folder of queues.
    pub queues_watch: Watch,
    pub watched: HashMap<WatchId, QueueNumber>,
    pub watch_of: HashMap<QueueNumber, WatchId>,
    pub polled: VecDeque<QueueNumber>,
    pub has_warned_of_polling: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Watch {
    On(WatchId),
    NoFolder,
    /// The system allows no more watches.
    Refused,
}

/// Whether a queue's folder may have just appeared.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Folder {
    Known,
    New,
}

impl Following {
    pub fn new(spool: &Spool, reload_flag: Arc<AtomicBool>) -> Self {
        let mut files = WatchedFiles::default();
        files.add(spool.config.path().to_owned());
        let with_id = |path: PathBuf| {
            let id = FileId::of(&path);
            (path, id)
        };
        Self {
            reload_flag,
            files,
            folders: [spool.dir.clone(), spool.queues_path()].map(with_id),
            next_check: Duration::ZERO,
            queues_watch: Watch::NoFolder,
            watched: HashMap::new(),
            watch_of: HashMap::new(),
            polled: VecDeque::new(),
            has_warned_of_polling: false,
        }
    }

    /// Whether either folder is another one than at the last check.
    pub fn take_folder_change(&mut self) -> bool {
        let mut has_changed = false;
        for (path, id) in &mut self.folders {
            let now = FileId::of(path);
            has_changed |= std::mem::replace(id, now) != now;
        }
        has_changed
    }
}
