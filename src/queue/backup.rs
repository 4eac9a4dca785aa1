//! Copying a whole spool while it is in use.
//!
//! Each queue is copied as it is at one commit, but not all at the same moment. So once the bulk is copied, every copy is
//! brought up to date again while no event may pass between queues.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::{Finding, Spool};
use crate::config::{self, QueueName};
use crate::error::{Error, Kind, Result};
use crate::event::Lane;
use crate::store::{Backup, Root};
use crate::sys::user_files;

/// What is in a backup.
#[derive(Default, Serialize)]
pub struct BackedUp {
    pub queues: u64,
    pub events: u64,
    /// Events that are missing from it because they are damaged in the spool.
    pub lost: u64,
}

impl Spool {
    /// Makes `dir` a spool with a copy of `chosen`, or of every queue. It is built under another name, so that a
    /// backup which was interrupted never passes for a whole one.
    pub fn back_up(
        &self,
        chosen: Option<&QueueName>,
        dir: &Path,
        progress: &mut dyn FnMut(u64),
    ) -> Result<BackedUp> {
        let dir = vacant_path(dir)?;
        let mut draft = dir.clone().into_os_string();
        draft.push(format!(".unfinished-{:08x}", fastrand::u32(..)));
        let draft = PathBuf::from(draft);
        let mut make = || {
            let copy = self.at(Root::create(&draft)?, &draft);
            self.copy_settings(&copy)?;
            let backed_up = self.copy_queues(chosen, &copy, progress)?;
            publish(&draft, &dir).map_err(|cause| Error::io("create", &dir, cause))?;
            Ok(backed_up)
        };
        make().map_err(|error: Error| {
            let _ = fs::remove_dir_all(&draft);
            match error.kind {
                Kind::DiskFull => error.hint("free some space where the backup goes"),
                _ => error,
            }
        })
    }

    /// Copies the queues into `copy`, which is a new spool, durably.
    pub fn copy_queues(
        &self,
        chosen: Option<&QueueName>,
        copy: &Self,
        progress: &mut dyn FnMut(u64),
    ) -> Result<BackedUp> {
        let mut backups = BTreeMap::new();
        self.copy_round(chosen, copy, &mut backups, progress)?;
        if chosen.is_none() {
            let _standstill = self.root.exclude_hand_overs(self.lock_timeout)?;
            self.copy_round(chosen, copy, &mut backups, progress)?;
        }
        let mut backed_up = BackedUp::default();
        for (name, backup) in backups {
            let queue = copy.force_queue(&name)?;
            let mut is_damaged = false;
            let lost = backup.finish(&queue.store, &mut |_: Finding| is_damaged = true)?;
            if is_damaged {
                self.reporter.damage(&format!(
                    "{name}: it is damaged, and {lost} of its events are not in the backup; `spool verify` shows where"
                ));
            }
            let state = queue.snapshot()?;
            backed_up.queues += 1;
            backed_up.events += Lane::ALL.map(|lane| state.count(lane)).iter().sum::<u64>();
            backed_up.lost += lost;
        }
        Ok(backed_up)
    }

    /// Brings each queue's copy up to date.
    fn copy_round(
        &self,
        chosen: Option<&QueueName>,
        copy: &Self,
        backups: &mut BTreeMap<QueueName, Backup>,
        progress: &mut dyn FnMut(u64),
    ) -> Result<()> {
        for queue in self.queues(&self.chosen_or_all(chosen)?) {
            let queue = queue?;
            let backup = backups.entry(queue.name().clone()).or_default();
            backup.catch_up(
                &queue.store,
                &copy.force_queue(queue.name())?.store,
                progress,
            )?;
        }
        Ok(())
    }

    /// Copies the spool's own `spool.toml`, if it has one, and none of the files that it names.
    fn copy_settings(&self, copy: &Self) -> Result<()> {
        let path = self.dir.join(config::FILE_NAME);
        let read = || -> io::Result<_> {
            let mut file = user_files::open_untrusted(&path)?;
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes)?;
            Ok((bytes, user_files::reason_to_distrust(&file.metadata()?)))
        };
        let (bytes, distrust) = match read() {
            Ok(found) => found,
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(()),
            Err(cause) => return Err(Error::io("read", &path, cause)),
        };
        let mut name = config::FILE_NAME.to_owned();
        // The copy belongs to whoever makes it, so under its own name it would be obeyed.
        if let Some(why) = distrust {
            name += ".untrusted";
            self.reporter.warn(&format!(
                "the backup has {} as {name}, because {why}",
                path.display()
            ));
        }
        copy.root.replace_file(&name, &bytes)
    }
}

/// The full path of `dir`, which must be new or empty.
fn vacant_path(dir: &Path) -> Result<PathBuf> {
    let unusable = |cause| Error::io("back up to", dir, cause).with_kind(Kind::Usage);
    match fs::read_dir(dir).map(|mut entries| entries.next()) {
        Ok(None) => dir.canonicalize().map_err(unusable),
        Ok(Some(_)) => Err(Error::usage(format!("{} is not empty", dir.display()))
            .hint("name a new directory for each backup")),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
            // Collecting the components drops a slash at the end.
            Ok(std::path::absolute(dir)
                .map_err(unusable)?
                .components()
                .collect())
        }
        Err(cause) => Err(unusable(cause)),
    }
}

fn publish(draft: &Path, dir: &Path) -> io::Result<()> {
    fs::rename(draft, dir)?;
    // Otherwise a power cut could take back the name of a backup that was reported as made.
    File::open(dir.parent().unwrap_or(dir))?.sync_all()
}
