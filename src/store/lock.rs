//! The locks of a queue.
//!
//! Each is taken on a folder, which `rm *.lock` cannot delete.

use std::time::{Duration, Instant};

use super::Store;
use super::disk::{File, LockMode};
use crate::error::{Error, Kind, Result};
use crate::event::Lane;

pub(super) const WRITE_LOCK_FILE: &str = "write.lock";
/// The mark in it is the number and the checksum of a commit.
pub(super) const MARK_BYTES: usize = 12;

/// A job that one process at a time does for a queue, without holding up writers.
#[derive(Clone, Copy, Debug)]
pub enum Role {
    Forwarder,
    Alerter,
}

impl Role {
    /// The lane whose folder is locked.
    fn lane(self) -> Lane {
        match self {
            Self::Forwarder => Lane::Pending,
            Self::Alerter => Lane::Dead,
        }
    }
}

/// Held until it is dropped.
pub struct Lock {
    pub(super) _folder: Option<File>,
}

/// The lock that every transaction holds.
pub(super) struct WriteLock {
    /// `write.lock`, which holds the mark of the last finished commit.
    pub file: File,
    _folder: File,
}

/// Makes the next transaction begin with a recovery.
pub fn clear_mark(lock: &File) -> Result<()> {
    lock.write_at(&[0; MARK_BYTES], 0)
}

impl Store {
    pub(super) fn write_lock(&self) -> Result<WriteLock> {
        let timeout = self.options.lock_timeout;
        let began = Instant::now();
        let folder = self.folder.open_to_lock()?;
        if !folder.lock(LockMode::Exclusive, timeout)? {
            return Err(self.write_lock_is_busy(began));
        }
        let file = self.folder.ensure_derived_file(WRITE_LOCK_FILE)?;
        Ok(WriteLock {
            file,
            _folder: folder,
        })
    }

    fn write_lock_is_busy(&self, began: Instant) -> Error {
        let path = self.folder.path();
        let message = format!(
            "{} is still locked by another process after {}",
            path.display(),
            self.time_waited(began)
        );
        Error::new(Kind::Busy, message)
            .in_file(path)
            .hint("try again, or raise --lock-timeout")
    }

    /// The lock timeout, or the whole seconds waited if a signal cut the wait short.
    fn time_waited(&self, began: Instant) -> humantime::FormattedDuration {
        let elapsed = began.elapsed();
        if elapsed < self.options.lock_timeout {
            return humantime::format_duration(Duration::from_secs(elapsed.as_secs()));
        }
        humantime::format_duration(self.options.lock_timeout)
    }

    /// Takes on a role for as long as the lock is kept. `None` if another process has it.
    pub fn try_role(&self, role: Role) -> Result<Option<Lock>> {
        let folder = self.open_lane_to_lock(role.lane())?;
        if let Some(folder) = &folder
            && !folder.lock(LockMode::Exclusive, Duration::ZERO)?
        {
            return Ok(None);
        }
        Ok(Some(Lock { _folder: folder }))
    }

    /// Keeps writers out without beginning a transaction, so it needs only the right to read. `None` if a writer
    /// still has the lock after `wait`.
    pub fn exclude_writers(&self, wait: Duration) -> Result<Option<Lock>> {
        let folder = self.folder.open_to_lock()?;
        let is_locked = folder.lock(LockMode::Shared, wait.min(self.options.lock_timeout))?;
        Ok(is_locked.then_some(Lock {
            _folder: Some(folder),
        }))
    }

    /// Announces a replay, which may take many commits. Any number may run at once.
    pub fn begin_replay(&self) -> Result<Lock> {
        self.lock_lane(
            Lane::Retry,
            LockMode::Shared,
            "a forwarder still has it locked",
        )
    }

    /// Waits until no replay is running, and keeps new ones from starting.
    pub fn exclude_replays(&self) -> Result<Lock> {
        self.lock_lane(
            Lane::Retry,
            LockMode::Exclusive,
            "a replay into it is still running",
        )
    }

    /// Waits until no other process is handing events over or taking them out. The deferred lane's folder has no other lock.
    pub fn begin_hand_over(&self) -> Result<Lock> {
        let why_busy = "another process is still moving or copying its events";
        self.lock_lane(Lane::Deferred, LockMode::Exclusive, why_busy)
    }

    /// Waits until no other process is taking files from a folder into the queue.
    pub fn begin_taking_files(&self) -> Result<Lock> {
        let why_busy = "another run is still taking files";
        self.lock_lane(Lane::Bookmarks, LockMode::Exclusive, why_busy)
    }

    fn lock_lane(&self, lane: Lane, mode: LockMode, why_busy: &str) -> Result<Lock> {
        let began = Instant::now();
        let folder = self.open_lane_to_lock(lane)?;
        if let Some(folder) = &folder
            && !folder.lock(mode, self.options.lock_timeout)?
        {
            let message = format!(
                "cannot lock {} within {}: {why_busy}",
                folder.path().display(),
                self.time_waited(began)
            );
            return Err(Error::new(Kind::Busy, message)
                .in_file(folder.path())
                .hint("try again, or raise --lock-timeout"));
        }
        Ok(Lock { _folder: folder })
    }

    /// `None` if somebody has removed the lane's folder. Only a transaction may make it again.
    fn open_lane_to_lock(&self, lane: Lane) -> Result<Option<File>> {
        match self.lane_folder(lane)? {
            Some(folder) => Ok(Some(folder.open_to_lock()?)),
            None => Ok(None),
        }
    }
}
