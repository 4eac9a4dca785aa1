//! The spool directory: its queues, and the space that it keeps in reserve.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::disk::{Access, Folder, LockMode};
use super::lock::{Lock, WRITE_LOCK_FILE, clear_mark};
use super::state::State;
use super::surroundings::Surroundings;
use super::{Options, Store, segment, state_file};
use crate::error::{Error, Kind, Result};
use crate::event::Lane;
use crate::sys::files;

const QUEUES: &str = "queues";
const RESERVE: &str = "reserve";
/// Enough to move a request's worth of rejected events, and for a filesystem that needs space to free space.
const RESERVE_BYTES: u64 = 4 << 20;

#[derive(Clone)]
pub struct Root {
    pub(super) folder: Folder,
    pub(super) surroundings: Arc<Surroundings>,
}

impl Root {
    pub fn open(path: &Path) -> Result<Option<Self>> {
        Ok(files::open_root(path)?.map(|disk| Self {
            folder: Folder::new(disk, path.to_owned()),
            surroundings: Arc::default(),
        }))
    }

    pub fn create(path: &Path) -> Result<Self> {
        Ok(Self {
            folder: Folder::new(files::create_root(path)?, path.to_owned()),
            surroundings: Arc::default(),
        })
    }

    /// Gives the spool and all that is in it to a group. What is created later takes after the spool's directory.
    pub fn share_with(self, gid: u32, settings: &str) -> Result<Self> {
        files::share(self.folder.path(), gid, settings)?;
        Self::create(self.folder.path())
    }

    /// Writes a file of settings, unless there is one. Returns whether it did.
    pub fn add_settings(&self, name: &str, text: &str) -> Result<bool> {
        files::add_settings(&self.folder.path().join(name), text)
    }

    /// Gives a file in the spool's directory this content, durably.
    pub fn replace_file(&self, name: &str, content: &[u8]) -> Result<()> {
        self.folder.replace(name, content)
    }

    /// The folder that has a folder for each queue.
    pub fn queues_path(&self) -> PathBuf {
        self.folder.path().join(QUEUES)
    }

    /// Everything in the folder of queues, in no order. Not all of it need be a queue.
    pub fn entries(&self) -> Result<Vec<String>> {
        let Some(queues) = self.folder.folder(QUEUES)? else {
            return Ok(Vec::new());
        };
        let mut names = queues.list()?;
        // A stray file is not ours. A folder that cannot be opened is left in, to be reported by whoever needs it.
        names.retain(|name| queues.folder(name).is_ok() || !queues.holds_file(name));
        Ok(names)
    }

    pub fn open_queue(&self, name: &str, options: &Options) -> Result<Option<Store>> {
        let Some(queues) = self.folder.folder(QUEUES)? else {
            return Ok(None);
        };
        Ok(queues.folder(name)?.map(|folder| Store {
            root: self.clone(),
            folder,
            options: options.clone(),
        }))
    }

    /// Opens a queue, creating it if need be. It is built under another name, so nobody ever sees half of one.
    pub fn ensure_queue(&self, name: &str, options: &Options) -> Result<Store> {
        loop {
            if let Some(store) = self.open_queue(name, options)? {
                return Ok(store);
            }
            let queues = self.folder.ensure_folder(QUEUES)?;
            let draft_name = format!(".new-{:016x}", fastrand::u64(..));
            let draft = queues.ensure_folder(&draft_name)?;
            // The first transaction finds no mark in the lock file, so it syncs the new name before it commits.
            if let Err(error) =
                create_queue_files(&draft).and_then(|()| queues.rename(&draft_name, name))
            {
                for leftover in draft.list().unwrap_or_default() {
                    let _ = draft.remove(&leftover);
                }
                let _ = queues.remove(&draft_name);
                // Another process may have been quicker.
                return self.open_queue(name, options)?.ok_or(error);
            }
        }
    }

    /// Held during a hand-over, by any number of processes.
    pub fn exclude_backups(&self, timeout: Duration) -> Result<Lock> {
        self.lock_queues(LockMode::Shared, timeout, "a backup")
    }

    /// Waits until no event is passing between queues, and keeps any from doing so.
    pub fn exclude_hand_overs(&self, timeout: Duration) -> Result<Lock> {
        self.lock_queues(
            LockMode::Exclusive,
            timeout,
            "a copy or move between queues",
        )
    }

    fn lock_queues(&self, mode: LockMode, timeout: Duration, holder: &str) -> Result<Lock> {
        let Some(queues) = self.folder.folder(QUEUES)? else {
            return Ok(Lock { _folder: None });
        };
        // Hand-overs that overlap would keep a backup out for ever. So each first passes this gate, which a backup shuts
        // while it waits. Any file would do, and a spool that has had events has this one.
        let gate = self.folder.open(RESERVE, Access::Read)?;
        let folder = queues.open_to_lock()?;
        for file in gate.iter().chain([&folder]) {
            if !file.lock(mode, timeout)? {
                let message = format!("{holder} still has {} locked", queues.path().display());
                return Err(
                    Error::new(Kind::Busy, message).hint("try again, or raise --lock-timeout")
                );
            }
        }
        Ok(Lock {
            _folder: Some(folder),
        })
    }

    pub(super) fn restore_reserve(&self) -> Result<()> {
        let reserve = self.folder.ensure_derived_file(RESERVE)?;
        if reserve.len()? >= RESERVE_BYTES {
            return Ok(());
        }
        let restored = match reserve.allocate(0, RESERVE_BYTES) {
            Err(error) if error.kind != Kind::DiskFull => reserve.write_zeros(0, RESERVE_BYTES),
            other => other,
        };
        if restored.is_err() {
            // A part of it would only take space from whoever is emptying the spool.
            let _ = reserve.set_len(0);
        }
        restored
    }

    /// Whether this freed anything.
    pub(super) fn release_reserve(&self) -> bool {
        let Ok(Some(reserve)) = self.folder.open(RESERVE, Access::Write) else {
            return false;
        };
        // A journalling filesystem hands freed blocks out again only once their release is committed.
        reserve.len().is_ok_and(|len| len > 0)
            && reserve.set_len(0).and_then(|()| reserve.sync()).is_ok()
    }
}

/// Creates all that a queue needs in order to be emptied, while there is room to.
fn create_queue_files(queue: &Folder) -> Result<()> {
    clear_mark(&queue.ensure_file(WRITE_LOCK_FILE)?)?;
    for lane in Lane::ALL {
        queue.ensure_folder(segment::folder_name(lane))?;
    }
    queue.replace(state_file::NAME, &state_file::image(&State::default())?)
}
